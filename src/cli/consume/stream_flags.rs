//! The flags of `hutchmq consume` that apply to a stream.

use crate::cli::values;
use crate::{ConsumeSpec, StreamOffset};

#[derive(clap::Args)]
#[command(next_help_heading = "Streams")]
#[group(conflicts_with = "command")]
pub struct StreamFlags {
    /// Where to start: first, last, next, an offset, an age such as 1h30m, or a time such as 2030-01-01T09:00Z
    /// [default: next]
    #[arg(long, value_name = "START", value_parser = parse_offset)]
    offset: Option<StreamOffset>,
    /// Resume after the messages that were acked under this consumer name; --offset applies only to a new name
    #[arg(long)]
    name: Option<String>,
    /// Receive only the messages with this filter value; repeatable
    #[arg(long = "filter", value_name = "VALUE")]
    filter_values: Vec<String>,
    /// Also receive the messages that have no filter value
    #[arg(long, requires = "filter_values")]
    match_unfiltered: bool,
}

impl StreamFlags {
    pub fn add_arguments(&self, mut spec: ConsumeSpec) -> ConsumeSpec {
        if let Some(offset) = self.offset {
            spec = spec.offset(offset);
        }
        if let Some(name) = &self.name {
            spec = spec.consumer_name(name);
        }
        if !self.filter_values.is_empty() {
            spec = spec.filter_values(&self.filter_values);
        }
        if self.match_unfiltered {
            spec = spec.match_unfiltered();
        }
        spec
    }
}

fn parse_offset(text: &str) -> Result<StreamOffset, &'static str> {
    text.parse()
        .or_else(|_| values::parse_duration(text).map(StreamOffset::Interval))
        .or_else(|_| values::parse_timestamp(text).map(StreamOffset::Timestamp))
        .map_err(|_| {
            "expected first, last, next, an offset, an age such as 1h30m, or a time such as 2030-01-01T09:00Z"
        })
}
