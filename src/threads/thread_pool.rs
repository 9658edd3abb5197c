//! The handle through which jobs are submitted to any kind of pool.

use std::sync::Arc;

use super::ThreadGroup;
use super::elastic_pool::ElasticPool;
#[cfg(feature = "broker")]
use super::fixed_pool::{FixedPool, WakePolicy};
#[cfg(feature = "broker")]
use super::partitioned_pool::Partition;
use crate::model::Result;

/// A FIFO job queue and the threads that run its jobs. Clones share one pool.
///
/// The queue is unbounded: each caller has at most one job in it at a time.
#[derive(Clone)]
pub(crate) struct ThreadPool(PoolKind);

#[derive(Clone)]
enum PoolKind {
    #[cfg(feature = "broker")]
    Fixed(Arc<FixedPool>),
    Elastic(Arc<ElasticPool>),
    #[cfg(feature = "broker")]
    Partition(Arc<Partition>),
}

impl ThreadPool {
    /// Starts a pool that keeps `thread_count` threads available for jobs that are usually short.
    #[cfg(feature = "broker")]
    pub fn fixed(name: &'static str, threads: &ThreadGroup, thread_count: usize) -> Result<Self> {
        FixedPool::start(name, threads, thread_count, WakePolicy::WhenBehind).map(Self::from_fixed)
    }

    /// Like [`Self::fixed`], for jobs that wait for the disk.
    #[cfg(feature = "broker")]
    pub fn fixed_for_io(name: &'static str, threads: &ThreadGroup, thread_count: usize) -> Result<Self> {
        FixedPool::start(name, threads, thread_count, WakePolicy::Always).map(Self::from_fixed)
    }

    #[cfg(feature = "broker")]
    fn from_fixed(pool: FixedPool) -> Self {
        Self(PoolKind::Fixed(Arc::new(pool)))
    }

    /// Creates a pool for blocking jobs, which starts up to `max_threads` threads on demand.
    pub fn elastic(name: &'static str, threads: &ThreadGroup, max_threads: usize) -> Self {
        Self(PoolKind::Elastic(Arc::new(ElasticPool::new(name, threads, max_threads))))
    }

    #[cfg(feature = "broker")]
    pub(super) fn from_partition(partition: Arc<Partition>) -> Self {
        Self(PoolKind::Partition(partition))
    }

    /// Queues `job`. Fails if the pool has stopped, or has no thread and cannot spawn one.
    pub fn submit(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        match &self.0 {
            #[cfg(feature = "broker")]
            PoolKind::Fixed(pool) => pool.submit(Box::new(job)),
            PoolKind::Elastic(pool) => pool.submit(Box::new(job)),
            #[cfg(feature = "broker")]
            PoolKind::Partition(partition) => partition.submit(Box::new(job)),
        }
    }

    /// Call this before a wait or a long computation. On a thread of a pool, it lets one more thread run
    /// the pool's other jobs until the current job ends. On any other thread it does nothing.
    #[cfg(feature = "broker")]
    pub fn detach_current_worker() {
        FixedPool::detach_current_worker();
        ElasticPool::detach_current_worker();
    }

    /// Returns the number of jobs that no thread has started yet.
    #[cfg(feature = "http")]
    pub fn queued_job_count(&self) -> usize {
        match &self.0 {
            PoolKind::Fixed(pool) => pool.queued_job_count(),
            PoolKind::Elastic(pool) => pool.queued_job_count(),
            PoolKind::Partition(partition) => partition.queued_job_count(),
        }
    }

    /// Rejects further jobs. The threads exit after running the jobs that are already queued.
    pub fn stop(&self) {
        match &self.0 {
            #[cfg(feature = "broker")]
            PoolKind::Fixed(pool) => pool.stop(),
            PoolKind::Elastic(pool) => pool.stop(),
            #[cfg(feature = "broker")]
            PoolKind::Partition(partition) => partition.stop(),
        }
    }
}
