//! Validates the creation and the update of vhosts, exchanges, queues and bindings.

use std::sync::Arc;

use super::restrictions::check_queue_limit;
use super::staged::StagedTopology;
use crate::broker::settings::Limits;
use crate::broker::topology::Result;
use crate::broker::topology::binding_table::encode_sorted_arguments;
use crate::broker::topology::checks::{check_arguments, check_name, check_vhost_metadata};
use crate::broker::topology::event::{TopologyEvent, TtlScope, VhostEvent};
use crate::broker::topology::exchange::{check_exchange, check_not_default, check_same_exchange};
use crate::broker::topology::index::Target;
use crate::broker::topology::queue_definition::{QueueDefinition, SessionId};
use crate::broker::topology::queue_type::check_queue_type;
use crate::model::{
    BindingSpec, Destination, Entity, ExchangeSpec, QueueSpec, Table, Value, VhostMetadata, argument,
    check_name_length,
};
use crate::queue::QueueSettings;
use crate::routing::Router;

pub(super) fn declare_vhost(staged: &mut StagedTopology<'_>, name: &str) -> Result<()> {
    check_name(Entity::Vhost, name)?;
    if staged.get_metadata(name).is_err() {
        staged.push_event(TopologyEvent::VhostSet { name: name.into(), metadata: VhostMetadata::new() });
    }
    Ok(())
}

/// Keeps the current `default_queue_type` and `protected_from_deletion` if `metadata` has none.
pub(super) fn set_vhost_metadata(
    staged: &mut StagedTopology<'_>,
    name: &str,
    metadata: VhostMetadata,
) -> Result<()> {
    let current = staged.get_metadata(name)?;
    let default_queue_type = metadata.default_queue_type.or(current.default_queue_type);
    let protected_from_deletion = metadata
        .protected_from_deletion
        .or(current.protected_from_deletion)
        .filter(|is_protected| *is_protected);
    check_vhost_metadata(&metadata)?;
    let metadata = VhostMetadata { default_queue_type, protected_from_deletion, ..metadata };
    staged.push_event(TopologyEvent::VhostSet { name: name.into(), metadata });
    Ok(())
}

pub(super) fn declare_exchange(
    staged: &mut StagedTopology<'_>,
    vhost: &str,
    spec: &ExchangeSpec,
) -> Result<()> {
    staged.get_metadata(vhost)?;
    if let Ok(existing) = staged.get_exchange(vhost, &spec.name) {
        return check_same_exchange(&existing, spec);
    }
    check_exchange(spec, staged.view.limits)?;
    staged.push_event(VhostEvent::ExchangeCreated(spec.clone()).in_vhost(vhost));
    Ok(())
}

pub(super) fn declare_queue(
    staged: &mut StagedTopology<'_>,
    vhost: &str,
    spec: &QueueSpec,
    owner: Option<SessionId>,
) -> Result<()> {
    staged.get_metadata(vhost)?;
    check_name(Entity::Queue, &spec.name)?;
    check_queue_arguments(&spec.arguments, staged.view.limits)?;
    if let Ok(existing) = staged.get_queue(vhost, &spec.name) {
        return existing.check_redeclaration(spec);
    }
    check_queue_type(spec)?;
    check_queue_limit(staged, vhost, &spec.name)?;
    let definition = Arc::new(QueueDefinition::new(spec.clone(), owner));
    staged.push_event(VhostEvent::QueueCreated(definition).in_vhost(vhost));
    Ok(())
}

pub(super) fn update_queue(
    staged: &mut StagedTopology<'_>,
    vhost: &str,
    name: &str,
    arguments: &Table,
) -> Result<()> {
    staged.get_metadata(vhost)?;
    let definition = Arc::new(staged.get_queue(vhost, name)?.with_updates(arguments)?);
    check_queue_arguments(&definition.current_spec().arguments, staged.view.limits)?;
    let ttl_scope = match arguments.get(argument::MESSAGE_TTL) {
        None | Some(Value::Void) => TtlScope::LaterMessages,
        Some(_) => TtlScope::AllMessages,
    };
    staged.push_event(VhostEvent::QueueUpdated { definition, ttl_scope }.in_vhost(vhost));
    Ok(())
}

pub(super) fn set_queue_paused(
    staged: &mut StagedTopology<'_>,
    vhost: &str,
    name: &str,
    is_paused: bool,
) -> Result<()> {
    staged.get_metadata(vhost)?;
    let existing = staged.get_queue(vhost, name)?;
    if existing.is_paused != is_paused {
        let definition = Arc::new(QueueDefinition { is_paused, ..existing.clone() });
        let event = VhostEvent::QueueUpdated { definition, ttl_scope: TtlScope::LaterMessages };
        staged.push_event(event.in_vhost(vhost));
    }
    Ok(())
}

pub(super) fn declare_binding(
    staged: &mut StagedTopology<'_>,
    vhost: &str,
    spec: &BindingSpec,
) -> Result<()> {
    staged.get_metadata(vhost)?;
    check_binding(spec, staged.view.limits)?;
    check_binding_endpoints(staged, vhost, spec)?;
    if staged.view.topology.vhosts.get(vhost).and_then(|vhost| vhost.find_binding(spec)).is_none() {
        let arguments = Table::decode(&encode_sorted_arguments(&spec.arguments)?)?;
        staged.push_event(
            VhostEvent::BindingCreated(BindingSpec { arguments, ..spec.clone() }).in_vhost(vhost),
        );
    }
    Ok(())
}

/// The checks of a binding that do not depend on the topology's state.
pub(in crate::broker) fn check_binding(spec: &BindingSpec, limits: &Limits) -> Result<()> {
    check_not_default(&spec.source)?;
    if let Destination::Exchange(name) = &spec.destination {
        check_not_default(name)?;
    }
    check_name_length("the binding key", spec.key.as_bytes())?;
    Ok(check_arguments(&spec.arguments, limits)?)
}

/// Checks that the source and the destination exist, and that the source's type accepts the binding.
pub(super) fn check_binding_endpoints(
    staged: &StagedTopology<'_>,
    vhost: &str,
    spec: &BindingSpec,
) -> Result<()> {
    let source = staged.get_exchange(vhost, &spec.source)?;
    match &spec.destination {
        Destination::Queue(name) => staged.get_queue(vhost, name).map(drop)?,
        Destination::Exchange(name) => staged.get_exchange(vhost, name).map(drop)?,
    }
    Ok(Router::<Target>::new(&source)?.check_binding(spec)?)
}

fn check_queue_arguments(arguments: &Table, limits: &Limits) -> Result<()> {
    check_arguments(arguments, limits)?;
    Ok(QueueSettings::validate(arguments)?)
}
