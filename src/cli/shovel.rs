//! `hutchmq shovel`.

use std::path::PathBuf;

use serde_json::json;

use super::failure::Result;
use super::files::Input;
use super::options::Options;
use super::output::Column;
use crate::json::shovel::shovel_info_to_json;
use crate::json::{self, Fields, Json};
use crate::{ShovelInfo, ShovelSpec, Table, Value};

#[derive(clap::Subcommand)]
pub enum Shovel {
    /// Create or replace a shovel
    #[command(after_help = EXAMPLES)]
    Set(Box<SetShovel>),
    /// List the shovels, with their state and why any is failing
    List,
    /// Disconnect a shovel until it is resumed
    Pause { name: String },
    /// Start a paused shovel, with your permissions for its local ends
    Resume { name: String },
    /// Make a shovel reconnect now
    Restart { name: String },
    /// Stop and delete a shovel
    Delete { name: String },
}

const EXAMPLES: &str = "\
Examples:
  hutchmq shovel set drain --src-uri amqp://ann:secret@old.example --src-queue jobs --dest-queue jobs
  hutchmq shovel set audit --src-exchange amq.topic --src-exchange-key 'order.#' --dest-queue audit
  hutchmq shovel set orders --file orders.json";

#[derive(clap::Args)]
pub struct SetShovel {
    name: String,
    /// The source, as amqp[s]://USER:PASSWORD@HOST:PORT/VHOST; repeat it for fallbacks [default: this virtual host]
    #[arg(long, value_name = "URI", env = "HUTCHMQ_SHOVEL_SRC_URI", hide_env_values = true)]
    src_uri: Vec<String>,
    /// Consume from this queue, which is declared if it is missing
    #[arg(long, value_name = "NAME", required_unless_present_any = ["src_exchange", "file"])]
    src_queue: Option<String>,
    /// Consume from a temporary queue that is bound to this exchange
    #[arg(long, value_name = "NAME", conflicts_with = "src_queue")]
    src_exchange: Option<String>,
    /// The binding key for --src-exchange
    #[arg(long, value_name = "KEY", conflicts_with = "src_queue")]
    src_exchange_key: Option<String>,
    /// The destination, as --src-uri [default: this virtual host]
    #[arg(long, value_name = "URI", env = "HUTCHMQ_SHOVEL_DEST_URI", hide_env_values = true)]
    dest_uri: Vec<String>,
    /// Publish to this queue, which is declared if it is missing
    #[arg(long, value_name = "NAME")]
    dest_queue: Option<String>,
    /// Publish to this exchange [default: each message's own]
    #[arg(long, value_name = "NAME", conflicts_with = "dest_queue")]
    dest_exchange: Option<String>,
    /// Publish with this routing key [default: each message's own]
    #[arg(long, value_name = "KEY", conflicts_with = "dest_queue")]
    dest_exchange_key: Option<String>,
    /// When to ack a message at the source [default: on-confirm]
    #[arg(long, value_name = "MODE", value_parser = ["on-confirm", "on-publish", "no-ack"])]
    ack_mode: Option<String>,
    /// The limit on unacked messages at the source [default: 1000]
    #[arg(long, value_name = "COUNT")]
    prefetch: Option<u16>,
    /// The wait before the first reconnection; 0 never reconnects [default: 5]
    #[arg(long, value_name = "SECONDS")]
    reconnect_delay: Option<u32>,
    /// Delete the shovel after this many messages, or with `queue-length` after the current backlog
    #[arg(long, value_name = "COUNT")]
    delete_after: Option<String>,
    /// Read the definition's keys from this JSON object, which the flags override; `-` is standard input
    #[arg(long)]
    file: Option<PathBuf>,
    /// Store the shovel without starting it
    #[arg(long)]
    paused: bool,
}

const COLUMNS: &[Column] = &[
    ("NAME", "name"),
    ("STATE", "state"),
    ("SOURCE", "source"),
    ("DESTINATION", "destination"),
    ("USER", "user"),
    ("FORWARDED", "forwarded"),
    ("PENDING", "pending"),
    ("REASON", "reason"),
];

impl Shovel {
    pub fn run(self, options: &Options) -> Result<()> {
        let connection = options.connect()?;
        let channel = connection.open_channel()?;
        let vhost = connection.vhost();
        let (action, name) = match self {
            Self::List => {
                let render = if options.json { shovel_info_to_json } else { build_table_row };
                return options
                    .print_list(COLUMNS, channel.shovels()?.iter().map(|info| render(vhost, info)));
            }
            Self::Set(arguments) => {
                let name = arguments.name.clone();
                channel.set_shovel(arguments.into_spec(vhost)?).map(|()| ("set", name))
            }
            Self::Pause { name } => channel.pause_shovel(&name).map(|()| ("paused", name)),
            Self::Resume { name } => channel.resume_shovel(&name).map(|()| ("resumed", name)),
            Self::Restart { name } => channel.restart_shovel(&name).map(|()| ("restarted", name)),
            Self::Delete { name } => channel.delete_shovel(&name).map(|()| ("deleted", name)),
        }?;
        options.print_result(format!("{action} shovel {name:?}"), json!({ action: true }))
    }
}

fn build_table_row(vhost: &str, info: &ShovelInfo) -> Json {
    let mut row = shovel_info_to_json(vhost, info);
    row["state"] = info.state.name().into();
    for (column, prefix) in [("source", "src"), ("destination", "dest")] {
        let parts = ["uri", "queue", "exchange"].map(|field| row[format!("{prefix}_{field}")].take());
        row[column] = Vec::from_iter(parts.iter().filter_map(Json::as_str)).join(" ").into();
    }
    row
}

impl SetShovel {
    fn into_spec(self, vhost: &str) -> Result<ShovelSpec> {
        let mut definition = match &self.file {
            Some(path) => {
                let parameter = json!({ "value": json::parse(&Input::open(path)?.read_to_end()?)? });
                Fields::from_json(&parameter)?.get_table("value")?
            }
            None => Table::new(),
        };
        let encoded_vhost = percent_encoding::utf8_percent_encode(vhost, percent_encoding::NON_ALPHANUMERIC);
        for (key, uris) in [("src-uri", self.src_uri), ("dest-uri", self.dest_uri)] {
            match &uris[..] {
                [] if definition.get(key).is_some() => {}
                [] => definition.insert(key, format!("amqp:///{encoded_vhost}")),
                [uri] => definition.insert(key, uri.as_str()),
                _ => definition.insert(key, Value::Array(uris.into_iter().map(Value::from).collect())),
            }
        }
        let parse_count = |text: String| text.parse().map_or_else(|_| text.into(), Value::I64);
        for (key, value) in [
            ("src-queue", self.src_queue.map(Value::from)),
            ("src-exchange", self.src_exchange.map(Value::from)),
            ("src-exchange-key", self.src_exchange_key.map(Value::from)),
            ("src-prefetch-count", self.prefetch.map(|count| Value::I64(count.into()))),
            ("src-delete-after", self.delete_after.map(parse_count)),
            ("dest-queue", self.dest_queue.map(Value::from)),
            ("dest-exchange", self.dest_exchange.map(Value::from)),
            ("dest-exchange-key", self.dest_exchange_key.map(Value::from)),
            ("ack-mode", self.ack_mode.map(Value::from)),
            ("reconnect-delay", self.reconnect_delay.map(|seconds| Value::I64(seconds.into()))),
        ] {
            if let Some(value) = value {
                definition.insert(key, value);
            }
        }
        Ok(ShovelSpec { paused: self.paused, ..ShovelSpec::new(self.name, definition) })
    }
}
