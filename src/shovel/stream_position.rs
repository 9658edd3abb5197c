//! Where a shovel continues in a source that is a stream. Unlike a queue, a stream does not record what an
//! anonymous consumer has acked.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::broker::Shovel;
use crate::model::{Envelope, ShovelOrigin, StreamOffset, Table, argument};

/// Leaves capacity for the prefix and the digest within the 255 bytes of a consumer name.
const MAX_SHOVEL_NAME_BYTES: usize = 200;
/// Added to an interval, for the time until the source evaluates it.
const REQUEST_LATENCY_MARGIN: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
enum Position {
    #[default]
    Unknown,
    /// The first consumer was requested at this time, and no message with an offset has been taken.
    StartedAt(Instant),
    /// The destination has confirmed every message before this offset.
    Offset(u64),
}

/// A position in memory, which the successive workers of one shovel share.
#[derive(Default)]
pub(super) struct StreamPosition(Mutex<Position>);

impl StreamPosition {
    pub fn is_known(&self) -> bool {
        !matches!(*self.0.lock(), Position::Unknown)
    }

    pub fn clear(&self) {
        *self.0.lock() = Position::Unknown;
    }

    pub fn record_start(&self, requested_at: Instant) {
        let mut position = self.0.lock();
        if matches!(*position, Position::Unknown) {
            *position = Position::StartedAt(requested_at);
        }
    }

    pub fn set_offset(&self, next_offset: u64) {
        *self.0.lock() = Position::Offset(next_offset);
    }

    /// Returns the `x-stream-offset` that replaces the one in the configured consumer `arguments`, if any must.
    pub fn get_resume_offset(&self, arguments: &Table) -> Option<StreamOffset> {
        match *self.0.lock() {
            Position::Unknown => None,
            Position::Offset(offset) => Some(StreamOffset::Offset(offset)),
            Position::StartedAt(started_at) => {
                let interval = match read_start_offset(arguments)? {
                    StreamOffset::Next | StreamOffset::Last => Duration::ZERO,
                    StreamOffset::Interval(interval) => interval,
                    StreamOffset::First | StreamOffset::Offset(_) | StreamOffset::Timestamp(_) => {
                        return None;
                    }
                };
                // An interval, unlike a timestamp, does not depend on the difference between the brokers' clocks.
                let elapsed = started_at.elapsed() + REQUEST_LATENCY_MARGIN;
                Some(StreamOffset::Interval(interval.saturating_add(elapsed)))
            }
        }
    }
}

/// Returns the name that identifies the position of `shovel`. It changes with the source, the start offset and the
/// destination's queue or route. Streams store it, so its format must not change.
pub(super) fn build_position_name(vhost: &str, shovel: &Shovel) -> String {
    let (source, destination) = (&shovel.config.source, &shovel.config.destination);
    let source_queue = match &source.origin {
        ShovelOrigin::Queue(queue) => queue.name.as_str(),
        ShovelOrigin::Exchange { .. } => "",
    };
    let start_offset =
        read_start_offset(&source.consumer_arguments).unwrap_or_default().to_value().to_string();
    let name = shovel.spec.name.as_str();
    let fields = [
        vhost,
        name,
        source_queue,
        &start_offset,
        destination.queue.as_ref().map_or("", |queue| &queue.name),
        destination.exchange.as_deref().unwrap_or_default(),
        destination.routing_key.as_deref().unwrap_or_default(),
    ];
    let mut hasher = Sha256::new();
    for field in fields.into_iter().chain(source.uris.iter().map(|uri| uri.redacted.as_str())) {
        hasher.update((field.len() as u64).to_be_bytes());
        hasher.update(field);
    }
    let digest: String = hasher.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("shovel-{}-{digest}", &name[..name.floor_char_boundary(MAX_SHOVEL_NAME_BYTES)])
}

/// Returns the `x-stream-offset` header of a delivery. A queue's message has one too if it came from a stream.
pub(super) fn read_delivery_offset(message: &Envelope) -> Option<u64> {
    message.properties().header(argument::STREAM_OFFSET)?.decode().as_i64()?.try_into().ok()
}

fn read_start_offset(arguments: &Table) -> Option<StreamOffset> {
    StreamOffset::from_value(arguments.get(argument::STREAM_OFFSET)?)
}
