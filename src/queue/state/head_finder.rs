//! The order in which ready messages are dequeued.

use super::dead_letter_backlog::DeadLetterBacklog;
use super::ready_index::ReadyIndex;
use super::retry_schedule::RetrySchedule;
use crate::queue::settings::QueueSettings;
use crate::store::{Entry, Log, NextEntry, Position, SubLogId};

/// A quorum queue delivers this many high-priority messages for each one of normal priority.
const HIGH_PRIORITY_WEIGHT: u64 = 2;

/// The first message of a sequence of ready messages.
pub(super) enum QueueHead {
    Cached(Position, Entry),
    /// The message is only on disk.
    Uncached(Position),
    None,
}

impl QueueHead {
    /// Whichever of the two heads has the lower position.
    pub fn or_earlier(self, other: Self) -> Self {
        let get_position = |head: &Self| match head {
            Self::Cached(position, _) | Self::Uncached(position) => *position,
            Self::None => Position(u64::MAX),
        };
        std::cmp::min_by_key(self, other, get_position)
    }
}

/// A view that finds heads. Its only mutation is to advance cursors past messages that are not ready.
pub(super) struct HeadFinder<'a> {
    pub log: &'a mut Log,
    pub ready: &'a ReadyIndex,
    pub retries: &'a RetrySchedule,
    pub dead_letters: &'a DeadLetterBacklog,
}

impl HeadFinder<'_> {
    /// The next message to dequeue: the first ready one, unless a quorum queue's weighted priorities
    /// select an older one of normal priority.
    #[inline]
    pub fn find_next(&mut self, settings: &QueueSettings) -> QueueHead {
        if !settings.is_quorum || settings.max_priority > 0 {
            return self.find_first();
        }
        // Requeued messages go first, regardless of priority.
        if self.ready.first_requeued().is_some() {
            return self.find_first_requeued();
        }
        let head = self.find_first();
        let normal_id = SubLogId::for_priority(0);
        if self.ready.dequeue_count() % (HIGH_PRIORITY_WEIGHT + 1) == HIGH_PRIORITY_WEIGHT
            && let QueueHead::Cached(position, high) = &head
            && position.sub_log() != normal_id
            && let Some(index) = self.log.sub_logs().iter().position(|sub_log| sub_log.id() == normal_id)
        {
            match self.find_sub_log_head(index) {
                QueueHead::Cached(_, normal) if high.enqueued_at < normal.enqueued_at => {}
                QueueHead::None => {}
                normal_head => return normal_head,
            }
        }
        head
    }

    pub fn find_first_requeued(&self) -> QueueHead {
        if self.log.corruption.is_some() {
            return QueueHead::None;
        }
        self.look_up(self.ready.first_requeued())
    }

    pub fn find_first_parked(&self) -> QueueHead {
        self.look_up(self.ready.first_parked())
    }

    /// The first ready message at or after the cursor of the sub-log at `index`.
    #[inline]
    pub fn find_sub_log_head(&mut self, index: usize) -> QueueHead {
        loop {
            let sub_log = &self.log.sub_logs()[index];
            let (position, head) = match sub_log.next_entry() {
                NextEntry::InMemory(position, entry) => {
                    (position, QueueHead::Cached(position, entry.clone()))
                }
                NextEntry::OnDisk(position) => (position, QueueHead::Uncached(position)),
                NextEntry::None => (sub_log.end(), QueueHead::None),
            };
            if self.retries.contains(position) || self.dead_letters.contains(position) {
                self.log.sub_log_mut(position.sub_log()).advance_past(position);
                continue;
            }
            if position > sub_log.cursor() {
                // Otherwise every call would rescan the positions that were dropped or deleted.
                self.log.sub_log_mut(position.sub_log()).advance_past(Position(position.0 - 1));
            }
            return head;
        }
    }

    /// The deliverable message with the highest priority and, within that, the lowest position.
    #[inline]
    fn find_first(&mut self) -> QueueHead {
        if self.log.corruption.is_some() {
            return QueueHead::None;
        }
        let first_requeued = self.ready.first_requeued();
        for index in 0..self.log.sub_logs().len() {
            let id = self.log.sub_logs()[index].id();
            if !id.is_priority() || first_requeued.is_some_and(|position| position.sub_log() <= id) {
                break;
            }
            match self.find_sub_log_head(index) {
                QueueHead::None => {}
                head => return head,
            }
        }
        self.look_up(first_requeued)
    }

    /// The head for a ready message behind the cursor.
    fn look_up(&self, position: Option<Position>) -> QueueHead {
        let Some(position) = position else { return QueueHead::None };
        match self.log.cached_entry(position).or_else(|| self.ready.get_cached(position)) {
            Some(entry) => QueueHead::Cached(position, entry.clone()),
            None => QueueHead::Uncached(position),
        }
    }
}
