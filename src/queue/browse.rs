//! Reads a queue's messages without changing it. Every call may block on the disk.

use std::ops::Range;

use bytes::Bytes;

use super::Queue;
use super::delivery::{DeliveryCountHeader, to_consumer_envelope};
use super::error::QueueError;
use super::guard::QueueGuard;
use super::matcher::{Matcher, format_handle};
use super::read_memory::wait_for_output_memory;
use crate::memory::Reservation;
use crate::model::{MessageFilter, MessageState, PeekPage, PeekSpec, Peeked};
use crate::store::{Entry, Position, SubLogId};

/// The maximum number of positions that are scanned under one hold of the lock.
const MAX_SCAN_POSITIONS: usize = 4096;
/// A search reads small batches, so that it holds the queue's lock briefly and leaves memory for the reads of delays and
/// dead letters.
const SEARCH_BATCH_COUNT: usize = 1024;
const SEARCH_BATCH_BYTES: usize = 1024 * 1024;
/// Bounds one search request, which suspends its connection.
const MAX_SEARCH_BATCHES: usize = 16;

type Entries = Vec<(Position, Entry)>;

pub(crate) struct QueueBrowser<'a> {
    queue: &'a Queue,
}

impl<'a> QueueBrowser<'a> {
    pub(super) fn new(queue: &'a Queue) -> Self {
        Self { queue }
    }

    /// With a filter, it does a bounded amount of work, so the page may be empty although it has `next`.
    pub fn peek(&self, spec: &PeekSpec) -> Result<PeekPage, QueueError> {
        let is_search = !spec.filter.is_empty();
        let (max_batches, max_bytes) = if is_search {
            (MAX_SEARCH_BATCHES, SEARCH_BATCH_BYTES)
        } else {
            (usize::MAX, PeekPage::MAX_BYTES)
        };
        let matcher = Matcher::new(&spec.filter);
        let is_requested =
            |state| matcher.matches_state(state) && spec.state.is_none_or(|requested| requested == state);
        let mut page = PeekPage::starting_at(spec.from);
        let mut reservation = self.queue.create_batch_reservation();
        for _ in 0..max_batches {
            let Some(from) = page.next.filter(|_| !page.is_full(spec.limit, max_bytes)) else { break };
            let remaining_count = spec.limit.max(1) as usize - page.messages.len();
            let (entries, mut next) = self.read_page(
                Position(from)..SubLogId::DEDUP_KEYS.start(),
                is_requested,
                if is_search { SEARCH_BATCH_COUNT } else { remaining_count },
                max_bytes - page.size_bytes as usize,
                &mut reservation,
            )?;
            let mut matches = Vec::new();
            for (position, entry) in entries {
                if matches.len() == remaining_count {
                    next = Some(position);
                    break;
                }
                page.scanned += 1;
                if matcher.matches_entry(position, &entry) {
                    matches.push((position, entry));
                }
            }
            page.next = next.map(|position| position.0);
            let previous_count = page.messages.len();
            self.append_messages(&mut page, matches, is_requested);
            if is_search {
                // A body shares its buffer with adjacent entries, which did not match.
                for Peeked { message, .. } in &mut page.messages[previous_count..] {
                    message.body = Bytes::copy_from_slice(&message.body);
                }
                reservation.resize(page.size_bytes as usize);
            }
        }
        wait_for_output_memory(self.queue.memory_budget());
        Ok(page)
    }

    /// Appends those of `entries` that are still queued and whose state still matches `predicate`.
    fn append_messages(
        &self,
        page: &mut PeekPage,
        entries: Entries,
        predicate: impl Fn(MessageState) -> bool,
    ) {
        self.queue.inspect(|state| {
            for (position, entry) in entries {
                if state.log().is_live(position) && predicate(state.get_message_state(position)) {
                    page.size_bytes += entry.envelope.as_bytes().len() as u64;
                    page.messages.push(describe_message(state, position, entry));
                }
            }
        });
    }

    /// Calls `visit` with batches of the messages that match `filter`. Skips those that are unacked or are
    /// enqueued meanwhile.
    pub fn visit_matching<E: From<QueueError>>(
        &self,
        filter: &MessageFilter,
        mut visit: impl FnMut(Entries) -> Result<(), E>,
    ) -> Result<(), E> {
        let matcher = Matcher::new(filter);
        // Delayed messages go first, so that one whose delay elapses meanwhile is found among the ready.
        self.scan_sub_logs(|id| id == SubLogId::DELAYED, &matcher, &mut visit)?;
        self.scan_sub_logs(SubLogId::is_priority, &matcher, &mut visit)
    }

    /// Reads the sub-logs that match `predicate` up to their current ends, and skips unacked messages.
    fn scan_sub_logs<E: From<QueueError>>(
        &self,
        predicate: fn(SubLogId) -> bool,
        matcher: &Matcher<'_>,
        visit: &mut impl FnMut(Entries) -> Result<(), E>,
    ) -> Result<(), E> {
        let ends: Vec<_> =
            self.queue.inspect(|state| state.log().sub_logs().iter().map(|sub_log| sub_log.end()).collect());
        let is_removable = |state| state != MessageState::Unacked && matcher.matches_state(state);
        for end in ends.into_iter().filter(|end| predicate(end.sub_log())) {
            let mut next = Some(end.sub_log().start());
            while let Some(from) = next {
                let mut reservation = self.queue.create_batch_reservation();
                let mut entries;
                (entries, next) = self.read_page(
                    from..end,
                    is_removable,
                    MAX_SCAN_POSITIONS,
                    PeekPage::MAX_BYTES,
                    &mut reservation,
                )?;
                entries.retain(|(position, entry)| matcher.matches_entry(*position, entry));
                if !entries.is_empty() {
                    visit(entries)?;
                }
            }
        }
        Ok(())
    }

    /// Reads the first messages in `range` whose state matches `predicate`. Also returns the position
    /// at which to continue.
    fn read_page(
        &self,
        range: Range<Position>,
        predicate: impl Fn(MessageState) -> bool,
        max_count: usize,
        max_bytes: usize,
        reservation: &mut Reservation,
    ) -> Result<(Entries, Option<Position>), QueueError> {
        let (positions, next, plan) = self.queue.inspect(|state| {
            state.check_available()?;
            let mut live = state.log().live_from(range.start).take_while(|position| *position < range.end);
            let scanned = live.by_ref().take(MAX_SCAN_POSITIONS);
            let matching = scanned.filter(|position| predicate(state.get_message_state(*position)));
            let positions: Vec<_> = matching.take(max_count).collect();
            let plan = state.log().plan_read(positions.iter().copied());
            Ok((positions, live.next(), plan))
        })?;
        let mut entries = self.queue.read_entries(plan, max_bytes, reservation)?;
        self.queue.attach_error_texts(&mut entries, reservation)?;
        let next = positions.get(entries.len()).copied().or(next);
        Ok((entries, next))
    }
}

fn describe_message(state: &QueueGuard<'_>, position: Position, entry: Entry) -> Peeked {
    let queue = state.queue();
    let message_state = state.get_message_state(position);
    let redelivery = state.log().redelivery_state(position);
    let due_at = if position.sub_log() == SubLogId::DELAYED {
        entry.deadline(SubLogId::DELAYED)
    } else {
        redelivery.retry_at()
    };
    Peeked {
        handle: format_handle(position, &entry),
        state: message_state,
        exchange: String::from_utf8_lossy(entry.envelope.exchange()).into_owned(),
        routing_key: entry.envelope.routing_key().into(),
        enqueued_at: queue.to_system_time(entry.enqueued_at),
        due_at: (message_state == MessageState::Delayed).then(|| queue.to_system_time(due_at)),
        redelivered: redelivery.was_requeued() || state.log().may_be_redelivery(position),
        delivery_count: redelivery.count(),
        hold_reason: state.dead_letters().describe_hold(position),
        message: to_consumer_envelope(entry.envelope, DeliveryCountHeader::Unchanged).to_message(),
    }
}
