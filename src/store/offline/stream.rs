//! What the offline commands must know about streams. A message's position is its offset.

use super::{READ_BATCH_BYTES, READ_BATCH_COUNT};
use crate::model::{self, QueueSpec, QueueType, Value, argument};
use crate::store::journal::LogChange;
use crate::store::log::SubLog;
use crate::store::{Log, Position, SubLogId};

pub(super) fn is_stream(spec: &QueueSpec) -> bool {
    spec.arguments.get(argument::QUEUE_TYPE).and_then(Value::as_str) == Some(QueueType::Stream.name())
}

/// Infers the type of a queue that is not in the catalog. A standard queue uses only the stream's sub-log if all
/// its messages have had the priority 255.
pub(super) fn has_stream_layout(log: &Log) -> bool {
    log.sub_logs().iter().map(SubLog::id).filter(|id| id.has_messages()).eq([SubLogId::STREAM])
}

/// Advances the stream's end to its highest stored consumer offset. If the last messages are lost, that consumer
/// would otherwise skip the new messages that reuse their offsets. Blocks.
pub(super) fn reserve_acked_offsets(log: &mut Log) -> model::Result<()> {
    let mut from = SubLogId::STORED_OFFSETS.start();
    loop {
        let entries = log.plan_read(log.live_from(from).take(READ_BATCH_COUNT)).read(READ_BATCH_BYTES)?;
        let Some((last, _)) = entries.last() else { return Ok(()) };
        from = last.next();
        let offsets = entries.iter().filter_map(|(_, entry)| entry.envelope.body().first_chunk());
        let ends = offsets.map(|bytes| Position(u64::from_be_bytes(*bytes)));
        if let Some(end) = ends.filter(|end| end.sub_log() == SubLogId::STREAM).max() {
            log.replay_change(LogChange::End(end));
        }
    }
}
