//! `hutchmq queue`: declares, lists and modifies queues and their messages.

mod export;
mod filter;
mod import;
mod peek;
mod remove;
mod settings;

use std::path::PathBuf;
use std::time::SystemTime;

use clap::Subcommand;
use serde_json::json;

use self::filter::FilterFlags;
use self::settings::Settings;
use super::failure::{Failure, Result};
use super::findings::print_with_findings;
use super::options::Options;
use super::output;
use super::output::{Column, format_count, format_timestamp};
use crate::json::{Json, findings_to_json, stream_to_json, table_to_json};
use crate::model::argument;
use crate::{DeleteIf, Error, QueueInfo, QueueSpec, QueueType, Table};

#[derive(Subcommand)]
pub enum Queue {
    /// Create a queue, unless it exists with the same settings
    #[command(alias = "add", alias = "create")]
    Declare {
        /// The queue name; "" makes the broker generate one
        name: String,
        /// The queue type: classic, quorum or stream [default: the virtual host's]
        #[arg(long = "type", value_name = "TYPE")]
        queue_type: Option<QueueType>,
        /// Declare it non-durable: a restart deletes the queue and its messages
        #[arg(long)]
        transient: bool,
        /// Delete it when its last consumer is cancelled
        #[arg(long)]
        auto_delete: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the queues
    List {
        /// List the queues of every virtual host
        #[arg(long)]
        all: bool,
    },
    /// Show one queue's statistics and settings
    Show { name: String },
    /// Change a queue's settings, keeping its messages and consumers
    Update {
        name: String,
        /// Remove a setting, by flag name (max-length) or argument name; repeatable
        #[arg(long, value_name = "SETTING")]
        remove: Vec<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Stop a queue's deliveries until it is resumed, across restarts too; publishes continue
    Pause { name: String },
    /// Restart the deliveries of a paused queue
    Resume { name: String },
    /// Delete a queue's messages, except unacked ones
    Purge { name: String },
    /// Delete a queue with its messages and bindings
    Delete {
        name: String,
        /// Delete it only if it has no ready or delayed messages
        #[arg(long)]
        if_empty: bool,
        /// Delete it only if it has no consumers
        #[arg(long)]
        if_unused: bool,
        /// Succeed if the queue does not exist
        #[arg(long)]
        if_exists: bool,
    },
    /// Show or search for messages, without consuming them or changing their order or flags
    Peek(peek::Peek),
    /// Delete messages by id, header or text, except unacked ones
    DeleteMessage {
        name: String,
        /// Message ids, or handles from `peek`
        ids: Vec<String>,
        #[command(flatten)]
        filter: FilterFlags,
    },
    /// Move dead letters back to the queues that dead-lettered them
    Redrive {
        /// The queue that contains the dead letters
        name: String,
        /// Message ids, or handles from `peek` [default: all that match the filter]
        ids: Vec<String>,
        #[command(flatten)]
        filter: FilterFlags,
    },
    /// Copy a queue's messages to JSON Lines, without consuming them
    Export {
        name: String,
        /// The output file; `-` is standard output
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Publish the messages of an export to a queue, or resume an interrupted import
    Import(import::Import),
}

pub const COLUMNS: &[Column] = &[
    ("VHOST", "vhost"),
    ("NAME", "name"),
    ("READY", "ready"),
    ("UNACKED", "unacked"),
    ("DELAYED", "delayed"),
    ("HELD", "held"),
    ("CONSUMERS", "consumers"),
    ("SIZE", "size_bytes"),
    ("DURABLE", "durable"),
    ("STATE", "state"),
    ("SETTINGS", "settings"),
];

impl Queue {
    pub fn run(self, options: &Options) -> Result<()> {
        let channel = || options.open_channel();
        match self {
            Self::Declare { name, queue_type, transient, auto_delete, settings } => {
                settings.validate_delivery_limit(|_| false)?;
                let channel = channel()?;
                settings.warn_of_missing_target(&channel);
                let arguments = settings.into_update(&[], &Table::new()).arguments;
                let mut spec =
                    QueueSpec { durable: !transient, auto_delete, arguments, ..QueueSpec::new(name) };
                if let Some(queue_type) = queue_type {
                    spec = spec.queue_type(queue_type);
                }
                let queue = channel.declare_queue(spec).map_err(suggest_update)?;
                options.print_result(format!("declared queue {:?}", queue.name), describe_queue(&queue))
            }
            Self::List { all: true } => {
                options.print_list(COLUMNS, options.open_admin()?.queues()?.iter().map(describe_queue))
            }
            Self::List { all: false } => {
                options.print_list(&COLUMNS[1..], channel()?.queues()?.iter().map(describe_queue))
            }
            Self::Show { name } => show_queue(options, &channel()?.queue(&name)?),
            Self::Update { name, remove, settings } => update_queue(options, &name, settings, &remove),
            Self::Pause { name } => {
                let queue = channel()?.pause_queue(&name)?;
                options.print_result(format!("paused queue {name:?}"), describe_queue(&queue))
            }
            Self::Resume { name } => {
                let queue = channel()?.resume_queue(&name)?;
                options.print_result(format!("resumed queue {name:?}"), describe_queue(&queue))
            }
            Self::Purge { name } => {
                let purged = channel()?.purge_queue(&name)?;
                options.print_result(
                    format!("purged {}", format_count(purged, "message")),
                    json!({ "purged": purged }),
                )
            }
            Self::Delete { name, if_empty, if_unused, if_exists } => {
                let on_missing = if if_exists { OnMissing::Succeed } else { OnMissing::Fail };
                delete_queue(options, &name, DeleteIf { unused: if_unused, empty: if_empty }, on_missing)
            }
            Self::Peek(peek) => peek.run(options),
            Self::DeleteMessage { name, ids, filter } => remove::delete_messages(options, &name, ids, filter),
            Self::Redrive { name, ids, filter } => remove::redrive_messages(options, &name, ids, filter),
            Self::Export { name, file } => export::export_messages(options, &name, &file),
            Self::Import(import) => import.run(options),
        }
    }
}

pub fn describe_queue(queue: &QueueInfo) -> Json {
    let get_age_seconds = |since| SystemTime::now().duration_since(since).unwrap_or_default().as_secs();
    let state = match queue.damage {
        Some(_) => "stopped",
        None if queue.paused => "paused",
        None => "running",
    };
    let mut description = json!({
        "name": queue.name,
        "vhost": queue.vhost,
        "type": QueueType::from_arguments(&queue.spec.arguments).name(),
        "state": state,
        "paused": queue.paused,
        "damage": queue.damage,
        "ready": queue.ready,
        "unacked": queue.unacked,
        "delayed": queue.delayed,
        "held": queue.held,
        "size_bytes": queue.ready_bytes,
        "oldest_seconds": queue.oldest_ready.map(get_age_seconds),
        "consumers": queue.consumers,
        "published": queue.published.total,
        "delivered": queue.delivered.total,
        "redelivered": queue.redelivered.total,
        "acked": queue.acked.total,
        "publish_rate": queue.published.per_second,
        "deliver_rate": queue.delivered.per_second,
        "ack_rate": queue.acked.per_second,
        "last_active": format_timestamp(queue.last_active),
        "durable": queue.spec.durable,
        "exclusive": queue.spec.exclusive,
        "auto_delete": queue.spec.auto_delete,
        "arguments": table_to_json(&queue.spec.arguments),
        "policy": queue.policy,
        "policy_conflicts": queue.policy_conflicts,
        "policy_retained": queue.policy_retained,
        "operator_policy": queue.operator_policy,
        "settings": table_to_json(&queue.settings),
        "findings": findings_to_json(&queue.findings),
    });
    if let Some(stream) = &queue.stream {
        description["stream"] = stream_to_json(stream);
    }
    description
}

fn show_queue(options: &Options, queue: &QueueInfo) -> Result<()> {
    const CONSUMER_COLUMNS: &[Column] =
        &[("CONSUMER", "name"), ("NEXT OFFSET", "next_offset"), ("LAG", "lag")];

    let mut description = describe_queue(queue);
    let Some(stream) = queue.stream.as_ref().filter(|_| !options.json) else {
        return print_with_findings(options, description, &queue.findings);
    };
    let consumers = description["stream"]["named_consumers"].take();
    description["stream"] = format!(
        "first offset {}, next offset {}, {}",
        stream.first_offset,
        stream.next_offset,
        format_count(stream.segments, "segment")
    )
    .into();
    print_with_findings(options, description, &queue.findings)?;
    match consumers {
        Json::Array(rows) if !rows.is_empty() => {
            output::print(format!("\n{}", output::format_table(CONSUMER_COLUMNS, rows)))
        }
        _ => Ok(()),
    }
}

fn suggest_update(error: Error) -> Failure {
    match &error {
        Error::Conflict { setting, .. } if setting.starts_with("x-") && setting != argument::QUEUE_TYPE => {
            Failure::new(format!("{error}; `hutchmq queue update` changes a queue's settings"))
        }
        _ => error.into(),
    }
}

fn update_queue(options: &Options, name: &str, settings: Settings, remove: &[String]) -> Result<()> {
    let channel = options.open_channel()?;
    let QueueInfo {
        spec: QueueSpec { arguments: current_arguments, .. }, settings: effective_settings, ..
    } = channel.queue(name)?;
    let mut removed = Vec::new();
    for setting in remove {
        let previous_count = removed.len();
        removed.extend(
            settings::get_argument_names(setting)
                .into_iter()
                .filter(|argument| current_arguments.get(argument).is_some()),
        );
        if removed.len() == previous_count {
            output::print_diagnostic(format!("queue {name:?} has no {setting:?} of its own to remove"));
        }
    }
    // An existing delivery limit without a dead-letter target does not prevent unrelated changes.
    let had_target = effective_settings.get(argument::DEAD_LETTER_EXCHANGE).is_some();
    settings.validate_delivery_limit(|name| {
        had_target
            && effective_settings.get(name).is_some()
            && !removed.iter().any(|removed_name| removed_name == name)
    })?;
    settings.warn_of_missing_target(&channel);
    let update = settings.into_update(&removed, &effective_settings);
    if update.arguments.is_empty() && remove.is_empty() {
        return Err(Failure::usage("nothing to change: `hutchmq queue update --help` lists the settings"));
    }
    let queue = describe_queue(&channel.update_queue(name, update)?);
    options.print_result(
        format!("queue {name:?} now has {}", output::format_cell("", &queue["settings"])),
        queue,
    )
}

/// The result of deleting a queue that does not exist.
#[derive(Clone, Copy, PartialEq)]
enum OnMissing {
    Fail,
    Succeed,
}

fn delete_queue(options: &Options, name: &str, condition: DeleteIf, on_missing: OnMissing) -> Result<()> {
    let channel = options.open_channel()?;
    // The broker reports success for a missing queue, which would hide a mistyped name.
    match channel.queue(name) {
        Err(Error::NotFound { .. }) if on_missing == OnMissing::Succeed => {
            return options.print_result(format!("there is no queue {name:?}"), json!({ "deleted": false }));
        }
        found => found?,
    };
    let messages = channel.delete_queue_if(name, condition)?;
    let text = format!("deleted queue {name:?} with {}", format_count(messages, "message"));
    options.print_result(text, json!({ "deleted": true, "messages": messages }))
}
