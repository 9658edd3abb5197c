//! `hutchmq inspect`, `check` and `reset-password`, which operate on a stopped broker's files.

use std::io::Write;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::SystemTime;

use serde_json::json;

use super::failure::{Failure, Result};
use super::options::Options;
use super::output::{self, Column, escape, format_count, format_timestamp};
use super::user::{self, PasswordSource};
use super::{files, record};
use crate::broker::hash_user_password;
use crate::json::{Json, properties_to_json};
use crate::model::Envelope;
use crate::server::Config;
use crate::store::offline::{self, Inspection, RoleChange, StoredQueue};

#[derive(clap::Args)]
pub struct DataDirectoryFlags {
    /// The stopped broker's data directory [default: ./data]
    #[arg(long, env = "HUTCHMQ_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A configuration file that sets the data directory
    #[arg(long, env = "HUTCHMQ_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl DataDirectoryFlags {
    pub fn data_dir(self) -> Result<PathBuf> {
        let config = Config::load_for_server(self.config.as_deref())?;
        Ok(self.data_dir.unwrap_or(config.data_dir))
    }
}

#[derive(clap::Args)]
pub struct Inspect {
    /// Show this queue's live messages
    queue: Option<String>,
    #[command(flatten)]
    location: DataDirectoryFlags,
}

const COLUMNS: &[Column] = &[
    ("VHOST", "vhost"),
    ("NAME", "name"),
    ("TOTAL", "total"),
    ("LIVE", "live"),
    ("FILES", "file_bytes"),
    ("DAMAGE", "damage"),
];

impl Inspect {
    pub fn run(self, options: &Options) -> Result<()> {
        let inspection = Inspection::open(&self.location.data_dir()?)?;
        let Some(queue) = self.queue else {
            let queues = inspection.queues();
            return options.print_list(
                COLUMNS,
                queues.iter().filter(|queue| options.includes_vhost(&queue.vhost)).map(describe_stored_queue),
            );
        };
        files::write_atomically("-".as_ref(), |writer: &mut dyn Write| {
            let mut write_result = Ok(());
            inspection.visit_messages(
                options.vhost.as_deref().unwrap_or("/"),
                &queue,
                |enqueued_at, envelope| {
                    write_result = writeln!(writer, "{}", format_message(options, enqueued_at, envelope));
                    if write_result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
                },
            )?;
            write_result.map_err(Failure::output)
        })
    }
}

fn describe_stored_queue(queue: &StoredQueue) -> Json {
    let StoredQueue { vhost, name, total, live, file_bytes, corruption, .. } = queue;
    json!({ "vhost": vhost, "name": name, "total": total, "live": live, "file_bytes": file_bytes, "damage": corruption })
}

fn format_message(options: &Options, enqueued_at: SystemTime, envelope: &Envelope) -> String {
    let time = format_timestamp(enqueued_at);
    let message = envelope.to_message();
    let exchange = String::from_utf8_lossy(envelope.exchange());
    if options.json {
        let record = record::create_record(
            json!({ "enqueued_at": time }),
            &exchange,
            envelope.routing_key(),
            &message,
        );
        return output::format_json_line(&record);
    }
    let key = String::from_utf8_lossy(envelope.routing_key());
    let properties = output::format_cell("", &properties_to_json(&message.properties));
    format!("{time} exchange={exchange:?} key={key:?} {properties}\n    {}", escape(&message.body))
}

#[derive(clap::Args)]
pub struct Check {
    #[command(flatten)]
    location: DataDirectoryFlags,
    /// Recover every intact message, and move the corrupt files to damaged/
    #[arg(long)]
    repair: bool,
}

impl Check {
    pub fn run(self, options: &Options) -> Result<()> {
        let dir = self.location.data_dir()?;
        let progress = output::create_spinner("checking");
        let mode = if self.repair { offline::CheckMode::Repair } else { offline::CheckMode::ReadOnly };
        let report = offline::check(&dir, mode)?;
        drop(progress);
        let problem_summary = format_count(report.problems.len() as u64, "problem");
        let check_result = match (report.problems.is_empty(), self.repair) {
            (true, _) => Ok(()),
            (false, false) => Err(Failure::new(format!(
                "{problem_summary}: copy {dir:?}, then run `hutchmq check --repair`"
            ))),
            // A repair succeeds only if a second check finds no problem.
            (false, true) => match offline::check(&dir, offline::CheckMode::ReadOnly)?.problems.first() {
                None => Ok(()),
                Some(problem) => Err(Failure::new(format!("the repair left a problem: {problem}"))),
            },
        };
        check_result.and(print_report(options, &report))
    }
}

fn print_report(options: &Options, report: &offline::CheckReport) -> Result<()> {
    let offline::CheckReport { queues, messages, problems, repairs } = report;
    if !options.json {
        for problem in problems {
            output::print(format!("problem: {}", escape(problem)))?;
        }
        for repair in repairs {
            output::print(format!("repaired: {}", escape(repair)))?;
        }
    }
    let text = format!(
        "checked {} in {}: {}",
        format_count(*messages, "message"),
        format_count(*queues, "queue"),
        format_count(problems.len() as u64, "problem")
    );
    options.print_result(
        text,
        json!({ "queues": queues, "messages": messages, "problems": problems, "repairs": repairs }),
    )
}

#[derive(clap::Args)]
pub struct ResetPassword {
    /// The user name. The password is prompted for, or read from standard input
    name: String,
    #[command(flatten)]
    password: PasswordSource,
    /// Also add the administrator tag, and create the user if necessary
    #[arg(long, conflicts_with = "no_password")]
    administrator: bool,
    #[command(flatten)]
    location: DataDirectoryFlags,
}

impl ResetPassword {
    pub fn run(self, options: &Options) -> Result<()> {
        let data_dir = self.location.data_dir()?;
        let password_hash = hash_user_password(&self.name, self.password.read()?)?;
        let role_change = if self.administrator { RoleChange::MakeAdministrator } else { RoleChange::None };
        let user = offline::reset_password(&data_dir, &self.name, password_hash, role_change)?;
        options
            .print_result(format!("reset the password of user {:?}", user.name), user::describe_user(&user))
    }
}
