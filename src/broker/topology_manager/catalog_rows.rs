//! Converts events to the catalog's edits.

use crate::broker::access::Authenticator;
use crate::broker::topology::{
    QueueDefinition, RestrictionEvent, Schedule, TopologyEvent, VhostEvent, VhostState, check_name,
};
use crate::model::{Entity, Password, Result, UserSpec, VhostMetadata};
use crate::store::{Edit, QueueId, QueueRow, Row, ScheduleProgressRow, seed_rows};

/// The rows of a new data directory.
pub(in crate::broker) fn create_seed_rows(
    first_user: Option<&(String, Password)>,
    authenticator: &Authenticator,
) -> Result<Vec<Row>> {
    let Some((name, password)) = first_user else { return Ok(seed_rows(None)) };
    check_name(Entity::User, name)?;
    Ok(seed_rows(Some((name, authenticator.hash_for_storage(password.clone())?))))
}

/// Appends the edits that persist `event`, which has not been applied to its `vhost` yet. The row of a
/// queue needs the live queue's ID, so [`to_queue_row`] covers the queue events.
pub(super) fn append_edits(vhost: Option<&VhostState>, event: &TopologyEvent, edits: &mut Vec<Edit>) {
    match event {
        TopologyEvent::VhostSet { name, metadata } => {
            edits.push(Edit::Put(Row::Vhost(name.clone(), metadata.clone())))
        }
        TopologyEvent::VhostDeleted { name } => {
            edits.push(Edit::Delete(Row::Vhost(name.clone(), VhostMetadata::new())))
        }
        TopologyEvent::UserSet(user) => edits.push(Edit::Put(Row::User(user.clone()))),
        TopologyEvent::UserLimitSet(limit) => edits.push(Edit::Put(Row::Limit(limit.clone()))),
        TopologyEvent::UserLimitDeleted(limit) => edits.push(Edit::Delete(Row::Limit(limit.clone()))),
        TopologyEvent::UserDeleted { name } => {
            edits.push(Edit::Delete(Row::User(UserSpec {
                name: name.clone(),
                password: None,
                tags: Vec::new(),
            })));
        }
        TopologyEvent::InVhost { event, .. } => {
            if let Some(vhost) = vhost {
                append_vhost_edits(vhost, event, edits);
            }
        }
    }
}

fn append_vhost_edits(vhost: &VhostState, event: &VhostEvent, edits: &mut Vec<Edit>) {
    match event {
        VhostEvent::PermissionSet(grant) => edits.push(Edit::Put(Row::Permission(grant.permission.clone()))),
        VhostEvent::PermissionDeleted(permission) => {
            edits.push(Edit::Delete(Row::Permission(permission.clone())))
        }
        VhostEvent::Restriction(event) => edits.push(to_restriction_edit(event)),
        VhostEvent::PoliciesChanged { stored, deleted } => {
            edits.extend(deleted.iter().cloned().map(Row::Policy).map(Edit::Delete));
            edits.extend(stored.iter().map(|compiled| Edit::Put(Row::Policy(compiled.policy.clone()))));
        }
        // As in RabbitMQ 4.2, an exchange is stored even if it is not durable.
        VhostEvent::ExchangeCreated(spec) => {
            edits.push(Edit::Put(Row::Exchange(vhost.name.clone(), spec.clone())))
        }
        VhostEvent::ExchangeDeleted(spec) => {
            edits.push(Edit::Delete(Row::Exchange(vhost.name.clone(), spec.clone())))
        }
        VhostEvent::BindingCreated(spec) if vhost.is_durable_destination(&spec.destination) => {
            edits.push(Edit::Put(Row::Binding(vhost.name.clone(), spec.clone())));
        }
        VhostEvent::BindingDeleted(spec) if vhost.is_durable_destination(&spec.destination) => {
            edits.push(Edit::Delete(Row::Binding(vhost.name.clone(), spec.clone())));
        }
        VhostEvent::ScheduleDeleted(schedule) => {
            edits.extend(to_schedule_rows(&vhost.name, schedule).map(Edit::Delete));
        }
        VhostEvent::ShovelSet(shovel) => {
            edits.push(Edit::Put(Row::Shovel(vhost.name.clone(), shovel.spec.clone())))
        }
        VhostEvent::ShovelDeleted(shovel) => {
            edits.push(Edit::Delete(Row::Shovel(vhost.name.clone(), shovel.spec.clone())))
        }
        VhostEvent::BindingCreated(_)
        | VhostEvent::ScheduleSet(_)
        | VhostEvent::BindingDeleted(_)
        | VhostEvent::QueuePolicyOutdated { .. }
        | VhostEvent::QueueCreated(_)
        | VhostEvent::QueueUpdated { .. }
        | VhostEvent::QueueDeleted { .. } => {}
    }
}

fn to_restriction_edit(event: &RestrictionEvent) -> Edit {
    match event {
        RestrictionEvent::TopicPermissionSet(grant) => {
            Edit::Put(Row::TopicPermission(grant.permission.clone()))
        }
        RestrictionEvent::TopicPermissionDeleted(permission) => {
            Edit::Delete(Row::TopicPermission(permission.clone()))
        }
        RestrictionEvent::LimitSet(limit) => Edit::Put(Row::Limit(limit.clone())),
        RestrictionEvent::LimitDeleted(limit) => Edit::Delete(Row::Limit(limit.clone())),
        RestrictionEvent::OperatorPolicySet(compiled) => {
            Edit::Put(Row::OperatorPolicy(compiled.policy.clone()))
        }
        RestrictionEvent::OperatorPolicyDeleted(policy) => Edit::Delete(Row::OperatorPolicy(policy.clone())),
    }
}

/// The vhost's write lock must be held if the rows will be stored, so that no tick changes the progress.
pub(super) fn to_schedule_rows(vhost: &str, schedule: &Schedule) -> [Row; 2] {
    let name = schedule.spec.name.clone();
    let progress_row = ScheduleProgressRow { vhost: vhost.into(), name, progress: schedule.get_progress() };
    [Row::Schedule(vhost.into(), Box::new(schedule.spec.clone())), Row::ScheduleProgress(progress_row)]
}

/// `None` unless the queue is durable.
pub(super) fn to_queue_row(id: QueueId, vhost: &str, definition: &QueueDefinition) -> Option<Row> {
    definition.is_durable().then(|| {
        Row::Queue(QueueRow {
            id,
            vhost: vhost.to_owned(),
            spec: definition.spec.clone(),
            updates: definition.updates.clone(),
            is_format_1: false,
            is_paused: definition.is_paused,
            earlier_ttls: definition.earlier_ttls.clone(),
            retained_policy: definition.retained_policy.clone(),
        })
    })
}
