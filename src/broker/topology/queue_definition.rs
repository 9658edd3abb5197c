//! What defines a queue, apart from its messages and consumers.

use super::Result;
use super::equivalence::Redeclaration;
use super::policy::AppliedPolicy;
use super::queue_type::{check_added_arguments, list_compared_arguments};
use crate::model::{Entity, QueueSpec, QueueType, Table, Value, argument};
use crate::queue::{QueueSettings, StreamSettings};
use crate::store::RetainedPolicy;
use crate::threads::Timestamp;

/// Identifies a connection's session, as the owner of exclusive queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::broker) struct SessionId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::broker) enum QueueKind {
    Standard,
    /// Carries the direct replies of one channel. It is omitted from lists, no policy applies to it,
    /// and its owner needs no permission to read it.
    DirectReply,
}

impl QueueKind {
    /// The kind of queue that `name` refers to, whether or not it exists.
    pub fn from_name(name: &str) -> Self {
        if name.starts_with(argument::DIRECT_REPLY_TO) { Self::DirectReply } else { Self::Standard }
    }
}

#[derive(Clone, Debug)]
pub(in crate::broker) struct QueueDefinition {
    /// The spec of the first declaration.
    pub spec: QueueSpec,
    /// The arguments that were updated since. A void value removes the argument.
    pub updates: Table,
    pub kind: QueueKind,
    /// The connection that owns an exclusive queue.
    pub owner: Option<SessionId>,
    /// Applies instead of the current policies, until one that matches the queue changes.
    pub retained_policy: Option<RetainedPolicy>,
    /// See [`QueueSettings::earlier_ttls`].
    pub earlier_ttls: Vec<(Timestamp, Option<u64>)>,
    pub is_paused: bool,
}

impl QueueDefinition {
    pub fn new(spec: QueueSpec, owner: Option<SessionId>) -> Self {
        let kind = QueueKind::from_name(&spec.name);
        Self {
            spec,
            updates: Table::new(),
            kind,
            owner,
            retained_policy: None,
            earlier_ttls: Vec::new(),
            is_paused: false,
        }
    }

    /// The spec with `updates` applied.
    pub fn current_spec(&self) -> QueueSpec {
        let mut spec = self.spec.clone();
        for (name, value) in self.updates.iter() {
            if *value == Value::Void {
                spec.arguments.remove(name);
            } else {
                spec.arguments.insert(name.clone(), value.clone());
            }
        }
        spec
    }

    pub fn queue_type(&self) -> QueueType {
        QueueType::from_arguments(&self.current_spec().arguments)
    }

    /// The settings of a classic or quorum queue to which `policy` applies.
    pub fn compute_queue_settings(&self, policy: Option<&AppliedPolicy>) -> Result<QueueSettings> {
        let settings = QueueSettings::parse(&self.get_effective_arguments(policy))?;
        Ok(QueueSettings { earlier_ttls: self.earlier_ttls.clone(), is_paused: self.is_paused, ..settings })
    }

    /// The settings of a stream to which `policy` applies.
    pub fn compute_stream_settings(&self, policy: Option<&AppliedPolicy>) -> Result<StreamSettings> {
        let settings = StreamSettings::parse(&self.get_effective_arguments(policy))?;
        Ok(StreamSettings { is_paused: self.is_paused, ..settings })
    }

    fn get_effective_arguments(&self, policy: Option<&AppliedPolicy>) -> Table {
        policy.map_or_else(|| self.current_spec().arguments, |policy| policy.arguments.clone())
    }

    /// Whether the queue survives a restart. An exclusive queue is deleted with its connection.
    pub fn is_durable(&self) -> bool {
        self.spec.durable && !self.spec.exclusive
    }

    /// Accepts a redeclaration if each compared argument has its original or its current value. The
    /// type of `requested` must be resolved.
    pub(super) fn check_redeclaration(&self, requested: &QueueSpec) -> Result<()> {
        let current = self.current_spec();
        let queue = Redeclaration { entity: Entity::Queue, name: &current.name };
        queue.check_setting("durable", current.durable, requested.durable)?;
        queue.check_setting("exclusive", current.exclusive, requested.exclusive)?;
        queue.check_setting("auto_delete", current.auto_delete, requested.auto_delete)?;
        check_same_type(&self.spec, requested).or_else(|_| check_same_type(&current, requested))?;
        for &name in list_compared_arguments(QueueType::from_arguments(&current.arguments)) {
            let compare = |existing| queue.check_argument(name, existing, &requested.arguments);
            compare(&self.spec.arguments).or_else(|_| compare(&current.arguments))?;
        }
        check_added_arguments(requested, &[&self.spec.arguments, &current.arguments])
    }

    /// Returns the definition with `updates` applied, unless they conflict with the queue's type.
    pub fn with_updates(&self, updates: &Table) -> Result<Self> {
        let mut updated = self.clone();
        for (name, value) in updates.iter() {
            if *value == Value::Void && self.spec.arguments.get(name).is_none() {
                updated.updates.remove(name);
            } else {
                updated.updates.insert(name.clone(), value.clone());
            }
        }
        let before = self.current_spec();
        let after = updated.current_spec();
        check_same_type(&before, &after)?;
        check_added_arguments(&after, &[&before.arguments])?;
        Ok(updated)
    }
}

fn check_same_type(existing: &QueueSpec, requested: &QueueSpec) -> Result<()> {
    let queue = Redeclaration { entity: Entity::Queue, name: &existing.name };
    let existing_type = QueueType::from_arguments(&existing.arguments);
    let requested_type = QueueType::from_arguments(&requested.arguments);
    Ok(queue.check_setting(argument::QUEUE_TYPE, existing_type, requested_type)?)
}
