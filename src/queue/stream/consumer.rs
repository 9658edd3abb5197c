//! One consumer of a stream: its cursor, its filter and its unacked deliveries.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use super::stored_offsets::StoredOffsets;
use crate::model::{Envelope, Outcome, argument};
use crate::queue::consumer::{ConsumerOptions, DeliverySink};
use crate::queue::state::IdleConsumer;
use crate::queue::stream_settings::StreamFilter;
use crate::store::Position;
use crate::threads::Timestamp;

#[derive(Clone, Copy)]
pub(super) enum Cursor {
    /// The next position to examine.
    At(Position),
    /// The position of the first message that was enqueued at or after this time is not known yet.
    Seeking(Timestamp),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConsumerStatus {
    /// An earlier consumer with the same name is active.
    Standby,
    Active,
    /// It has unsubscribed, and is kept until its deliveries are settled.
    Cancelled,
}

pub(super) struct StreamConsumer {
    /// Weak, because the sink owns a reference to the stream.
    pub sink: Weak<dyn DeliverySink>,
    pub options: ConsumerOptions,
    pub name: Option<Arc<str>>,
    pub cursor: Cursor,
    pub status: ConsumerStatus,
    /// Set until it is started, and while its sink has no capacity.
    pub is_paused: bool,
    /// When it last settled a delivery, or received one while it had none.
    pub idle_since: Timestamp,
    /// Its values are sorted.
    filter: Option<StreamFilter>,
    /// In ascending order.
    unacked: VecDeque<Position>,
    /// The first delivery that was settled without being processed. The acked offset never passes it.
    first_returned: Option<Position>,
}

impl StreamConsumer {
    pub fn new(
        sink: Weak<dyn DeliverySink>,
        options: ConsumerOptions,
        name: Option<Arc<str>>,
        mut filter: Option<StreamFilter>,
        cursor: Cursor,
    ) -> Self {
        if let Some(filter) = &mut filter {
            filter.values.sort_unstable();
        }
        Self {
            sink,
            options,
            name,
            cursor,
            status: ConsumerStatus::Standby,
            is_paused: true,
            idle_since: Timestamp::default(),
            filter,
            unacked: VecDeque::new(),
            first_returned: None,
        }
    }

    /// Makes it active, at its name's stored offset if there is one.
    pub fn activate(&mut self, stored_offsets: &mut StoredOffsets) {
        self.status = ConsumerStatus::Active;
        if let Some(position) = self.name.as_ref().and_then(|name| stored_offsets.get_offset(name)) {
            self.cursor = Cursor::At(position);
        }
        self.store_acked_offset(stored_offsets);
    }

    pub fn get_position(&self) -> Option<Position> {
        match self.cursor {
            Cursor::At(position) => Some(position),
            Cursor::Seeking(_) => None,
        }
    }

    /// The number of messages that it can receive now.
    pub fn compute_credit(&self) -> usize {
        if self.is_paused || self.status != ConsumerStatus::Active {
            return 0;
        }
        let ConsumerOptions { prefetch, max_unacked, .. } = self.options;
        let limit = if prefetch == 0 { max_unacked } else { prefetch.min(max_unacked) };
        (limit as usize).saturating_sub(self.unacked.len())
    }

    pub fn unacked_count(&self) -> usize {
        self.unacked.len()
    }

    /// `None` unless its unacked deliveries keep it from a message before `end`. Otherwise they delay
    /// nothing, and a consumer of a quiet stream that acks in batches would be reported as hung.
    pub fn describe_if_blocked(&self, end: Position, now: Timestamp) -> Option<IdleConsumer<'_>> {
        let is_blocked = self.status == ConsumerStatus::Active
            && !self.unacked.is_empty()
            && self.compute_credit() == 0
            && self.get_position()? < end;
        is_blocked.then(|| IdleConsumer {
            sink: &self.sink,
            unacked_count: self.unacked.len() as u64,
            idle_millis: now.0.saturating_sub(self.idle_since.0),
        })
    }

    #[inline]
    pub fn matches_filter(&self, envelope: &Envelope) -> bool {
        let Some(filter) = &self.filter else { return true };
        let header = envelope.properties().header(argument::STREAM_FILTER_VALUE);
        header.and_then(|value| value.as_text()).map_or(filter.match_unfiltered, |text| {
            filter.values.binary_search_by(|value| value.as_bytes().cmp(text)).is_ok()
        })
    }

    #[inline]
    pub fn record_delivery(&mut self, position: Position) {
        self.unacked.push_back(position);
    }

    #[inline]
    pub fn record_settlement(&mut self, position: Position, outcome: Outcome) {
        if self.unacked.front() == Some(&position) {
            self.unacked.pop_front();
        } else if let Ok(index) = self.unacked.binary_search(&position) {
            self.unacked.remove(index);
        }
        if !matches!(outcome, Outcome::Ack | Outcome::Reject) {
            self.first_returned = Some(self.first_returned.map_or(position, |first| first.min(position)));
        }
    }

    /// The position before which it has processed every message that matches its filter.
    pub fn compute_acked_offset(&self) -> Option<Position> {
        let first_unacked = self.unacked.front().copied().or(self.get_position())?;
        Some(self.first_returned.map_or(first_unacked, |first| first.min(first_unacked)))
    }

    /// Must follow each change of the cursor, and each settlement.
    pub fn store_acked_offset(&self, stored_offsets: &mut StoredOffsets) {
        if let Some(name) = &self.name
            && let Some(position) = self.compute_acked_offset()
        {
            stored_offsets.advance_offset(name, position);
        }
    }
}
