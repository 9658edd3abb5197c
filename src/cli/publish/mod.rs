//! `hutchmq publish`, including pipelined publishing of input lines.

mod pipeline;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use clap::ArgGroup;
use serde_json::json;

use self::pipeline::{Pipeline, PublishSettings};
use super::failure::{Failure, Result};
use super::files::Input;
use super::options::Options;
use super::output::format_count;
use super::values::{self, Field};
use crate::{Message, Text};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("target").required(true).args(["queue", "exchange"])))]
pub struct Publish {
    /// The message body. If omitted, each line of standard input is a message
    body: Option<OsString>,
    /// Publish to this queue, through the default exchange
    #[arg(short, long, value_name = "NAME")]
    queue: Option<String>,
    /// Publish to this exchange
    #[arg(short, long, value_name = "NAME")]
    exchange: Option<String>,
    /// The routing key
    #[arg(short, long, conflicts_with = "queue")]
    key: Option<String>,
    /// Publish this file as one message; `-` is standard input
    #[arg(long, conflicts_with_all = ["body", "null"])]
    file: Option<PathBuf>,
    /// Input messages are terminated by a NUL byte instead of a newline
    #[arg(short = '0', long, conflicts_with = "body")]
    null: bool,
    /// Discard unroutable messages instead of failing
    #[arg(long)]
    allow_unroutable: bool,
    /// Reconnect after a lost connection and resend the unconfirmed messages, which may then be stored twice. A
    /// URL with several hosts implies it
    #[arg(long)]
    reconnect: bool,
    #[command(flatten)]
    properties: PropertyFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Properties")]
pub(super) struct PropertyFlags {
    /// A header, as NAME=TEXT or NAME:=JSON; repeatable
    #[arg(short = 'H', long, value_name = "FIELD", value_parser = values::parse_field)]
    header: Vec<Field>,
    /// Publish a transient message, which does not survive a restart
    #[arg(long)]
    transient: bool,
    /// Delay delivery by this long
    #[arg(long, value_name = "TIME", value_parser = values::parse_duration)]
    delay: Option<Duration>,
    /// Delay delivery until this time, such as 2030-01-01T09:00+01:00
    #[arg(long, value_name = "TIMESTAMP", value_parser = values::parse_timestamp)]
    deliver_at: Option<SystemTime>,
    /// Expire the message after it has been ready for this long
    #[arg(long, value_name = "TIME", value_parser = values::parse_duration)]
    ttl: Option<Duration>,
    /// The priority; higher is delivered first, up to the queue's maximum
    #[arg(long, value_name = "0-255")]
    priority: Option<u8>,
    /// The message's group, in a queue with ordered groups
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The deduplication key, which overrides the message id
    #[arg(long, value_name = "KEY")]
    dedup_key: Option<String>,
    /// The value that a stream compares with the filters of its consumers
    #[arg(long, value_name = "VALUE")]
    filter_value: Option<String>,
    /// The message id [default: a unique one]
    #[arg(long)]
    id: Option<Text>,
    /// The body's MIME type
    #[arg(long, value_name = "TYPE")]
    content_type: Option<Text>,
    /// The body's encoding, such as gzip
    #[arg(long, value_name = "NAME")]
    content_encoding: Option<Text>,
    /// The correlation id, which matches a reply to its request
    #[arg(long, value_name = "ID")]
    correlation_id: Option<Text>,
    /// The queue to reply to
    #[arg(long, value_name = "QUEUE")]
    reply_to: Option<Text>,
    /// The application-defined message type
    #[arg(long = "type", value_name = "NAME")]
    kind: Option<Text>,
    /// The publishing application
    #[arg(long, value_name = "NAME")]
    app_id: Option<Text>,
}

impl PropertyFlags {
    pub(super) fn into_message(self) -> Message {
        let mut message = Message::new(Bytes::new());
        for Field(name, value) in self.header {
            message = message.header(name, value);
        }
        if let Some(delay) = self.delay {
            message = message.delay(delay);
        }
        if let Some(time) = self.deliver_at {
            message = message.deliver_at(time);
        }
        if let Some(ttl) = self.ttl {
            message = message.ttl(ttl);
        }
        if let Some(group) = self.group {
            message = message.group(group);
        }
        if let Some(dedup_key) = self.dedup_key {
            message = message.deduplication_key(dedup_key);
        }
        if let Some(filter_value) = self.filter_value {
            message = message.filter_value(filter_value);
        }
        let properties = &mut message.properties;
        properties.priority = self.priority;
        properties.message_id = self.id;
        properties.content_type = self.content_type;
        properties.content_encoding = self.content_encoding;
        properties.correlation_id = self.correlation_id;
        properties.reply_to = self.reply_to;
        properties.kind = self.kind;
        properties.app_id = self.app_id;
        if self.transient { message.transient() } else { message }
    }
}

impl Publish {
    pub fn run(self, options: &Options) -> Result<()> {
        let settings = PublishSettings {
            exchange: self.exchange.unwrap_or_default(),
            routing_key: self.queue.or(self.key).unwrap_or_default(),
            template: self.properties.into_message(),
            allows_unroutable: self.allow_unroutable,
            reconnects: self.reconnect || options.has_several_hosts(),
        };
        let mut pipeline = Pipeline::open(options, settings)?;
        let body = match (self.body, self.file) {
            (Some(body), _) => Some(body.into_vec().into()),
            (None, Some(path)) => Some(Input::open(&path)?.read_to_end()?),
            (None, None) => None,
        };
        match body {
            Some(body) => {
                pipeline.publish(None, body)?;
                pipeline.wait_for_confirms(0)?;
            }
            None => publish_lines(
                &mut Input::open("-".as_ref())?,
                if self.null { 0 } else { b'\n' },
                &mut pipeline,
            )?,
        }
        let Pipeline { confirmed_count, duplicate_count, .. } = pipeline;
        if options.json || io::stdout().is_terminal() {
            let mut summary =
                format!("published {}", format_count(confirmed_count - duplicate_count, "message"));
            if duplicate_count > 0 {
                summary += &format!("; the broker dropped {}", format_count(duplicate_count, "duplicate"));
            }
            options.print_result(
                summary,
                json!({ "published": confirmed_count, "duplicates": duplicate_count }),
            )?;
        }
        Ok(())
    }
}

/// Publishes each line. After a failure it stops reading, and reports the confirmed and read counts.
fn publish_lines(input: &mut Input, terminator: u8, pipeline: &mut Pipeline<'_>) -> Result<()> {
    let mut line_number = 0;
    let mut publish_all = || loop {
        // Waits for confirms before a blocking read, so that a rejection is reported without more input.
        let Some(line) = input.read_line(terminator, || pipeline.wait_for_confirms(0))? else {
            return Ok(());
        };
        line_number += 1;
        pipeline.publish(Some(line_number), line)?;
    };
    let publish_result: Result<()> = publish_all();
    let confirm_result = pipeline.wait_for_confirms(0);
    publish_result.and(confirm_result).map_err(|Failure { exit_status, message }| {
        let confirmed = format_count(pipeline.confirmed_count, "message");
        let read = format_count(line_number, "line");
        Failure { exit_status, message: format!("{message} ({confirmed} confirmed, from {read} read)") }
    })
}
