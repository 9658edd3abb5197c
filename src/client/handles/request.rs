//! Request and reply in one call, on direct reply-to.

use std::time::{Duration, Instant};

use uuid::Uuid;

use super::channel::Channel;
use super::consumer::Consumer;
use super::delivery::Delivery;
use crate::model::{ConsumeSpec, Error, Message, Result};

/// A channel and its consumer of replies. It has one request at a time.
pub(super) struct Requester {
    channel: Channel,
    replies: Consumer,
}

impl Requester {
    pub fn start(channel: Channel) -> Result<Self> {
        Ok(Self { replies: channel.consume(ConsumeSpec::direct_replies())?, channel })
    }

    /// Publishes `request`, and blocks until its reply arrives or `timeout` has elapsed since `started_at`.
    pub fn send_request(
        &mut self,
        exchange: &str,
        routing_key: &[u8],
        request: Message,
        started_at: Instant,
        timeout: Duration,
    ) -> Result<Message> {
        let get_remaining = || timeout.saturating_sub(started_at.elapsed());
        let mut request = request.reply_to(ConsumeSpec::DIRECT_REPLY_TO);
        let correlation_id = request
            .properties
            .correlation_id
            .get_or_insert_with(|| Uuid::new_v4().to_string().into())
            .clone();
        self.channel.with_timeout(get_remaining()).publish(exchange, routing_key, request)?;
        while let Some(reply) = self.replies.next_timeout(get_remaining())? {
            // Any other is a late or repeated reply to an earlier request.
            if reply.correlation_id().as_ref() == Some(&correlation_id) {
                return Ok(reply.to_message());
            }
        }
        Err(Error::Timeout(format!(
            "after {timeout:?} waiting for a reply with the correlation_id {correlation_id:?}"
        )))
    }
}

/// Replying.
impl Channel {
    /// Publishes `reply` to the `reply_to` of `request`, with its `correlation_id`. It does not settle `request`.
    ///
    /// `Ok` does not mean that the requester still waits. It fails with [`Error::Invalid`] if there is no `reply_to`.
    pub fn reply(&self, request: &Delivery, mut reply: Message) -> Result<()> {
        let reply_to = request
            .reply_to()
            .ok_or_else(|| Error::Invalid("the request has no reply_to property".into()))?;
        reply.properties.correlation_id = request.correlation_id();
        self.allow_unroutable().publish("", reply_to, reply)
    }
}
