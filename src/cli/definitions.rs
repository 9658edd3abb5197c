//! `hutchmq definitions`.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::failure::{Context, Failure, Result};
use super::files::{self, Input};
use super::options::Options;
use super::{LONG_CALL_TIMEOUT, output};
use crate::json;
use crate::{Entity, Error};

#[derive(clap::Subcommand)]
pub enum Definitions {
    /// Export the definitions of the broker, including password hashes, or of the virtual host in --vhost
    Export {
        /// The output file; `-` is standard output
        #[arg(default_value = "-")]
        file: PathBuf,
        /// The broker that will import the file. For RabbitMQ, what it rejects is changed, with a note
        #[arg(long = "for", value_name = "BROKER", default_value = "hutchmq")]
        target: ExportTarget,
    },
    /// Import a file atomically. An export of one virtual host is imported into --vhost
    Import {
        /// The input file; `-` is standard input
        file: PathBuf,
        /// List what the import would skip and refuse, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ExportTarget {
    Hutchmq,
    Rabbitmq,
}

#[derive(Clone, Copy, PartialEq)]
enum ImportMode {
    Apply,
    DryRun,
}

impl Definitions {
    pub fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Export { file, target } => export_definitions(options, &file, target),
            Self::Import { file, dry_run } => import_definitions(
                options,
                &file,
                if dry_run { ImportMode::DryRun } else { ImportMode::Apply },
            ),
        }
    }
}

fn export_definitions(options: &Options, path: &Path, target: ExportTarget) -> Result<()> {
    let definitions = options.open_admin()?.export_definitions()?;
    if let Some(vhost) = options.vhost.as_ref().filter(|vhost| !definitions.vhosts.contains(vhost)) {
        return Err(Error::not_found(Entity::Vhost, vhost).into());
    }
    let mut json = json::write_definitions(&definitions, options.vhost.as_deref());
    if target == ExportTarget::Rabbitmq {
        for note in json::convert_for_rabbitmq(&mut json) {
            output::print_diagnostic(&note);
        }
    }
    files::write_atomically(path, |writer| {
        writeln!(writer, "{}", output::format_json_pretty(&json)).map_err(Failure::output)
    })
}

fn import_definitions(options: &Options, path: &Path, mode: ImportMode) -> Result<()> {
    let describe_failure = || format!("nothing was imported from {path:?}");
    let text = Input::open(path)?.read_to_end()?;
    let (definitions, mut report) =
        json::parse_definitions(&text, options.vhost.as_deref()).context(describe_failure)?;
    let counts = json::count_definitions(&definitions);
    let admin = options.connect_for_admin()?.with_timeout(LONG_CALL_TIMEOUT).admin();
    if mode == ImportMode::Apply && report.refusals.is_empty() {
        report.notes.extend(admin.import_definitions(definitions).context(describe_failure)?);
    } else {
        report.extend(admin.validate_definitions(definitions).context(describe_failure)?);
    }
    for note in &report.notes {
        output::print_diagnostic(note);
    }
    let notes = report.into_result().context(describe_failure)?;
    let outcome = match mode {
        ImportMode::Apply => "imported",
        ImportMode::DryRun => "valid",
    };
    let text = counts.map(|(section, count)| format!("{section} {count}")).join(", ");
    options.print_result(
        format!("{outcome}: {text}"),
        json!({ outcome: json::Json::from_iter(counts), "notes": notes }),
    )
}
