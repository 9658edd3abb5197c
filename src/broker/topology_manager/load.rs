//! Loads the catalog by converting its rows to events.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog_rows::to_queue_row;
use super::live_vhost::VhostSlot;
use super::queue_entry::QueueEntry;
use crate::broker::access::{Grant, TopicGrant};
use crate::broker::settings::Limits;
use crate::broker::topology::{
    CompiledPolicy, QueueDefinition, RestrictionEvent, Schedule, Shovel, Topology, TopologyEvent,
    TopologyView, UserTable, VhostEvent, check_stored_event, preserve_format_1_settings,
};
use crate::model::{Entity, Error, Result};
use crate::queue::QueueServices;
use crate::store::{Edit, Log, QueueRow, RecoveredState, Row};

/// Each row must follow the rows that it refers to, and policies must precede queues.
pub(super) fn load_catalog(
    users: &mut UserTable,
    vhosts: &mut BTreeMap<String, VhostSlot>,
    recovered: RecoveredState,
    services: &Arc<QueueServices>,
    limits: &Limits,
) -> Result<()> {
    let mut loader = CatalogLoader { users, vhosts, services, limits, migration_edits: Vec::new() };
    loader.load_rows(recovered).map_err(|error| match error {
        Error::Storage(_) => error,
        _ => Error::Damaged(format!("meta.db is damaged: {error}; restore it from a backup")),
    })?;
    // Nothing waits for this commit: until it is done, a restart computes the same rows again.
    services.store.submit_edits(&loader.migration_edits, &[]);
    Ok(())
}

struct CatalogLoader<'a> {
    users: &'a mut UserTable,
    vhosts: &'a mut BTreeMap<String, VhostSlot>,
    services: &'a Arc<QueueServices>,
    limits: &'a Limits,
    /// Rewrite the rows of the queues that were stored in format 1.
    migration_edits: Vec<Edit>,
}

impl CatalogLoader<'_> {
    fn load_rows(&mut self, recovered: RecoveredState) -> Result<()> {
        let RecoveredState { rows, mut logs } = recovered;
        let mut rows = rows.into_iter().peekable();
        let mut policies_by_vhost: BTreeMap<String, Vec<_>> = BTreeMap::new();
        while let Some(row) = rows.next() {
            match row {
                Row::Vhost(name, metadata) => {
                    let slot = self.vhosts.entry(name.clone()).or_insert_with(|| VhostSlot::new(&name));
                    slot.apply_event(&TopologyEvent::VhostSet { name, metadata });
                }
                Row::User(user) => self.users.set_user(&user),
                Row::Permission(permission) => {
                    let vhost = permission.vhost.clone();
                    let grant = Arc::new(Grant::from_stored(permission)?);
                    self.load_event(&VhostEvent::PermissionSet(grant).in_vhost(&vhost))?;
                }
                Row::TopicPermission(permission) => {
                    let vhost = permission.vhost.clone();
                    let grant = Arc::new(TopicGrant::from_stored(permission)?);
                    self.load_restriction(&vhost, RestrictionEvent::TopicPermissionSet(grant))?;
                }
                Row::Limit(limit) if limit.kind.owner_entity() == Entity::User => {
                    self.users.set_limit(&limit)
                }
                Row::Limit(limit) => {
                    self.load_restriction(&limit.owner.clone(), RestrictionEvent::LimitSet(limit))?
                }
                Row::OperatorPolicy(policy) => {
                    let vhost = policy.vhost.clone();
                    let compiled = Arc::new(CompiledPolicy::from_stored(policy)?);
                    self.load_restriction(&vhost, RestrictionEvent::OperatorPolicySet(compiled))?;
                }
                Row::Policy(policy) => {
                    // One event for each vhost, since each event visits all exchanges.
                    let compiled = Arc::new(CompiledPolicy::from_stored(policy)?);
                    policies_by_vhost.entry(compiled.policy.vhost.clone()).or_default().push(compiled);
                    if !matches!(rows.peek(), Some(Row::Policy(_))) {
                        for (vhost, stored) in std::mem::take(&mut policies_by_vhost) {
                            self.load_event(
                                &VhostEvent::PoliciesChanged { stored, deleted: Vec::new() }.in_vhost(&vhost),
                            )?;
                        }
                    }
                }
                Row::Exchange(vhost, spec) => {
                    self.load_event(&VhostEvent::ExchangeCreated(spec).in_vhost(&vhost))?
                }
                Row::Queue(row) => {
                    let log = logs
                        .remove(&row.id)
                        .ok_or_else(|| Error::not_found(Entity::Queue, &row.spec.name))?;
                    self.load_queue(row, log)?;
                }
                Row::Schedule(vhost, spec) => {
                    let schedule = Arc::new(Schedule::from_stored(*spec)?);
                    self.load_event(&VhostEvent::ScheduleSet(schedule).in_vhost(&vhost))?;
                }
                Row::Shovel(vhost, spec) => {
                    self.load_event(&VhostEvent::ShovelSet(Arc::new(Shovel::new(spec)?)).in_vhost(&vhost))?;
                }
                Row::ScheduleProgress(row) => {
                    let vhost = find_slot(self.vhosts, &row.vhost)?.get_vhost()?;
                    let schedule = vhost.schedules.get(&row.name);
                    schedule
                        .ok_or_else(|| Error::not_found(Entity::Schedule, &row.name))?
                        .set_progress(row.progress);
                }
                Row::Binding(vhost, spec) => {
                    self.load_event(&VhostEvent::BindingCreated(spec).in_vhost(&vhost))?
                }
            }
        }
        Ok(())
    }

    fn load_queue(&mut self, row: QueueRow, log: Log) -> Result<()> {
        let slot = find_slot(self.vhosts, &row.vhost)?;
        let vhost = slot.get_vhost()?;
        let mut definition = QueueDefinition {
            updates: row.updates,
            retained_policy: row.retained_policy,
            earlier_ttls: row.earlier_ttls,
            is_paused: row.is_paused,
            ..QueueDefinition::new(row.spec, None)
        };
        if row.is_format_1 {
            preserve_format_1_settings(&vhost, &mut definition)?;
        }
        let entry =
            QueueEntry::open(self.services, &vhost, &slot.memory, vhost.history, Arc::new(definition), log)?;
        if row.is_format_1 {
            self.migration_edits
                .extend(to_queue_row(entry.queue.id(), &row.vhost, &entry.definition).map(Edit::Put));
        }
        self.load_event(&VhostEvent::QueueCreated(Arc::clone(&entry.definition)).in_vhost(&row.vhost))?;
        find_slot(self.vhosts, &row.vhost)?.set_queue_entry(entry);
        Ok(())
    }

    fn load_restriction(&mut self, vhost: &str, event: RestrictionEvent) -> Result<()> {
        self.load_event(&VhostEvent::Restriction(event).in_vhost(vhost))
    }

    fn load_event(&mut self, event: &TopologyEvent) -> Result<()> {
        let slot = find_slot(self.vhosts, event.get_vhost_name().unwrap_or_default())?;
        let topology = Topology::new(self.users, slot.state());
        check_stored_event(&TopologyView { topology: &topology, limits: self.limits }, event)?;
        slot.apply_event(event);
        Ok(())
    }
}

fn find_slot<'a>(vhosts: &'a mut BTreeMap<String, VhostSlot>, name: &str) -> Result<&'a mut VhostSlot> {
    vhosts.get_mut(name).ok_or_else(|| Error::not_found(Entity::Vhost, name))
}
