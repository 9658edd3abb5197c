//! `hutchmq migrate`: imports another broker's definitions, moves its queues' messages and copies its streams.

mod batch;
mod checkpoint;
mod destination;
mod fetch;
mod management;
mod queue_mover;
mod review;
mod runner;
mod source;
mod stream_copier;
mod transfer;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;

use self::destination::{MigrationUser, connect_as_caller, parse_caller_url};
use self::management::ManagementClient;
use self::review::ReadPermissions;
use self::runner::Runner;
use self::source::{Source, SourceQueue};
use self::transfer::{Transfer, TransferContext};
use super::failure::{Context, ExitStatus, Failure, Result};
use super::options::Options;
use super::output::{self, Column, format_count};
use super::{LONG_CALL_TIMEOUT, signals};
use crate::json::{self, Json};
use crate::server::read_password;
use crate::{Admin, Connection, Definitions, Error};

const PASSWORD_VARIABLE: &str = "HUTCHMQ_FROM_PASSWORD";

const COLUMNS: &[Column] = &[
    ("VHOST", "vhost"),
    ("QUEUE", "name"),
    ("TYPE", "type"),
    ("SOURCE BEFORE", "source_before"),
    ("MOVED", "moved"),
    ("SOURCE AFTER", "source_after"),
    ("HERE", "destination"),
];

#[derive(clap::Args)]
pub struct Migrate {
    /// The source's management API, as http[s]://USER:PASSWORD@HOST:15672. The user must be an administrator
    #[arg(long, value_name = "URL", env = "HUTCHMQ_FROM", hide_env_values = true)]
    from: String,
    /// The source's AMQP listener, as amqp[s]://[USER:PASSWORD@]HOST:PORT [default: the host and login of --from]
    #[arg(long, value_name = "URI", env = "HUTCHMQ_FROM_AMQP", hide_env_values = true)]
    from_amqp: Option<String>,
    /// Read the source's password from the first line of this file [default: the variable HUTCHMQ_FROM_PASSWORD,
    /// or else the password in --from]
    #[arg(long, value_name = "FILE")]
    from_password_file: Option<PathBuf>,
    /// Change nothing, and list everything that would not carry over
    #[arg(long)]
    dry_run: bool,
    /// Import the definitions, and leave the messages at the source
    #[arg(long)]
    definitions_only: bool,
    /// Keep moving new messages until interrupted
    #[arg(long, conflicts_with_all = ["dry_run", "definitions_only"])]
    follow: bool,
}

impl Migrate {
    pub fn run(self, options: &Options) -> Result<()> {
        let password = match &self.from_password_file {
            Some(path) => Some(read_password(path)?),
            None => std::env::var(PASSWORD_VARIABLE).ok().filter(|password| !password.is_empty()),
        };
        let management = ManagementClient::new(&self.from, password, options.timeout)?;
        let source = Source::open(management, self.from_amqp.as_deref(), options.timeout)?;
        let caller = connect_as_caller(options, &source)?;
        let vhost = options.vhost.as_deref();
        let text = source.fetch_definitions(vhost)?;
        let queues = if self.definitions_only { Vec::new() } else { source.list_queues(vhost)? };
        let (definitions, mut report) =
            json::parse_definitions(&text, vhost).context(|| "nothing was migrated")?;
        if self.dry_run || !report.refusals.is_empty() {
            report.extend(
                caller.with_timeout(LONG_CALL_TIMEOUT).admin().validate_definitions(definitions.clone())?,
            );
        }
        let mut notes = std::mem::take(&mut report.notes);
        let validation_result = report.into_result().map(drop);
        let queues = review::select_queues(queues, &definitions, &mut notes);
        notes.extend(review::list_limitations(&source, &queues, &definitions));
        let transfers = count_backlogs(&source, &caller.admin(), queues)?;
        let mut migration = Migration { options, source: &source, transfers, notes, rows: Vec::new() };
        if self.dry_run {
            migration.predict_failures(&caller.admin())?;
            let result = validation_result.context(|| "the import would be refused");
            return migration.print_report(result, "would not be migrated completely");
        }
        validation_result.context(|| "nothing was migrated")?;
        let stop_flag = signals::register_stop_flag()?;
        let result = migration.migrate(&caller, definitions, &stop_flag, self.follow);
        migration.print_report(result, "could not be migrated completely")
    }
}

/// Counts the messages of each queue, and checks that the AMQP address is the source's.
fn count_backlogs(source: &Source, admin: &Admin, queues: Vec<SourceQueue>) -> Result<Vec<Transfer>> {
    let mut transfers: Vec<_> = queues.into_iter().map(|queue| Transfer::new(queue, source)).collect();
    let mut is_verified = false;
    for vhost_transfers in transfers.chunk_by_mut(|left, right| left.queue.vhost == right.queue.vhost) {
        let mut client = match source.connect(&vhost_transfers[0].queue.vhost) {
            Ok(client) => client,
            Err(Failure { exit_status: exit_status @ ExitStatus::Denied, message }) => {
                for transfer in vhost_transfers {
                    transfer.failure = Some(Failure { exit_status, message: message.clone() });
                }
                continue;
            }
            Err(failure) => return Err(failure),
        };
        if !std::mem::replace(&mut is_verified, true) {
            let own_name = source.connection_name.as_str().into();
            if admin
                .connections()?
                .iter()
                .any(|info| info.client_properties.get("connection_name") == Some(&own_name))
            {
                return Err(Failure::usage(
                    "the source's AMQP address is that of the destination: see --from-amqp",
                ));
            }
            source.verify_identity(&client)?;
        }
        for transfer in vhost_transfers {
            match client.count_messages(&transfer.queue.name) {
                Ok(message_count) => transfer.initial_count = Some(message_count.into()),
                Err(error @ Error::NotFound { .. }) => transfer.failure = Some(error.into()),
                Err(error) => {
                    transfer.failure = Some(error.into());
                    client = source.connect(&transfer.queue.vhost)?;
                }
            }
        }
        client.close()?;
    }
    Ok(transfers)
}

struct Migration<'a> {
    options: &'a Options,
    source: &'a Source,
    transfers: Vec<Transfer>,
    notes: Vec<String>,
    rows: Vec<Json>,
}

impl Migration<'_> {
    fn predict_failures(&mut self, admin: &Admin) -> Result<()> {
        let permissions = self.source.management.fetch_json("/api/permissions")?;
        let permissions = ReadPermissions::new(&permissions, self.source.amqp_user());
        let targets = admin.queues()?;
        let targets: BTreeMap<_, _> =
            targets.iter().map(|info| ((&*info.vhost, &*info.name), info)).collect();
        for transfer in &mut self.transfers {
            let queue = &transfer.queue;
            let target = targets.get(&(&*queue.vhost, &*queue.name)).copied();
            let reason = if permissions.denies(queue) {
                Some(format!("user {:?} has no read permission on it at the source", self.source.amqp_user()))
            } else {
                review::predict_failure(queue, transfer.initial_count.unwrap_or(0), target)
            };
            transfer.failure = transfer.failure.take().or(reason.map(Failure::new));
            let destination_count = target.map_or(0, |target| target.ready);
            self.rows
                .push(build_row(transfer, transfer.initial_count.map(|count| (count, destination_count))));
        }
        Ok(())
    }

    fn migrate(
        &mut self,
        caller: &Connection,
        mut definitions: Definitions,
        stop_flag: &AtomicBool,
        is_following: bool,
    ) -> Result<()> {
        if self.transfers.is_empty() {
            return self.import_definitions(&caller.with_timeout(LONG_CALL_TIMEOUT).admin(), definitions);
        }
        // The import would assign these to the temporary user, whose deletion would stop them.
        let caller_name = parse_caller_url(self.options)?.user;
        for (_, schedule) in &mut definitions.schedules {
            schedule.user.get_or_insert_with(|| caller_name.clone());
        }
        let user = MigrationUser::create(self.options, caller, self.source)?;
        let connection = match user.connect_for_admin() {
            Ok(connection) => connection,
            Err(failure) => {
                user.delete(&caller.admin());
                return Err(failure);
            }
        };
        let result = self
            .import_definitions(&connection.with_timeout(LONG_CALL_TIMEOUT).admin(), definitions)
            .and_then(|()| self.transfer_messages(&user, &connection.admin(), stop_flag, is_following));
        user.delete(&connection.admin());
        result
    }

    fn import_definitions(&mut self, admin: &Admin, definitions: Definitions) -> Result<()> {
        let notes = admin.import_definitions(definitions).context(|| "nothing was migrated")?;
        self.notes.extend(notes);
        Ok(())
    }

    fn transfer_messages(
        &mut self,
        user: &MigrationUser<'_>,
        admin: &Admin,
        stop_flag: &AtomicBool,
        is_following: bool,
    ) -> Result<()> {
        for vhost_transfers in self.transfers.chunk_by(|left, right| left.queue.vhost == right.queue.vhost) {
            user.grant_access(admin, &vhost_transfers[0].queue.vhost)?;
        }
        let total_count = self.transfers.iter().filter_map(|transfer| transfer.initial_count).sum();
        let progress = output::create_progress_bar(total_count);
        let mut runner =
            Runner::new(TransferContext { source: self.source, stop_flag, progress, is_following }, user);
        runner.run_transfers(&mut self.transfers);
        let is_interrupted = stop_flag.load(Relaxed) && !is_following;
        for transfer in &mut self.transfers {
            let counts = runner
                .finish_transfer(transfer)
                .map_err(|failure| transfer.failure.get_or_insert(failure))
                .ok();
            self.rows.push(build_row(transfer, counts));
            if transfer.checkpoints.has_exceeded_limit {
                let name = transfer.queue.describe();
                self.notes
                    .push(format!("{name} had no checkpoint, because its vhost has reached max-queues"));
            }
        }
        runner.close_connections();
        if is_interrupted {
            Err(Failure::new("interrupted: the same command resumes the migration"))
        } else {
            Ok(())
        }
    }

    /// Prints the notes, the table and each queue's failure. Fails if `result` or any queue did.
    fn print_report(self, result: Result<()>, failure_summary: &str) -> Result<()> {
        for note in &self.notes {
            output::print_diagnostic(note);
        }
        let mut failed_count = 0;
        for Transfer { queue, failure, .. } in &self.transfers {
            if let Some(failure) = failure {
                output::print_diagnostic(format!("{}: {}", queue.describe(), failure.message));
                failed_count += 1;
            }
        }
        if self.options.json {
            let error = result.as_ref().err().map(|failure| &failure.message);
            output::print(output::format_json_line(
                &json!({ "queues": self.rows, "notes": self.notes, "error": error }),
            ))?;
        } else if !self.rows.is_empty() {
            output::print(output::format_table(COLUMNS, self.rows))?;
        }
        result?;
        match failed_count {
            0 => Ok(()),
            _ => Err(Failure::new(format!("{} {failure_summary}", format_count(failed_count, "queue")))),
        }
    }
}

/// `counts` are the messages at the source and here.
fn build_row(transfer: &Transfer, counts: Option<(u64, u64)>) -> Json {
    let (source_count, destination_count) = counts.unzip();
    json!({
        "vhost": transfer.queue.vhost,
        "name": transfer.queue.name,
        "type": transfer.queue.queue_type.name(),
        "source_before": transfer.initial_count,
        "moved": transfer.moved_count,
        "source_after": source_count,
        "destination": destination_count,
        "error": transfer.failure.as_ref().map(|failure| &failure.message),
    })
}
