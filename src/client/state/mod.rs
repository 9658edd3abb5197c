//! The client's side of the native protocol, as a state machine.
//!
//! Nothing here performs I/O, blocks, reads a clock or wakes a thread. See [`ClientState`] for the
//! call order.

mod channel;
mod client_state;
mod confirms;
mod consumer;
mod delivery_batch;
mod effect;
mod request_queue;
mod stream_position;
#[cfg(test)]
mod tests;
mod topology;
mod transaction;

pub(crate) use channel::PublishOptions;
pub(crate) use client_state::{AfterDisconnect, ClientState, Phase};
pub(crate) use confirms::{BatchOutcomes, ConfirmMode, PendingConfirm};
pub(crate) use consumer::{AckMode, EndReason, build_consume_request};
pub(crate) use delivery_batch::{DeliveryBatch, RawDelivery};
pub(crate) use effect::Effect;
pub(crate) use stream_position::read_stream_offset;
pub(crate) use topology::RecordedTopology;
pub(crate) use transaction::Transaction;
