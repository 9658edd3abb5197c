//! A channel's requests for queues, exchanges, bindings, policies and schedules in the connection's virtual host.

use std::borrow::Borrow;

use super::Channel;
use crate::client::state::RecordedTopology;
use crate::model::*;
use crate::wire::{EMPTY, RequestKind, ResponsePayload, Wire, pb};

/// Queues, exchanges, bindings, policies and schedules.
impl Channel {
    /// Creates a queue, or checks that the existing one matches `spec`. The result has the queue's name.
    pub fn declare_queue(&self, spec: QueueSpec) -> Result<QueueInfo> {
        let queue: QueueInfo = self.call(RequestKind::DeclareQueue(spec.clone().into_wire()?))?;
        self.record_topology(|topology| topology.add_queue(&queue.name, spec));
        Ok(queue)
    }

    /// Returns the queue `name`.
    pub fn queue(&self, name: &str) -> Result<QueueInfo> {
        self.call(RequestKind::GetQueue(name.into()))
    }

    /// Lists the queues, sorted by name.
    pub fn queues(&self) -> Result<Vec<QueueInfo>> {
        self.call(RequestKind::ListQueues(EMPTY))
    }

    /// Changes a queue's settings, and keeps its messages and consumers.
    pub fn update_queue(&self, name: &str, update: QueueUpdate) -> Result<QueueInfo> {
        self.call(RequestKind::UpdateQueue(pb::UpdateQueue {
            name: name.into(),
            arguments: update.arguments.into_wire()?,
        }))
    }

    /// Stops a queue's deliveries and gets until it is [resumed](Self::resume_queue), across restarts too.
    /// Publishes and settlements continue.
    pub fn pause_queue(&self, name: &str) -> Result<QueueInfo> {
        self.call(RequestKind::PauseQueue(name.into()))
    }

    /// Restarts the deliveries of a paused queue. It has no effect on any other.
    pub fn resume_queue(&self, name: &str) -> Result<QueueInfo> {
        self.call(RequestKind::ResumeQueue(name.into()))
    }

    /// Deletes a queue's ready and delayed messages, and returns their count.
    pub fn purge_queue(&self, name: &str) -> Result<u64> {
        self.call(RequestKind::PurgeQueue(name.into()))
    }

    /// Deletes a queue, if it exists, and returns the number of messages deleted with it.
    pub fn delete_queue(&self, name: &str) -> Result<u64> {
        self.delete_queue_if(name, DeleteIf::default())
    }

    /// As [`delete_queue`](Self::delete_queue), but fails unless `only_if` is satisfied.
    pub fn delete_queue_if(&self, name: &str, only_if: DeleteIf) -> Result<u64> {
        let deleted = self.call(RequestKind::DeleteQueue((name.to_owned(), only_if).into_wire()?))?;
        self.record_topology(|topology| topology.remove_queue(name));
        Ok(deleted)
    }

    /// Creates an exchange, or checks that the existing one matches `spec`.
    pub fn declare_exchange(&self, spec: ExchangeSpec) -> Result<()> {
        self.call::<()>(RequestKind::DeclareExchange(spec.clone().into_wire()?))?;
        self.record_topology(|topology| topology.add_exchange(spec));
        Ok(())
    }

    /// Returns the exchange `name`.
    pub fn exchange(&self, name: &str) -> Result<ExchangeSpec> {
        self.call(RequestKind::GetExchange(name.into()))
    }

    /// Lists the exchanges, including the built-in ones.
    pub fn exchanges(&self) -> Result<Vec<ExchangeSpec>> {
        self.call(RequestKind::ListExchanges(EMPTY))
    }

    /// Deletes an exchange and its bindings, if it exists.
    pub fn delete_exchange(&self, name: &str) -> Result<()> {
        self.delete_exchange_if(name, DeleteIf::default())
    }

    /// As [`delete_exchange`](Self::delete_exchange), but fails unless `only_if` is satisfied.
    pub fn delete_exchange_if(&self, name: &str, only_if: DeleteIf) -> Result<()> {
        self.call::<()>(RequestKind::DeleteExchange((name.to_owned(), only_if).into_wire()?))?;
        self.record_topology(|topology| topology.remove_exchange(name));
        Ok(())
    }

    /// Binds `queue` to `exchange` with the binding key `key`.
    pub fn bind_queue(&self, queue: &str, exchange: &str, key: &str) -> Result<()> {
        self.bind(BindingSpec::queue(queue, exchange).key(key))
    }

    /// Creates a binding, unless it exists.
    pub fn bind(&self, binding: BindingSpec) -> Result<()> {
        self.call::<()>(RequestKind::Bind(binding.clone().into_wire()?))?;
        self.record_topology(|topology| topology.add_binding(binding));
        Ok(())
    }

    /// Removes a binding, if it exists.
    pub fn unbind(&self, binding: BindingSpec) -> Result<()> {
        self.call::<()>(RequestKind::Unbind(binding.clone().into_wire()?))?;
        self.record_topology(|topology| topology.remove_binding(&binding));
        Ok(())
    }

    /// Lists the bindings, except for the implicit ones of the exchange `""`.
    pub fn bindings(&self) -> Result<Vec<BindingSpec>> {
        self.call(RequestKind::ListBindings(EMPTY))
    }

    /// Returns the names of the queues that `message` would be routed to. Nothing is published.
    pub fn trace(
        &self,
        exchange: &str,
        routing_key: impl AsRef<[u8]>,
        message: impl Borrow<Message>,
    ) -> Result<Vec<String>> {
        let envelope =
            Envelope::new(exchange.as_bytes(), routing_key.as_ref(), &message.borrow().properties, &[])?;
        self.call(RequestKind::Trace(envelope.into_bytes()))
    }

    /// Lists the policies. Policy calls require the user tag `policymaker` or `administrator`.
    pub fn policies(&self) -> Result<Vec<Policy>> {
        self.call(RequestKind::ListPolicies(EMPTY))
    }

    /// Adds a policy, or replaces the one with the same name.
    pub fn set_policy(&self, policy: Policy) -> Result<()> {
        self.call(RequestKind::SetPolicy(policy.into_wire()?))
    }

    /// Deletes a policy.
    pub fn delete_policy(&self, name: &str) -> Result<()> {
        self.call(RequestKind::DeletePolicy(name.into()))
    }

    /// Lists the schedules that this user may read, sorted by name.
    pub fn schedules(&self) -> Result<Vec<ScheduleInfo>> {
        self.call(RequestKind::ListSchedules(EMPTY))
    }

    /// Adds a schedule, or replaces the one with the same name. `Ok` means that it is on disk. Setting it again
    /// neither repeats nor skips a tick, so a program can do that at each start.
    pub fn set_schedule(&self, spec: ScheduleSpec) -> Result<ScheduleInfo> {
        self.call(RequestKind::SetSchedule(spec.into_wire()?))
    }

    /// Deletes a schedule. The messages that it has published remain.
    pub fn delete_schedule(&self, name: &str) -> Result<()> {
        self.call(RequestKind::DeleteSchedule(name.into()))
    }

    pub(super) fn call<T: ResponsePayload>(&self, kind: RequestKind) -> Result<T> {
        self.owner.inner().call(self.owner.number, kind, self.timeout)
    }

    /// Updates the topology that is restored after a reconnection.
    fn record_topology(&self, update: impl FnOnce(&mut RecordedTopology)) {
        update(&mut self.owner.inner().lock().state.topology);
    }
}
