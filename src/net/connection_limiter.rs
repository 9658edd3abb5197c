//! The limit on the number of open connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit};

use super::output_spooler::OutputSpooler;
use crate::memory::MemoryBudget;

/// The number of file descriptors that is reserved for the store.
const RESERVED_DESCRIPTORS: u64 = 400;

/// Counts the connections of one or more listeners, including those that have not logged in.
pub(crate) struct ConnectionLimiter {
    max_connections: usize,
    open_count: AtomicUsize,
    memory_budget: MemoryBudget,
    spooler: Arc<OutputSpooler>,
}

impl ConnectionLimiter {
    /// Allows `max_connections`, or fewer if the process's open file limit is too low for that many.
    pub fn new(
        max_connections: usize,
        memory_budget: &MemoryBudget,
        spooler: &Arc<OutputSpooler>,
    ) -> Arc<Self> {
        let file_limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let available_descriptors = file_limit.saturating_sub(RESERVED_DESCRIPTORS).max(file_limit / 4);
        Arc::new(Self {
            max_connections: max_connections.min(available_descriptors.try_into().unwrap_or(usize::MAX)),
            open_count: AtomicUsize::new(0),
            memory_budget: memory_budget.clone(),
            spooler: Arc::clone(spooler),
        })
    }

    /// Whether it would reject another connection.
    #[cfg(feature = "http")]
    pub fn is_full(&self) -> bool {
        self.open_count.load(Relaxed) >= self.max_connections
    }

    pub(super) fn memory_budget(&self) -> &MemoryBudget {
        &self.memory_budget
    }

    pub(super) fn spooler(&self) -> &Arc<OutputSpooler> {
        &self.spooler
    }

    /// Counts one more connection, or returns the reason for rejecting it.
    pub(super) fn try_acquire(&self) -> Result<(), String> {
        let increment = |count| (count < self.max_connections).then_some(count + 1);
        match self.open_count.try_update(Relaxed, Relaxed, increment) {
            Ok(_) => Ok(()),
            Err(count) => Err(format!(
                "too many connections: {count} are open, the maximum under the connection and open file limits"
            )),
        }
    }

    pub(super) fn release(&self) {
        self.open_count.fetch_sub(1, Relaxed);
    }
}
