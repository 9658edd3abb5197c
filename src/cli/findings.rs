//! Prints the findings of the broker's diagnosis.

use super::failure::Result;
use super::options::Options;
use super::output;
use crate::Finding;
use crate::json::Json;

/// Prints `fields`. Their `findings` follow as sentences, unless the output is JSON.
pub fn print_with_findings(options: &Options, mut fields: Json, findings: &[Finding]) -> Result<()> {
    if let Some(fields) = fields.as_object_mut().filter(|_| !options.json) {
        fields.shift_remove("findings");
    }
    options.print_object(&fields)?;
    for finding in findings.iter().filter(|_| !options.json) {
        output::print(format!("\n{}\n  {}", format_finding(finding), finding.remedy))?;
    }
    Ok(())
}

pub fn format_finding(finding: &Finding) -> String {
    let subject = finding.queue.as_ref().zip(finding.vhost.as_ref());
    let subject =
        subject.map(|(queue, vhost)| format!(", queue {queue:?} in vhost {vhost:?}")).unwrap_or_default();
    output::escape(format!("{}{subject}: {}", finding.kind.label(), finding.cause))
}
