//! Moves messages between queues: dead letters, messages whose delay has elapsed, and redrives.
//!
//! The removal of a message and the enqueueing of its copies are journalled atomically, so after a
//! crash the message is either in its source or in its targets.

mod dead_letter;
mod message_mover;
mod move_batch;
mod queue_deleter;
mod rerouter;
mod wait_graph;

pub(super) use self::message_mover::MessageMover;
pub(super) use self::queue_deleter::{QueueDeleter, run_after_dead_letters};
pub(super) use self::rerouter::Rerouter;
