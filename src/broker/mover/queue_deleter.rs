//! Deletes queues without a client's request: auto-delete, exclusive and expired queues.
//!
//! A queue's pending dead letters are moved before it is deleted.

use std::sync::Arc;

use crate::broker::error::Result;
use crate::broker::topology_manager::TopologyManager;
use crate::queue::Queue;
use crate::threads::{Executors, Pending};

#[derive(Clone)]
pub(in crate::broker) struct QueueDeleter {
    topology: Arc<TopologyManager>,
    executors: Arc<Executors>,
}

impl QueueDeleter {
    pub fn new(topology: &Arc<TopologyManager>, executors: &Arc<Executors>) -> Self {
        Self { topology: Arc::clone(topology), executors: Arc::clone(executors) }
    }

    /// Deletes the exclusive `queues` of a closed session in `vhost`. Never blocks.
    pub fn delete_exclusive_queues(&self, vhost: &str, queues: Vec<Arc<Queue>>) {
        let topology = Arc::clone(&self.topology);
        let vhost = vhost.to_owned();
        self.spawn_after_dead_letters(queues.clone(), move || {
            topology.delete_queues_if(&vhost, &queues, |_| true);
        });
    }

    /// Deletes `queue` if `predicate` holds once its dead letters have been moved. Never blocks.
    pub fn delete_queue_if(&self, queue: &Arc<Queue>, predicate: fn(&Queue) -> bool) {
        let deleter = self.clone();
        let queue = Arc::clone(queue);
        self.spawn_after_dead_letters(vec![Arc::clone(&queue)], move || {
            deleter.delete_queue_now_if(&queue, predicate);
        });
    }

    /// Deletes `queue` if `predicate` holds under the topology's write lock and no shutdown has begun.
    pub fn delete_queue_now_if(&self, queue: &Arc<Queue>, predicate: fn(&Queue) -> bool) {
        self.topology.delete_queues_if(&queue.vhost, std::slice::from_ref(queue), |queue| {
            !self.executors.health.is_stopping() && predicate(queue)
        });
    }

    /// Runs `work` on the blocking pool after moving the pending dead letters of `queues`. Runs it on
    /// this thread if there are none, or if the pool rejects the job.
    fn spawn_after_dead_letters(
        &self,
        mut queues: Vec<Arc<Queue>>,
        work: impl Fn() + Clone + Send + 'static,
    ) {
        queues.retain(|queue| queue.has_unflushed_dead_letters());
        if queues.is_empty() {
            work();
            return;
        }
        let deferred_work = work.clone();
        let submitted = self.executors.blocking_pool.submit(move || {
            for queue in queues {
                // Deleting the queue counts and logs the dead letters that could not be read.
                let _ = queue.flush_dead_letters();
            }
            deferred_work();
        });
        if submitted.is_err() {
            work();
        }
    }
}

/// Runs `work` after the pending dead letters of `queue` have been moved: immediately, if it has none.
pub(in crate::broker) fn run_after_dead_letters<T: Send + 'static>(
    queue: Arc<Queue>,
    work: impl FnOnce() -> Result<Pending<T>> + Send + 'static,
) -> Result<Pending<T>> {
    if !queue.has_unflushed_dead_letters() {
        return work();
    }
    Ok(Pending::blocking(move || {
        // Corruption stops the queue, and must not prevent its deletion.
        let flush_result = queue.flush_dead_letters();
        if queue.inspect(|state| state.check_available().is_ok()) {
            flush_result?;
        }
        work()?.wait()
    }))
}
