//! `hutchmq cluster`: forms, inspects and changes a cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use super::failure::{ExitStatus, Failure, Result};
use super::offline::DataDirectoryFlags;
use super::options::Options;
use super::output::{self, Column, format_count};
use super::values::parse_nonzero_duration;
use crate::cluster::{TcpNetwork, request_init, request_status};
use crate::json::cluster_status_to_json;
use crate::model::{REMOVED_STATE, format_refusal_reason};
use crate::net::create_cluster_tls;
use crate::server::read_secret;
use crate::store::{MemberDirectory, OsDisk};
use crate::threads::ThreadGroup;
use crate::{Admin, ClusterStatus, Error};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The leader abandons a handover after an election timeout, so the request is repeated.
const TRANSFER_RETRY_INTERVAL: Duration = Duration::from_secs(1);

const COLUMNS: &[Column] = &[
    ("ADDRESS", "address"),
    ("ROLE", "role"),
    ("REACHABLE", "reachable"),
    ("LAG", "lag"),
    ("ALARM", "alarm"),
    ("ID", "id"),
];

#[derive(clap::Subcommand)]
pub enum Cluster {
    /// Form a cluster from one node's data, and wait until all its peers are voters
    Init {
        /// That node's cluster address, as HOST:PORT
        address: String,
        /// A file that contains the cluster's secret
        #[arg(long, env = "HUTCHMQ_CLUSTER_SECRET_FILE", value_name = "FILE")]
        secret_file: PathBuf,
        /// How long to wait for the peers [default: the value of --timeout]
        #[arg(long, value_name = "TIME", value_parser = parse_nonzero_duration)]
        wait: Option<Duration>,
    },
    /// Show the members and their lag
    Status {
        /// Ask the node at this cluster address instead of the broker at --url; this needs no quorum
        #[arg(requires = "secret_file")]
        address: Option<String>,
        /// A file that contains the cluster's secret, for ADDRESS
        #[arg(long, env = "HUTCHMQ_CLUSTER_SECRET_FILE", value_name = "FILE")]
        secret_file: Option<PathBuf>,
    },
    /// Make another voter the leader, and wait until it serves; this closes every connection
    TransferLeader {
        /// The new leader's cluster address [default: the most up-to-date voter]
        address: Option<String>,
    },
    /// Remove a member; if it leads, transfer the leadership first
    Remove {
        /// The member's cluster address
        address: String,
    },
    /// Turn a stopped member's data directory into a standalone broker's, after the others are lost for good
    Recover {
        #[command(flatten)]
        location: DataDirectoryFlags,
    },
}

impl Cluster {
    pub fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Init { address, secret_file, wait } => {
                let status =
                    form_cluster(&create_network(&secret_file)?, &address, wait.unwrap_or(options.timeout))?;
                let text =
                    format!("formed a cluster of {}", format_count(status.members.len() as u64, "node"));
                options.print_result(text, cluster_status_to_json(&status))
            }
            Self::Status { address: Some(address), secret_file: Some(secret_file) } => {
                print_status(options, &request_status(&create_network(&secret_file)?, &address)?)
            }
            Self::Status { .. } => print_status(options, &options.open_admin()?.cluster_status()?),
            Self::TransferLeader { address } => {
                let status = transfer_leadership(options, options.open_admin()?, address.as_deref())?;
                options.print_result(
                    format!("{} is the leader", status.address),
                    cluster_status_to_json(&status),
                )
            }
            Self::Remove { address } => {
                remove_member(options, &address)?;
                options.print_result(format!("removed {address}"), json!({ "removed": address }))
            }
            Self::Recover { location } => recover_directory(options, &location.data_dir()?),
        }
    }
}

fn create_network(secret_file: &Path) -> Result<TcpNetwork> {
    let (_, tls) = create_cluster_tls(&read_secret(secret_file)?, None)?;
    Ok(TcpNetwork { tls, threads: ThreadGroup::new(output::print_diagnostic) })
}

/// Requests `init` from the node at `address`, and shows its progress on a terminal.
fn form_cluster(network: &TcpNetwork, address: &str, timeout: Duration) -> Result<ClusterStatus> {
    let spinner = output::create_spinner("forming a cluster");
    thread::scope(|scope| {
        let request =
            thread::Builder::new().spawn_scoped(scope, || request_init(network, address, timeout))?;
        while !spinner.is_hidden() && !request.is_finished() {
            if let Ok(status) = request_status(network, address) {
                spinner.set_message(output::escape(format_summary(&status)));
            }
            thread::sleep(4 * POLL_INTERVAL);
        }
        Ok(request.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    })
}

/// Returns the cluster's state in one line, which is not escaped.
pub(super) fn format_summary(status: &ClusterStatus) -> String {
    if status.members.is_empty() {
        let subject = if status.address.is_empty() { "this broker" } else { &status.address };
        return format!("{subject} is {}", status.state);
    }
    let voters = Vec::from_iter(status.members.iter().filter(|member| member.voter));
    let reachable_count = voters.iter().filter(|voter| voter.reachable).count();
    let mut parts = vec![
        status.leader.as_ref().map_or("no leader".into(), |leader| format!("leader {leader}")),
        format!("{reachable_count} of {} reachable", format_count(voters.len() as u64, "voter")),
    ];
    let learner_count = (status.members.len() - voters.len()) as u64;
    parts.extend((learner_count > 0).then(|| format_count(learner_count, "learner")));
    parts.extend(
        status
            .members
            .iter()
            .filter_map(|member| Some(format!("{}: {}", member.address, member.alarm.as_ref()?))),
    );
    parts.join(", ")
}

fn print_status(options: &Options, status: &ClusterStatus) -> Result<()> {
    if options.json || status.members.is_empty() {
        return options.print_result(format_summary(status), cluster_status_to_json(status));
    }
    let rows = status.members.iter().map(|member| {
        let role = match member.voter {
            true if status.leader.as_ref() == Some(&member.address) => "leader",
            true => "voter",
            false => "learner",
        };
        json!({
            "address": member.address,
            "role": role,
            "reachable": member.reachable,
            "lag": member.lag,
            "alarm": member.alarm,
            // As text, which gets no thousands separators.
            "id": member.id.to_string(),
        })
    });
    output::print(output::escape(format!("{} is {} (term {})", status.address, status.state, status.term)))?;
    options.print_list(COLUMNS, rows)
}

/// Blocks until the voter at `address`, or any other than the current leader, serves. Returns its status.
fn transfer_leadership(options: &Options, admin: Admin, address: Option<&str>) -> Result<ClusterStatus> {
    let previous_leader = admin.cluster_status()?.leader;
    let mut next_request_at = Instant::now();
    poll_leader(options, admin, "waiting for the new leader", |admin| {
        let admin = admin?;
        let status = admin.cluster_status()?;
        let is_expected = match address {
            Some(_) => status.leader.as_deref() == address,
            None => status.leader != previous_leader,
        };
        // A deposed leader may still answer, and already names its successor.
        let is_leading = status.leader.as_ref() == Some(&status.address);
        if is_expected && is_leading {
            return Ok(status.ready.then_some(status));
        }
        if (is_leading || status.address.is_empty()) && Instant::now() >= next_request_at {
            next_request_at = Instant::now() + TRANSFER_RETRY_INTERVAL;
            admin.transfer_leadership(address)?;
        }
        Ok(None)
    })
}

fn remove_member(options: &Options, address: &str) -> Result<()> {
    let mut admin = options.open_admin()?;
    let status = admin.cluster_status()?;
    if status.leader.as_deref() == Some(address) {
        transfer_leadership(options, admin, None)?;
        admin = options.open_admin()?;
    }
    let count_members =
        |status: &ClusterStatus| status.members.iter().filter(|member| member.address == address).count();
    let initial_count = count_members(&status);
    poll_leader(options, admin, &format!("waiting for the removal of {address}"), |admin| {
        let admin = match admin {
            // The member was proxying the connection, and closed it before the response.
            Err(failure) if failure.message.contains(&format_refusal_reason(address, REMOVED_STATE)) => {
                return Ok(Some(()));
            }
            admin => admin?,
        };
        // An attempt whose connection closed may have succeeded.
        if count_members(&admin.cluster_status()?) >= initial_count {
            admin.remove_member(address)?;
        }
        Ok(Some(()))
    })
}

/// Calls `probe` with a connection, or with the failure to open one, until it returns a value. Reconnects whenever
/// the connection closes. Fails after `--timeout`.
fn poll_leader<T>(
    options: &Options,
    admin: Admin,
    description: &str,
    mut probe: impl FnMut(Result<Admin>) -> Result<Option<T>>,
) -> Result<T> {
    let started_at = Instant::now();
    let mut connection = Ok(admin);
    loop {
        let admin = connection.as_ref().ok().cloned();
        let (admin, cause) = match probe(connection) {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => (admin, String::new()),
            Err(Failure { exit_status: ExitStatus::Unreachable, message }) => (None, format!(": {message}")),
            Err(failure) => return Err(failure),
        };
        if started_at.elapsed() >= options.timeout {
            return Err(Error::Timeout(format!("after {:?} {description}{cause}", options.timeout)).into());
        }
        thread::sleep(POLL_INTERVAL);
        connection = admin.map_or_else(|| options.open_admin(), Ok);
    }
}

fn recover_directory(options: &Options, data_dir: &Path) -> Result<()> {
    let create_refusal = || Failure::new(format!("{data_dir:?} is not a cluster member's data directory"));
    if !data_dir.is_dir() {
        return Err(create_refusal());
    }
    let directory = MemberDirectory::new(Arc::new(OsDisk), data_dir);
    let _lock = directory.lock()?;
    if !directory.remove_member_file()? {
        return Err(create_refusal());
    }
    options.print_result(
        format!("{data_dir:?} is a standalone broker's data directory now"),
        json!({ "recovered": data_dir.to_string_lossy() }),
    )?;
    output::print_diagnostic(
        "it lacks whatever this node had not received. Empty the other members' directories before they start \
         again; `hutchmq cluster init` on this node then forms a new cluster",
    );
    Ok(())
}
