//! The changes that validated commands produce.
//!
//! An event holds only names and values: no slab index or live queue. A compiled pattern accompanies its
//! source text, so applying an event compiles nothing. An event describes one change completely, so a
//! cascading deletion is a sequence of events.

use std::sync::Arc;

use super::policy::CompiledPolicy;
use super::queue_definition::QueueDefinition;
use super::restrictions::RestrictionEvent;
use super::schedule::Schedule;
use super::shovel::Shovel;
use crate::broker::access::Grant;
use crate::model::{BindingSpec, ExchangeSpec, Limit, Permission, Policy, UserSpec, VhostMetadata};

#[derive(Clone, Debug)]
pub(in crate::broker) enum TopologyEvent {
    /// Creates a vhost with its built-in exchanges, or replaces its metadata.
    VhostSet {
        name: String,
        metadata: VhostMetadata,
    },
    /// Follows the events that delete the vhost's contents.
    VhostDeleted {
        name: String,
    },
    /// Creates or replaces a user. The password is set, and is not clear text.
    UserSet(UserSpec),
    UserLimitSet(Limit),
    UserLimitDeleted(Limit),
    /// Follows the events that delete the user's permissions and limits.
    UserDeleted {
        name: String,
    },
    InVhost {
        vhost: String,
        event: VhostEvent,
    },
}

#[derive(Clone, Debug)]
pub(in crate::broker) enum VhostEvent {
    PermissionSet(Arc<Grant>),
    PermissionDeleted(Permission),
    Restriction(RestrictionEvent),
    /// One event covers many policies, since it visits every exchange.
    PoliciesChanged {
        stored: Vec<Arc<CompiledPolicy>>,
        deleted: Vec<Policy>,
    },
    /// Follows `PoliciesChanged`, for each queue that a changed policy matches or matched.
    QueuePolicyOutdated {
        name: String,
    },
    ExchangeCreated(ExchangeSpec),
    /// Follows the events that delete the exchange's bindings.
    ExchangeDeleted(ExchangeSpec),
    QueueCreated(Arc<QueueDefinition>),
    QueueUpdated {
        definition: Arc<QueueDefinition>,
        ttl_scope: TtlScope,
    },
    /// Follows the events that delete the queue's bindings.
    QueueDeleted {
        name: String,
    },
    /// The arguments are sorted by name.
    BindingCreated(BindingSpec),
    /// The arguments are sorted by name.
    BindingDeleted(BindingSpec),
    /// Creates or replaces a schedule.
    ScheduleSet(Arc<Schedule>),
    ScheduleDeleted(Arc<Schedule>),
    /// Creates or replaces a shovel.
    ShovelSet(Arc<Shovel>),
    ShovelDeleted(Arc<Shovel>),
}

/// The messages to which a shortened message TTL applies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::broker) enum TtlScope {
    /// For an update that sets `x-message-ttl`.
    AllMessages,
    /// For a TTL from a policy, as in RabbitMQ.
    LaterMessages,
}

impl TopologyEvent {
    /// The name of the vhost that the event changes, if any.
    pub fn get_vhost_name(&self) -> Option<&str> {
        match self {
            Self::VhostSet { name, .. } | Self::VhostDeleted { name } => Some(name),
            Self::InVhost { vhost, .. } => Some(vhost),
            Self::UserSet(_)
            | Self::UserLimitSet(_)
            | Self::UserLimitDeleted(_)
            | Self::UserDeleted { .. } => None,
        }
    }
}

impl VhostEvent {
    pub fn in_vhost(self, vhost: &str) -> TopologyEvent {
        TopologyEvent::InVhost { vhost: vhost.to_owned(), event: self }
    }
}
