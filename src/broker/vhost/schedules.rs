//! Listing, setting and deleting schedules.

use std::sync::Arc;

use super::Vhost;
use crate::broker::access::{AccessKind, Role};
use crate::broker::error::Result;
use crate::broker::topology::{Schedule, TopologyCommand};
use crate::broker::topology_manager::LiveVhost;
use crate::model::{Entity, Error, ScheduleInfo, ScheduleSpec};
use crate::threads::{Pending, ThreadPool};

impl Vhost {
    /// Returns the schedules that the principal may read, sorted by name.
    pub fn list_schedules(&self) -> Result<Vec<ScheduleInfo>> {
        let now = self.services.scheduler.read_wall_time();
        self.scan_state(|vhost| {
            let is_readable = |schedule: &&Arc<Schedule>| {
                self.check_schedule_access(vhost, schedule, AccessKind::Read).is_ok()
            };
            Ok(vhost.schedules.iter().filter(is_readable).map(|schedule| schedule.create_info(now)).collect())
        })
    }

    pub fn get_schedule(&self, name: &str) -> Result<ScheduleInfo> {
        self.read_state(|vhost| {
            let schedule =
                vhost.schedules.get(name).ok_or_else(|| Error::not_found(Entity::Schedule, name))?;
            self.check_schedule_access(vhost, schedule, AccessKind::Read)?;
            Ok(schedule.create_info(self.services.scheduler.read_wall_time()))
        })
    }

    /// Creates or replaces a schedule. The principal becomes its creator, and must be able to publish its message.
    pub fn set_schedule(&self, spec: ScheduleSpec) -> Result<Pending<ScheduleInfo>> {
        // Reading a time zone and searching for the first tick can be slow.
        ThreadPool::detach_current_worker();
        let scheduler = &self.services.scheduler;
        let now = scheduler.read_wall_time();
        let name = spec.name.clone();
        let spec = ScheduleSpec { user: self.principal.user_name().map(Into::into), ..spec };
        let schedule = Arc::new(Schedule::new(spec, now)?);
        scheduler.check_message(&self.lock, &schedule)?;
        let pending = self.run_transaction(|transaction| {
            self.check_schedule_change(transaction.get_vhost(self.name())?, &name)?;
            transaction.execute_command(TopologyCommand::SetSchedule { vhost: self.name(), schedule })?;
            let stored = transaction.get_vhost(self.name())?.schedules.get(&name).cloned();
            Ok(stored.ok_or_else(|| Error::not_found(Entity::Schedule, &name))?.create_info(now))
        })?;
        scheduler.request_pass(self.name());
        Ok(pending)
    }

    pub fn delete_schedule(&self, name: &str) -> Result<Pending<()>> {
        self.execute_command(|vhost| {
            self.check_schedule_change(vhost, name)?;
            Ok(TopologyCommand::DeleteSchedule { vhost: self.name(), name })
        })
    }

    /// Checks that the principal may replace or delete the schedule `name`, if it exists.
    pub(super) fn check_schedule_change(&self, vhost: LiveVhost<'_>, name: &str) -> Result<()> {
        self.check_vhost_access(vhost, Role::Administrator)?;
        let existing = vhost.schedules.get(name);
        existing.map_or(Ok(()), |schedule| self.check_schedule_access(vhost, schedule, AccessKind::Configure))
    }

    /// Its creator and administrators have all access. Others need a permission that matches its name.
    fn check_schedule_access(
        &self,
        vhost: LiveVhost<'_>,
        schedule: &Schedule,
        access: AccessKind,
    ) -> Result<()> {
        if schedule.spec.user.as_deref() == self.principal.user_name()
            || self.services.topology.get_users().has_role(&self.principal, Role::Administrator)
        {
            return Ok(());
        }
        self.check_access(vhost, access, Entity::Schedule, &schedule.spec.name)
    }
}
