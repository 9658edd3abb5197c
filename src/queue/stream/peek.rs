//! Reads a page of a stream's messages without a consumer.

use super::Stream;
use super::chunk_cache::add_offset_header;
use crate::memory::MemoryCategory;
use crate::model::{EnvelopeArena, MessageState, PeekPage, PeekSpec, Peeked};
use crate::queue::error::QueueError;
use crate::queue::matcher::{Matcher, format_handle};
use crate::queue::read_memory::{reserve_buffers, wait_for_output_memory};
use crate::store::{Entry, Position};

const READ_BYTES: usize = 256 * 1024;
/// Bounds one request, which suspends its connection.
const MAX_READS: usize = 64;

pub(super) fn read_page(stream: &Stream, spec: &PeekSpec) -> Result<PeekPage, QueueError> {
    let matcher = Matcher::new(&spec.filter);
    if !matcher.matches_state(MessageState::Ready)
        || spec.state.is_some_and(|state| state != MessageState::Ready)
    {
        return stream.inspect(|state| state.check_available()).map(|()| PeekPage::default());
    }
    let mut page = PeekPage::starting_at(spec.from);
    let mut reservation = stream.memory_budget().create_reservation(MemoryCategory::BatchReads);
    let mut arena = EnvelopeArena::default();
    let is_full = |page: &PeekPage| page.is_full(spec.limit, PeekPage::MAX_BYTES);
    for _ in 0..MAX_READS {
        let Some(from) = page.next.filter(|_| !is_full(&page)) else { break };
        let (plan, durable_end) = stream.update(|state| {
            state.check_available()?;
            let now = state.now();
            state.schedule_cleanup(now);
            Ok((state.log.plan_stream_read(Position(from), READ_BYTES), state.durable_end))
        })?;
        let entries = plan.read_reserved(READ_BYTES, &mut reserve_buffers(&mut reservation, READ_BYTES));
        page.next = None;
        for (position, entry) in stream.check_read(entries)? {
            if position >= durable_end {
                page.next = None;
                break;
            }
            page.scanned += 1;
            page.next = (position.next() < durable_end).then_some(position.next().0);
            if matcher.matches_entry(position, &entry) {
                page.size_bytes += entry.envelope.as_bytes().len() as u64;
                page.messages.push(describe_message(stream, &mut arena, position, &entry));
                if is_full(&page) {
                    break;
                }
            }
        }
        reservation.resize(page.size_bytes as usize);
    }
    wait_for_output_memory(stream.memory_budget());
    Ok(page)
}

fn describe_message(stream: &Stream, arena: &mut EnvelopeArena, position: Position, entry: &Entry) -> Peeked {
    Peeked {
        handle: format_handle(position, entry),
        state: MessageState::Ready,
        exchange: String::from_utf8_lossy(entry.envelope.exchange()).into_owned(),
        routing_key: entry.envelope.routing_key().into(),
        enqueued_at: stream.services.executors.clock().to_wall_time(entry.enqueued_at).to_system_time(),
        due_at: None,
        redelivered: false,
        delivery_count: 0,
        hold_reason: None,
        message: add_offset_header(arena, position, &entry.envelope).to_message(),
    }
}
