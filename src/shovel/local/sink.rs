//! Receives what the broker sends to a local end, and wakes the worker.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::broker::{CommandError, Confirm, Delivery, Encoder, ErrorAction, Recipient, Reply, Sink, Vhost};
use crate::model::{Error, QueueSpec, Result};
use crate::net::Waker;
use crate::shovel::control::WorkerControl;
use crate::shovel::delivery_queue::{DeliveryQueue, SourceMessage};
use crate::shovel::end::{Confirms, build_unroutable_error};
use crate::threads::Pending;

/// What the worker has not taken yet.
#[derive(Default)]
pub(super) struct Inbox {
    pub deliveries: DeliveryQueue,
    pub confirms: Confirms,
    pub blocked_reason: Option<String>,
    pub declared_queue: Option<String>,
    pub consumer_tag: Option<String>,
    /// The first error. Later confirms are ignored, because that of a returned message is an ack.
    pub failure: Option<Error>,
}

pub(super) struct LocalSink {
    pub inbox: Mutex<Inbox>,
    pub control: Arc<WorkerControl>,
    pub mailbox_waker: Waker,
}

impl LocalSink {
    fn record_failure(&self, error: Error) {
        self.inbox.lock().failure.get_or_insert(error);
        self.control.wake();
    }
}

impl Sink for LocalSink {
    fn send_deliveries(&self, _: u32, _: Recipient<'_>, first_tag: u64, deliveries: &[Delivery]) {
        let mut inbox = self.inbox.lock();
        for (tag, delivery) in (first_tag..).zip(deliveries) {
            inbox.deliveries.push(SourceMessage { tag, envelope: delivery.envelope.clone() });
        }
    }

    fn send_confirm(&self, _: u32, Confirm { ids, failures, .. }: Confirm) {
        let mut inbox = self.inbox.lock();
        if inbox.failure.is_none() {
            inbox.confirms.settled_count = ids.end - 1;
            inbox.confirms.refusals.extend(failures.into_iter().map(|(id, error)| (id, error.to_string())));
        }
    }

    fn notify_consumer_cancelled(&self, _: u32, _: &str, reason: &str) {
        self.record_failure(Error::Cancelled(reason.into()));
    }

    fn notify_blocked(&self, reason: Option<&str>) {
        self.inbox.lock().blocked_reason = reason.map(Into::into);
    }

    fn resume_publishing(&self) {
        self.mailbox_waker.wake();
    }

    fn close(&self, reason: &str) {
        self.record_failure(Error::Closed(reason.into()));
        self.mailbox_waker.stop();
    }

    fn flush(&self) {
        self.control.wake();
    }

    fn has_capacity(&self) -> bool {
        !self.inbox.lock().deliveries.is_full()
    }
}

pub(super) struct LocalEncoder(pub Arc<LocalSink>);

impl Encoder for LocalEncoder {
    type Context = ();
    /// A declaration, which must be ordered with the end of the session that may own the queue.
    type Call = QueueSpec;
    type CallResult = String;
    type Error = Error;
    type CloseReason = Error;

    fn has_reply_capacity(&self) -> bool {
        true
    }

    fn send_reply(&mut self, _: u32, (): (), reply: Reply<'_>) {
        match reply {
            Reply::ConsumerStarted(consumer) => self.0.inbox.lock().consumer_tag = Some(consumer.tag.into()),
            Reply::Returned(message) => self.0.record_failure(build_unroutable_error(message)),
            _ => {}
        }
    }

    fn start_call(&mut self, vhost: &Vhost, _: u32, queue: QueueSpec) -> Result<Pending<String>> {
        Ok(vhost.declare_queue(queue)?.map(|queue| queue.name))
    }

    fn send_call_result(&mut self, _: u32, (): (), name: String) {
        self.0.inbox.lock().declared_queue = Some(name);
    }

    /// Closing the channel first sends the confirms of the publishes that preceded the error.
    fn report_error(&mut self, _: u32, _: Option<()>, error: CommandError<Error>) -> ErrorAction<Error> {
        ErrorAction::CloseChannel(match error {
            CommandError::Broker(error) => error.into(),
            CommandError::Protocol(error) => error,
            other => Error::Closed(other.to_string()),
        })
    }

    fn close_channel(&mut self, _: u32, reason: Error) {
        self.0.record_failure(reason);
    }

    fn close_connection(&mut self, reason: Error) {
        self.0.record_failure(reason);
    }

    fn finish(&mut self) {
        self.0.record_failure(Error::Closed("the broker ended the connection".into()));
    }
}
