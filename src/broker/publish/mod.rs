//! Publishing. Each message of a batch is validated and routed. Then the batch is enqueued
//! under one lock of each target queue, and journalled atomically.

mod enqueue;
mod headers;
mod original_route;
mod outcome;
mod publisher;
mod routed_batch;
mod router;

pub(super) use self::enqueue::{enqueue_routed, update_queues};
pub(super) use self::outcome::FULL_INDEX_REASON;
pub(crate) use self::outcome::{PublishOptions, PublishOutcome};
pub(super) use self::publisher::{PublishContext, Publisher};
pub(super) use self::routed_batch::{MAX_BATCH_COPY_BYTES, RoutedBatch, RoutedMessage, estimate_copy_bytes};
