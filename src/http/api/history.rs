//! The parameters `lengths_age`, `lengths_incr`, `msg_rates_age` and `msg_rates_incr`, which add samples to the
//! `_details` objects of a response.

use serde_json::json;

use crate::broker::{HistorySnapshot, RangeEnd, SampleRange, Series};
use crate::http::context::RequestContext;
use crate::http::response::{HttpError, HttpResult};
use crate::json::Json;
use crate::model::{QueueSpec, QueueType};

/// RabbitMQ's limit for an age divided by its increment.
const MAX_INTERVAL_COUNT: u32 = 500;

/// A `_details` field, and the series whose sum it has.
type Field = (&'static str, &'static [Series]);

const LENGTH_FIELDS: [Field; 3] = [
    ("messages_ready_details", &[Series::Ready]),
    ("messages_unacknowledged_details", &[Series::Unacked]),
    ("messages_delayed_details", &[Series::Delayed]),
];

const COUNTER_FIELDS: [Field; 5] = [
    ("publish_details", &[Series::Published]),
    ("deliver_details", &[Series::DeliveredForAck]),
    ("deliver_get_details", &[Series::Delivered]),
    ("redeliver_details", &[Series::Redelivered]),
    ("ack_details", &[Series::Acked]),
];

/// What a history belongs to, which determines where its lengths are in the response.
#[derive(Clone, Copy)]
pub(super) enum HistoryOwner {
    Overview,
    Vhost,
    Queue,
    /// Its unacked messages are also ready.
    Stream,
}

impl HistoryOwner {
    pub fn from_queue(spec: &QueueSpec) -> Self {
        if QueueType::from_arguments(&spec.arguments) == QueueType::Stream {
            Self::Stream
        } else {
            Self::Queue
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct HistoryQuery {
    lengths: Option<SampleRange>,
    counters: Option<SampleRange>,
}

impl HistoryQuery {
    pub fn parse(context: &RequestContext) -> HttpResult<Self> {
        Ok(Self {
            lengths: parse_range(context, "lengths", RangeEnd::Next)?,
            counters: parse_range(context, "msg_rates", RangeEnd::Previous)?,
        })
    }

    /// Adds the samples to the top-level fields of `object` for which `is_requested` returns true. Calls
    /// `read_history` only if there are any.
    pub fn add_samples(
        self,
        object: &mut Json,
        owner: HistoryOwner,
        is_requested: &dyn Fn(&str) -> bool,
        read_history: impl FnOnce() -> HistorySnapshot,
    ) {
        let total_series: &[Series] = match owner {
            HistoryOwner::Stream => &[Series::Ready],
            _ => &[Series::Ready, Series::Unacked],
        };
        let length_fields = || {
            let fields = LENGTH_FIELDS.into_iter().chain([("messages_details", total_series)]);
            fields.filter(|(name, _)| is_requested(name))
        };
        let lengths = self.lengths.filter(|_| length_fields().next().is_some());
        let counters = self.counters.filter(|_| is_requested("message_stats"));
        if lengths.is_none() && counters.is_none() {
            return;
        }
        let history = read_history();
        if let Some(range) = lengths {
            let parent = match owner {
                HistoryOwner::Overview => &mut object["queue_totals"],
                _ => &mut *object,
            };
            add_details(parent, length_fields(), &history, range);
        }
        if let Some(range) = counters {
            add_details(&mut object["message_stats"], COUNTER_FIELDS, &history, range);
        }
    }
}

/// As in RabbitMQ, an age or an increment alone has no effect.
fn parse_range(context: &RequestContext, prefix: &str, end: RangeEnd) -> HttpResult<Option<SampleRange>> {
    let age = context.parse_query_param::<u32>(&format!("{prefix}_age"))?;
    let increment = context.parse_query_param::<u32>(&format!("{prefix}_incr"))?;
    let Some((age, increment)) = age.zip(increment) else { return Ok(None) };
    if age == 0 || increment == 0 || age / increment > MAX_INTERVAL_COUNT {
        return Err(HttpError::bad_request(format!(
            "{prefix}_age ({age}) and {prefix}_incr ({increment}) must be positive, and their quotient at most {MAX_INTERVAL_COUNT}"
        )));
    }
    Ok(Some(SampleRange {
        age_millis: u64::from(age) * 1000,
        interval_millis: u64::from(increment) * 1000,
        end,
    }))
}

/// A field without a current `rate` gets the one between its two newest samples.
fn add_details(
    parent: &mut Json,
    fields: impl IntoIterator<Item = Field>,
    history: &HistorySnapshot,
    range: SampleRange,
) {
    let samples = history.list_samples(range);
    for (name, summed_series) in fields {
        let values: Vec<i64> = samples
            .iter()
            .map(|(_, values)| summed_series.iter().map(|series| values[*series]).sum())
            .collect();
        let details = &mut parent[name];
        if details["rate"].is_null() {
            details["rate"] = compute_rate(&values[..values.len().min(2)], range).into();
        }
        details["avg"] = (values.iter().sum::<i64>() as f64 / values.len().max(1) as f64).into();
        details["avg_rate"] = compute_rate(&values, range).into();
        details["samples"] = (samples.iter().zip(values))
            .map(|((time, _), value)| json!({ "sample": value, "timestamp": time.0 }))
            .collect();
    }
}

/// Returns the change per second from the last of `values` to the first.
fn compute_rate(values: &[i64], range: SampleRange) -> f64 {
    let [newest, .., oldest] = values else { return 0.0 };
    (newest - oldest) as f64 * 1000.0 / ((values.len() - 1) as u64 * range.interval_millis) as f64
}
