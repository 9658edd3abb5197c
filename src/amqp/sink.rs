//! Encodes an open connection's frames directly into its write buffer, from any thread.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::codec::{
    CloseReason, ContentMethod, Method, MethodId, Route, encode_envelope_content, get_max_properties_bytes,
};
use super::exception::ReplyCode;
use super::handshake::has_capability;
use crate::broker::{Confirm, Delivery, Recipient, Sink};
use crate::model::{Envelope, Table};
use crate::net::{OutputBuffer, SocketWriter, Waker};

const NO_ROUTE: u16 = 312;

pub(super) struct AmqpSink {
    writer: SocketWriter,
    waker: Waker,
    pub peer: SocketAddr,
    frame_max: usize,
    supports_cancel: bool,
    supports_blocked: bool,
    /// Whether `connection.close` or `close-ok` has been sent. Set under the write buffer's lock.
    is_closed: AtomicBool,
    /// While cancels are deferred, the buffered `basic.cancel` methods and their channels.
    deferred_cancels: Mutex<Option<Vec<(u16, Method)>>>,
}

impl AmqpSink {
    pub fn new(
        writer: SocketWriter,
        waker: Waker,
        peer: SocketAddr,
        frame_max: usize,
        client_properties: &Table,
    ) -> Self {
        Self {
            writer,
            waker,
            peer,
            frame_max,
            supports_cancel: has_capability(client_properties, "consumer_cancel_notify"),
            supports_blocked: has_capability(client_properties, "connection.blocked"),
            is_closed: AtomicBool::new(false),
            deferred_cancels: Mutex::new(None),
        }
    }

    pub fn send_method(&self, channel: u16, method: &Method) {
        self.append(|output| method.encode(channel, output));
    }

    /// Returns an unroutable mandatory message to its publisher. Headers that do not fit in
    /// `frame_max` are omitted, and the reply text reports that. The other properties always fit.
    pub fn send_return(&self, channel: u16, message: &Envelope) {
        let send_return = |text, message: &Envelope| {
            let method = ContentMethod::Return { code: NO_ROUTE, text, route: Route(message.route()) };
            self.append_output(|output| self.encode_message(output, channel, &method, message));
        };
        if message.properties().as_bytes().len() <= self.max_properties_bytes() {
            return send_return("NO_ROUTE", message);
        }
        match message.with_edited_properties(|properties| properties.headers = None) {
            Ok(stripped) => {
                send_return("NO_ROUTE - headers omitted because they exceed frame_max", &stripped)
            }
            Err(error) => self.close(&format!("cannot return an unroutable message: {error}")),
        }
    }

    /// Buffers `basic.cancel` notifications until [`Self::send_deferred_cancels`].
    pub fn defer_cancels(&self) {
        *self.deferred_cancels.lock() = Some(Vec::new());
    }

    pub fn send_deferred_cancels(&self) {
        let cancels = self.deferred_cancels.lock().take();
        for (channel, cancel) in cancels.unwrap_or_default() {
            self.send_method(channel, &cancel);
        }
    }

    pub fn has_reply_capacity(&self) -> bool {
        self.writer.has_reply_capacity()
    }

    /// Sends `connection.close`, and closes the socket if the peer does not reply within a few seconds.
    pub fn close_connection(&self, reason: CloseReason) {
        self.send_final_method(&Method::Close { reason });
        self.writer.schedule_close();
    }

    /// Replies to the peer's `connection.close`. The peer closes the socket, since some clients
    /// report an immediate EOF as an error.
    pub fn confirm_close(&self) {
        self.send_final_method(&Method::CloseOk);
        self.writer.close_after_peer();
    }

    /// Replies to a `connection.close` that the peer sent concurrently with the broker's.
    pub fn confirm_concurrent_close(&self) {
        self.writer.append(|output| Method::CloseOk.encode(0, output));
        self.writer.close_after_peer();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    fn send_final_method(&self, method: &Method) {
        self.append(|output| {
            method.encode(0, output);
            self.is_closed.store(true, Relaxed);
        });
    }

    #[inline]
    fn append(&self, encode: impl FnOnce(&mut Vec<u8>)) {
        self.append_output(|output| encode(&mut output.inline));
    }

    #[inline]
    fn append_output(&self, encode: impl FnOnce(&mut OutputBuffer)) {
        self.writer.append_output(|output| {
            if !self.is_closed() {
                encode(output);
            }
        });
    }

    #[inline]
    fn encode_message(
        &self,
        output: &mut OutputBuffer,
        channel: u16,
        method: &ContentMethod<'_>,
        message: &Envelope,
    ) {
        method.encode(channel, &mut output.inline);
        encode_envelope_content(output, channel, message, self.frame_max);
    }
}

// Channel numbers come from AMQP frames, so each fits in a `u16`.
impl Sink for AmqpSink {
    fn send_deliveries(
        &self,
        channel: u32,
        recipient: Recipient<'_>,
        first_tag: u64,
        deliveries: &[Delivery],
    ) {
        self.append_output(|output| {
            for (delivery, tag) in deliveries.iter().zip(first_tag..) {
                let redelivered = delivery.redelivered;
                let route = Route(delivery.envelope.route());
                let method = match recipient {
                    Recipient::Consumer(consumer_tag) => {
                        ContentMethod::Deliver { consumer_tag, tag, redelivered, route }
                    }
                    Recipient::Get { remaining, .. } => ContentMethod::GetOk {
                        tag,
                        redelivered,
                        route,
                        remaining: saturate_to_u32(remaining),
                    },
                };
                self.encode_message(output, channel as u16, &method, &delivery.envelope);
            }
        });
    }

    fn send_confirm(&self, channel: u32, confirm: Confirm) {
        let encode_ack = |ids: Range<u64>, output: &mut Vec<u8>| {
            if !ids.is_empty() {
                Method::Ack { tag: ids.end - 1, multiple: ids.end - ids.start > 1 }
                    .encode(channel as u16, output);
            }
        };
        self.append(|output| {
            let mut next_id = confirm.ids.start;
            for &(tag, _) in &confirm.failures {
                encode_ack(next_id..tag, output);
                Method::Nack { tag, multiple: false, requeue: false }.encode(channel as u16, output);
                next_id = tag + 1;
            }
            encode_ack(next_id..confirm.ids.end, output);
        });
    }

    fn notify_consumer_cancelled(&self, channel: u32, consumer_tag: &str, _reason: &str) {
        if !self.supports_cancel {
            return;
        }
        let cancel = Method::Cancel { consumer_tag: consumer_tag.into(), no_wait: true };
        match &mut *self.deferred_cancels.lock() {
            Some(cancels) => cancels.push((channel as u16, cancel)),
            None => self.send_method(channel as u16, &cancel),
        }
    }

    fn max_properties_bytes(&self) -> usize {
        get_max_properties_bytes(self.frame_max)
    }

    fn notify_channel_failure(&self) {
        self.waker.notify();
    }

    fn notify_blocked(&self, reason: Option<&str>) {
        if self.supports_blocked {
            self.send_method(
                0,
                &reason.map_or(Method::Unblocked, |reason| Method::Blocked { reason: reason.into() }),
            );
        }
    }

    fn resume_publishing(&self) {
        self.waker.wake();
    }

    fn close(&self, reason: &str) {
        self.close_connection(ReplyCode::ConnectionForced.to_close_reason(reason, MethodId::default()));
        self.waker.stop();
    }

    fn flush(&self) {
        self.writer.flush();
    }

    #[inline]
    fn has_capacity(&self) -> bool {
        self.writer.has_capacity() && !self.is_closed()
    }
}

/// AMQP's message counts are 32 bits wide.
pub(super) fn saturate_to_u32(message_count: u64) -> u32 {
    message_count.try_into().unwrap_or(u32::MAX)
}
