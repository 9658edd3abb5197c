//! The arguments of a stream and of its consumers, validated and typed.

use super::argument_reader::ArgumentReader;
use super::error::QueueError;
use crate::model::{MAX_NAME_BYTES, StreamOffset, Table, Text, Value, argument, parse_interval};

/// RabbitMQ's upper bound of `x-stream-max-segment-size-bytes`.
const MAX_SEGMENT_BYTES: u64 = 3_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct StreamSettings {
    pub max_age_millis: Option<u64>,
    pub max_bytes: Option<u64>,
    pub max_segment_bytes: Option<u64>,
    /// Comes from the stream's definition, not from an argument.
    pub is_paused: bool,
}

impl StreamSettings {
    /// The arguments that a redeclaration must repeat, and that a policy can set.
    pub const ARGUMENTS: [&str; 3] =
        [argument::MAX_LENGTH_BYTES, argument::MAX_AGE, argument::MAX_SEGMENT_BYTES];

    /// Rejects one of [`Self::ARGUMENTS`] of the wrong type or range. Other arguments are ignored.
    pub fn parse(arguments: &Table) -> Result<Self, QueueError> {
        let reader = ArgumentReader(arguments);
        let max_age = reader.read_with(
            argument::MAX_AGE,
            |value| parse_interval(value.as_str()?),
            || "an interval such as 7D, with the unit Y, M, D, h, m or s".into(),
        )?;
        Ok(Self {
            max_age_millis: max_age.map(|age| argument::to_millis(age).cast_unsigned()),
            max_bytes: reader.read_count(argument::MAX_LENGTH_BYTES)?,
            max_segment_bytes: reader.read_integer(argument::MAX_SEGMENT_BYTES, 0, MAX_SEGMENT_BYTES)?,
            is_paused: false,
        })
    }

    /// As [`Self::parse`], and also checks the ranges of RabbitMQ's arguments that have no effect here.
    pub fn validate(arguments: &Table) -> Result<(), QueueError> {
        let reader = ArgumentReader(arguments);
        reader.read_integer("x-stream-filter-size-bytes", 16, 255)?;
        reader.read_integer("x-initial-cluster-size", 1, u64::MAX)?;
        Self::parse(arguments).map(drop)
    }
}

/// What a consumer requests of a stream.
#[derive(Clone, Debug, Default)]
pub(crate) struct StreamConsumerOptions {
    /// Applies only if `name` has no stored offset.
    pub offset: StreamOffset,
    pub name: Option<String>,
    pub filter: Option<StreamFilter>,
}

/// Selects messages by their header `x-stream-filter-value`.
#[derive(Clone, Debug)]
pub(crate) struct StreamFilter {
    pub values: Vec<Text>,
    /// Whether a message without the header is selected.
    pub match_unfiltered: bool,
}

impl StreamConsumerOptions {
    /// The consumer arguments that only a stream accepts.
    pub const ARGUMENTS: [&str; 4] = [
        argument::STREAM_OFFSET,
        argument::STREAM_FILTER,
        argument::STREAM_MATCH_UNFILTERED,
        argument::STREAM_CONSUMER_NAME,
    ];

    pub fn parse(arguments: &Table) -> Result<Self, QueueError> {
        let reader = ArgumentReader(arguments);
        let offset = reader.read_with(argument::STREAM_OFFSET, StreamOffset::from_value, || {
            format!("a timestamp, {}", StreamOffset::SYNTAX)
        })?;
        let name = reader.read_with(
            argument::STREAM_CONSUMER_NAME,
            |value| {
                value.as_str().filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len())).map(str::to_owned)
            },
            || format!("a string of 1 to {MAX_NAME_BYTES} bytes"),
        )?;
        let values = reader.read_with(argument::STREAM_FILTER, parse_filter_values, || {
            "a string or an array of strings".into()
        })?;
        let match_unfiltered = reader.read_bool(argument::STREAM_MATCH_UNFILTERED)?.unwrap_or(false);
        Ok(Self {
            offset: offset.unwrap_or_default(),
            name,
            filter: values.map(|values| StreamFilter { values, match_unfiltered }),
        })
    }
}

fn parse_filter_values(value: &Value) -> Option<Vec<Text>> {
    let items = if let Value::Array(items) = value { items } else { std::slice::from_ref(value) };
    items.iter().map(|item| if let Value::Text(text) = item { Some(text.clone()) } else { None }).collect()
}
