//! The schedules of one vhost.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::schedule::Schedule;

#[derive(Default)]
pub(in crate::broker) struct ScheduleSet {
    by_name: BTreeMap<String, Arc<Schedule>>,
    /// The total size of their messages.
    message_bytes: usize,
}

impl ScheduleSet {
    pub fn get(&self, name: &str) -> Option<&Arc<Schedule>> {
        self.by_name.get(name)
    }

    /// Sorted by name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Schedule>> {
        self.by_name.values()
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(super) fn message_bytes(&self) -> usize {
        self.message_bytes
    }

    /// Adds `schedule`. It inherits the progress of the one that it replaces.
    pub(super) fn insert(&mut self, schedule: &Arc<Schedule>) {
        self.message_bytes += schedule.message_bytes;
        if let Some(replaced) = self.by_name.insert(schedule.spec.name.clone(), Arc::clone(schedule)) {
            self.message_bytes -= replaced.message_bytes;
            schedule.inherit_progress(&replaced);
        }
    }

    pub(super) fn remove(&mut self, name: &str) {
        if let Some(removed) = self.by_name.remove(name) {
            self.message_bytes -= removed.message_bytes;
        }
    }
}
