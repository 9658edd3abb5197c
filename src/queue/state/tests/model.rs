//! The reference model of a queue: one list, which every operation scans in full.

use crate::model::{MessageState, Outcome, Overflow};
use crate::queue::settings::{Deduplication, QueueSettings};
use crate::queue::state::{EnqueueStatus, QueueDepth};
use crate::store::DeadLetterReason;
use crate::threads::Timestamp;

/// A message to publish.
#[derive(Clone, Debug)]
pub(super) struct Job {
    pub id: u32,
    pub body_bytes: u64,
    /// All the jobs of a group have one priority.
    pub priority: u8,
    pub group: Option<u8>,
    pub key: Option<u8>,
    pub ttl: Option<u64>,
    pub delay: Option<u64>,
    pub persistent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Delayed(Timestamp),
    Ready,
    Unacked,
    Waiting(Timestamp),
    Dead(DeadLetterReason),
}

#[derive(Debug)]
struct Item {
    job: Job,
    stage: Stage,
    enqueued_at: Timestamp,
    requeue_count: u32,
    /// Its deduplication key, while it has one without a window.
    key: Option<u8>,
}

#[derive(Default)]
pub(super) struct Model {
    pub settings: QueueSettings,
    /// In the order of delivery.
    items: Vec<Item>,
    keys: Vec<(u8, Timestamp, bool)>,
    /// The ids of the held dead letters, oldest first.
    held: Vec<u32>,
}

impl Model {
    pub fn publish(&mut self, job: Job, now: Timestamp) -> EnqueueStatus {
        let key = job.key.filter(|_| self.settings.deduplication_window().is_some());
        let queued = self.items.iter().filter(|item| !matches!(item.stage, Stage::Dead(_)));
        let queued_keys = queued.filter_map(|item| Some((item.key?, item.job.persistent)));
        let mut existing = self.keys.iter().map(|&(key, _, persistent)| (key, persistent)).chain(queued_keys);
        if existing.any(|(existing, persistent)| Some(existing) == job.key && (persistent || !job.persistent))
        {
            return EnqueueStatus::Duplicate;
        }
        if job.delay.is_none() && !self.has_capacity_for(&job) {
            if self.settings.overflow == Overflow::RefuseAndDeadLetter {
                self.add(job, Stage::Dead(DeadLetterReason::Overflowed), now);
            }
            return EnqueueStatus::Rejected;
        }
        self.keys.extend(key.map(|key| (key, now, job.persistent)));
        let stage = job.delay.map_or(Stage::Ready, |delay| Stage::Delayed(now.after(delay)));
        self.add(job, stage, now);
        EnqueueStatus::Queued
    }

    /// The next job's id, and its requeue count.
    pub fn dequeue(&mut self) -> Option<(u32, u32)> {
        loop {
            let index = (0..self.items.len()).find(|index| self.is_deliverable(*index))?;
            let item = &mut self.items[index];
            if self.settings.delivery_limit.is_some_and(|limit| u64::from(item.requeue_count) > limit) {
                item.stage = Stage::Dead(DeadLetterReason::DeliveryLimit);
            } else {
                item.stage = Stage::Unacked;
                return Some((item.job.id, item.requeue_count));
            }
        }
    }

    pub fn settle(&mut self, id: u32, outcome: Outcome, now: Timestamp) {
        let item = self.items.iter_mut().find(|item| item.job.id == id).expect("the job is in the model");
        item.requeue_count += u32::from(matches!(outcome, Outcome::Requeue | Outcome::Return));
        let exceeds_limit =
            self.settings.delivery_limit.is_some_and(|limit| u64::from(item.requeue_count) > limit);
        item.stage = match (outcome, self.settings.retry) {
            (Outcome::Ack, _) => return self.remove(id),
            (Outcome::Reject, _) => Stage::Dead(DeadLetterReason::Rejected),
            (Outcome::Requeue | Outcome::Return, _) if exceeds_limit => {
                Stage::Dead(DeadLetterReason::DeliveryLimit)
            }
            (Outcome::Requeue | Outcome::Return, Some(backoff)) => {
                Stage::Waiting(now.after(backoff.after(item.requeue_count).as_millis() as u64))
            }
            (Outcome::Requeue | Outcome::Return, None) | (Outcome::Release, _) => Stage::Ready,
        };
    }

    pub fn remove(&mut self, id: u32) {
        self.items.retain(|item| item.job.id != id);
    }

    pub fn purge(&mut self) -> u64 {
        self.items.extract_if(.., |item| item.stage != Stage::Unacked).count() as u64
    }

    /// Removes a dead letter, and returns its reason.
    pub fn remove_dead_letter(&mut self, id: u32) -> Option<DeadLetterReason> {
        let item = self.items.extract_if(.., |item| item.job.id == id).next()?;
        if let Stage::Dead(reason) = item.stage { Some(reason) } else { None }
    }

    pub fn hold(&mut self, id: u32) {
        if !self.held.contains(&id) {
            self.held.push(id);
        }
        self.discard_excess_held();
    }

    fn list_held(&self, has_reason: impl Fn(DeadLetterReason) -> bool) -> Vec<&Item> {
        let held = self.held.iter().filter_map(|id| self.items.iter().find(|item| item.job.id == *id));
        held.filter(|item| matches!(item.stage, Stage::Dead(reason) if has_reason(reason))).collect()
    }

    fn discard_excess_held(&mut self) {
        loop {
            let drops_oldest = self.settings.overflow == Overflow::DropOldest;
            let held = self.list_held(|reason| drops_oldest || reason == DeadLetterReason::Overflowed);
            let body_bytes = held.iter().map(|item| item.job.body_bytes).sum();
            if !self.exceeds_limits(held.len() as u64, body_bytes) || !drops_oldest && held.len() == 1 {
                return;
            }
            self.remove(held[0].job.id);
        }
    }

    pub fn restart(&mut self) {
        self.held.clear();
        self.items.retain(|item| item.job.persistent);
        self.keys.retain(|(.., persistent)| *persistent);
    }

    /// Applies all timers up to `now`, and the length limits.
    pub fn advance_to(&mut self, now: Timestamp) {
        let window = self.settings.deduplication_window().unwrap_or(0);
        self.keys.retain(|(_, seen_at, _)| now < seen_at.after(window));
        if self.settings.deduplication != Some(Deduplication::WhileQueued) {
            for item in &mut self.items {
                item.key = None;
            }
        }
        self.discard_excess_held();
        loop {
            self.process_timers(now);
            while self.settings.overflow == Overflow::DropOldest && self.is_over_limit(0, 0) {
                let oldest = self.items.iter_mut().find(|item| item.stage == Stage::Ready);
                oldest.expect("only ready messages count towards the limit").stage =
                    Stage::Dead(DeadLetterReason::Overflowed);
            }
            if self.settings.dead_letter_exchange.is_none() {
                self.items.retain(|item| !matches!(item.stage, Stage::Dead(_)));
            }
            if self.move_due(now) == 0 {
                return;
            }
        }
    }

    pub fn depth(&self) -> QueueDepth {
        let count = |state| self.items.iter().filter(|item| item.state() == state).count() as u64;
        let ready = self.items.iter().filter(|item| item.stage == Stage::Ready);
        let unacked = self.items.iter().filter(|item| item.state() == MessageState::Unacked);
        QueueDepth {
            ready: count(MessageState::Ready),
            ready_bytes: ready.map(|item| item.job.body_bytes).sum(),
            unacked: count(MessageState::Unacked),
            unacked_bytes: unacked.map(|item| item.job.body_bytes).sum(),
            delayed: count(MessageState::Delayed),
            held: count(MessageState::Held),
        }
    }

    /// Each job's state, by ascending id.
    pub fn list_states(&self) -> Vec<(u32, MessageState)> {
        let mut states: Vec<_> = self.items.iter().map(|item| (item.job.id, item.state())).collect();
        states.sort_by_key(|(id, _)| *id);
        states
    }

    pub fn has_deliverable(&self) -> bool {
        (0..self.items.len()).any(|index| self.is_deliverable(index))
    }

    fn add(&mut self, job: Job, stage: Stage, now: Timestamp) {
        let priority = |job: &Job| job.priority.min(self.settings.max_priority);
        let index = self.items.partition_point(|item| priority(&item.job) >= priority(&job));
        let has_same_key = |item: &Item| {
            item.key == job.key
                && item.job.persistent == job.persistent
                && !matches!(item.stage, Stage::Dead(_))
        };
        let has_key = self.settings.deduplication == Some(Deduplication::WhileQueued)
            && !self.items.iter().any(has_same_key);
        let key = job.key.filter(|_| has_key);
        self.items.insert(index, Item { job, stage, enqueued_at: now, requeue_count: 0, key });
    }

    fn is_deliverable(&self, index: usize) -> bool {
        let group = self.items[index].job.group.filter(|_| self.settings.ordered_groups);
        let blocks_group = |item: &Item| {
            group.is_some()
                && item.job.group == group
                && !matches!(item.stage, Stage::Delayed(_) | Stage::Dead(_))
        };
        self.items[index].stage == Stage::Ready && !self.items[..index].iter().any(blocks_group)
    }

    fn process_timers(&mut self, now: Timestamp) {
        for item in &mut self.items {
            let ttl = item.job.ttl.into_iter().chain(self.settings.message_ttl).min();
            let has_expired = ttl.is_some_and(|ttl| item.enqueued_at.after(ttl) <= now);
            match item.stage {
                Stage::Ready | Stage::Waiting(_) if has_expired => {
                    item.stage = Stage::Dead(DeadLetterReason::Expired)
                }
                Stage::Waiting(until) if until <= now => item.stage = Stage::Ready,
                _ => {}
            }
        }
    }

    /// Makes jobs whose delay has elapsed ready, in order and while they fit. Returns their count.
    fn move_due(&mut self, now: Timestamp) -> usize {
        let due = self.items.iter().filter_map(|item| match item.stage {
            Stage::Delayed(until) if until <= now => Some((until, item.job.clone())),
            _ => None,
        });
        let mut due: Vec<_> = due.collect();
        due.sort_by_key(|(until, job)| (*until, job.id));
        let mut moved_count = 0;
        for (_, job) in due {
            if !self.has_capacity_for(&job) {
                break;
            }
            self.remove(job.id);
            self.add(job, Stage::Ready, now);
            moved_count += 1;
        }
        moved_count
    }

    fn has_capacity_for(&self, job: &Job) -> bool {
        let held = self.list_held(|reason| reason != DeadLetterReason::Overflowed);
        let held_bytes: u64 = held.iter().map(|item| item.job.body_bytes).sum();
        self.settings.overflow == Overflow::DropOldest
            || !self.is_over_limit(1 + held.len() as u64, job.body_bytes + held_bytes)
    }

    fn is_over_limit(&self, extra: u64, extra_bytes: u64) -> bool {
        let depth = self.depth();
        self.exceeds_limits(depth.ready + extra, depth.ready_bytes + extra_bytes)
    }

    fn exceeds_limits(&self, count: u64, body_bytes: u64) -> bool {
        self.settings.max_length.is_some_and(|max| count > max)
            || self.settings.max_length_bytes.is_some_and(|max| body_bytes > max)
    }
}

impl Item {
    fn state(&self) -> MessageState {
        match self.stage {
            Stage::Delayed(_) | Stage::Waiting(_) => MessageState::Delayed,
            Stage::Ready => MessageState::Ready,
            Stage::Unacked => MessageState::Unacked,
            Stage::Dead(_) => MessageState::Held,
        }
    }
}
