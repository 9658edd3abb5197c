//! The thread pools and the timer that the parts of one broker share.

use std::sync::Arc;

use super::partitioned_pool::PartitionedPool;
use super::{Clock, Health, ThreadGroup, ThreadPool, Timer, Timestamp};
use crate::model::{Error, Result};

/// The number of requests that can block on the disk concurrently. Further ones are queued.
const MAX_BLOCKING_THREADS: usize = 256;
/// The number of queues that can run their maintenance concurrently.
const MAX_MAINTENANCE_THREADS: usize = 6;
/// Lower than `MAX_MAINTENANCE_THREADS`, so that one vhost cannot occupy every thread.
const MAX_MAINTENANCE_THREADS_PER_VHOST: usize = 4;

pub(crate) struct Executors {
    /// Spawns every thread of the broker, so that a panic fails `health` and a shutdown joins them all.
    pub threads: ThreadGroup,
    pub timer: Timer,
    /// The fixed pool that handles requests. Its jobs never block.
    pub workers: ThreadPool,
    /// Runs [`Pending::Blocking`](super::Pending::Blocking) work.
    pub blocking_pool: ThreadPool,
    /// Runs queue maintenance, which may block on the disk. It has a partition for each vhost.
    maintenance_pool: PartitionedPool,
    pub health: Arc<Health>,
}

impl Executors {
    /// Starts `worker_count` worker threads and the timer thread.
    pub fn start(worker_count: usize, clock: Clock) -> Result<Arc<Self>> {
        let health = Arc::new(Health::default());
        let threads = ThreadGroup::new({
            let health = Arc::clone(&health);
            move |panic_message| health.fail(Error::Closed(panic_message))
        });
        Ok(Arc::new(Self {
            workers: ThreadPool::fixed("worker", &threads, worker_count)?,
            timer: Timer::start(&threads, clock)?,
            blocking_pool: ThreadPool::elastic("blocking", &threads, MAX_BLOCKING_THREADS),
            maintenance_pool: PartitionedPool::new(
                "maint",
                &threads,
                MAX_MAINTENANCE_THREADS,
                MAX_MAINTENANCE_THREADS_PER_VHOST,
            ),
            threads,
            health,
        }))
    }

    #[inline]
    pub fn now(&self) -> Timestamp {
        self.timer.now()
    }

    pub fn clock(&self) -> &Clock {
        self.timer.clock()
    }

    /// Returns the pool for the maintenance of the queues in `vhost`.
    pub fn get_maintenance_pool(&self, vhost: &str) -> ThreadPool {
        ThreadPool::from_partition(self.maintenance_pool.get_partition(vhost))
    }

    /// Stops the timer and the pools, and blocks until every thread in `threads` has exited. Stop the
    /// owners of other threads first.
    pub fn stop(&self) {
        self.timer.stop();
        self.workers.stop();
        self.blocking_pool.stop();
        self.maintenance_pool.stop();
        self.threads.join_all();
    }
}
