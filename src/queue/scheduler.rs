//! A queue's consumers: the credit of each, and which one receives the next message.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use slab::Slab;

use super::consumer::{ConsumerOptions, DeliverySink};
use super::ready_list::ReadyList;
use super::settings::ConsumerMode;
use crate::model::Outcome;
use crate::threads::Timestamp;

/// The credit of a consumer without a prefetch limit.
const UNLIMITED_CREDIT: u64 = 16_384;

/// Identifies a consumer within its queue. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConsumerId {
    key: usize,
    serial: u64,
}

impl ConsumerId {
    /// For a stream, which orders its consumers by `serial`.
    pub(super) fn from_serial(serial: u64) -> Self {
        Self { key: 0, serial }
    }
}

/// The order in which consumers are served: the lowest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    last_timeout: Option<u64>,
    priority: Reverse<i64>,
}

/// The queue's record of one consumer. The channel's side of it is behind `sink`.
pub(super) struct ScheduledConsumer {
    /// Weak, because the sink owns a reference to the queue.
    pub sink: Weak<dyn DeliverySink>,
    pub options: ConsumerOptions,
    /// The index of this consumer's deliveries in the dispatcher's current batch.
    pub batch_index: Option<usize>,
    serial: u64,
    unacked_count: u32,
    /// When it last settled a delivery, or received one while it had none. `None` while it has none.
    idle_since: Option<Timestamp>,
    /// The lower of `options.max_unacked` and [`ConsumerScheduler::unacked_limit`].
    max_unacked: u32,
    is_paused: bool,
    /// Whether the consumer is in [`ConsumerScheduler::ready_by_rank`].
    is_ready: bool,
    /// The serial number of its last timeout, until it settles a delivery in time.
    last_timeout: Option<u64>,
}

impl ScheduledConsumer {
    pub fn unacked_count(&self) -> u32 {
        self.unacked_count
    }

    /// How long it has had unacked deliveries without settling any.
    pub fn get_idle_millis(&self, now: Timestamp) -> u64 {
        self.idle_since.map_or(0, |since| now.0.saturating_sub(since.0))
    }

    fn rank(&self) -> Rank {
        Rank { last_timeout: self.last_timeout, priority: Reverse(self.options.priority) }
    }

    /// Its key in [`ConsumerScheduler::candidates`].
    fn candidate_key(&self) -> (Rank, u64) {
        (self.rank(), self.serial)
    }

    /// Whether this consumer should replace `active` as the single active consumer.
    fn preempts(&self, active: &Self) -> bool {
        if self.options.preempts_lower_priority {
            self.rank() < active.rank()
        } else {
            self.last_timeout < active.last_timeout
        }
    }

    fn credit(&self) -> u64 {
        match self.options {
            _ if self.is_paused => 0,
            ConsumerOptions { auto_ack: true, .. } => UNLIMITED_CREDIT,
            ConsumerOptions { prefetch: 0, .. } => {
                UNLIMITED_CREDIT.min(self.max_unacked.saturating_sub(self.unacked_count).into())
            }
            ConsumerOptions { prefetch, .. } => {
                prefetch.min(self.max_unacked).saturating_sub(self.unacked_count).into()
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct ConsumerScheduler {
    consumers: Slab<ScheduledConsumer>,
    /// The keys of the consumers that have credit.
    ready_by_rank: ReadyList<Rank>,
    /// The total credit of the consumers in `ready_by_rank`.
    credit: u64,
    /// Limits each consumer's unacked deliveries while the queue has too many.
    unacked_limit: Option<u32>,
    mode: ConsumerMode,
    has_exclusive: bool,
    /// The keys of all consumers, the preferred single active one first. Empty in the shared mode.
    candidates: BTreeMap<(Rank, u64), usize>,
    /// The key of the single active consumer.
    active: Option<usize>,
    /// Whether the active consumer is replaced once its deliveries are settled. It receives no more.
    is_yielding: bool,
    last_serial: u64,
    /// New consumers, each of which starts after the earlier ones have been offered one batch.
    pending_start: VecDeque<ConsumerId>,
    /// The consumers whose sinks are notified after the next batch.
    pending_offers: Vec<ConsumerId>,
    /// The calls of `update_consumer`, through which every change of a consumer's credit passes.
    #[cfg(test)]
    pub update_count: u64,
}

impl ConsumerScheduler {
    pub fn len(&self) -> usize {
        self.consumers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.consumers.is_empty()
    }

    pub fn is_active(&self, id: ConsumerId) -> bool {
        self.mode == ConsumerMode::Shared || self.active == Some(id.key)
    }

    pub fn get_single_active_sink(&self) -> Option<Weak<dyn DeliverySink>> {
        self.active.map(|key| Weak::clone(&self.consumers[key].sink))
    }

    pub fn get_exclusive_sink(&self) -> Option<Weak<dyn DeliverySink>> {
        // An exclusive consumer is the only one.
        let (_, consumer) = self.has_exclusive.then(|| self.consumers.iter().next())??;
        Some(Weak::clone(&consumer.sink))
    }

    pub(super) fn iter_consumers(&self) -> impl Iterator<Item = &ScheduledConsumer> {
        self.consumers.iter().map(|(_, consumer)| consumer)
    }

    /// As [`ScheduledConsumer::get_idle_millis`]. Zero for a consumer that was removed.
    pub(super) fn get_idle_millis(&self, id: ConsumerId, now: Timestamp) -> u64 {
        if self.contains(id) { self.consumers[id.key].get_idle_millis(now) } else { 0 }
    }

    /// How many messages the consumers can receive now.
    pub(super) fn credit(&self) -> u64 {
        self.credit
    }

    #[inline]
    pub(super) fn unacked_limit(&self) -> Option<u32> {
        self.unacked_limit
    }

    pub(super) fn set_unacked_limit(&mut self, limit: Option<u32>) {
        self.unacked_limit = limit;
        let keys: Vec<_> = self.consumers.iter().map(|(key, _)| key).collect();
        for key in keys {
            self.update_consumer(key, |consumer| {
                consumer.max_unacked = consumer.options.max_unacked.min(limit.unwrap_or(u32::MAX));
            });
        }
    }

    pub(super) fn has_exclusive(&self) -> bool {
        self.has_exclusive
    }

    /// Adds a paused consumer.
    pub(super) fn add(&mut self, sink: Weak<dyn DeliverySink>, options: ConsumerOptions) -> ConsumerId {
        self.last_serial += 1;
        let serial = self.last_serial;
        let key = self.consumers.insert(ScheduledConsumer {
            sink,
            options,
            batch_index: None,
            serial,
            unacked_count: 0,
            idle_since: None,
            max_unacked: options.max_unacked.min(self.unacked_limit.unwrap_or(u32::MAX)),
            is_paused: true,
            is_ready: false,
            last_timeout: None,
        });
        self.has_exclusive |= options.exclusive;
        self.add_candidate(key);
        self.update_active();
        ConsumerId { key, serial }
    }

    pub(super) fn remove(&mut self, id: ConsumerId) {
        if !self.contains(id) {
            return;
        }
        self.pause(id.key);
        let consumer = self.consumers.remove(id.key);
        self.has_exclusive &= !consumer.options.exclusive;
        self.candidates.remove(&consumer.candidate_key());
        if self.active == Some(id.key) {
            self.active = None;
        }
        self.update_active();
    }

    /// Removes all consumers, and returns the sinks that still exist.
    pub(super) fn remove_all(&mut self) -> Vec<Arc<dyn DeliverySink>> {
        self.ready_by_rank = ReadyList::default();
        self.candidates.clear();
        self.pending_offers.clear();
        self.has_exclusive = false;
        self.credit = 0;
        self.active = None;
        self.consumers.drain().filter_map(|consumer| consumer.sink.upgrade()).collect()
    }

    pub(super) fn pause(&mut self, key: usize) {
        self.update_consumer(key, |consumer| consumer.is_paused = true);
    }

    pub(super) fn resume(&mut self, id: ConsumerId) {
        self.update_if_present(id, |consumer| consumer.is_paused = false);
    }

    /// Resumes a consumer, whose sink is notified after the next batch. Returns false if it was removed.
    pub(super) fn add_pending_offer(&mut self, id: ConsumerId) -> bool {
        let is_present = self.contains(id);
        if is_present {
            self.resume(id);
            self.pending_offers.push(id);
        }
        is_present
    }

    #[inline]
    pub(super) fn has_pending_offer(&self) -> bool {
        !self.pending_offers.is_empty()
    }

    /// Moves the sinks of the consumers that have a pending offer to `sinks`.
    pub(super) fn take_pending_offers(&mut self, sinks: &mut Vec<Arc<dyn DeliverySink>>) {
        while let Some(id) = self.pending_offers.pop() {
            if self.contains(id) {
                sinks.extend(self.consumers[id.key].sink.upgrade());
            }
        }
    }

    pub(super) fn add_pending_start(&mut self, id: ConsumerId) {
        self.pending_start.push_back(id);
    }

    pub(super) fn has_pending_start(&self) -> bool {
        !self.pending_start.is_empty()
    }

    pub(super) fn start_next_pending(&mut self) {
        if let Some(id) = self.pending_start.pop_front() {
            self.resume(id);
        }
    }

    pub(super) fn set_prefetch(&mut self, id: ConsumerId, prefetch: u32) {
        self.update_if_present(id, |consumer| consumer.options.prefetch = prefetch);
    }

    /// Restores the credit of `count` deliveries that were settled with `outcome`.
    pub(super) fn record_settlement(
        &mut self,
        id: ConsumerId,
        count: usize,
        outcome: Outcome,
        now: Timestamp,
    ) {
        if !self.contains(id) {
            return;
        }
        self.restore_credit(id.key, count);
        if let Some(since) = &mut self.consumers[id.key].idle_since {
            *since = now;
        }
        // A yielding consumer keeps its rank. Otherwise the timed-out message would return to it.
        if self.is_yielding {
            if self.active == Some(id.key) && self.consumers[id.key].unacked_count == 0 {
                self.update_active();
            }
        } else if self.consumers[id.key].last_timeout.is_some() && outcome != Outcome::Release {
            self.set_last_timeout(id.key, None);
        }
    }

    /// Restores the credit of `count` deliveries that timed out, and ranks their consumer last.
    pub(super) fn record_timeout(&mut self, id: ConsumerId, count: usize) {
        if self.contains(id) {
            self.restore_credit(id.key, count);
            self.last_serial += 1;
            self.set_last_timeout(id.key, Some(self.last_serial));
        }
    }

    pub(super) fn set_consumer_mode(&mut self, mode: ConsumerMode) {
        if self.mode == mode {
            return;
        }
        self.mode = mode;
        self.active = None;
        self.is_yielding = false;
        self.candidates.clear();
        let keys: Vec<_> = self.consumers.iter().map(|(key, _)| key).collect();
        for &key in &keys {
            self.add_candidate(key);
        }
        self.update_active();
        for key in keys {
            self.recompute_credit(key);
        }
    }

    /// The consumer that receives the next message, with its key.
    #[inline]
    pub(super) fn next_consumer(&mut self) -> Option<(usize, &mut ScheduledConsumer)> {
        let key = self.ready_by_rank.first()?;
        Some((key, &mut self.consumers[key]))
    }

    /// Counts a delivery to the [next consumer](Self::next_consumer), and moves that to the end of its list.
    #[inline]
    pub(super) fn record_delivery(&mut self, key: usize) {
        if !self.consumers[key].options.auto_ack {
            self.update_consumer(key, |consumer| {
                consumer.unacked_count = consumer.unacked_count.saturating_add(1);
            });
        }
        if self.consumers[key].is_ready {
            self.ready_by_rank.rotate_first(key);
        }
    }

    pub(super) fn end_batch(&mut self, key: usize, now: Timestamp) {
        let consumer = &mut self.consumers[key];
        consumer.batch_index = None;
        if consumer.unacked_count > 0 {
            consumer.idle_since.get_or_insert(now);
        }
    }

    fn contains(&self, id: ConsumerId) -> bool {
        self.consumers.get(id.key).is_some_and(|consumer| consumer.serial == id.serial)
    }

    #[inline]
    fn restore_credit(&mut self, key: usize, count: usize) {
        self.update_consumer(key, |consumer| {
            consumer.unacked_count = consumer.unacked_count.saturating_sub(count as u32);
            if consumer.unacked_count == 0 {
                consumer.idle_since = None;
            }
        });
    }

    fn set_last_timeout(&mut self, key: usize, last_timeout: Option<u64>) {
        // Pausing removes the consumer from the list of its old rank.
        let was_paused = self.consumers[key].is_paused;
        self.pause(key);
        self.candidates.remove(&self.consumers[key].candidate_key());
        self.consumers[key].last_timeout = last_timeout;
        self.add_candidate(key);
        self.update_consumer(key, |consumer| consumer.is_paused = was_paused);
        self.update_active();
    }

    fn add_candidate(&mut self, key: usize) {
        if self.mode == ConsumerMode::SingleActive {
            self.candidates.insert(self.consumers[key].candidate_key(), key);
        }
    }

    /// Selects the single active consumer. A preempted one is replaced only once it has no unacked
    /// deliveries, so that two consumers never work concurrently and the order is preserved.
    fn update_active(&mut self) {
        if self.mode == ConsumerMode::Shared {
            return;
        }
        let previous = self.active;
        let best = self.candidates.first_key_value().map(|(_, &key)| (key, &self.consumers[key]));
        self.is_yielding = false;
        match (previous.map(|key| &self.consumers[key]), best) {
            (Some(active), Some((_, best))) if !best.preempts(active) => {}
            (Some(active), _) if active.unacked_count > 0 => self.is_yielding = true,
            _ => self.active = best.map(|(key, _)| key),
        }
        for key in previous.into_iter().chain(self.active) {
            self.recompute_credit(key);
        }
    }

    fn recompute_credit(&mut self, key: usize) {
        self.update_consumer(key, |_| {});
    }

    fn update_if_present(&mut self, id: ConsumerId, update: impl FnOnce(&mut ScheduledConsumer)) {
        if self.contains(id) {
            self.update_consumer(id.key, update);
        }
    }

    /// Applies `update` to a consumer, and keeps `ready_by_rank` and `credit` consistent with it.
    #[inline]
    fn update_consumer(&mut self, key: usize, update: impl FnOnce(&mut ScheduledConsumer)) {
        #[cfg(test)]
        {
            self.update_count += 1;
        }
        let is_standby =
            self.mode == ConsumerMode::SingleActive && (self.is_yielding || self.active != Some(key));
        let consumer = &mut self.consumers[key];
        self.credit -= if consumer.is_ready { consumer.credit() } else { 0 };
        update(consumer);
        let credit = if is_standby { 0 } else { consumer.credit() };
        self.credit += credit;
        if consumer.is_ready != (credit > 0) {
            consumer.is_ready = credit > 0;
            self.update_ready_list(key);
        }
    }

    /// Adds a consumer to the list of its rank or removes it, according to its `is_ready`.
    fn update_ready_list(&mut self, key: usize) {
        let consumer = &self.consumers[key];
        if consumer.is_ready {
            self.ready_by_rank.push_back(consumer.rank(), key);
        } else {
            self.ready_by_rank.remove(consumer.rank(), key);
        }
    }
}
