//! Validates changes to schedules.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::staged::StagedTopology;
use crate::broker::settings::{check_count_limit, check_size_limit};
use crate::broker::topology::Result;
use crate::broker::topology::event::VhostEvent;
use crate::broker::topology::schedule::Schedule;
use crate::model::{Entity, Error};

/// The limit on the schedules of one vhost.
const MAX_SCHEDULE_COUNT: usize = 10_000;
/// The limit on the total size of their messages, which stay in memory.
const MAX_TOTAL_MESSAGE_BYTES: usize = 16 * 1024 * 1024;

/// Adds or replaces `schedules`. Of those with the same name, the last one applies.
pub(super) fn set_schedules(
    staged: &mut StagedTopology<'_>,
    vhost: &str,
    schedules: impl IntoIterator<Item = Arc<Schedule>>,
) -> Result<()> {
    staged.get_metadata(vhost)?;
    let topology = staged.view.topology;
    let existing = topology.vhosts.get(vhost).map(|vhost| &vhost.schedules);
    let mut schedule_count = existing.map_or(0, |existing| existing.iter().len());
    let mut total_bytes = existing.map_or(0, |existing| existing.message_bytes());
    let by_name =
        BTreeMap::from_iter(schedules.into_iter().map(|schedule| (schedule.spec.name.clone(), schedule)));
    for (name, schedule) in by_name {
        match existing.and_then(|existing| existing.get(&name)) {
            Some(replaced) if replaced.spec == schedule.spec => continue,
            Some(replaced) => total_bytes -= replaced.message_bytes,
            None => schedule_count += 1,
        }
        total_bytes += schedule.message_bytes;
        staged.push_event(VhostEvent::ScheduleSet(schedule).in_vhost(vhost));
    }
    check_count_limit("schedules in a vhost", schedule_count, MAX_SCHEDULE_COUNT).map_err(Error::from)?;
    let label = "the total message size of the vhost's schedules";
    check_size_limit(label, total_bytes, MAX_TOTAL_MESSAGE_BYTES).map_err(Error::from)?;
    Ok(())
}

pub(super) fn delete_schedule(staged: &mut StagedTopology<'_>, vhost: &str, name: &str) -> Result<()> {
    let schedules = &staged.view.topology.get_vhost(vhost)?.schedules;
    let schedule = schedules.get(name).ok_or_else(|| Error::not_found(Entity::Schedule, name))?;
    staged.push_event(VhostEvent::ScheduleDeleted(Arc::clone(schedule)).in_vhost(vhost));
    Ok(())
}
