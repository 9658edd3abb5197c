//! Shares an elastic pool between named partitions, so that the jobs of one cannot delay those of another.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::elastic_pool::ElasticPool;
use super::{Job, ThreadGroup};
use crate::model::Result;

pub(super) struct PartitionedPool {
    pool: Arc<ElasticPool>,
    max_threads_per_partition: usize,
    partitions: Mutex<HashMap<String, Weak<Partition>>>,
}

/// A FIFO job queue that has at most `max_threads` jobs in the shared pool, queued or running.
pub(super) struct Partition {
    pool: Arc<ElasticPool>,
    max_threads: usize,
    state: Mutex<PartitionState>,
}

#[derive(Default)]
struct PartitionState {
    jobs: VecDeque<Job>,
    /// The calls of [`Partition::run_next_job`] that are in the shared pool.
    submitted_count: usize,
}

impl PartitionedPool {
    pub fn new(
        name: &'static str,
        threads: &ThreadGroup,
        max_threads: usize,
        max_threads_per_partition: usize,
    ) -> Self {
        let pool = Arc::new(ElasticPool::new(name, threads, max_threads));
        Self { pool, max_threads_per_partition, partitions: Mutex::default() }
    }

    /// Returns the partition `name`, which exists while it is referenced.
    pub fn get_partition(&self, name: &str) -> Arc<Partition> {
        let mut partitions = self.partitions.lock();
        if let Some(partition) = partitions.get(name).and_then(Weak::upgrade) {
            return partition;
        }
        if partitions.len() == partitions.capacity() {
            partitions.retain(|_, partition| partition.strong_count() > 0);
        }
        let partition = Arc::new(Partition {
            pool: Arc::clone(&self.pool),
            max_threads: self.max_threads_per_partition,
            state: Mutex::default(),
        });
        partitions.insert(name.to_owned(), Arc::downgrade(&partition));
        partition
    }

    pub fn stop(&self) {
        self.pool.stop();
    }
}

impl Partition {
    pub fn submit(self: &Arc<Self>, job: Job) -> Result<()> {
        let mut state = self.state.lock();
        if state.submitted_count < self.max_threads {
            self.submit_to_pool()?;
            state.submitted_count += 1;
        }
        state.jobs.push_back(job);
        Ok(())
    }

    #[cfg(feature = "http")]
    pub fn queued_job_count(&self) -> usize {
        self.state.lock().jobs.len()
    }

    /// Stops the shared pool. Jobs that have not reached it never run.
    pub fn stop(&self) {
        self.pool.stop();
    }

    fn submit_to_pool(self: &Arc<Self>) -> Result<()> {
        let partition = Arc::clone(self);
        self.pool.submit(Box::new(move || partition.run_next_job()))
    }

    fn run_next_job(self: &Arc<Self>) {
        let job = self.state.lock().jobs.pop_front();
        if let Some(job) = job {
            job();
        }
        let mut state = self.state.lock();
        // A new job in the pool instead of a loop, so that the partitions alternate.
        if state.jobs.is_empty() {
            state.submitted_count -= 1;
        } else if self.submit_to_pool().is_err() {
            // The pool has stopped. A job's destructor may submit another, so the lock is released first.
            state.submitted_count -= 1;
            let _discarded_jobs = std::mem::take(&mut state.jobs);
            drop(state);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn blocked_partitions_do_not_delay_another_and_keep_their_limit() -> Result<()> {
        const TIMEOUT: Duration = Duration::from_secs(10);
        let threads = ThreadGroup::new(|message| panic!("{message}"));
        let pool = PartitionedPool::new("test", &threads, 3, 2);
        let (release_sender, release_receiver) = crossbeam_channel::unbounded::<()>();
        let (start_sender, start_receiver) = crossbeam_channel::unbounded();
        let names = ["first", "second", "third", "fourth"];
        for name in names {
            for _ in 0..100 {
                let (release_receiver, start_sender) = (release_receiver.clone(), start_sender.clone());
                pool.get_partition(name).submit(Box::new(move || {
                    start_sender.send(name).unwrap();
                    // The last partition's jobs block without detaching.
                    if name != "fourth" {
                        ElasticPool::detach_current_worker();
                    }
                    release_receiver.recv().unwrap_err();
                }))?;
            }
        }
        let receive_names = |count| (0..count).map(|_| start_receiver.recv_timeout(TIMEOUT).unwrap());
        let started: Vec<_> = receive_names(8).collect();
        for name in names {
            assert_eq!(started.iter().filter(|started_name| **started_name == name).count(), 2);
        }
        pool.get_partition("other").submit(Box::new(move || start_sender.send("other").unwrap()))?;
        assert!(receive_names(1).eq(["other"]));
        drop(release_sender);
        assert_eq!(receive_names(392).count(), 392);
        pool.stop();
        threads.join_all();
        Ok(())
    }
}
