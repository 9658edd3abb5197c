//! An untyped worker, which `JobQueue` and the command runner share.
//!
//! | Thread | Responsibility |
//! |---|---|
//! | receiver | Moves batches from the consumer to the [`WorkerState`] |
//! | handler, one per concurrent job | Runs one job at a time, and settles it |
//! | [monitor](Monitor) | Ack deadlines, the prefetch, and the shutdown |

mod handler;
mod monitor;
mod state;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

pub(crate) use self::handler::JobOutcome;
use self::monitor::Monitor;
pub(crate) use self::state::WorkerState;
use super::driver::deadline_after;
use super::handles::{Connection, Consumer, Delivery};
use super::once_slot::OnceSlot;
use crate::model::{ConsumeSpec, Error, Result, format_count};

/// How long dropping a worker waits for its running jobs.
const DROP_TIMEOUT: Duration = Duration::from_secs(30);

/// The threads that run a queue's jobs. They survive reconnections.
///
/// Dropping it blocks as a [`shutdown`](Self::shutdown) of 30 seconds does, and logs any error. After a
/// shutdown, dropping it does nothing.
#[must_use = "dropping a worker shuts it down"]
pub struct Worker {
    queue: String,
    state: Arc<WorkerState>,
    /// Set once the handler threads have exited and the channel is closed.
    result: Arc<OnceSlot<Result<()>>>,
    is_shutdown_called: AtomicBool,
}

impl Worker {
    pub(crate) const MAX_CONCURRENCY: usize = 10_000;

    /// Consumes on a new channel, on which a blocked publish cannot delay a settlement. The prefetch of
    /// `spec` is ignored.
    pub(crate) fn start(
        connection: &Connection,
        spec: ConsumeSpec,
        concurrency: usize,
        handler: impl Fn(&Delivery, &WorkerState) -> JobOutcome + Send + Sync + 'static,
    ) -> Result<Self> {
        if !(1..=Self::MAX_CONCURRENCY).contains(&concurrency) {
            return Err(Error::Invalid(format!(
                "concurrency is {concurrency}, but must be from 1 to {}",
                Self::MAX_CONCURRENCY
            )));
        }
        if !connection.supports_failures() {
            return Err(Error::Unsupported(
                "this broker predates workers, and could discard a failed job: upgrade it".into(),
            ));
        }
        let queue = spec.queue.clone();
        let state = Arc::new(WorkerState::new(concurrency));
        let result = Arc::new(OnceSlot::new());
        let channel = connection.open_channel()?;
        let queue_info = channel.queue(&queue)?;
        if queue_info.stream.is_some() {
            return Err(Error::Invalid(format!(
                "queue {queue:?} is a stream, which cannot retry a failed job: use a classic or quorum queue"
            )));
        }
        let consumer = channel.consume(spec.prefetch(concurrency as u32))?;
        let canceller = consumer.canceller();
        let mut monitor = Monitor::new(&channel, &queue_info, &state, canceller.clone());

        let spawn_threads = || {
            let handler = Arc::new(handler);
            let mut handler_threads = Vec::with_capacity(concurrency);
            for slot_index in 0..concurrency {
                let handler = Arc::clone(&handler);
                let state = Arc::clone(&state);
                handler_threads
                    .push(spawn_thread("job", move || handler::run_jobs(&state, slot_index, &*handler))?);
            }
            let receiver_state = Arc::clone(&state);
            let receiver = spawn_thread("job-receiver", move || receive_jobs(consumer, &receiver_state))?;
            let result = Arc::clone(&result);
            spawn_thread("job-monitor", move || {
                let cancel_result = monitor.run_until_drained();
                for thread in handler_threads {
                    // A handler's panic is caught, and the panic hook has reported any other.
                    let _ = thread.join();
                }
                let receive_result = receiver.join().unwrap_or(Ok(()));
                let close_result = channel.close();
                drop((monitor, channel));
                result.set(receive_result.and(cancel_result).and(close_result));
            })
        };
        if let Err(error) = spawn_threads() {
            state.request_stop();
            // The spawn error is the one to report.
            let _ = canceller.cancel();
            state.release_pending_jobs();
            return Err(error);
        }
        Ok(Self { queue, state, result, is_shutdown_called: AtomicBool::new(false) })
    }

    /// Starts no more jobs, returns the prefetched ones to the queue, and blocks up to `timeout` for
    /// those that are running. It then waits for the broker, as [`Channel::close`](crate::Channel::close)
    /// does: `Ok` means that every handler has returned and that the results are on disk.
    ///
    /// [`Error::Timeout`] names the jobs that are still running. They continue, and are settled when
    /// they return; if the process exits first, they are retried. The call may be repeated.
    pub fn shutdown(&self, timeout: Duration) -> Result<()> {
        self.is_shutdown_called.store(true, Ordering::Relaxed);
        self.request_stop();
        let job_ids = self.state.wait_for_running_jobs(deadline_after(timeout));
        if job_ids.is_empty() {
            return self.wait();
        }
        Err(Error::Timeout(format!(
            "after {timeout:?} waiting for {} of queue {:?}: {}",
            format_count(job_ids.len(), "running job"),
            self.queue,
            job_ids.join(", ")
        )))
    }

    /// Blocks without a timeout until the worker has ended and its handlers have returned. `Ok` means
    /// that the application shut it down or closed its connection. It fails if, for example, the queue
    /// is deleted or the connection is lost permanently.
    pub fn wait(&self) -> Result<()> {
        loop {
            if let Some(result) = self.wait_until(deadline_after(Duration::MAX)) {
                return result;
            }
        }
    }

    /// As [`wait`](Self::wait), but returns `None` at `deadline`.
    pub(crate) fn wait_until(&self, deadline: Instant) -> Option<Result<()>> {
        self.result.wait_until(deadline).cloned()
    }

    /// Begins the shutdown. Does not block.
    pub(crate) fn request_stop(&self) {
        self.state.request_stop();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if !*self.is_shutdown_called.get_mut()
            && let Err(error) = self.shutdown(DROP_TIMEOUT)
        {
            log::warn!("failed to shut down the dropped worker of queue {:?}: {error}", self.queue);
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("queue", &self.queue).finish_non_exhaustive()
    }
}

/// Runs until the consumer ends, and then stops the worker. Fails unless the application ended it.
fn receive_jobs(mut consumer: Consumer, state: &WorkerState) -> Result<()> {
    while let Ok(deliveries) = consumer.next_batch(usize::MAX, Duration::MAX) {
        state.push_jobs(deliveries);
    }
    state.request_stop();
    match consumer.next() {
        Some(Err(error)) => {
            log::error!("the worker with consumer tag {:?} has stopped: {error}", consumer.tag());
            Err(error)
        }
        _ => Ok(()),
    }
}

fn spawn_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map_err(|error| Error::Io(format!("cannot spawn thread {name:?}: {error}")))
}
