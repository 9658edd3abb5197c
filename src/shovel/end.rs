//! What a shovel requires of its source and its destination.

use std::collections::VecDeque;

use rustix::event::PollFd;

use super::delivery_queue::SourceMessage;
use crate::model::{BindingSpec, ConsumeSpec, Envelope, Error, QueueSpec, Result};

/// A connection with one channel. The methods that declare, bind or check block for their reply.
pub(super) trait End {
    /// Returns the number of ready messages, or `Error::NotFound`, after which the end remains usable.
    fn count_messages(&mut self, queue: &str) -> Result<u64>;
    /// Returns the name, which the broker generates if it is empty.
    fn declare_queue(&mut self, queue: QueueSpec) -> Result<String>;
    fn check_exchange(&mut self, name: &str) -> Result<()>;
    /// Sends what is buffered and receives what has arrived, without blocking. Returns whether to call it again
    /// before waiting. It must be called every second, for heartbeats.
    fn poll(&mut self) -> Result<bool>;
    /// Returns the socket to wait for. An end without one wakes the worker instead.
    fn get_poll_fd(&self) -> Option<PollFd<'_>>;
    /// Blocks until the broker has processed the acks. Unacked messages return to their queue.
    fn close(self: Box<Self>) -> Result<()>;
}

pub(super) trait Source: End {
    fn bind_queue(&mut self, binding: BindingSpec) -> Result<()>;
    /// Whether `queue` is a stream of this broker, which can store the position under a consumer name.
    fn is_local_stream(&self, queue: &str) -> Result<bool>;
    fn start_consumer(&mut self, consumer: ConsumeSpec) -> Result<()>;
    fn take_message(&mut self) -> Option<SourceMessage>;
    /// The number of messages that have been received and not taken.
    fn buffered_count(&self) -> usize;
    /// Buffers an ack. With `multiple`, it covers every earlier tag too.
    fn ack(&mut self, tag: u64, multiple: bool);
}

pub(super) trait Destination: End {
    /// If `is_mandatory`, an unroutable message fails the end and is never confirmed.
    fn start_publisher(&mut self, is_mandatory: bool) -> Result<()>;
    /// Whether the broker implements `x-original-route`.
    fn supports_original_route(&self) -> bool;
    /// Buffers a publish of the properties and the body of `message`.
    fn publish(&mut self, exchange: &[u8], routing_key: &[u8], message: &Envelope) -> Result<()>;
    /// Valid after a failed `poll` too.
    fn confirms(&mut self) -> &mut Confirms;
    /// Why the broker blocks publishers, if it does.
    fn blocked_reason(&self) -> Option<&str>;
}

/// A connection that can be either end.
pub(super) trait Client: Source + Destination {}

impl<T: Source + Destination> Client for T {}

/// The outcomes of a destination's publishes, which are numbered from one.
#[derive(Default)]
pub(super) struct Confirms {
    /// Every publish up to this number is stored, unless it is in `refusals`.
    pub settled_count: u64,
    /// The numbers of refused publishes, ascending, each with its reason.
    pub refusals: VecDeque<(u64, String)>,
}

pub(super) fn build_unroutable_error(returned: &Envelope) -> Error {
    Error::Unroutable {
        exchange: String::from_utf8_lossy(returned.exchange()).into(),
        routing_key: String::from_utf8_lossy(returned.routing_key()).into(),
    }
}
