//! Starts consumers, and receives deliveries.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use uuid::Uuid;

use super::closing::discard_consumer;
use super::deadline::deadline_after;
use super::delivery_buffer::{BufferState, Callback, DeliveryBuffer};
use super::inner::ConnectionInner;
use crate::client::once_slot::OnceSlot;
use crate::client::state::{AckMode, DeliveryBatch, EndReason, RawDelivery, build_consume_request};
use crate::model::{ConsumeSpec, Result, StreamOffset, argument};
use crate::wire::{RequestKind, ResponseKind, pb};

/// Blocks until the broker has started the consumer, and returns its buffer. With a `callback`, pass the
/// buffer to [`end_subscription`] once it has ended.
pub(crate) fn start_consumer(
    connection: &ConnectionInner,
    channel: u32,
    mut spec: ConsumeSpec,
    ack_mode: AckMode,
    callback: Option<Callback>,
    timeout: Duration,
) -> Result<Arc<DeliveryBuffer>> {
    // The client generates the tag, because the buffer must be registered before the first delivery.
    if spec.tag.is_empty() {
        spec.tag = format!("hutch.ctag-{}", Uuid::new_v4().simple());
    }
    let deadline = deadline_after(timeout);
    let request = build_consume_request(&spec, ack_mode)?;
    let has_callback = callback.is_some();
    let buffer = Arc::new(DeliveryBuffer::new(channel, spec.tag.clone(), ack_mode, callback));

    let mut guard = connection.lock_when_open(channel, deadline)?;
    guard.state.add_consumer(channel, resolve_start_interval(spec), Arc::clone(&buffer))?;
    if let Err(error) = connection.send_and_wait(guard, channel, request, deadline) {
        // After a timeout the broker may still start the consumer.
        let mut guard = connection.lock();
        discard_consumer(&mut guard.state, &buffer);
        connection.schedule_flush(guard);
        buffer.drop_callback();
        return Err(error);
    }
    if has_callback {
        connection.reader_lease.add_subscription();
    }
    Ok(buffer)
}

/// Replaces a start interval with the time that it means now, so that a restart before the first delivery
/// skips no message.
fn resolve_start_interval(spec: ConsumeSpec) -> ConsumeSpec {
    match spec.arguments.get(argument::STREAM_OFFSET).and_then(StreamOffset::from_value) {
        Some(StreamOffset::Interval(interval)) => {
            let start_time = SystemTime::now().checked_sub(interval).unwrap_or(UNIX_EPOCH);
            spec.offset(StreamOffset::Timestamp(start_time.max(UNIX_EPOCH)))
        }
        _ => spec,
    }
}

/// Drops the callback of a consumer that has ended. Call it once.
pub(crate) fn end_subscription(connection: &ConnectionInner, buffer: &DeliveryBuffer) {
    connection.reader_lease.remove_subscription();
    buffer.drop_callback();
}

/// Returns the next delivery in `buffer`, blocking up to `timeout` if it is empty.
#[inline]
pub(crate) fn receive_delivery(
    connection: &ConnectionInner,
    buffer: &DeliveryBuffer,
    timeout: Duration,
) -> Result<Option<RawDelivery>, EndReason> {
    pop_or_wait(connection, buffer, timeout, BufferState::pop_delivery)
}

/// As [`receive_delivery`], but returns up to `max_count` deliveries.
pub(crate) fn receive_deliveries(
    connection: &ConnectionInner,
    buffer: &DeliveryBuffer,
    max_count: usize,
    timeout: Duration,
) -> Result<Vec<RawDelivery>, EndReason> {
    if max_count == 0 {
        return Ok(Vec::new());
    }
    let deliveries = pop_or_wait(connection, buffer, timeout, |state| state.pop_deliveries(max_count))?;
    Ok(deliveries.unwrap_or_default())
}

/// Blocks up to `timeout` until one of `buffers` has a delivery or has ended. Returns the indexes of all such.
pub(crate) fn select_ready_buffers(
    connection: &ConnectionInner,
    buffers: &[&DeliveryBuffer],
    timeout: Duration,
) -> Vec<usize> {
    let list_ready = || {
        let indexes: Vec<_> = (0..buffers.len()).filter(|&index| buffers[index].is_ready()).collect();
        Ok::<_, Infallible>((!indexes.is_empty()).then_some(indexes))
    };
    let Ok(indexes) = retry_after_input(connection, buffers, timeout, list_ready);
    indexes.unwrap_or_default()
}

#[inline]
fn pop_or_wait<T>(
    connection: &ConnectionInner,
    buffer: &DeliveryBuffer,
    timeout: Duration,
    pop: impl Fn(&mut BufferState) -> Option<T>,
) -> Result<Option<T>, EndReason> {
    retry_after_input(connection, &[buffer], timeout, || buffer.try_pop(&pop))
}

/// Calls `attempt` until it returns a value or fails, and waits for one of `buffers` between calls. Returns
/// `None` after `timeout`.
#[inline]
fn retry_after_input<T, E>(
    connection: &ConnectionInner,
    buffers: &[&DeliveryBuffer],
    timeout: Duration,
    attempt: impl Fn() -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    if let Some(value) = attempt()? {
        return Ok(Some(value));
    }
    // The broker may need the queued acks before the prefetch lets it deliver more.
    connection.flush(connection.lock());
    if timeout.is_zero() {
        connection.poll_input();
        return attempt();
    }
    let deadline = deadline_after(timeout);
    loop {
        let signal = Arc::new(OnceSlot::new());
        for buffer in buffers {
            buffer.register_signal(&signal);
        }
        let has_timed_out = connection.wait_for_slot(&signal, deadline).is_none();
        let value = attempt()?;
        if value.is_some() || has_timed_out {
            return Ok(value);
        }
    }
}

/// Fetches one message from `queue` with a `get` request.
pub(crate) fn fetch_delivery(
    connection: &ConnectionInner,
    channel: u32,
    queue: &str,
    timeout: Duration,
) -> Result<Option<RawDelivery>> {
    let deadline = deadline_after(timeout);
    let guard = connection.lock_when_open(channel, deadline)?;
    let epoch = guard.state.epoch();
    let request = RequestKind::Get(pb::Get { queue: queue.into(), auto_ack: false });
    match connection.send_and_wait(guard, channel, request, deadline)? {
        ResponseKind::Deliver(deliver) => Ok(DeliveryBatch::new(deliver, epoch).next()),
        _ => Ok(None),
    }
}
