//! The interface through which background work accesses a log, which its queue's lock protects.

use parking_lot::Mutex;

use super::log::Log;

/// The store's view of a queue.
pub(crate) trait LogOwner: Send + Sync {
    /// Calls `operation` exactly once, under the queue's lock.
    fn lock_log(&self, operation: &mut dyn FnMut(&mut Log));
    fn files(&self) -> &QueueFiles;
}

/// Serializes changes to a queue's segment files.
#[derive(Default)]
pub(crate) struct QueueFiles {
    /// Held while writing. It precedes the queue's lock in the lock order.
    pub(super) write_lock: Mutex<FilesState>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum FilesState {
    #[default]
    Writable,
    /// A flush's fsync has failed. A later fsync may succeed without the data, so no manifest may rely on it.
    SyncFailed,
    Deleted,
}

impl dyn LogOwner {
    /// Calls `operation` under the queue's lock, and returns its result.
    pub(super) fn with_log<T>(&self, operation: impl FnOnce(&mut Log) -> T) -> T {
        let mut operation = Some(operation);
        let mut result = None;
        self.lock_log(&mut |log| result = operation.take().map(|operation| operation(log)));
        result.expect("lock_log calls its operation exactly once")
    }
}
