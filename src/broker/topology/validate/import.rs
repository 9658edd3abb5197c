//! Validates imported definitions, each entry with the function that validates the single command.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::staged::StagedTopology;
use super::{declarations, policies, restrictions, schedules, shovels, users};
use crate::broker::error::TopologyError;
use crate::broker::topology::Result;
use crate::broker::topology::compiled_definitions::CompiledDefinitions;
use crate::broker::topology::queue_definition::{QueueDefinition, QueueKind};
use crate::broker::topology::queue_type::resolve_queue_type;
use crate::model::QueueSpec;

/// Stages the entries in dependency order. Policies precede queues, so that each new queue is
/// configured once. An invalid entry is skipped, and the error lists all of them.
pub(super) fn import_definitions(
    staged: &mut StagedTopology<'_>,
    compiled: CompiledDefinitions,
) -> Result<()> {
    let definitions = compiled.remaining;
    let mut refusals = compiled.refusals;
    for user in &definitions.users {
        refusals.check_entry("user", &user.name, None, users::set_user(staged, user.clone()));
    }
    if let Err(error) = users::check_administrator_remains(staged) {
        refusals.push(error.to_string());
    }
    for name in &definitions.vhosts {
        refusals.check_entry("vhost", name, None, declarations::declare_vhost(staged, name));
    }
    for (name, metadata) in definitions.vhost_metadata {
        refusals.check_entry("vhost", &name, None, declarations::set_vhost_metadata(staged, &name, metadata));
    }
    for grant in compiled.grants {
        let user = grant.permission.user.clone();
        let vhost = grant.permission.vhost.clone();
        refusals.check_entry("the permission of", &user, Some(&vhost), users::set_permission(staged, grant));
    }
    let queue_events = restrictions::import_restrictions(staged, compiled.restrictions, &mut refusals);
    let mut policies_by_vhost: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for compiled_policy in compiled.policies {
        let policy = &compiled_policy.policy;
        let metadata = staged.get_metadata(&policy.vhost).map_err(TopologyError::from);
        if refusals.check_entry("policy", &policy.name, Some(&policy.vhost), metadata).is_some() {
            policies_by_vhost.entry(policy.vhost.clone()).or_default().push(Arc::new(compiled_policy));
        }
    }
    for (vhost, stored) in policies_by_vhost {
        policies::store_policies(staged, &vhost, &stored);
    }
    staged.push_events(queue_events);
    for (vhost, spec) in definitions.exchanges {
        let result = declarations::declare_exchange(staged, &vhost, &spec);
        refusals.check_entry("exchange", &spec.name, Some(&vhost), result);
    }
    for (vhost, mut spec) in definitions.queues {
        let result = import_queue(staged, &vhost, &mut spec);
        refusals.check_entry("queue", &spec.name, Some(&vhost), result);
    }
    for (vhost, spec) in definitions.bindings {
        let result = declarations::declare_binding(staged, &vhost, &spec);
        refusals.check_entry("a binding of", spec.destination.name(), Some(&vhost), result);
    }
    for (vhost, imported) in compiled.schedules {
        let result = schedules::set_schedules(staged, &vhost, imported);
        refusals.check_entry("the schedules of vhost", &vhost, None, result);
    }
    let mut shovels_by_vhost: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for (vhost, spec) in definitions.shovels {
        shovels_by_vhost.entry(vhost).or_default().push(spec);
    }
    for (vhost, imported) in shovels_by_vhost {
        let result = shovels::import_shovels(staged, &vhost, imported);
        refusals.check_entry("the shovels of vhost", &vhost, None, result);
    }
    refusals.into_result()
}

/// An entry without a type has that of the existing queue, or else the vhost's default.
fn import_queue(staged: &mut StagedTopology<'_>, vhost: &str, spec: &mut QueueSpec) -> Result<()> {
    let vhost_default = staged.get_metadata(vhost)?.default_queue_type;
    if spec.exclusive || QueueKind::from_name(&spec.name) == QueueKind::DirectReply {
        return Err(TopologyError::ConnectionScopedQueue);
    }
    let existing = staged.view.topology.vhosts.get(vhost).and_then(|vhost| vhost.get_queue(&spec.name));
    resolve_queue_type(spec, existing.map(QueueDefinition::queue_type).or(vhost_default).unwrap_or_default());
    declarations::declare_queue(staged, vhost, spec, None)
}
