//! What the state machine records about a consumer.

use super::stream_position::StreamPosition;
use crate::model::{ConsumeSpec, Error, Result, StreamOffset, argument};
use crate::wire::{RequestKind, Wire};

pub(crate) struct ConsumerState<B> {
    /// Used to restart the consumer after a reconnection.
    pub spec: ConsumeSpec,
    pub buffer: B,
    /// `Some` from when the broker starts it on a stream until the transport is lost.
    pub(super) stream_position: Option<StreamPosition>,
}

impl<B> ConsumerState<B> {
    /// Makes a stream's consumer restart at the first offset that it has not processed. For a named consumer,
    /// the broker's stored offset takes precedence.
    pub(super) fn handle_disconnect(&mut self) {
        if let Some(offset) = self.stream_position.take().and_then(|position| position.get_resume_offset()) {
            self.spec.arguments.insert(argument::STREAM_OFFSET, StreamOffset::Offset(offset).to_value());
        }
    }
}

/// How a consumer's deliveries are acked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AckMode {
    /// The application settles each delivery.
    Manual,
    /// The client acks each delivery as it passes it to the application, so that the prefetch still
    /// bounds the buffer.
    Automatic,
    /// No ack is sent: the broker removes each message as it sends it. Direct replies require this.
    None,
}

impl AckMode {
    pub fn from_spec(spec: &ConsumeSpec) -> Self {
        if !spec.auto_ack {
            Self::Manual
        } else if spec.queue == ConsumeSpec::DIRECT_REPLY_TO {
            Self::None
        } else {
            Self::Automatic
        }
    }
}

/// Why a consumer receives no more deliveries.
#[derive(Clone)]
pub(crate) enum EndReason {
    /// The application cancelled the consumer, or closed its channel or connection.
    Requested,
    Failed(Error),
}

pub(crate) fn build_consume_request(spec: &ConsumeSpec, ack_mode: AckMode) -> Result<RequestKind> {
    let auto_ack = ack_mode == AckMode::None;
    Ok(RequestKind::Consume(ConsumeSpec { auto_ack, ..spec.clone() }.into_wire()?))
}
