//! Encodes deliveries, confirms and notifications for one native client, from any thread.

use std::sync::OnceLock;

use crate::broker::{Confirm, Delivery, Recipient, Sink};
use crate::model::Error;
use crate::net::Waker;
use crate::wire::{EMPTY, Response, ResponseKind, pb};

/// The destination of responses. No method blocks, and only `flush` and `close` may call anyone back.
pub(crate) trait Peer: Send + Sync {
    fn send(&self, response: Response);

    /// Sends `header` with the kind `deliver`, whose messages are those of `deliveries`.
    fn send_deliveries(&self, header: Response, deliver: pb::Deliver, deliveries: &[Delivery]) {
        let messages = deliveries.iter().map(|delivery| delivery.envelope.as_bytes().clone()).collect();
        self.send(Response {
            kind: Some(ResponseKind::Deliver(pb::Deliver { messages, ..deliver })),
            ..header
        });
    }

    fn flush(&self);

    /// False while consumers must receive no more deliveries.
    fn has_capacity(&self) -> bool;

    /// False while requests that have a response must be deferred.
    fn has_reply_capacity(&self) -> bool;

    /// Lets an in-process client submit its queued requests. Runs on a worker, after `schedule_poll`.
    fn poll_requests(&self) {}

    /// Flushes, and ends the connection.
    fn close(&self);
}

pub(super) struct NativeSink {
    pub peer: Box<dyn Peer>,
    waker: Waker,
    /// Why the broker ends the connection.
    close_reason: OnceLock<Error>,
}

impl NativeSink {
    pub fn new(peer: impl Peer + 'static, waker: Waker) -> Self {
        Self { peer: Box::new(peer), waker, close_reason: OnceLock::new() }
    }

    pub fn send_reply(&self, id: u64, channel: u32, reply: ResponseKind) {
        self.peer.send(Response { id, channel, kind: Some(reply) });
    }

    /// Sets the reason that [`Self::finish`] sends to the client. The first reason is kept.
    pub fn set_close_reason(&self, reason: Error) {
        self.close_reason.get_or_init(|| reason);
    }

    pub fn finish(&self) {
        if let Some(reason) = self.close_reason.get() {
            self.send_reply(0, 0, ResponseKind::Closing(reason.clone().into()));
        }
        self.peer.close();
    }
}

impl Sink for NativeSink {
    fn send_deliveries(
        &self,
        channel: u32,
        recipient: Recipient<'_>,
        first_tag: u64,
        deliveries: &[Delivery],
    ) {
        let (id, consumer_tag) = match recipient {
            Recipient::Consumer(tag) => (0, tag.into()),
            Recipient::Get { request_id, .. } => (request_id, String::new()),
        };
        let redelivered = (0..)
            .zip(deliveries)
            .filter(|(_, delivery)| delivery.redelivered)
            .map(|(index, _)| index)
            .collect();
        let deliver = pb::Deliver { consumer_tag, first_tag, messages: Vec::new(), redelivered };
        self.peer.send_deliveries(Response { id, channel, kind: None }, deliver, deliveries);
    }

    fn send_confirm(&self, channel: u32, Confirm { ids, failures, duplicates }: Confirm) {
        let failures =
            failures.into_iter().map(|(number, error)| pb::Failure { number, error: Some(error.into()) });
        let confirm = pb::Confirm {
            first: ids.start,
            count: ids.end - ids.start,
            failures: failures.collect(),
            duplicates,
        };
        self.send_reply(0, channel, ResponseKind::Confirm(confirm));
    }

    fn notify_consumer_cancelled(&self, channel: u32, consumer_tag: &str, reason: &str) {
        let cancelled = pb::Cancelled { consumer_tag: consumer_tag.into(), reason: reason.into() };
        self.send_reply(0, channel, ResponseKind::Cancelled(cancelled));
    }

    fn notify_blocked(&self, reason: Option<&str>) {
        self.send_reply(
            0,
            0,
            reason.map_or(ResponseKind::Unblocked(EMPTY), |reason| ResponseKind::Blocked(reason.into())),
        );
    }

    fn resume_publishing(&self) {
        self.waker.wake();
    }

    fn close(&self, reason: &str) {
        self.set_close_reason(Error::Closed(reason.into()));
        self.waker.stop();
    }

    fn flush(&self) {
        self.peer.flush();
    }

    fn has_capacity(&self) -> bool {
        self.peer.has_capacity()
    }
}
