//! The findings of the broker's diagnosis.

use serde_json::{Value as Json, json};

use crate::model::Finding;

pub(crate) fn findings_to_json(findings: &[Finding]) -> Json {
    let to_json = |finding: &Finding| {
        json!({
            "kind": finding.kind.name(),
            "severity": finding.severity.name(),
            "label": finding.kind.label(),
            "vhost": finding.vhost,
            "queue": finding.queue,
            "cause": finding.cause,
            "remedy": finding.remedy,
        })
    };
    findings.iter().map(to_json).collect()
}
