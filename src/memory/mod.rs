//! The broker's memory budget: one account for each category of use, and reservations that release on drop.
//!
//! Each connection and queue also has its own limits, but those of a thousand add up to gigabytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

const MIB: usize = 1024 * 1024;

#[derive(Clone, Copy)]
pub(crate) enum MemoryCategory {
    /// Requests that are queued for a worker, and large messages that are being read.
    Requests,
    /// Large messages that have not arrived within the timeout of their `Requests` reservation.
    SlowMessages,
    /// The sockets' read buffers. They are counted separately, because no worker frees them.
    ReadBuffers,
    /// The messages that open transactions have buffered.
    Transactions,
    /// Queued entries that are not in a segment yet. An envelope counts once for each tail that shares it.
    Tails,
    /// Entries that queues have read from segments and not delivered yet.
    ReadAhead,
    /// Deadlines, delivery counts, groups and deduplication keys.
    Indexes,
    /// Entries that dispatchers and gets are reading from segments, until their first delivery attempt.
    SegmentReads,
    /// Batches that are read to be expired, moved, deleted or shown.
    BatchReads,
    /// Bytes that wait for a socket.
    Output,
    /// HTTP request bodies that are being handled, with their parsed forms.
    HttpBodies,
    /// The data from which HTTP responses are being generated.
    HttpResponses,
}

impl MemoryCategory {
    /// In the order of the discriminants.
    const ALL: [Self; 12] = [
        Self::Requests,
        Self::SlowMessages,
        Self::ReadBuffers,
        Self::Transactions,
        Self::Tails,
        Self::ReadAhead,
        Self::Indexes,
        Self::SegmentReads,
        Self::BatchReads,
        Self::Output,
        Self::HttpBodies,
        Self::HttpResponses,
    ];

    /// The minimums keep a few connections from blocking each other. Above the maximums, more memory would
    /// not make the disk faster.
    fn compute_limit(self, total_bytes: usize) -> usize {
        match self {
            Self::Requests | Self::SlowMessages | Self::ReadBuffers => (total_bytes / 16).max(8 * MIB),
            Self::Transactions => total_bytes / 4,
            Self::Tails => (total_bytes / 8).min(32 * MIB),
            Self::ReadAhead => Self::Tails.compute_limit(total_bytes) / 4,
            Self::Indexes => (total_bytes / 2).max(4 * MIB),
            Self::SegmentReads => (total_bytes / 32).clamp(1, 8 * MIB),
            Self::BatchReads => (total_bytes / 16).max(8 * MIB),
            Self::Output => (total_bytes / 4).max(32 * MIB),
            Self::HttpBodies | Self::HttpResponses => (total_bytes / 8).max(16 * MIB),
        }
    }
}

/// The memory that the queues' histories share. It has no account, because nothing waits for it.
pub(crate) fn compute_history_limit(memory_limit_bytes: u64) -> usize {
    usize::try_from(memory_limit_bytes / 8).unwrap_or(usize::MAX).max(16 * MIB)
}

/// Clones share the accounts.
#[derive(Clone)]
pub(crate) struct MemoryBudget {
    accounts: Arc<[Arc<Account>; MemoryCategory::ALL.len()]>,
}

/// The use and the limit of one category. Each has its own cache line, since different threads update them.
#[repr(align(64))]
pub(crate) struct Account {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    wait_lock: Mutex<()>,
    freed: Condvar,
}

/// Bytes reserved in one category. Dropping it releases them.
pub(crate) struct Reservation {
    account: Arc<Account>,
    bytes: usize,
}

impl MemoryBudget {
    /// Divides `memory_limit_bytes`. The limits add up to more, since no load fills all categories.
    pub fn new(memory_limit_bytes: u64) -> Self {
        let total_bytes = usize::try_from(memory_limit_bytes).unwrap_or(usize::MAX);
        let create_account = |category: MemoryCategory| Account::new(category.compute_limit(total_bytes));
        Self { accounts: Arc::new(MemoryCategory::ALL.map(create_account)) }
    }

    /// Returns a budget that shares this one's accounts, except those of queues, which start empty. A cluster
    /// member drops its queues without releasing their memory one by one.
    #[cfg(feature = "cluster")]
    pub fn renew_queue_accounts(&self) -> Self {
        let renew_account = |category: MemoryCategory| {
            let account = self.account(category);
            match category {
                MemoryCategory::Tails | MemoryCategory::ReadAhead | MemoryCategory::Indexes => {
                    Account::new(account.limit_bytes)
                }
                _ => Arc::clone(account),
            }
        };
        Self { accounts: Arc::new(MemoryCategory::ALL.map(renew_account)) }
    }

    /// Creates a budget without a limit on input, for a connection that shares none.
    pub fn unlimited() -> Self {
        Self::new(u64::MAX)
    }

    #[inline]
    pub fn account(&self, category: MemoryCategory) -> &Arc<Account> {
        &self.accounts[category as usize]
    }

    /// Returns an empty reservation.
    pub fn create_reservation(&self, category: MemoryCategory) -> Reservation {
        Reservation { account: Arc::clone(self.account(category)), bytes: 0 }
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The limit that all reservations of its category share.
    pub fn limit_bytes(&self) -> usize {
        self.account.limit_bytes
    }

    /// Returns whether more than half of the limit is reserved.
    pub fn is_budget_low(&self) -> bool {
        self.account.is_low()
    }

    /// Returns whether the other reservations hold more than half of the limit.
    pub fn is_contended(&self) -> bool {
        self.account.used_bytes.load(SeqCst) - self.bytes > self.account.limit_bytes / 2
    }

    /// Sets the reservation to `bytes`, even if that exceeds the category's limit.
    pub fn resize(&mut self, bytes: usize) {
        self.account.update_usage(std::mem::replace(&mut self.bytes, bytes), bytes);
    }

    /// Reserves `bytes` more if the category's total stays within `limit_bytes`. Otherwise returns that total.
    pub fn reserve_within_limit(&mut self, bytes: usize, limit_bytes: usize) -> Result<(), usize> {
        let used_bytes = &self.account.used_bytes;
        let add_bytes = |used| (used + bytes <= limit_bytes).then_some(used + bytes);
        used_bytes.try_update(SeqCst, SeqCst, add_bytes).map_err(|used| used + bytes)?;
        self.bytes += bytes;
        Ok(())
    }

    /// Reserves `bytes` more if the category is below its limit, which they may then exceed. A message that
    /// is larger than the limit could otherwise never be handled.
    pub fn try_reserve(&mut self, bytes: usize) -> bool {
        let is_reserved = self.account.try_add(bytes);
        self.bytes += if is_reserved { bytes } else { 0 };
        is_reserved
    }

    /// As [`Self::try_reserve`], but blocks until that succeeds. Returns false if `deadline` passes first.
    pub fn reserve_blocking(&mut self, bytes: usize, deadline: Instant) -> bool {
        let is_reserved = self.account.add_blocking(bytes, deadline);
        self.bytes += if is_reserved { bytes } else { 0 };
        is_reserved
    }
}

impl Account {
    fn new(limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            limit_bytes,
            used_bytes: AtomicUsize::new(0),
            wait_lock: Mutex::new(()),
            freed: Condvar::new(),
        })
    }

    #[inline]
    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(SeqCst)
    }

    /// Returns whether more than half of the limit is used.
    #[inline]
    pub fn is_low(&self) -> bool {
        self.used_bytes() > self.limit_bytes / 2
    }

    /// Returns whether the entire limit is used.
    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.used_bytes() >= self.limit_bytes
    }

    /// Blocks while the account is exhausted. Returns false if `deadline` passes first.
    pub fn wait_for_capacity(&self, deadline: Instant) -> bool {
        !self.is_exhausted() || self.add_blocking(0, deadline)
    }

    /// Records a change from `old_bytes` to `new_bytes`, for an owner that tracks its own usage instead of
    /// holding a [`Reservation`].
    #[inline]
    pub fn update_usage(&self, old_bytes: usize, new_bytes: usize) {
        let delta = new_bytes.wrapping_sub(old_bytes);
        if delta == 0 {
            return;
        }
        let previous_bytes = self.used_bytes.fetch_add(delta, SeqCst);
        if previous_bytes >= self.limit_bytes && previous_bytes.wrapping_add(delta) < self.limit_bytes {
            // A waiter holds this lock from its check until it sleeps, so it cannot miss the notification.
            let _guard = self.wait_lock.lock();
            self.freed.notify_one();
        }
    }

    fn add_blocking(&self, bytes: usize, deadline: Instant) -> bool {
        let mut guard = self.wait_lock.lock();
        while !self.try_add(bytes) {
            if Instant::now() >= deadline {
                return false;
            }
            self.freed.wait_until(&mut guard, deadline);
        }
        if !self.is_exhausted() {
            self.freed.notify_one();
        }
        true
    }

    fn try_add(&self, bytes: usize) -> bool {
        self.used_bytes
            .try_update(SeqCst, SeqCst, |used| (used < self.limit_bytes).then_some(used + bytes))
            .is_ok()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn categories_are_listed_in_discriminant_order() {
        assert!(
            MemoryCategory::ALL.into_iter().enumerate().all(|(index, category)| category as usize == index)
        );
    }

    #[test]
    fn oversized_reservation_excludes_others_until_it_is_dropped() {
        let budget = MemoryBudget::new(128 * MIB as u64);
        let [mut first, mut second] =
            [(); 2].map(|()| budget.create_reservation(MemoryCategory::SegmentReads));
        assert!(first.try_reserve(16 * MIB));
        assert!(!second.try_reserve(1));
        assert!(!second.reserve_blocking(1, Instant::now()));
        assert!(budget.create_reservation(MemoryCategory::Requests).try_reserve(1));
        let waiter =
            std::thread::spawn(move || second.reserve_blocking(1, Instant::now() + Duration::from_secs(60)));
        drop(first);
        assert!(waiter.join().unwrap());
    }
}
