//! `hutchmq status` and `hutchmq top`.

use std::cmp::Reverse;
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use console::Term;
use serde_json::json;

use super::failure::{Failure, Result};
use super::findings::{format_finding, print_with_findings};
use super::options::Options;
use super::output::{self, Column};
use super::{cluster, queue, values};
use crate::json::{Json, cluster_status_to_json, findings_to_json};
use crate::{Finding, FindingKind, QueueInfo, Status};

pub fn print_status(options: &Options) -> Result<()> {
    let status = options.open_admin()?.status()?;
    let mut fields = describe_status(&status);
    if let Some(cluster) = status.cluster.as_ref().filter(|_| !options.json) {
        fields["cluster"] = cluster::format_summary(cluster).into();
    }
    print_with_findings(options, fields, &status.findings)?;
    describe_alarm(&status).map_or(Ok(()), |alarm| Err(Failure::new(alarm)))
}

pub const CORRUPT_QUEUE_HINT: &str = "a queue is stopped because its files are corrupt: see `hutchmq queue list --all`, and then `hutchmq check --repair`";

/// Returns the first finding about the broker, or else a corrupt queue's.
fn describe_alarm(status: &Status) -> Option<String> {
    let is_alarm = |finding: &&Finding| finding.queue.is_none() || finding.kind == FindingKind::Damaged;
    let finding = status.findings.iter().find(is_alarm)?;
    Some(format!("{} {}", format_finding(finding), finding.remedy))
}

fn describe_status(status: &Status) -> Json {
    let mut fields = json!({
        "version": status.version,
        "uptime_seconds": status.uptime.as_secs(),
        "connections": status.connections,
        "channels": status.channels,
        "consumers": status.consumers,
        "queues": status.queues,
        "stopped_queues": status.stopped_queues,
        "attention_queues": status.attention_queues,
        "exchanges": status.exchanges,
        "ready": status.ready,
        "retained": status.retained,
        "unacked": status.unacked,
        "delayed": status.delayed,
        "held": status.held,
        "publish_rate": status.publish_rate,
        "deliver_rate": status.deliver_rate,
        "ack_rate": status.ack_rate,
        "unroutable_dropped": status.totals.unroutable_dropped,
        "dead_lettered": status.totals.dead_lettered,
        "dead_dropped": status.totals.dead_dropped,
        "consumer_timeouts": status.totals.consumer_timeouts,
        "duplicates": status.totals.duplicates,
        "memory_bytes": status.memory_bytes,
        "memory_limit_bytes": status.memory_limit_bytes,
        "memory_alarm": status.memory_alarm,
        "disk_free_bytes": status.disk_free_bytes,
        "disk_free_limit_bytes": status.disk_free_limit_bytes,
        "disk_alarm": status.disk_alarm,
        "stall_reason": status.stall_reason,
        "omitted_vhosts": status.omitted_vhosts,
        "findings": findings_to_json(&status.findings),
    });
    if let Some(cluster) = &status.cluster {
        fields["cluster"] = cluster_status_to_json(cluster);
    }
    fields
}

#[derive(clap::Args)]
pub struct Top {
    /// The sort key of the queue list
    #[arg(long, value_name = "BY", default_value = "backlog")]
    sort: SortOrder,
    /// The interval between updates
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = values::parse_nonzero_duration)]
    interval: Duration,
    /// Exit after this many updates
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum SortOrder {
    /// Ready, unacked and held messages; for a stream, the highest lag of a named consumer
    Backlog,
    /// Published and delivered messages per second
    Rate,
    /// The age of the oldest ready message
    Age,
}

impl SortOrder {
    fn get_sort_key(self, queue: &QueueInfo) -> u64 {
        match self {
            Self::Backlog => match &queue.stream {
                Some(stream) => stream.named_consumers.iter().map(|consumer| consumer.lag).max().unwrap_or(0),
                None => queue.ready + queue.unacked + queue.held,
            },
            Self::Rate => (queue.published.per_second + queue.delivered.per_second).ceil() as u64,
            Self::Age => queue
                .oldest_ready
                .and_then(|enqueued_at| enqueued_at.elapsed().ok())
                .map_or(0, |age| age.as_secs() + 1),
        }
    }
}

const COLUMNS: &[Column] = &[
    ("QUEUE", "name"),
    ("READY", "ready"),
    ("UNACKED", "unacked"),
    ("DELAYED", "delayed"),
    ("HELD", "held"),
    ("IN/S", "publish_rate"),
    ("OUT/S", "deliver_rate"),
    ("ACK/S", "ack_rate"),
    ("CONSUMERS", "consumers"),
    ("OLDEST", "oldest_seconds"),
    ("VHOST", "vhost"),
];

impl Top {
    pub fn run(self, options: &Options) -> Result<()> {
        let admin = options.open_admin()?;
        for update in 0..self.count.unwrap_or(u64::MAX) {
            if update > 0 {
                thread::sleep(self.interval);
            }
            let status = admin.status()?;
            let mut queues = admin.queues()?;
            queues.retain(|queue| options.includes_vhost(&queue.vhost));
            queues.sort_by_cached_key(|queue| Reverse(self.sort.get_sort_key(queue)));
            let rows = queues.iter().map(queue::describe_queue);
            output::print(match Term::stdout().size_checked() {
                _ if options.json => output::format_json_line(
                    &json!({ "status": describe_status(&status), "queues": Json::from_iter(rows) }),
                ),
                Some((height, width)) => {
                    fit_to_terminal(&format_screen(&status, rows.take(height.into())), height, width)
                }
                None => format_screen(&status, rows) + "\n",
            })?;
        }
        Ok(())
    }
}

fn format_screen(status: &Status, queues: impl Iterator<Item = Json>) -> String {
    let status_fields = describe_status(status);
    // Truncated, so that a long name does not push the other columns off the screen.
    let queues = queues.map(|mut queue| {
        queue["name"] = console::truncate_str(&output::format_cell("", &queue["name"]), 40, "…").into();
        queue
    });
    let format_line = |parts: &[(&str, &str)]| {
        let parts = parts
            .iter()
            .map(|(label, key)| format!("{label} {}", output::format_cell(key, &status_fields[key])));
        parts.collect::<Vec<_>>().join("   ")
    };
    [
        format_line(&[
            ("hutchmq", "version"),
            ("up", "uptime_seconds"),
            ("memory", "memory_bytes"),
            ("disk free", "disk_free_bytes"),
        ]),
        format_line(&[
            ("connections", "connections"),
            ("consumers", "consumers"),
            ("queues", "queues"),
            ("ready", "ready"),
        ]),
        format_line(&[
            ("in/s", "publish_rate"),
            ("out/s", "deliver_rate"),
            ("ack/s", "ack_rate"),
            ("unacked", "unacked"),
        ]),
        status.findings.first().map(format_finding).unwrap_or_default(),
        output::format_table(COLUMNS, queues),
    ]
    .join("\n")
}

/// Overwrites the previous frame without clearing the screen first, which would flicker.
fn fit_to_terminal(frame: &str, height: u16, width: u16) -> String {
    const HOME: &str = "\x1b[H";
    const CLEAR_REST_OF_LINE: &str = "\x1b[K\n";
    const CLEAR_BELOW: &str = "\x1b[J";
    let lines = frame.lines().take(usize::from(height).saturating_sub(1));
    let lines: Vec<_> =
        lines.map(|line| console::truncate_str(line, usize::from(width).saturating_sub(1), "…")).collect();
    format!("{HOME}{}{CLEAR_BELOW}", lines.join(CLEAR_REST_OF_LINE))
}
