//! Publisher backpressure, and the memory accounting that drives it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::large_envelopes::LargeEnvelopes;
use crate::memory::{Account, MemoryBudget, MemoryCategory};
use crate::threads::{BackgroundTask, ThreadPool, Timer};

pub(super) const MAX_READ_AHEAD_BYTES: usize = 256 * 1024;

/// How long the broker's moves may keep the tails above the limit of a publisher that waits.
const MAX_MOVER_PRECEDENCE: Duration = Duration::from_millis(20);

/// A reason other than memory to block publishers. The values are bits of `block_reasons`.
#[derive(Clone, Copy)]
pub(super) enum BlockReason {
    /// The journal's buffer is full.
    Journal = 1,
    /// The disk is nearly full.
    Disk = 2,
    /// The journal's buffer has twice its limit, which also blocks the broker's own moves.
    JournalOverload = 4,
    /// The disks of so many cluster members are nearly full that the others are no majority.
    PeerDisks = 8,
}

/// The memory use of one queue, or of all.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct MemoryUsage {
    /// Entries that are only in memory. Spilling frees these.
    pub tail_bytes: usize,
    /// Entries that were read ahead.
    pub read_ahead_bytes: usize,
    /// Deadlines, delivery counts, groups and deduplication keys.
    pub index_bytes: usize,
}

/// Determines which limit applies to a publisher.
#[derive(Clone, Copy)]
pub(crate) enum PublisherKind {
    /// It waits while the tails' memory exceeds the limit.
    Regular,
    /// It has added large envelopes to a [copy backlog](FlowControl::has_copy_backlog), and waits for that too.
    CopyBacklogSource,
    /// The broker itself, which moves dead letters and delayed messages. It waits only at higher limits, so that
    /// clients cannot starve it, and ignores alarms, which its moves can end.
    Mover,
}

impl PublisherKind {
    const ALL: [Self; 3] = [Self::Regular, Self::CopyBacklogSource, Self::Mover];
}

/// Whether a publisher may continue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FlowStatus {
    Ready,
    /// It must wait until the disk has caught up.
    Throttled,
    /// It must wait until an alarm ends. The text is the reason that clients receive.
    Blocked(&'static str),
}

/// A blocked publisher.
pub(crate) trait FlowWaiter: Send + Sync {
    /// Publishing may be allowed again, or blocked for a different reason. Runs on a worker, under no lock.
    fn on_flow_changed(&self);
}

impl FlowWaiter for crossbeam_channel::Sender<()> {
    fn on_flow_changed(&self) {
        // This fails only if the waiting thread has timed out.
        let _ = self.try_send(());
    }
}

pub(crate) struct FlowControl {
    memory_limit: usize,
    memory_budget: MemoryBudget,
    /// Its limit is the size of the cache: the memory that all tails may use before they are spilled.
    tails: Arc<Account>,
    read_ahead: Arc<Account>,
    indexes: Arc<Account>,
    large_envelopes: Arc<LargeEnvelopes>,
    block_reasons: AtomicU8,
    /// Indexed by `PublisherKind`.
    has_waiters: [AtomicBool; PublisherKind::ALL.len()],
    waiters: Mutex<Vec<Weak<dyn FlowWaiter>>>,
    /// When the first regular publisher in `waiters` was added.
    wait_started_at: Mutex<Option<Instant>>,
    wake_task: BackgroundTask,
}

impl FlowControl {
    pub(super) fn new(
        memory_limit: u64,
        memory_budget: MemoryBudget,
        large_envelopes: &Arc<LargeEnvelopes>,
        timer: &Timer,
        workers: &ThreadPool,
    ) -> Arc<Self> {
        let flow_control = Arc::new(Self {
            memory_limit: usize::try_from(memory_limit).unwrap_or(usize::MAX),
            tails: Arc::clone(memory_budget.account(MemoryCategory::Tails)),
            read_ahead: Arc::clone(memory_budget.account(MemoryCategory::ReadAhead)),
            indexes: Arc::clone(memory_budget.account(MemoryCategory::Indexes)),
            memory_budget,
            large_envelopes: Arc::clone(large_envelopes),
            block_reasons: AtomicU8::new(0),
            has_waiters: Default::default(),
            waiters: Mutex::default(),
            wait_started_at: Mutex::default(),
            wake_task: BackgroundTask::unbound(timer, workers),
        });
        flow_control.wake_task.bind(&flow_control, Self::wake_waiters);
        flow_control
    }

    /// The broker's only budget.
    pub fn memory_budget(&self) -> &MemoryBudget {
        &self.memory_budget
    }

    /// Decides whether a publisher of `kind` may enqueue more: a connection, a commit, an HTTP request or the
    /// broker itself.
    #[inline]
    pub fn poll_publish(&self, kind: PublisherKind) -> FlowStatus {
        let block_reasons = self.block_reasons.load(SeqCst);
        let max_tail_bytes = self.cache_bytes() + self.cache_bytes() / 2;
        let is_throttled = match kind {
            PublisherKind::Mover => {
                block_reasons & BlockReason::JournalOverload as u8 != 0
                    || self.is_cache_above_percent(200)
                    || self.exceeds_regular_tail_limit(max_tail_bytes) && self.has_overdue_waiter()
            }
            _ if block_reasons & BlockReason::Disk as u8 != 0 => return FlowStatus::Blocked("low on disk"),
            _ if block_reasons & BlockReason::PeerDisks as u8 != 0 => {
                return FlowStatus::Blocked("low on disk on other cluster members");
            }
            _ if self.has_memory_alarm() => return FlowStatus::Blocked("low on memory"),
            PublisherKind::Regular => block_reasons != 0 || self.exceeds_regular_tail_limit(max_tail_bytes),
            PublisherKind::CopyBacklogSource => {
                block_reasons != 0 || self.tails.used_bytes() > max_tail_bytes
            }
        };
        if is_throttled { FlowStatus::Throttled } else { FlowStatus::Ready }
    }

    /// Blocks while [`Self::poll_publish`] returns `Throttled`, until `deadline`. Returns its last result.
    pub fn wait_while_throttled(&self, kind: PublisherKind, deadline: Instant) -> FlowStatus {
        loop {
            let status = self.poll_publish(kind);
            if status != FlowStatus::Throttled || Instant::now() >= deadline {
                return status;
            }
            let (sender, receiver) = crossbeam_channel::bounded(1);
            let waiter = Arc::new(sender);
            self.add_waiter(Arc::downgrade(&waiter) as Weak<dyn FlowWaiter>, kind);
            // The next iteration handles a timeout.
            let _ = receiver.recv_deadline(deadline);
        }
    }

    /// Whether fan-outs of large envelopes have left more copies to write than the cache could hold.
    #[inline]
    pub fn has_copy_backlog(&self) -> bool {
        self.large_envelopes.duplicate_bytes() > self.cache_bytes()
    }

    /// Whether the copy backlog is larger than any that a steady stream of small fan-outs produces.
    pub(super) fn must_pace_flushes(&self) -> bool {
        self.large_envelopes.duplicate_bytes() > 4 * self.cache_bytes()
    }

    /// The tails' memory without their large envelopes.
    pub(super) fn small_tail_bytes(&self) -> usize {
        self.tails.used_bytes().saturating_sub(self.large_envelopes.total_bytes())
    }

    /// Whether the indexes alone exceed the memory limit. Each queue stops at its share long before that,
    /// but a commit or a restart with a lower limit can exceed it.
    pub fn has_memory_alarm(&self) -> bool {
        self.indexes.used_bytes() > self.memory_limit
    }

    pub fn is_journal_full(&self) -> bool {
        self.block_reasons.load(SeqCst) & BlockReason::Journal as u8 != 0
    }

    pub fn has_disk_alarm(&self) -> bool {
        self.block_reasons.load(SeqCst) & BlockReason::Disk as u8 != 0
    }

    pub fn has_peer_disk_alarm(&self) -> bool {
        self.block_reasons.load(SeqCst) & BlockReason::PeerDisks as u8 != 0
    }

    /// Blocks publishers while their messages would fill the disks that a majority of the cluster depends on.
    #[cfg(feature = "cluster")]
    pub fn set_peer_disk_alarm(&self, is_raised: bool) {
        self.set_blocked(BlockReason::PeerDisks, is_raised);
    }

    /// Notifies `waiter` once, when it should call `poll_publish` again.
    pub fn add_waiter(&self, waiter: Weak<dyn FlowWaiter>, kind: PublisherKind) {
        let mut waiters = self.waiters.lock();
        if waiters.len() == waiters.capacity() {
            waiters.retain(|waiter| waiter.strong_count() > 0);
        }
        waiters.push(waiter);
        if matches!(kind, PublisherKind::Regular) {
            self.wait_started_at.lock().get_or_insert_with(Instant::now);
        }
        self.has_waiters[kind as usize].store(true, SeqCst);
        drop(waiters);
        self.wake_if_unblocked();
    }

    /// Records that a queue's memory use changed from `old` to `new`.
    pub fn update_memory_usage(&self, old: MemoryUsage, new: MemoryUsage) {
        self.tails.update_usage(old.tail_bytes, new.tail_bytes);
        self.read_ahead.update_usage(old.read_ahead_bytes, new.read_ahead_bytes);
        self.indexes.update_usage(old.index_bytes, new.index_bytes);
        self.wake_if_unblocked();
    }

    pub(super) fn cache_bytes(&self) -> usize {
        self.tails.limit_bytes()
    }

    /// The size of the journal's buffer at which publishers are blocked.
    pub(super) fn journal_buffer_limit(&self) -> usize {
        self.cache_bytes() / 4
    }

    /// Blocks or unblocks publishers according to the size of the journal's buffer.
    pub(super) fn set_journal_backlog(&self, buffer_bytes: usize) {
        let limit_bytes = self.journal_buffer_limit().max(1);
        self.set_blocked(BlockReason::JournalOverload, buffer_bytes >= 2 * limit_bytes);
        self.set_blocked(BlockReason::Journal, buffer_bytes >= limit_bytes);
    }

    /// The bytes that one read-ahead may fetch. It drops when the shared read-ahead budget is exhausted.
    pub fn read_ahead_limit(&self) -> usize {
        if self.is_read_ahead_full() { 4096 } else { MAX_READ_AHEAD_BYTES }
    }

    /// Whether the read-ahead entries of all queues occupy a quarter of the cache or more.
    pub fn is_read_ahead_full(&self) -> bool {
        self.read_ahead.is_exhausted()
    }

    /// Whether the tails exceed `percent` of the cache size.
    pub(super) fn is_cache_above_percent(&self, percent: usize) -> bool {
        self.tails.used_bytes() > self.cache_bytes() / 100 * percent
    }

    pub(super) fn set_blocked(&self, reason: BlockReason, is_blocked: bool) {
        let bit = reason as u8;
        let previous_reasons = if is_blocked {
            self.block_reasons.fetch_or(bit, SeqCst)
        } else {
            self.block_reasons.fetch_and(!bit, SeqCst)
        };
        if (previous_reasons & bit != 0) == is_blocked {
            return;
        }
        match reason {
            // Waiters report the start and the end of an alarm to their clients.
            BlockReason::Disk | BlockReason::PeerDisks => self.wake_task.request(),
            BlockReason::Journal | BlockReason::JournalOverload => self.wake_if_unblocked(),
        }
    }

    /// Wakes the waiters so that they observe the store's failure.
    pub(super) fn notify_failure(&self) {
        self.wake_task.request();
    }

    #[inline]
    fn exceeds_regular_tail_limit(&self, max_tail_bytes: usize) -> bool {
        self.tails.used_bytes().saturating_sub(self.large_envelopes.duplicate_bytes()) > max_tail_bytes
    }

    fn has_overdue_waiter(&self) -> bool {
        self.wait_started_at.lock().is_some_and(|started_at| started_at.elapsed() > MAX_MOVER_PRECEDENCE)
    }

    fn wake_if_unblocked(&self) {
        let is_unblocked = |kind| {
            self.has_waiters[kind as usize].load(SeqCst) && self.poll_publish(kind) == FlowStatus::Ready
        };
        if PublisherKind::ALL.into_iter().any(is_unblocked) {
            self.wake_task.request();
        }
    }

    fn wake_waiters(self: &Arc<Self>) {
        let mut waiters = self.waiters.lock();
        for has_waiters in &self.has_waiters {
            has_waiters.store(false, SeqCst);
        }
        *self.wait_started_at.lock() = None;
        let woken = std::mem::take(&mut *waiters);
        drop(waiters);
        for waiter in woken.iter().filter_map(Weak::upgrade) {
            waiter.on_flow_changed();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::threads::{Clock, Executors};

    #[test]
    fn mover_yields_to_an_overdue_publisher_until_the_tails_have_spilled() {
        let executors = Executors::start(2, Clock::start(Default::default())).unwrap();
        let flow_control = FlowControl::new(
            128 << 20,
            MemoryBudget::new(128 << 20),
            &Arc::default(),
            &executors.timer,
            &executors.workers,
        );
        let usage = MemoryUsage { tail_bytes: flow_control.cache_bytes() * 7 / 4, ..MemoryUsage::default() };
        flow_control.update_memory_usage(MemoryUsage::default(), usage);
        assert!(flow_control.poll_publish(PublisherKind::Mover) == FlowStatus::Ready);

        let deadline = Instant::now() + 5 * MAX_MOVER_PRECEDENCE;
        assert!(flow_control.wait_while_throttled(PublisherKind::Regular, deadline) == FlowStatus::Throttled);
        assert!(flow_control.poll_publish(PublisherKind::Mover) == FlowStatus::Throttled);

        flow_control.update_memory_usage(usage, MemoryUsage::default());
        assert!(flow_control.poll_publish(PublisherKind::Mover) == FlowStatus::Ready);
        executors.stop();
    }
}
