//! Restores channels, temporary topology and consumers after a reconnection.

use std::sync::Arc;
use std::time::Instant;

use super::closing::discard_consumer;
use super::deadline::deadline_after;
use super::delivery_buffer::DeliveryBuffer;
use super::inner::{ConnectionInner, DriverGuard, PendingCall};
use super::response_reader::ResponseReader;
use crate::client::event::Event;
use crate::client::state::{EndReason, build_consume_request};
use crate::model::{BindingSpec, Error, ExchangeSpec, QueueInfo, QueueSpec, Result};
use crate::wire::{EMPTY, RequestKind, ResponseKind, ResponsePayload, Wire};

/// The broker's response to one request. `Err` is a rejection, which leaves the connection usable.
type CallResult = Result<ResponseKind>;

/// Runs on the reader thread, while the application's calls wait.
///
/// The application may close channels and cancel consumers concurrently, so each is looked up again
/// under the lock that queues its request. An `Err` from any method fails the reconnection attempt.
pub(super) struct Recovery<'a> {
    pub connection: &'a ConnectionInner,
    pub reader: &'a mut ResponseReader,
    /// Until this deadline, an exclusive queue or consumer may still belong to the old session.
    pub old_session_deadline: Instant,
}

impl Recovery<'_> {
    pub fn restore_all(mut self) -> Result<()> {
        let channel_numbers = self.connection.lock().state.list_channels();
        for number in channel_numbers {
            self.restore_channel(number)?;
        }
        let topology = self.connection.lock().state.topology.clone();
        for spec in topology.exchanges.into_values() {
            self.restore_exchange(spec)?;
        }
        for (name, spec) in topology.queues {
            self.restore_queue(name, spec)?;
        }
        // Read after the queues are restored, because server-named queues have new names.
        let bindings = self.connection.lock().state.topology.list_bindings();
        for binding in bindings {
            self.restore_binding(&binding)?;
        }
        let buffers = self.connection.lock().state.list_buffers();
        for buffer in &buffers {
            self.restore_consumer(buffer)?;
        }
        Ok(())
    }

    fn restore_channel(&mut self, number: u32) -> Result<()> {
        let mut guard = self.connection.lock();
        let Some(channel) = guard.state.get_channel(number).ok().filter(|channel| !channel.is_closing) else {
            return Ok(());
        };
        let shared_prefetch = channel.shared_prefetch;
        let is_transactional = channel.transaction.is_some();
        let call = guard.start_call(number, RequestKind::OpenChannel(EMPTY));
        if let Some(prefetch) = shared_prefetch {
            guard.state.queue_one_way(number, RequestKind::SetSharedPrefetch(prefetch));
        }
        if is_transactional {
            guard.state.queue_one_way(number, RequestKind::SelectTransactions(EMPTY));
        }
        if let Err(cause) = self.flush_and_wait(guard, &call)? {
            let mut guard = self.connection.lock();
            guard.state.remove_channel(number, &EndReason::Failed(cause.clone()));
            self.connection.apply_effects(&mut guard);
            drop(guard);
            self.report_not_restored(format!("channel {number}"), cause);
        }
        Ok(())
    }

    fn restore_exchange(&mut self, spec: ExchangeSpec) -> Result<()> {
        let name = spec.name.clone();
        if let Err(cause) = self.call(RequestKind::DeclareExchange(spec.into_wire()?))? {
            self.connection.lock().state.topology.exchanges.remove(&name);
            self.report_not_restored(format!("exchange {name:?}"), cause);
        }
        Ok(())
    }

    fn restore_queue(&mut self, old_name: String, spec: QueueSpec) -> Result<()> {
        let result = self.call(RequestKind::DeclareQueue(spec.into_wire()?))?;
        match result.and_then(QueueInfo::from_response) {
            Ok(queue) if queue.name == old_name => {}
            Ok(queue) => {
                self.connection.lock().state.rename_queue(&old_name, &queue.name);
                self.connection.emit_event(Event::QueueRenamed { old: old_name, new: queue.name });
            }
            Err(cause @ Error::Locked(_)) if self.old_session_may_exist() => return Err(cause),
            Err(cause) => {
                self.connection.lock().state.topology.remove_queue(&old_name);
                self.report_not_restored(format!("queue {old_name:?}"), cause);
            }
        }
        Ok(())
    }

    fn restore_binding(&mut self, binding: &BindingSpec) -> Result<()> {
        if let Err(cause) = self.call(RequestKind::Bind(binding.clone().into_wire()?))? {
            self.connection.lock().state.topology.remove_binding(binding);
            let description = format!("binding of {:?} to {:?}", binding.destination.name(), binding.source);
            self.report_not_restored(description, cause);
        }
        Ok(())
    }

    fn restore_consumer(&mut self, buffer: &Arc<DeliveryBuffer>) -> Result<()> {
        let mut guard = self.connection.lock();
        let Some(consumer) = guard.state.find_consumer(buffer.channel, &buffer.consumer_tag) else {
            return Ok(());
        };
        let spec = consumer.spec.clone();
        let call = guard.start_call(buffer.channel, build_consume_request(&spec, buffer.ack_mode)?);
        match self.flush_and_wait(guard, &call)? {
            Ok(_) => {}
            // Returning `AccessRefused` would stop reconnecting, but this conflict is temporary.
            Err(Error::AccessRefused(reason)) if spec.exclusive && self.old_session_may_exist() => {
                return Err(Error::Invalid(reason));
            }
            Err(cause) => {
                buffer.set_ended(EndReason::Failed(cause.clone()));
                let mut guard = self.connection.lock();
                discard_consumer(&mut guard.state, buffer);
                self.connection.flush(guard);
                self.report_not_restored(format!("consumer of {:?}", spec.queue), cause);
            }
        }
        Ok(())
    }

    fn old_session_may_exist(&self) -> bool {
        Instant::now() < self.old_session_deadline
    }

    fn report_not_restored(&self, description: String, cause: Error) {
        self.connection.emit_event(Event::NotRestored { what: description, cause });
    }

    fn call(&mut self, kind: RequestKind) -> Result<CallResult> {
        let mut guard = self.connection.lock();
        let call = guard.start_call(0, kind);
        self.flush_and_wait(guard, &call)
    }

    /// Reads the socket until the response to `call` arrives, because no other thread does.
    fn flush_and_wait(&mut self, guard: DriverGuard<'_>, call: &PendingCall) -> Result<CallResult> {
        self.connection.flush(guard);
        self.reader.socket.set_deadline(Some(deadline_after(self.connection.options.timeout)));
        loop {
            self.connection.read_input(self.reader, None)?;
            if let Some(result) = call.take_response() {
                self.reader.socket.set_deadline(None);
                return match result {
                    // The broker is stopping, so its successor may still accept the request.
                    Err(cause @ Error::Closed(_)) => Err(cause),
                    result => Ok(result),
                };
            }
        }
    }
}
