//! Locking a batch's target queues and enqueueing into them, for publishes, commits and moves.

use super::original_route::restore_original_route;
use crate::broker::topology::QueueIndex;
use crate::broker::topology_manager::LiveVhost;
use crate::queue::{EnqueueOrigin, QueueError, QueueSet, SetUpdate, SyncMode};
use crate::store::{Entry, Store};

/// Runs `update` on the queues of `vhost` at `indexes`, as [`QueueSet::update`] does.
#[inline]
pub(in crate::broker) fn update_queues<'a, T>(
    vhost: LiveVhost<'a>,
    store: &'a Store,
    indexes: impl IntoIterator<Item = QueueIndex>,
    sync_mode: SyncMode,
    update: impl FnOnce(&mut QueueSet<'a>) -> T,
) -> SetUpdate<T> {
    QueueSet::update(store, indexes, move |index| &vhost.queues[index].queue, sync_mode, update)
}

/// Applies the `x-original-route` header of `entry`, if any, and enqueues it in each of `targets`.
/// Returns the first rejection.
#[inline]
pub(in crate::broker) fn enqueue_routed(
    queues: &mut QueueSet<'_>,
    entry: &Entry,
    targets: &[QueueIndex],
    origin: EnqueueOrigin,
) -> Result<(), QueueError> {
    let restored = restore_original_route(&entry.envelope).map(|envelope| Entry { envelope, ..*entry });
    queues.enqueue(restored.as_ref().unwrap_or(entry), targets, origin)
}
