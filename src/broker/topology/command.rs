//! Requests to change the topology. The caller authorizes a command before it is validated.
//!
//! A command holds its patterns already compiled, so that none is compiled under the write lock.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::compiled_definitions::CompiledDefinitions;
use super::policy::CompiledPolicy;
use super::queue_definition::SessionId;
use super::restrictions::RestrictionCommand;
use super::schedule::Schedule;
use super::state::Topology;
use crate::broker::access::Grant;
use crate::model::{
    BindingSpec, DeleteIf, ExchangeSpec, QueueSpec, ShovelSpec, Table, UserSpec, VhostMetadata,
};

pub(in crate::broker) enum TopologyCommand<'a> {
    /// Creates the vhost if it is missing, with all permissions for `creator`, and sets `metadata`.
    SetVhost {
        name: &'a str,
        metadata: Option<VhostMetadata>,
        creator: Option<&'a str>,
    },
    DeleteVhost {
        name: &'a str,
    },
    /// The password must not be clear text. Without one, an existing user's password is kept.
    SetUser(UserSpec),
    DeleteUsers {
        names: &'a [&'a str],
    },
    SetPermission(Grant),
    ClearPermission {
        vhost: &'a str,
        user: &'a str,
    },
    SetPolicy(CompiledPolicy),
    ChangeRestriction(RestrictionCommand<'a>),
    DeletePolicy {
        vhost: &'a str,
        name: &'a str,
    },
    SetSchedule {
        vhost: &'a str,
        schedule: Arc<Schedule>,
    },
    DeleteSchedule {
        vhost: &'a str,
        name: &'a str,
    },
    /// Creates or replaces the shovel. Either restarts it.
    SetShovel {
        vhost: &'a str,
        spec: ShovelSpec,
    },
    DeleteShovel {
        vhost: &'a str,
        name: &'a str,
    },
    /// Creates the exchange, or checks that the existing one is equivalent.
    DeclareExchange {
        vhost: &'a str,
        spec: ExchangeSpec,
    },
    /// Succeeds if the exchange does not exist.
    DeleteExchange {
        vhost: &'a str,
        name: &'a str,
        only_if: DeleteIf,
    },
    /// Creates the queue, or checks that the existing one is equivalent. The type of `spec` must be
    /// resolved with [`resolve_queue_type`](super::resolve_queue_type).
    DeclareQueue {
        vhost: &'a str,
        spec: QueueSpec,
        owner: Option<SessionId>,
    },
    /// A void value in `arguments` removes the argument.
    UpdateQueue {
        vhost: &'a str,
        name: &'a str,
        arguments: &'a Table,
    },
    /// Succeeds if the queue is already in that state.
    SetQueuePaused {
        vhost: &'a str,
        name: &'a str,
        is_paused: bool,
    },
    /// Skips the queues that do not exist.
    DeleteQueues {
        vhost: &'a str,
        names: &'a [&'a str],
    },
    Bind {
        vhost: &'a str,
        spec: &'a BindingSpec,
    },
    /// Succeeds if the binding does not exist.
    Unbind {
        vhost: &'a str,
        spec: &'a BindingSpec,
    },
    /// Creates what is missing, and replaces users, permissions, policies and schedules. No password may be
    /// clear text.
    Import(Box<CompiledDefinitions>),
}

impl TopologyCommand<'_> {
    /// The vhosts that the command names. `DeleteUsers` also changes those in which its users have a
    /// permission.
    pub fn list_vhost_names(&self) -> BTreeSet<&str> {
        match self {
            Self::SetUser(_) | Self::DeleteUsers { .. } => BTreeSet::new(),
            Self::Import(definitions) => definitions.list_vhost_names(),
            Self::ChangeRestriction(command) => command.get_vhost_name().into_iter().collect(),
            Self::SetPermission(grant) => [grant.permission.vhost.as_str()].into(),
            Self::SetPolicy(compiled) => [compiled.policy.vhost.as_str()].into(),
            Self::SetVhost { name: vhost, .. }
            | Self::DeleteVhost { name: vhost }
            | Self::ClearPermission { vhost, .. }
            | Self::DeletePolicy { vhost, .. }
            | Self::SetSchedule { vhost, .. }
            | Self::DeleteSchedule { vhost, .. }
            | Self::SetShovel { vhost, .. }
            | Self::DeleteShovel { vhost, .. }
            | Self::DeclareExchange { vhost, .. }
            | Self::DeleteExchange { vhost, .. }
            | Self::DeclareQueue { vhost, .. }
            | Self::UpdateQueue { vhost, .. }
            | Self::SetQueuePaused { vhost, .. }
            | Self::DeleteQueues { vhost, .. }
            | Self::Bind { vhost, .. }
            | Self::Unbind { vhost, .. } => [*vhost].into(),
        }
    }

    /// Whether the command changes at most one entity, so that its cost does not grow with the vhost.
    pub fn is_declaration(&self) -> bool {
        matches!(
            self,
            Self::DeclareExchange { .. }
                | Self::DeclareQueue { .. }
                | Self::UpdateQueue { .. }
                | Self::SetQueuePaused { .. }
                | Self::Bind { .. }
        )
    }

    /// Whether success asserts something about durable state. If so, the reply must wait for the catalog
    /// even without events, since another connection's identical change may not be committed yet.
    pub fn affects_durable_state(&self, topology: &Topology<'_>) -> bool {
        let get_vhost = |name| topology.get_vhost(name).ok();
        let is_transient = |vhost, name: &str| {
            get_vhost(vhost).and_then(|vhost| vhost.get_queue(name)).is_some_and(|queue| !queue.is_durable())
        };
        match self {
            Self::DeclareQueue { spec, .. } => spec.durable && !spec.exclusive,
            Self::UpdateQueue { vhost, name, .. } | Self::SetQueuePaused { vhost, name, .. } => {
                !is_transient(vhost, name)
            }
            Self::DeleteQueues { vhost, names } => !names.iter().all(|name| is_transient(vhost, name)),
            Self::Bind { vhost, spec } | Self::Unbind { vhost, spec } => {
                get_vhost(vhost).is_some_and(|vhost| vhost.is_durable_destination(&spec.destination))
            }
            _ => true,
        }
    }
}
