//! Several queues of one vhost, updated under all their locks and journalled atomically.

use super::error::QueueError;
use super::guard::QueueGuard;
use super::journal_transaction::{JournalTransaction, SyncMode};
use super::queue_ref::QueueRef;
use super::state::{EnqueueOrigin, EnqueueStatus};
use super::stream::StreamGuard;
use crate::store::{AppendGuard, CommitNumber, Entry, Position, Store};

pub(crate) struct QueueSet<'a> {
    transaction: JournalTransaction<'a>,
    /// The standard queues' indexes in their vhost, in ascending order.
    indexes: Vec<usize>,
    guards: Vec<QueueGuard<'a>>,
    /// The streams with their indexes, in ascending order.
    streams: Vec<(usize, StreamGuard<'a>)>,
    duplicate_count: usize,
}

/// A locked queue of either kind.
pub(crate) enum LockedQueue<'s, 'a> {
    Standard(&'s mut QueueGuard<'a>),
    Stream(&'s mut StreamGuard<'a>),
}

/// The result of [`QueueSet::update`].
pub(crate) struct SetUpdate<T> {
    /// What the closure returned.
    pub value: T,
    /// The journal commit that makes the update durable, if any of it is to survive a restart.
    pub commit: Option<CommitNumber>,
    /// Whether publishers should be throttled: one of the queues is congested, or the store has a copy backlog.
    pub is_congested: bool,
}

impl<'a> QueueSet<'a> {
    /// Locks the queues at `indexes`, which may repeat, in ascending order, and runs `update`. Then journals all changes as
    /// one atomic unit, applies each queue's effects, and unlocks.
    ///
    /// `get_queue` maps an index to its queue. The caller must hold the topology lock, so that
    /// concurrent callers agree on the indexes and thus on the lock order.
    #[inline]
    pub fn update<T>(
        store: &'a Store,
        indexes: impl IntoIterator<Item = usize>,
        get_queue: impl Fn(usize) -> &'a QueueRef,
        sync_mode: SyncMode,
        update: impl FnOnce(&mut Self) -> T,
    ) -> SetUpdate<T> {
        let mut indexes: Vec<_> = indexes.into_iter().collect();
        indexes.sort_unstable();
        indexes.dedup();
        let is_empty = indexes.is_empty();
        let mut guards = Vec::with_capacity(indexes.len());
        let mut streams = Vec::new();
        for &index in &indexes {
            match get_queue(index) {
                QueueRef::Standard(queue) => guards.push(queue.lock()),
                QueueRef::Stream(stream) => streams.push((index, stream.lock())),
            }
        }
        if !streams.is_empty() {
            indexes.retain(|index| get_queue(*index).as_standard().is_some());
        }
        let mut set = Self {
            transaction: JournalTransaction::new(&store.journal),
            indexes,
            guards,
            streams,
            duplicate_count: 0,
        };
        let value = update(&mut set);
        for (_, guard) in &mut set.streams {
            guard.append_changes(&mut set.transaction);
        }
        let commit = set.transaction.finish(&mut set.guards, sync_mode);
        let is_congested = set.guards.iter().any(|guard| guard.is_congested())
            || !is_empty && store.flow_control.has_copy_backlog();
        apply_effects_and_unlock_all(set.guards);
        for (_, guard) in set.streams {
            guard.apply_effects_and_unlock();
        }
        SetUpdate { value, commit, is_congested }
    }

    /// How many enqueues of this update were dropped by deduplication.
    pub fn duplicate_count(&self) -> usize {
        self.duplicate_count
    }

    /// The queue at `index`, which must be one of those that were locked.
    #[inline]
    pub fn get(&mut self, index: usize) -> LockedQueue<'_, 'a> {
        select_queue(&self.indexes, &mut self.guards, &mut self.streams, index)
    }

    /// As [`Self::get`], for a queue that is not a stream.
    #[inline]
    pub fn get_standard(&mut self, index: usize) -> &mut QueueGuard<'a> {
        let slot = self.indexes.binary_search(&index).expect("index is one of the locked standard queues");
        &mut self.guards[slot]
    }

    /// Whether [`Self::must_defer_publish`] is true of any entry.
    #[inline]
    pub fn may_defer_publishes(&self) -> bool {
        self.guards.iter().any(|guard| guard.may_defer_publishes())
    }

    /// Whether `entry` would add to an index that has reached its share, in any queue of `targets`.
    pub fn must_defer_publish(&self, entry: &Entry, targets: &[usize]) -> bool {
        let mut slots = targets.iter().filter_map(|index| self.indexes.binary_search(index).ok());
        slots.any(|slot| self.guards[slot].must_defer_publish(entry))
    }

    /// Fails with the first rejection if every queue of `targets` would reject a publish of `entry`.
    pub fn check_any_accepts(&mut self, entry: &Entry, targets: &[usize]) -> Result<(), QueueError> {
        let body_bytes = entry.envelope.body().len() as u64;
        for index in targets {
            let is_accepted = match self.get(*index) {
                LockedQueue::Standard(guard) => {
                    let now = guard.now();
                    guard.corruption().is_none()
                        && (guard.capacity().accepts(1, body_bytes) || !guard.needs_capacity(entry, now))
                }
                LockedQueue::Stream(guard) => guard.corruption().is_none(),
            };
            if is_accepted {
                return Ok(());
            }
        }
        targets.first().map_or(Ok(()), |index| Err(self.get(*index).rejection_error()))
    }

    /// Locks the journal for the rest of the update, to add records to its commit.
    pub fn lock_journal(&mut self) -> &mut AppendGuard<'a> {
        self.transaction.lock_journal()
    }

    /// Enqueues `entry` in each queue of `targets`. Returns the first rejection, after trying all.
    #[inline]
    pub fn enqueue(
        &mut self,
        entry: &Entry,
        targets: &[usize],
        origin: EnqueueOrigin,
    ) -> Result<(), QueueError> {
        let mut result = Ok(());
        self.transaction.begin_message();
        for index in targets {
            let mut queue = select_queue(&self.indexes, &mut self.guards, &mut self.streams, *index);
            let is_accepted = match &mut queue {
                LockedQueue::Standard(guard) => {
                    let status = enqueue_and_journal(guard, entry, origin, &mut self.transaction);
                    self.duplicate_count += usize::from(status == EnqueueStatus::Duplicate);
                    status != EnqueueStatus::Rejected
                }
                LockedQueue::Stream(guard) => guard.enqueue(entry, origin, &mut self.transaction),
            };
            if !is_accepted && result.is_ok() {
                result = Err(queue.rejection_error());
            }
        }
        result
    }

    /// Adds `copy` to the queue at `index`, as a dead letter with the age and reason of the one at
    /// `original`. Returns its position.
    pub fn copy_dead_letter(&mut self, index: usize, original: Position, copy: &Entry) -> Option<Position> {
        let guard = self.get_standard(index);
        let queue = guard.queue();
        let position = guard.insert_dead_letter_copy(original, copy)?;
        if queue.durable && copy.envelope.is_persistent() {
            self.transaction.begin_message();
            self.transaction.append_enqueue(queue, position, copy);
        }
        Some(position)
    }
}

impl<'a> LockedQueue<'_, 'a> {
    pub fn name(&self) -> &'a str {
        match self {
            Self::Standard(guard) => &guard.queue().name,
            Self::Stream(guard) => &guard.stream().name,
        }
    }

    /// The error for a message that the queue rejects in its current state.
    pub fn rejection_error(&self) -> QueueError {
        match self {
            Self::Standard(guard) => guard.rejection_error(),
            Self::Stream(guard) => guard.rejection_error(),
        }
    }
}

/// [`QueueSet::get`] on the set's fields, so that its transaction can be borrowed at the same time.
#[inline]
fn select_queue<'s, 'a>(
    indexes: &[usize],
    guards: &'s mut [QueueGuard<'a>],
    streams: &'s mut [(usize, StreamGuard<'a>)],
    index: usize,
) -> LockedQueue<'s, 'a> {
    if let Ok(slot) = indexes.binary_search(&index) {
        return LockedQueue::Standard(&mut guards[slot]);
    }
    let slot = streams.binary_search_by_key(&index, |(stream_index, _)| *stream_index);
    LockedQueue::Stream(&mut streams[slot.expect("index is one of the locked queues")].1)
}

/// Enqueues `entry`, and journals it if both it and the queue are durable.
#[inline]
fn enqueue_and_journal(
    guard: &mut QueueGuard<'_>,
    entry: &Entry,
    origin: EnqueueOrigin,
    transaction: &mut JournalTransaction<'_>,
) -> EnqueueStatus {
    if guard.settings().is_quorum && !entry.envelope.is_persistent() {
        let envelope = entry.envelope.clone().persistent_if(true);
        return enqueue_and_journal(guard, &Entry { envelope, ..*entry }, origin, transaction);
    }
    let queue = guard.queue();
    let now = guard.now();
    let result = guard.enqueue(entry, origin, now);
    if queue.durable && entry.envelope.is_persistent() {
        // A duplicate has no record of its own, but its confirm must wait for that of its original.
        transaction.lock_journal();
        if let Some(position) = result.position {
            transaction.append_enqueue(queue, position, entry);
        }
        if let Some((position, key_entry)) = &result.key_entry {
            transaction.lock_journal().append_key(queue.id, *position, key_entry);
        }
    }
    result.status
}

/// With more than one queue, the dispatchers are woken through the dispatch limiter.
fn apply_effects_and_unlock_all(guards: Vec<QueueGuard<'_>>) {
    let [first, _, ..] = &guards[..] else {
        for guard in guards {
            guard.apply_effects_and_unlock();
        }
        return;
    };
    let limiter = &first.queue().services.dispatch_limiter;
    let mut wakeups = Vec::new();
    for mut guard in guards {
        wakeups.extend(guard.defer_wakeup());
        guard.apply_effects_and_unlock();
    }
    limiter.schedule_wakeups(wakeups);
}
