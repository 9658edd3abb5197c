//! The wait-for graph of the queues that hold dead letters for other queues, used to detect deadlocks.
//!
//! A queue that rejects publishes on overflow counts its held dead letters as part of its length. Queues
//! that dead-letter to each other could therefore all be full of dead letters, with no message for a
//! consumer.

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use crate::store::QueueId;

/// Its lock is taken last, under those of the queues.
#[derive(Default)]
pub(super) struct WaitGraph(Mutex<HashMap<QueueId, HashSet<QueueId>>>);

impl WaitGraph {
    /// Records that `source` waits for `target`. Returns whether `target` also waits for `source`,
    /// directly or through other queues.
    pub fn add_edge(&self, source: QueueId, target: QueueId) -> bool {
        let mut edges = self.0.lock();
        edges.entry(source).or_default().insert(target);
        let mut visited = HashSet::default();
        let mut stack = vec![target];
        while let Some(queue) = stack.pop() {
            if queue == source {
                return true;
            }
            stack.extend(edges.get(&queue).into_iter().flatten().filter(|next| visited.insert(**next)));
        }
        false
    }

    /// Replaces the queues that `source` waits for.
    pub fn set_edges(&self, source: QueueId, targets: HashSet<QueueId>) {
        let mut edges = self.0.lock();
        if targets.is_empty() {
            edges.remove(&source);
        } else {
            edges.insert(source, targets);
        }
    }
}
