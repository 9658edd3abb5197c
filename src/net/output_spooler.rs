//! Frees output memory by moving the unsent bytes of stalled connections to the [`SpoolFile`].
//!
//! Bytes that a connection has accepted cannot be withdrawn, and whether its peer reads is known only afterwards.
//! Without spooling, a few peers that do not read would hold the output memory that all others wait for.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::shared_payloads::SharedPayloads;
use super::spool_file::SpoolFile;
use crate::memory::{Account, MemoryBudget, MemoryCategory};
use crate::threads::{ThreadGroup, ThreadPool};

/// A more recent write is not spooled, because its peer may be reading it.
const MIN_STALL_DURATION: Duration = Duration::from_millis(20);
/// The age of a write at which its connection is closed, if neither memory nor the disk can hold more output.
const MAX_STALL_DURATION: Duration = Duration::from_secs(5);

/// A writer whose socket would block.
pub(super) trait StalledWriter: Send + Sync {
    /// Charges its payloads to [`SharedPayloads`]. Returns `None` if it has no output worth spooling.
    fn share_payloads(&self) -> Option<Stall>;
    /// Moves its unsent bytes to the spool file.
    fn spool_output(&self) -> io::Result<()>;
    /// Closes the connection, because spooling failed with `error`.
    fn disconnect(&self, error: &io::Error);
}

/// Ordered by which to spool first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stall {
    /// Whether other writers refer to most of its bytes, so that spooling them frees little.
    pub is_mostly_shared: bool,
    pub started_at: Instant,
}

pub(crate) struct OutputSpooler {
    pub(super) spool_file: Arc<SpoolFile>,
    pub(super) payloads: SharedPayloads,
    account: Arc<Account>,
    /// By address.
    stalled_writers: Mutex<HashMap<usize, Weak<dyn StalledWriter>>>,
    /// Its own thread, because those of the other pools may all be waiting for output memory.
    pool: ThreadPool,
    is_run_queued: AtomicBool,
}

impl OutputSpooler {
    pub fn new(spool_file: Arc<SpoolFile>, memory_budget: &MemoryBudget, threads: &ThreadGroup) -> Arc<Self> {
        Arc::new(Self {
            spool_file,
            payloads: SharedPayloads::new(memory_budget),
            account: Arc::clone(memory_budget.account(MemoryCategory::Output)),
            stalled_writers: Mutex::default(),
            pool: ThreadPool::elastic("spooler", threads, 1),
            is_run_queued: AtomicBool::new(false),
        })
    }

    /// Lets its thread exit.
    pub fn stop(&self) {
        self.pool.stop();
    }

    pub(super) fn add_writer(&self, writer: &Arc<impl StalledWriter + 'static>) {
        let weak_writer = Arc::downgrade(writer) as Weak<dyn StalledWriter>;
        self.stalled_writers.lock().insert(Arc::as_ptr(writer).addr(), weak_writer);
    }

    pub(super) fn remove_writer(&self, writer: &Arc<impl StalledWriter>) {
        self.stalled_writers.lock().remove(&Arc::as_ptr(writer).addr());
    }

    /// Starts spooling if more than half of the output memory is in use. Never blocks.
    pub(super) fn request_run_if_low(self: &Arc<Self>) {
        if !self.account.is_low() || self.is_run_queued.swap(true, SeqCst) {
            return;
        }
        let spooler = Arc::clone(self);
        let run = move || {
            spooler.is_run_queued.store(false, SeqCst);
            while spooler.account.is_low()
                && let Some(retry_delay) = spooler.spool_writers()
            {
                std::thread::sleep(retry_delay);
            }
        };
        if self.pool.submit(run).is_err() {
            self.is_run_queued.store(false, SeqCst);
        }
    }

    /// Spools the oldest writes while output memory is low. Returns a delay if it must run again.
    fn spool_writers(&self) -> Option<Duration> {
        let writers: Vec<_> = self.stalled_writers.lock().values().filter_map(Weak::upgrade).collect();
        let mut stalls: Vec<_> =
            writers.into_iter().filter_map(|writer| Some((writer.share_payloads()?, writer))).collect();
        stalls.sort_unstable_by_key(|(stall, _)| *stall);
        let mut retry_delay = None;
        for (stall, writer) in stalls {
            if !self.account.is_low() || stall.is_mostly_shared && !self.account.is_exhausted() {
                break;
            }
            let duration = stall.started_at.elapsed();
            if duration < MIN_STALL_DURATION {
                return Some(MIN_STALL_DURATION - duration);
            }
            if let Err(error) = writer.spool_output() {
                if !self.account.is_exhausted() {
                    return None;
                }
                if duration >= MAX_STALL_DURATION {
                    writer.disconnect(&error);
                }
                retry_delay = Some(MIN_STALL_DURATION);
            }
        }
        retry_delay
    }
}
