//! Validates deletions, and computes what they cascade to.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::restrictions::delete_vhost_restrictions;
use super::staged::StagedTopology;
use crate::broker::error::TopologyError;
use crate::broker::topology::Result;
use crate::broker::topology::binding_table::Binding;
use crate::broker::topology::event::{TopologyEvent, VhostEvent};
use crate::broker::topology::index::{ExchangeIndex, Target};
use crate::broker::topology::vhost_state::VhostState;
use crate::model::{BindingSpec, DeleteIf};

pub(super) fn delete_vhost(staged: &mut StagedTopology<'_>, name: &str) -> Result<()> {
    let vhost = staged.view.topology.get_vhost(name)?;
    delete_vhost_restrictions(staged, vhost)?;
    let queues = vhost.queue_definitions.iter().map(|(index, _)| Target::Queue(index));
    let exchanges = vhost.exchanges.iter().map(|(index, _)| Target::Exchange(index));
    Cascade::new(vhost, queues.chain(exchanges)).stage_events(staged);
    for grant in vhost.grants.values() {
        staged.push_event(VhostEvent::PermissionDeleted(grant.permission.clone()).in_vhost(name));
    }
    for shovel in vhost.shovels.values() {
        staged.push_event(VhostEvent::ShovelDeleted(Arc::clone(shovel)).in_vhost(name));
    }
    for schedule in vhost.schedules.iter() {
        staged.push_event(VhostEvent::ScheduleDeleted(Arc::clone(schedule)).in_vhost(name));
    }
    let deleted = vhost.policies.iter().cloned().collect();
    staged.push_event(VhostEvent::PoliciesChanged { stored: Vec::new(), deleted }.in_vhost(name));
    staged.push_event(TopologyEvent::VhostDeleted { name: name.into() });
    Ok(())
}

pub(super) fn delete_exchange(
    staged: &mut StagedTopology<'_>,
    vhost: &str,
    name: &str,
    only_if: DeleteIf,
) -> Result<()> {
    let vhost = staged.view.topology.get_vhost(vhost)?;
    let Some(index) = vhost.get_exchange_index(name) else { return Ok(()) };
    if only_if.unused && vhost.exchanges[index].binding_count > 0 {
        return Err(TopologyError::ExchangeInUse { vhost: vhost.name.clone(), exchange: name.into() });
    }
    Cascade::new(vhost, [Target::Exchange(index)]).stage_events(staged);
    Ok(())
}

pub(super) fn delete_queues(staged: &mut StagedTopology<'_>, vhost: &str, names: &[&str]) -> Result<()> {
    let vhost = staged.view.topology.get_vhost(vhost)?;
    let targets = names.iter().filter_map(|name| vhost.get_queue_index(name)).map(Target::Queue);
    Cascade::new(vhost, targets).stage_events(staged);
    Ok(())
}

pub(super) fn delete_binding(staged: &mut StagedTopology<'_>, vhost: &str, spec: &BindingSpec) -> Result<()> {
    let vhost = staged.view.topology.get_vhost(vhost)?;
    if let Some(binding) = vhost.find_binding(spec) {
        let mut cascade = Cascade::new(vhost, []);
        cascade.delete_binding(staged, &binding);
        cascade.stage_events(staged);
    }
    Ok(())
}

/// Deletes queues and exchanges with their bindings, and then each auto-delete exchange that has lost
/// its last binding.
struct Cascade<'a> {
    vhost: &'a VhostState,
    pending_targets: Vec<Target>,
    deleted_targets: BTreeSet<Target>,
    deleted_bindings: BTreeSet<&'a Binding>,
    /// The number of deleted bindings, by source.
    deleted_counts: HashMap<ExchangeIndex, usize>,
}

impl<'a> Cascade<'a> {
    fn new(vhost: &'a VhostState, targets: impl IntoIterator<Item = Target>) -> Self {
        Self {
            vhost,
            pending_targets: targets.into_iter().collect(),
            deleted_targets: BTreeSet::new(),
            deleted_bindings: BTreeSet::new(),
            deleted_counts: HashMap::default(),
        }
    }

    fn stage_events(mut self, staged: &mut StagedTopology<'_>) {
        let vhost = self.vhost;
        while let Some(target) = self.pending_targets.pop() {
            // An exchange can be pending twice: by request, and for having lost its last binding.
            if !self.deleted_targets.insert(target) {
                continue;
            }
            for binding in vhost.bindings.iter_attached(target) {
                self.delete_binding(staged, binding);
            }
            let event = match target {
                Target::Queue(index) => {
                    VhostEvent::QueueDeleted { name: vhost.queue_definitions[index].spec.name.clone() }
                }
                Target::Exchange(index) => VhostEvent::ExchangeDeleted(vhost.exchanges[index].spec.clone()),
            };
            staged.push_event(event.in_vhost(&vhost.name));
        }
    }

    fn delete_binding(&mut self, staged: &mut StagedTopology<'_>, binding: &'a Binding) {
        if !self.deleted_bindings.insert(binding) {
            return;
        }
        staged.push_event(
            VhostEvent::BindingDeleted(self.vhost.to_binding_spec(binding)).in_vhost(&self.vhost.name),
        );
        let source = &self.vhost.exchanges[binding.source];
        let deleted_count = self.deleted_counts.entry(binding.source).or_default();
        *deleted_count += 1;
        if source.spec.auto_delete && *deleted_count == source.binding_count {
            self.pending_targets.push(Target::Exchange(binding.source));
        }
    }
}
