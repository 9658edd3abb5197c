//! Cancels consumers and closes channels and connections. No ack is lost, and no message that the
//! application never received is marked redelivered.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::callback_pool::is_callback_thread;
use super::deadline::deadline_after;
use super::delivery_buffer::DeliveryBuffer;
use super::inner::{ConnectionInner, DriverGuard, State};
use crate::client::state::{AckMode, AfterDisconnect, EndReason, Phase};
use crate::model::{Error, Result};
use crate::wire::{EMPTY, RequestKind};

/// What is being closed.
enum Scope {
    Connection,
    Channel(u32),
}

/// Cancels a consumer, and blocks until its buffered messages are back in their queue.
pub(crate) fn cancel_consumer(
    connection: &ConnectionInner,
    buffer: &Arc<DeliveryBuffer>,
    timeout: Duration,
) -> Result<()> {
    let deadline = deadline_after(timeout);
    let mut guard = connection.lock();
    let was_registered = pause_consumer(&mut guard.state, buffer);
    if !was_registered {
        connection.flush(guard);
        return Ok(());
    }
    // The ping's response follows the last delivery, so the cancel follows that delivery's release.
    let ping_result = call_if_open(connection, guard, 0, RequestKind::Ping(EMPTY), deadline);
    let cancel = RequestKind::Cancel(buffer.consumer_tag.clone());
    let cancel_result = call_if_open(connection, connection.lock(), buffer.channel, cancel, deadline);
    if cancel_result.is_ok()
        && let Ok(channel) = connection.lock().state.get_channel(buffer.channel)
    {
        channel.paused_tags_without_acks.remove(&buffer.consumer_tag);
    }
    match ping_result.and(cancel_result) {
        Err(error @ Error::Timeout(_)) => Err(error),
        // A lost connection has ended the consumer too.
        _ => Ok(()),
    }
}

pub(crate) fn close_channel(connection: &ConnectionInner, number: u32, timeout: Duration) -> Result<()> {
    let deadline = deadline_after(timeout);
    let stop_result = stop_consumers(connection, Scope::Channel(number), deadline);
    let mut guard = connection.lock();
    match guard.state.get_channel(number) {
        Ok(channel) if !channel.is_closing => channel.is_closing = true,
        _ => return stop_result,
    }
    let precondition = match guard.state.phase() {
        Phase::Reconnecting(cause) | Phase::Closed(cause) if !guard.is_close_requested => Err(cause.clone()),
        _ => Ok(()),
    };
    let close_result = call_if_open(connection, guard, number, RequestKind::CloseChannel(EMPTY), deadline);
    let mut guard = connection.lock();
    guard.state.remove_channel(number, &EndReason::Requested);
    connection.apply_effects(&mut guard);
    stop_result.and(precondition).and(close_result)
}

/// Closes the connection and lets its threads exit. Does not join them.
pub(crate) fn close_connection(connection: &ConnectionInner, timeout: Duration) -> Result<()> {
    let was_close_requested = mem::replace(&mut connection.lock().is_close_requested, true);
    if was_close_requested {
        return Ok(());
    }
    let deadline = deadline_after(timeout);
    let cause = Error::Closed("the connection was closed".into());
    let stop_result = stop_consumers(connection, Scope::Connection, deadline);
    let close_result = send_close(connection, &cause, deadline);
    connection.handle_disconnect(&cause, AfterDisconnect::Close);
    connection.stop_pools();
    stop_result.and(close_result)
}

/// Blocks until an ended consumer's callbacks have returned. Returns immediately on a callback thread.
pub(crate) fn wait_for_callbacks(buffer: &DeliveryBuffer, deadline: Instant) -> Result<()> {
    if is_callback_thread() || buffer.wait_until_finished(deadline).is_some() {
        return Ok(());
    }
    Err(Error::Timeout(format!("waiting for a callback of consumer {:?} to return", buffer.consumer_tag)))
}

/// Queues the cancel of a consumer that failed to start or to restart. Does not block.
pub(super) fn discard_consumer(state: &mut State, buffer: &Arc<DeliveryBuffer>) {
    let was_registered = pause_consumer(state, buffer);
    if was_registered {
        state.queue_one_way(buffer.channel, RequestKind::Cancel(buffer.consumer_tag.clone()));
    }
}

/// Pauses a consumer, queues the release of its buffered messages and ends its buffer. Returns
/// whether it was still registered.
fn pause_consumer(state: &mut State, buffer: &Arc<DeliveryBuffer>) -> bool {
    let was_registered = state.pause_consumer(buffer.channel, &buffer.consumer_tag, buffer);
    if was_registered
        && buffer.ack_mode == AckMode::None
        && let Ok(channel) = state.get_channel(buffer.channel)
    {
        channel.paused_tags_without_acks.insert(buffer.consumer_tag.clone());
    }
    for batch in buffer.take_unsettled() {
        state.queue_release(buffer.channel, &batch);
    }
    buffer.set_ended(EndReason::Requested);
    was_registered
}

/// Pauses the consumers in `scope`, and waits for their running callbacks.
fn stop_consumers(connection: &ConnectionInner, scope: Scope, deadline: Instant) -> Result<()> {
    let mut guard = connection.lock();
    let buffers = match scope {
        Scope::Connection => guard.state.list_buffers(),
        Scope::Channel(number) => {
            guard.state.get_channel(number).map(|channel| channel.list_buffers()).unwrap_or_default()
        }
    };
    for buffer in &buffers {
        pause_consumer(&mut guard.state, buffer);
    }
    // `buffers.is_empty()` is not sufficient: a cancel on another thread may have releases to come.
    if !guard.state.has_paused_consumer() {
        return Ok(());
    }
    // If this fails, the close request that follows fails too and reports the error.
    let _ = call_if_open(connection, guard, 0, RequestKind::Ping(EMPTY), deadline);
    for buffer in &buffers {
        wait_for_callbacks(buffer, deadline)?;
    }
    Ok(())
}

fn send_close(connection: &ConnectionInner, cause: &Error, deadline: Instant) -> Result<()> {
    let mut guard = connection.lock();
    if let Phase::Reconnecting(error) | Phase::Closed(error) = guard.state.phase() {
        return Err(error.clone());
    }
    guard.state.set_closed(cause.clone());
    connection.apply_effects(&mut guard);
    connection.send_and_wait(guard, 0, RequestKind::Close(EMPTY), deadline)?;
    Ok(())
}

/// Makes a call if the connection is open. Otherwise sends the request one-way, instead of waiting
/// for a reconnection.
fn call_if_open(
    connection: &ConnectionInner,
    mut guard: DriverGuard<'_>,
    channel: u32,
    kind: RequestKind,
    deadline: Instant,
) -> Result<()> {
    if matches!(guard.state.phase(), Phase::Open) {
        connection.send_and_wait(guard, channel, kind, deadline)?;
    } else {
        guard.state.queue_one_way(channel, kind);
        connection.flush(guard);
    }
    Ok(())
}
