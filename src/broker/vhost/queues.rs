//! Declaring, listing, updating and deleting queues.

use uuid::Uuid;

use super::{Vhost, check_not_reserved};
use crate::broker::access::AccessKind;
use crate::broker::error::{BrokerError, Result, TopologyError};
use crate::broker::mover::run_after_dead_letters;
use crate::broker::topology::{QueueKind, TopologyCommand, check_arguments, check_name, resolve_queue_type};
#[cfg(feature = "http")]
use crate::broker::topology_manager::QueueHandle;
use crate::broker::topology_manager::{LiveVhost, QueueEntry, VhostSlot};
use crate::model::{DeleteIf, Entity, Error, QueueInfo, QueueSpec, QueueType, QueueUpdate, argument};
use crate::queue::{ArgumentReader, QueueRef};
use crate::threads::Pending;

impl Vhost {
    /// Creates a queue, or checks that the existing one is equivalent to `spec`. If `spec.name` is
    /// empty, the broker generates a name.
    pub fn declare_queue(&self, mut spec: QueueSpec) -> Result<Pending<QueueInfo>> {
        if QueueKind::from_name(&spec.name) == QueueKind::DirectReply {
            return self.declare_queue_passive(&spec.name).map(Pending::Ready);
        }
        let has_generated_name = spec.name.is_empty();
        if has_generated_name {
            spec.name = format!("amq.gen-{}", Uuid::new_v4().simple());
        }
        // Before the lock, and before a permission pattern is matched against the name.
        check_name(Entity::Queue, &spec.name)?;
        check_arguments(&spec.arguments, self.limits())?;
        let owner = self.session.filter(|_| spec.exclusive);
        if spec.exclusive && owner.is_none() {
            return Err(TopologyError::ExclusiveWithoutConnection.into());
        }
        let name = spec.name.clone();
        let declared = self.run_transaction(|transaction| {
            let vhost = transaction.get_vhost(self.name())?;
            self.check_access(vhost, AccessKind::Configure, Entity::Queue, &name)?;
            self.services.metrics.queues_declared.add(1);
            resolve_queue_type(&mut spec, vhost.metadata.default_queue_type.unwrap_or_default());
            if let Some(existing) = vhost.get_queue(&name) {
                if existing.owner != owner {
                    return Err(BrokerError::QueueLocked { queue: spec.name });
                }
            } else {
                let queue_type = QueueType::from_arguments(&spec.arguments);
                if !has_generated_name {
                    check_not_reserved(Entity::Queue, &name)?;
                } else if queue_type != QueueType::Classic {
                    return Err(TopologyError::UnnamedQueue { queue_type }.into());
                }
                self.authorize_dead_lettering(vhost, &spec)?;
            }
            transaction.execute_command(TopologyCommand::DeclareQueue { vhost: self.name(), spec, owner })?;
            let entry = transaction.get_vhost(self.name())?.find_queue_entry(&name)?;
            entry.queue.renew_lease();
            Ok(entry.clone())
        });
        Ok(declared?.map(|entry| entry.get_declaration_info()))
    }

    /// Checks that a queue exists, and restarts its `x-expires` timer.
    pub fn declare_queue_passive(&self, name: &str) -> Result<QueueInfo> {
        // The pseudo-queue that direct reply-to consumers subscribe to always exists.
        if name == argument::DIRECT_REPLY_TO {
            return Ok(QueueInfo {
                consumers: 1,
                ..QueueInfo::empty(self.name(), QueueSpec::new(name).transient())
            });
        }
        let entry = self.read_state(|vhost| {
            let entry = vhost.find_queue_entry(name)?;
            match entry.definition.kind {
                QueueKind::Standard => self.check_owner(entry)?,
                // Any connection may check whether the requester still exists.
                QueueKind::DirectReply => {}
            }
            Ok(entry.clone())
        })?;
        entry.queue.renew_lease();
        Ok(entry.get_declaration_info())
    }

    pub fn get_queue(&self, name: &str) -> Result<QueueInfo> {
        Ok(self.read_state(|vhost| Ok(vhost.find_queue_entry(name)?.clone()))?.get_info())
    }

    #[cfg(feature = "http")]
    pub fn get_queue_handle(&self, name: &str) -> Result<QueueHandle> {
        self.read_state(|vhost| Ok(QueueHandle(vhost.find_queue_entry(name)?.clone())))
    }

    /// Sorted by name.
    pub fn list_queues(&self) -> Result<Vec<QueueInfo>> {
        let mut entries: Vec<_> =
            self.scan_state(|vhost| Ok(vhost.iter_standard_queues().cloned().collect()))?;
        entries.sort_unstable_by(|left, right| left.queue.name().cmp(right.queue.name()));
        Ok(entries.iter().map(QueueEntry::get_info).collect())
    }

    /// Changes a queue's arguments, and keeps its messages and consumers.
    pub fn update_queue(&self, name: &str, update: QueueUpdate) -> Result<Pending<QueueInfo>> {
        let arguments = &update.arguments;
        check_arguments(arguments, self.limits())?;
        let updated = self.run_transaction(|transaction| {
            let vhost = transaction.get_vhost(self.name())?;
            let entry = self.find_authorized_queue(vhost, AccessKind::Configure, name)?;
            self.authorize_dead_lettering(vhost, &entry.definition.with_updates(arguments)?.current_spec())?;
            transaction.execute_command(TopologyCommand::UpdateQueue {
                vhost: self.name(),
                name,
                arguments,
            })?;
            Ok(transaction.get_vhost(self.name())?.find_queue_entry(name)?.clone())
        });
        Ok(updated?.map(|entry| entry.get_info()))
    }

    /// Stops a queue's deliveries and gets. Publishes and settlements continue.
    pub fn pause_queue(&self, name: &str) -> Result<Pending<QueueInfo>> {
        self.change_queue(name, TopologyCommand::SetQueuePaused { vhost: self.name(), name, is_paused: true })
    }

    pub fn resume_queue(&self, name: &str) -> Result<Pending<QueueInfo>> {
        self.change_queue(
            name,
            TopologyCommand::SetQueuePaused { vhost: self.name(), name, is_paused: false },
        )
    }

    /// Executes `command` if the principal may configure the queue `name`, and returns that queue.
    fn change_queue(&self, name: &str, command: TopologyCommand<'_>) -> Result<Pending<QueueInfo>> {
        let changed = self.run_transaction(|transaction| {
            self.find_authorized_queue(transaction.get_vhost(self.name())?, AccessKind::Configure, name)?;
            transaction.execute_command(command)?;
            Ok(transaction.get_vhost(self.name())?.find_queue_entry(name)?.clone())
        });
        Ok(changed?.map(|entry| entry.get_info()))
    }

    /// Returns the number of messages that were deleted with the queue, excluding unacked ones.
    pub fn delete_queue(&self, name: &str, only_if: DeleteIf) -> Result<Pending<u64>> {
        let queue = self.read_state(|vhost| {
            Ok(self.find_authorized_queue(vhost, AccessKind::Configure, name)?.queue.clone())
        });
        let Ok(QueueRef::Standard(queue)) = queue else { return self.delete_queue_now(name, only_if) };
        let vhost = self.clone();
        let name = name.to_owned();
        run_after_dead_letters(queue, move || vhost.delete_queue_now(&name, only_if))
    }

    fn delete_queue_now(&self, name: &str, only_if: DeleteIf) -> Result<Pending<u64>> {
        self.run_transaction(|transaction| {
            transaction.exclude_readers();
            let vhost = transaction.get_vhost(self.name())?;
            let message_count = match self.find_authorized_queue(vhost, AccessKind::Configure, name) {
                Ok(entry) => check_deletable(&entry.queue, only_if)?,
                Err(BrokerError::Other(Error::NotFound { .. })) => 0,
                Err(error) => return Err(error),
            };
            transaction
                .execute_command(TopologyCommand::DeleteQueues { vhost: self.name(), names: &[name] })?;
            Ok(message_count)
        })
    }

    /// Creates the [`QueueKind::DirectReply`] queue of a channel, and returns its name.
    pub(in crate::broker) fn create_reply_queue(&self) -> Result<String> {
        let name = format!("{}.{}", argument::DIRECT_REPLY_TO, Uuid::new_v4().simple());
        let spec = QueueSpec::new(&name).transient().exclusive().auto_delete();
        // The queue is transient, so this does not block.
        self.execute_command(|_| {
            Ok(TopologyCommand::DeclareQueue { vhost: self.name(), spec, owner: self.session })
        })?
        .wait()?;
        Ok(name)
    }

    /// The queue `name`, if the principal may consume from it.
    pub(in crate::broker) fn find_readable_queue<'a>(
        &self,
        topology: &'a VhostSlot,
        name: &str,
    ) -> Result<&'a QueueEntry> {
        self.find_authorized_queue(topology.get_vhost()?, AccessKind::Read, name)
    }

    /// Checks the permission, then that the queue exists, and then its owner.
    pub(super) fn find_authorized_queue<'a>(
        &self,
        vhost: LiveVhost<'a>,
        access: AccessKind,
        name: &str,
    ) -> Result<&'a QueueEntry> {
        match (QueueKind::from_name(name), access) {
            // No permission is needed: only the owning connection passes `check_owner`.
            (QueueKind::DirectReply, AccessKind::Read) => {}
            _ => self.check_access(vhost, access, Entity::Queue, name)?,
        }
        let entry = vhost.find_queue_entry(name)?;
        self.check_owner(entry)?;
        Ok(entry)
    }

    /// Fails if the queue is exclusive to another connection.
    fn check_owner(&self, entry: &QueueEntry) -> Result<()> {
        let has_other_owner = entry.definition.owner.is_some() && entry.definition.owner != self.session;
        if has_other_owner {
            Err(BrokerError::QueueLocked { queue: entry.queue.name().to_owned() })
        } else {
            Ok(())
        }
    }

    /// Dead-lettering reads from the queue and writes to an exchange, so it needs both permissions.
    fn authorize_dead_lettering(&self, vhost: LiveVhost<'_>, spec: &QueueSpec) -> Result<()> {
        if let Some(exchange) = ArgumentReader(&spec.arguments).read_name(argument::DEAD_LETTER_EXCHANGE)? {
            self.check_access(vhost, AccessKind::Read, Entity::Queue, &spec.name)?;
            self.check_access(vhost, AccessKind::Write, Entity::Exchange, &exchange)?;
        }
        Ok(())
    }
}

/// Checks the conditions of `only_if`, and returns the message count excluding unacked messages.
fn check_deletable(queue: &QueueRef, only_if: DeleteIf) -> Result<u64, TopologyError> {
    let summary = queue.get_summary();
    let message_count = summary.ready + summary.delayed + summary.held;
    if only_if.unused && summary.consumer_count > 0 {
        return Err(TopologyError::QueueInUse { vhost: queue.vhost().into(), queue: queue.name().into() });
    }
    if only_if.empty && message_count > 0 {
        return Err(TopologyError::QueueNotEmpty { vhost: queue.vhost().into(), queue: queue.name().into() });
    }
    Ok(message_count)
}
