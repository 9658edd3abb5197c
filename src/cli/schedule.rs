//! `hutchmq schedule`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use clap::ArgGroup;
use serde_json::json;

use super::failure::Result;
use super::files::Input;
use super::options::Options;
use super::output::Column;
use super::publish::PropertyFlags;
use crate::json::schedule::schedule_info_to_json;
use crate::model::DEFAULT_TIMEZONE;
use crate::{Message, ScheduleSpec};

#[derive(clap::Subcommand)]
pub enum Schedule {
    /// Create or replace a schedule
    #[command(after_help = EXAMPLES)]
    Set(Box<SetSchedule>),
    /// List the schedules, with their next tick and any error
    List,
    /// Delete a schedule
    Delete { name: String },
}

const EXAMPLES: &str = "\
Examples:
  hutchmq schedule set cleanup --cron '*/5 * * * *' --queue jobs 'remove old files'
  hutchmq schedule set report --cron '0 6 * * MON-FRI' --timezone Europe/Berlin --queue jobs report
  hutchmq schedule set ping --cron '*/10 * * * * *' --exchange amq.fanout ping";

#[derive(clap::Args)]
#[command(group(ArgGroup::new("target").required(true).args(["queue", "exchange"])))]
pub struct SetSchedule {
    name: String,
    /// The message body
    #[arg(required_unless_present = "file")]
    body: Option<OsString>,
    /// When to publish: [SECOND] MINUTE HOUR DAY MONTH WEEKDAY, or @hourly, @daily, @weekly, @monthly or @yearly
    #[arg(long, value_name = "EXPRESSION")]
    cron: String,
    /// The IANA time zone of the expression, such as Europe/Berlin
    #[arg(long, value_name = "NAME", default_value = DEFAULT_TIMEZONE)]
    timezone: String,
    /// Publish to this queue, through the default exchange
    #[arg(short, long, value_name = "NAME")]
    queue: Option<String>,
    /// Publish to this exchange
    #[arg(short, long, value_name = "NAME")]
    exchange: Option<String>,
    /// The routing key
    #[arg(short, long, conflicts_with = "queue")]
    key: Option<String>,
    /// Read the body from this file now; `-` is standard input
    #[arg(long, conflicts_with = "body")]
    file: Option<PathBuf>,
    #[command(flatten)]
    properties: PropertyFlags,
}

const COLUMNS: &[Column] = &[
    ("NAME", "name"),
    ("CRON", "cron"),
    ("TIME ZONE", "timezone"),
    ("EXCHANGE", "exchange"),
    ("KEY", "routing_key"),
    ("USER", "user"),
    ("LAST TICK", "last_tick"),
    ("NEXT TICK", "next_tick"),
    ("ERROR", "last_error"),
];

impl Schedule {
    pub fn run(self, options: &Options) -> Result<()> {
        let connection = options.connect()?;
        let channel = connection.open_channel()?;
        let vhost = connection.vhost();
        match self {
            Self::Set(arguments) => {
                let info = channel.set_schedule(arguments.into_spec()?)?;
                let json = schedule_info_to_json(vhost, &info);
                let next_tick = json["next_tick"].as_str().unwrap_or("never");
                options
                    .print_result(format!("set schedule {:?}; next tick: {next_tick}", info.spec.name), json)
            }
            Self::List => options.print_list(
                COLUMNS,
                channel.schedules()?.iter().map(|info| schedule_info_to_json(vhost, info)),
            ),
            Self::Delete { name } => {
                channel.delete_schedule(&name)?;
                options.print_result(format!("deleted schedule {name:?}"), json!({ "deleted": true }))
            }
        }
    }
}

impl SetSchedule {
    fn into_spec(self) -> Result<ScheduleSpec> {
        let body = match self.file {
            Some(path) => Input::open(&path)?.read_to_end()?,
            None => self.body.unwrap_or_default().into_vec().into(),
        };
        let message = Message { body, ..self.properties.into_message() };
        Ok(ScheduleSpec::new(self.name, self.cron, message)
            .timezone(self.timezone)
            .exchange(self.exchange.unwrap_or_default(), self.queue.or(self.key).unwrap_or_default()))
    }
}
