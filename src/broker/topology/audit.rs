//! Describes a command's events for the audit log. It compares them with the topology that precedes them, so what
//! changes nothing has no record.

use std::hash::Hash;

use foldhash::HashSet;

use super::command::TopologyCommand;
use super::entity_counts::EntityCounts;
use super::event::{TopologyEvent, VhostEvent};
use super::policy_set::PolicySet;
use super::queue_definition::QueueDefinition;
use super::restrictions::RestrictionEvent;
use super::shovel::Shovel;
use super::state::Topology;
use super::vhost_state::VhostState;
use crate::broker::access::AuditRecord;
use crate::model::{
    BindingSpec, Destination, Entity, Limit, Password, Policy, Table, UserSpec, VhostMetadata,
};

/// Selects the events that a command has requested, as opposed to those that it cascades to.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::broker) enum AuditScope {
    Vhosts,
    DeletedUsers,
    DeletedExchanges,
    DeletedQueues,
    /// For deletions by the broker. Clients that declare a transient queue for each request would flood the log.
    DeletedDurableQueues,
    /// All events, after a record of the import itself.
    Import,
    All,
}

impl AuditScope {
    /// `is_requested` is false for a command of the broker itself.
    pub fn for_command(command: &TopologyCommand<'_>, is_requested: bool) -> Self {
        match command {
            TopologyCommand::SetVhost { .. } | TopologyCommand::DeleteVhost { .. } => Self::Vhosts,
            TopologyCommand::DeleteUsers { .. } => Self::DeletedUsers,
            TopologyCommand::DeleteExchange { .. } => Self::DeletedExchanges,
            TopologyCommand::DeleteQueues { .. } if is_requested => Self::DeletedQueues,
            TopologyCommand::DeleteQueues { .. } => Self::DeletedDurableQueues,
            TopologyCommand::Import(_) => Self::Import,
            _ => Self::All,
        }
    }

    fn includes(self, event: &TopologyEvent) -> bool {
        use TopologyEvent::{InVhost, UserDeleted, VhostDeleted, VhostSet};
        match self {
            Self::Vhosts => matches!(event, VhostSet { .. } | VhostDeleted { .. }),
            Self::DeletedUsers => matches!(event, UserDeleted { .. }),
            Self::DeletedExchanges => matches!(event, InVhost { event: VhostEvent::ExchangeDeleted(_), .. }),
            Self::DeletedQueues | Self::DeletedDurableQueues => {
                matches!(event, InVhost { event: VhostEvent::QueueDeleted { .. }, .. })
            }
            Self::Import | Self::All => true,
        }
    }
}

/// Returns the records of `events`, which must not have been applied to `topology`. `count_messages` takes the
/// names of a vhost and of a queue.
pub(in crate::broker) fn describe_events(
    topology: &Topology<'_>,
    scope: AuditScope,
    events: &[TopologyEvent],
    count_messages: &dyn Fn(&str, &str) -> u64,
) -> Vec<AuditRecord> {
    let mut records = Vec::new();
    if scope == AuditScope::Import {
        let EntityCounts { queues, exchanges, bindings } = EntityCounts::count_created(events);
        let record = AuditRecord::new("import_definitions").with("new_queues", queues);
        records.push(record.with("new_exchanges", exchanges).with("new_bindings", bindings));
    }
    let describer = EventDescriber { topology, scope, count_messages };
    for event in retain_last(events.iter().filter(|event| scope.includes(event)), identify_entry) {
        match event {
            TopologyEvent::InVhost { vhost, event: VhostEvent::PoliciesChanged { stored, deleted } } => {
                let existing = topology.vhosts.get(vhost.as_str()).map(|vhost| &vhost.policies);
                let policies = stored.iter().map(|compiled| &compiled.policy);
                for policy in retain_last(policies, |policy| Some(&policy.name)) {
                    records.extend(describe_policy("set_policy", existing, policy));
                }
                records.extend(deleted.iter().map(|policy| create_policy_record("delete_policy", policy)));
            }
            event => records.extend(describer.describe_event(event)),
        }
    }
    records
}

/// Omits each item whose key a later one has too. An import can set an entry twice, and only the last value applies.
fn retain_last<'a, T, K: Hash + Eq>(
    items: impl DoubleEndedIterator<Item = &'a T>,
    get_key: impl Fn(&'a T) -> Option<K>,
) -> Vec<&'a T> {
    let mut later_keys = HashSet::default();
    let mut retained = Vec::new();
    for item in items.rev() {
        if get_key(item).is_none_or(|key| later_keys.insert(key)) {
            retained.push(item);
        }
    }
    retained.reverse();
    retained
}

/// Returns the kind and the names of the entry that `event` sets, if a command can set it twice.
fn identify_entry(event: &TopologyEvent) -> Option<[&str; 4]> {
    Some(match event {
        TopologyEvent::VhostSet { name, .. } => ["vhost", name, "", ""],
        TopologyEvent::UserSet(user) => ["user", &user.name, "", ""],
        TopologyEvent::UserLimitSet(limit) => ["user limit", &limit.owner, limit.kind.name(), ""],
        TopologyEvent::InVhost { vhost, event: VhostEvent::PermissionSet(grant) } => {
            ["permission", vhost, &grant.permission.user, ""]
        }
        TopologyEvent::InVhost { vhost, event: VhostEvent::Restriction(event) } => match event {
            RestrictionEvent::TopicPermissionSet(grant) => {
                ["topic permission", vhost, &grant.permission.user, &grant.permission.exchange]
            }
            RestrictionEvent::LimitSet(limit) => ["vhost limit", vhost, limit.kind.name(), ""],
            RestrictionEvent::OperatorPolicySet(compiled) => {
                ["operator policy", vhost, &compiled.policy.name, ""]
            }
            _ => return None,
        },
        _ => return None,
    })
}

pub(in crate::broker) fn describe_new_user(user: &UserSpec) -> AuditRecord {
    create_user_record("create_user", user).with("has_password", user.password != Some(Password::Disabled))
}

struct EventDescriber<'a> {
    topology: &'a Topology<'a>,
    scope: AuditScope,
    count_messages: &'a dyn Fn(&str, &str) -> u64,
}

impl EventDescriber<'_> {
    fn describe_event(&self, event: &TopologyEvent) -> Option<AuditRecord> {
        let users = self.topology.users;
        match event {
            TopologyEvent::VhostSet { name, metadata } => self.describe_vhost(name, metadata),
            TopologyEvent::VhostDeleted { name } => {
                let queues = &self.topology.get_vhost(name).ok()?.queue_definitions;
                let message_count: u64 =
                    queues.iter().map(|(_, queue)| (self.count_messages)(name, &queue.spec.name)).sum();
                let record = create_vhost_record("delete_vhost", name);
                Some(record.with("queues", queues.len()).with("messages", message_count))
            }
            TopologyEvent::UserSet(user) => {
                let Ok(existing) = users.get_user(&user.name) else { return Some(describe_new_user(user)) };
                let is_password_changed = user.password.as_ref() != Some(&existing.credential.hash);
                (is_password_changed || existing.tags != user.tags).then(|| {
                    create_user_record("update_user", user).with("password_changed", is_password_changed)
                })
            }
            TopologyEvent::UserDeleted { name } => {
                Some(AuditRecord::new("delete_user").with("target_user", name))
            }
            TopologyEvent::UserLimitSet(limit) => describe_limit(
                users.get_limits(&limit.owner).and_then(|limits| limits.get(limit.kind)),
                limit,
            ),
            TopologyEvent::UserLimitDeleted(limit) => Some(create_limit_record("clear_limit", limit)),
            TopologyEvent::InVhost { vhost, event } => self.describe_vhost_event(vhost, event),
        }
    }

    fn describe_vhost(&self, name: &str, metadata: &VhostMetadata) -> Option<AuditRecord> {
        let Some(existing) = self.topology.vhosts.get(name) else {
            return Some(create_vhost_record("create_vhost", name));
        };
        // An export names the default queue type also if none is stored.
        let normalize = |metadata: &VhostMetadata| {
            metadata.clone().default_queue_type(metadata.default_queue_type.unwrap_or_default())
        };
        (normalize(&existing.metadata) != normalize(metadata))
            .then(|| create_vhost_record("update_vhost", name).with("protected", metadata.is_protected()))
    }

    fn describe_vhost_event(&self, vhost_name: &str, event: &VhostEvent) -> Option<AuditRecord> {
        // `None` if the command creates it.
        let vhost = self.topology.vhosts.get(vhost_name).copied();
        let create_record = |action| create_vhost_record(action, vhost_name);
        match event {
            VhostEvent::PermissionSet(grant) => {
                let permission = &grant.permission;
                let existing = vhost.and_then(|vhost| vhost.grants.get(&permission.user));
                existing.is_none_or(|existing| existing.permission != *permission).then(|| {
                    create_record("set_permission")
                        .with("target_user", &permission.user)
                        .with("configure", &permission.configure)
                        .with("write", &permission.write)
                        .with("read", &permission.read)
                })
            }
            VhostEvent::PermissionDeleted(permission) => {
                Some(create_record("clear_permission").with("target_user", &permission.user))
            }
            VhostEvent::Restriction(event) => describe_restriction(vhost, event),
            VhostEvent::ExchangeDeleted(spec) => {
                Some(create_record("delete_exchange").with("exchange", &spec.name))
            }
            VhostEvent::QueueUpdated { definition, .. } => describe_queue_update(vhost?, definition),
            VhostEvent::QueueDeleted { name } => {
                let queue = find_shared_queue(vhost?, name)?;
                (self.scope != AuditScope::DeletedDurableQueues || queue.is_durable()).then(|| {
                    let message_count = (self.count_messages)(vhost_name, name);
                    create_record("delete_queue").with("queue", name).with("messages", message_count)
                })
            }
            VhostEvent::BindingDeleted(spec) => describe_deleted_binding(vhost?, spec),
            VhostEvent::ScheduleSet(schedule) => Some(
                create_record("set_schedule")
                    .with("schedule", &schedule.spec.name)
                    .with("cron", &schedule.spec.cron)
                    .with("exchange", &schedule.spec.exchange)
                    .with("routing_key", &schedule.spec.routing_key),
            ),
            VhostEvent::ScheduleDeleted(schedule) => {
                Some(create_record("delete_schedule").with("schedule", &schedule.spec.name))
            }
            VhostEvent::ShovelSet(shovel) => {
                let existing = vhost.and_then(|vhost| vhost.shovels.get(&shovel.spec.name));
                Some(describe_shovel(vhost_name, existing.map(AsRef::as_ref), shovel))
            }
            VhostEvent::ShovelDeleted(shovel) => {
                Some(create_record("delete_shovel").with("shovel", &shovel.spec.name))
            }
            // `describe_events` handles it, because it has several records.
            VhostEvent::PoliciesChanged { .. } => None,
            VhostEvent::QueuePolicyOutdated { .. }
            | VhostEvent::ExchangeCreated(_)
            | VhostEvent::QueueCreated(_)
            | VhostEvent::BindingCreated(_) => None,
        }
    }
}

fn describe_restriction(vhost: Option<&VhostState>, event: &RestrictionEvent) -> Option<AuditRecord> {
    let existing = vhost.map(|vhost| &vhost.restrictions);
    match event {
        RestrictionEvent::TopicPermissionSet(grant) => {
            let permission = &grant.permission;
            let existing = existing
                .and_then(|existing| existing.topic_grants.get(&permission.user)?.get(&permission.exchange));
            existing.is_none_or(|existing| existing.permission != *permission).then(|| {
                create_vhost_record("set_topic_permission", &permission.vhost)
                    .with("target_user", &permission.user)
                    .with("exchange", &permission.exchange)
                    .with("write", &permission.write)
                    .with("read", &permission.read)
            })
        }
        RestrictionEvent::TopicPermissionDeleted(permission) => Some(
            create_vhost_record("clear_topic_permission", &permission.vhost)
                .with("target_user", &permission.user)
                .with("exchange", &permission.exchange),
        ),
        RestrictionEvent::LimitSet(limit) => {
            describe_limit(existing.and_then(|existing| existing.limits.get(limit.kind)), limit)
        }
        RestrictionEvent::LimitDeleted(limit) => Some(create_limit_record("clear_limit", limit)),
        RestrictionEvent::OperatorPolicySet(compiled) => describe_policy(
            "set_operator_policy",
            existing.map(|existing| &existing.operator_policies),
            &compiled.policy,
        ),
        RestrictionEvent::OperatorPolicyDeleted(policy) => {
            Some(create_policy_record("delete_operator_policy", policy))
        }
    }
}

fn describe_limit(existing: Option<&Limit>, limit: &Limit) -> Option<AuditRecord> {
    (existing != Some(limit)).then(|| create_limit_record("set_limit", limit).with("value", limit.value))
}

fn describe_policy(
    action: &'static str,
    existing: Option<&PolicySet>,
    policy: &Policy,
) -> Option<AuditRecord> {
    let existing = existing.and_then(|policies| policies.get(&policy.name));
    existing.is_none_or(|existing| existing.policy != *policy).then(|| {
        create_policy_record(action, policy)
            .with("pattern", &policy.pattern)
            .with("definition", format_table(&policy.definition))
    })
}

fn describe_queue_update(vhost: &VhostState, updated: &QueueDefinition) -> Option<AuditRecord> {
    let existing = find_shared_queue(vhost, &updated.spec.name)?;
    let create_record = |action| create_vhost_record(action, &vhost.name).with("queue", &updated.spec.name);
    if existing.is_paused != updated.is_paused {
        return Some(create_record(if updated.is_paused { "pause_queue" } else { "resume_queue" }));
    }
    let arguments = updated.current_spec().arguments;
    (arguments != existing.current_spec().arguments)
        .then(|| create_record("update_queue").with("arguments", format_table(&arguments)))
}

fn describe_deleted_binding(vhost: &VhostState, spec: &BindingSpec) -> Option<AuditRecord> {
    let destination_key = match &spec.destination {
        Destination::Queue(name) => find_shared_queue(vhost, name).map(|_| "queue")?,
        Destination::Exchange(_) => "exchange",
    };
    let record = create_vhost_record("delete_binding", &vhost.name).with("source", &spec.source);
    Some(record.with(destination_key, spec.destination.name()).with("routing_key", &spec.key))
}

fn describe_shovel(vhost: &str, existing: Option<&Shovel>, shovel: &Shovel) -> AuditRecord {
    let create_record = |action| create_vhost_record(action, vhost).with("shovel", &shovel.spec.name);
    match existing.filter(|existing| existing.has_definition(&shovel.spec.definition)) {
        None => {
            let definition = shovel.config.redact_definition(&shovel.spec.definition);
            create_record("set_shovel").with("definition", format_table(&definition))
        }
        Some(_) if shovel.spec.paused => create_record("pause_shovel"),
        Some(existing) if existing.spec.paused => create_record("resume_shovel"),
        Some(_) => create_record("restart_shovel"),
    }
}

/// Returns `None` for an exclusive queue: only its own connection can change it, so that is not audited.
fn find_shared_queue<'a>(vhost: &'a VhostState, name: &str) -> Option<&'a QueueDefinition> {
    vhost.get_queue(name).filter(|queue| queue.owner.is_none())
}

fn create_vhost_record(action: &'static str, vhost: &str) -> AuditRecord {
    AuditRecord::new(action).with("vhost", vhost)
}

fn create_user_record(action: &'static str, user: &UserSpec) -> AuditRecord {
    AuditRecord::new(action).with("target_user", &user.name).with("tags", user.tags.join(","))
}

fn create_limit_record(action: &'static str, limit: &Limit) -> AuditRecord {
    let owner_key = if limit.kind.owner_entity() == Entity::User { "target_user" } else { "vhost" };
    AuditRecord::new(action).with(owner_key, &limit.owner).with("limit", limit.kind.name())
}

fn create_policy_record(action: &'static str, policy: &Policy) -> AuditRecord {
    create_vhost_record(action, &policy.vhost).with("policy", &policy.name)
}

/// Omits the quotes of text values, because the field as a whole is quoted.
fn format_table(table: &Table) -> String {
    let entries = table.iter().map(|(key, value)| match value.as_str() {
        Some(text) => format!("{key}={text}"),
        None => format!("{key}={value}"),
    });
    Vec::from_iter(entries).join(", ")
}
