//! Reads every live record, to find corruption that would otherwise appear only at delivery.

use crate::model::Result;
use crate::store::entry::Position;
use crate::store::handle::Store;
use crate::store::log::{Log, READ_BATCH_BYTES, READ_BATCH_COUNT, ReadPlan};

/// `plan_read` calls [`plan_next_read`] with a log.
pub(super) fn verify_log(mut plan_read: impl FnMut(Position) -> ReadPlan) -> Result<()> {
    let mut from = Position::default();
    while let Some((last, _)) = plan_read(from).read(READ_BATCH_BYTES)?.last() {
        from = last.next();
    }
    Ok(())
}

pub(super) fn plan_next_read(log: &Log, from: Position) -> ReadPlan {
    log.plan_read(log.live_from(from).take(READ_BATCH_COUNT))
}

/// Verifies the segments of a running store. Blocks.
pub(crate) fn verify_segments(store: &Store) -> Result<()> {
    let owners = store.registry.upgrade().map(|registry| registry.list_durable()).unwrap_or_default();
    owners.iter().try_for_each(|owner| verify_log(|from| owner.with_log(|log| plan_next_read(log, from))))
}
