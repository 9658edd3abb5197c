//! The records in a journal entry. Format 1 has the types 1 to 5.
//!
//! ```text
//! message      1 | enqueued at u64 | envelope bytes u32 | envelope
//! enqueue      2 | queue u64 | position u64                      adds the preceding message to a queue
//! settled      3 | queue u64 | start u64 | end u64
//! requeued     4 | queue u64 | position u64 | count u32 | retry at u64
//! marker       5                                                 no effect; it forces a commit
//! end          6 | queue u64 | position u64                      the sub-log's lower positions are used
//! catalog      7 | bytes u64 | edits
//! dead letter  8 | queue u64 | position u64 | count u32 | sequence u64 | reason u8
//! key          9 | queue u64 | position u64 | inserted at u64 | key bytes u32 | key
//! ```
//!
//! A key record with a position in the sub-log of error texts has such an entry's body as its key.

use std::io;
use std::ops::Range;

use byteorder::{BigEndian, ByteOrder, ReadBytesExt};
use bytes::Bytes;

use crate::model::{Envelope, EnvelopeArena};
use crate::store::entry::{Entry, Position, QueueId, SubLogId};
use crate::store::error::RecordError;
use crate::store::redelivery::{DeadLetterReason, RedeliveryState};
use crate::threads::Timestamp;

const MESSAGE: u8 = 1;
const ENQUEUE: u8 = 2;
const SETTLED: u8 = 3;
const REQUEUED: u8 = 4;
pub(super) const MARKER: u8 = 5;
const END: u8 = 6;
const CATALOG: u8 = 7;
const DEAD_LETTER: u8 = 8;
const KEY: u8 = 9;

/// A change to a log, other than a new entry.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::store) enum LogChange {
    Settled(Range<Position>),
    Redelivery(Position, RedeliveryState),
    /// Transient entries have used the sub-log's positions before this one.
    End(Position),
}

/// A decoded record.
pub(in crate::store) enum Record<'a> {
    Enqueue(QueueId, Position, &'a Entry),
    Change(QueueId, LogChange),
    /// An encoded `EditBatch`.
    Catalog(&'a [u8]),
}

#[inline]
pub(super) fn encode_message(output: &mut Vec<u8>, entry: &Entry) {
    let envelope = entry.envelope.as_bytes();
    let mut prefix = [0; 13];
    prefix[0] = MESSAGE;
    BigEndian::write_u64(&mut prefix[1..9], entry.enqueued_at.0);
    BigEndian::write_u32(&mut prefix[9..13], envelope.len() as u32);
    output.extend_from_slice(&prefix);
    output.extend_from_slice(envelope);
}

#[inline]
pub(super) fn encode_enqueue(output: &mut Vec<u8>, queue_id: QueueId, position: Position) {
    encode_record_prefix(output, ENQUEUE, queue_id, position);
}

pub(super) fn encode_key(output: &mut Vec<u8>, queue_id: QueueId, position: Position, key_entry: &Entry) {
    let key = key_entry.envelope.body();
    encode_record_prefix(output, KEY, queue_id, position);
    output.extend_from_slice(&key_entry.enqueued_at.0.to_be_bytes());
    output.extend_from_slice(&(key.len() as u32).to_be_bytes());
    output.extend_from_slice(key);
}

pub(super) fn encode_change(output: &mut Vec<u8>, queue_id: QueueId, change: &LogChange) {
    match change {
        LogChange::Settled(range) => {
            encode_record_prefix(output, SETTLED, queue_id, range.start);
            let mut end = [0; 8];
            BigEndian::write_u64(&mut end, range.end.0);
            output.extend_from_slice(&end);
        }
        LogChange::Redelivery(position, RedeliveryState::Requeued { count, retry_at }) => {
            encode_record_prefix(output, REQUEUED, queue_id, *position);
            output.extend_from_slice(&count.to_be_bytes());
            output.extend_from_slice(&retry_at.0.to_be_bytes());
        }
        LogChange::Redelivery(position, RedeliveryState::DeadLetter { count, sequence, reason }) => {
            encode_record_prefix(output, DEAD_LETTER, queue_id, *position);
            output.extend_from_slice(&count.to_be_bytes());
            output.extend_from_slice(&sequence.to_be_bytes());
            output.push(*reason as u8);
        }
        LogChange::End(position) => encode_record_prefix(output, END, queue_id, *position),
    }
}

pub(super) fn encode_catalog_edits(output: &mut Vec<u8>, edits: &[u8]) {
    output.push(CATALOG);
    output.extend_from_slice(&(edits.len() as u64).to_be_bytes());
    output.extend_from_slice(edits);
}

#[inline]
fn encode_record_prefix(output: &mut Vec<u8>, kind: u8, queue_id: QueueId, position: Position) {
    let mut prefix = [0; 17];
    prefix[0] = kind;
    BigEndian::write_u64(&mut prefix[1..9], queue_id.0);
    BigEndian::write_u64(&mut prefix[9..17], position.0);
    output.extend_from_slice(&prefix);
}

/// Decodes an entry's records, and calls `visit` for each that has an effect.
pub(in crate::store) fn decode_records(
    records: &Bytes,
    mut visit: impl FnMut(Record<'_>) -> Result<(), RecordError>,
) -> Result<(), RecordError> {
    let mut input = &records[..];
    let mut last_message = None;
    let mut key_arena = EnvelopeArena::default();
    while !input.is_empty() {
        match input.read_u8()? {
            MESSAGE => last_message = Some(decode_message(records, &mut input)?),
            MARKER => {}
            CATALOG => {
                let length = input.read_u64::<BigEndian>()? as usize;
                visit(Record::Catalog(split_off_bytes(&mut input, length)?))?;
            }
            KEY => {
                let (queue_id, position) = decode_record_prefix(KEY, &mut input)?;
                visit(Record::Enqueue(queue_id, position, &decode_key(&mut input, &mut key_arena)?))?;
            }
            kind => visit(decode_queue_record(kind, &mut input, last_message.as_ref())?)?,
        }
    }
    Ok(())
}

pub(super) fn split_off_bytes<'a>(input: &mut &'a [u8], length: usize) -> io::Result<&'a [u8]> {
    input.split_off(..length).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

/// `input` is a suffix of `records`, whose buffer a small envelope shares.
fn decode_message(records: &Bytes, input: &mut &[u8]) -> Result<Entry, RecordError> {
    let enqueued_at = Timestamp(input.read_u64::<BigEndian>()?);
    let length = input.read_u32::<BigEndian>()? as usize;
    let bytes = split_off_bytes(input, length)?;
    let bytes = if length <= Envelope::MAX_SHARED_BYTES {
        records.slice_ref(bytes)
    } else {
        Bytes::copy_from_slice(bytes)
    };
    let envelope = Envelope::parse(bytes).map_err(RecordError::Envelope)?.persistent_if(true);
    Ok(Entry { envelope, enqueued_at })
}

fn decode_key(input: &mut &[u8], arena: &mut EnvelopeArena) -> Result<Entry, RecordError> {
    let inserted_at = Timestamp(input.read_u64::<BigEndian>()?);
    let length = input.read_u32::<BigEndian>()? as usize;
    Entry::for_key(arena, split_off_bytes(input, length)?, inserted_at, true).map_err(RecordError::Envelope)
}

fn decode_record_prefix(kind: u8, input: &mut &[u8]) -> Result<(QueueId, Position), RecordError> {
    let queue_id = QueueId(input.read_u64::<BigEndian>()?);
    let position = Position(input.read_u64::<BigEndian>()?);
    if position.sub_log() > SubLogId::MAX || position.next().sub_log() != position.sub_log() {
        return Err(RecordError::Invalid { kind, queue_id: queue_id.0, position: position.0 });
    }
    Ok((queue_id, position))
}

fn decode_queue_record<'a>(
    kind: u8,
    input: &mut &[u8],
    last_message: Option<&'a Entry>,
) -> Result<Record<'a>, RecordError> {
    let (queue_id, position) = decode_record_prefix(kind, input)?;
    let invalid_record = || RecordError::Invalid { kind, queue_id: queue_id.0, position: position.0 };
    Ok(match kind {
        ENQUEUE => Record::Enqueue(queue_id, position, last_message.ok_or_else(invalid_record)?),
        SETTLED => {
            let end = Position(input.read_u64::<BigEndian>()?);
            if end.sub_log() != position.sub_log() {
                return Err(invalid_record());
            }
            Record::Change(queue_id, LogChange::Settled(position..end))
        }
        REQUEUED => {
            let count = input.read_u32::<BigEndian>()?;
            let state = RedeliveryState::from_stored_requeue(count, input.read_u64::<BigEndian>()?);
            Record::Change(queue_id, LogChange::Redelivery(position, state))
        }
        DEAD_LETTER => {
            let count = input.read_u32::<BigEndian>()?;
            let sequence = input.read_u64::<BigEndian>()?;
            let reason = DeadLetterReason::from_code(input.read_u8()?.into()).ok_or_else(invalid_record)?;
            let state = RedeliveryState::DeadLetter { count, sequence, reason };
            Record::Change(queue_id, LogChange::Redelivery(position, state))
        }
        END => Record::Change(queue_id, LogChange::End(position)),
        _ => return Err(invalid_record()),
    })
}
