//! Opens and configures channels.

use std::time::Duration;

use super::deadline::deadline_after;
use super::inner::ConnectionInner;
use crate::client::state::EndReason;
use crate::model::Result;
use crate::wire::{EMPTY, RequestKind};

/// Blocks until the broker has opened a new channel, and returns its number.
pub(crate) fn open_channel(connection: &ConnectionInner, timeout: Duration) -> Result<u32> {
    let deadline = deadline_after(timeout);
    let mut guard = connection.lock_when_open(0, deadline)?;
    let number = guard.state.add_channel()?;
    if let Err(error) = connection.send_and_wait(guard, number, RequestKind::OpenChannel(EMPTY), deadline) {
        // After a timeout the broker may still open the channel.
        let mut guard = connection.lock();
        guard.state.remove_channel(number, &EndReason::Requested);
        connection.apply_effects(&mut guard);
        guard.state.queue_one_way(number, RequestKind::CloseChannel(EMPTY));
        connection.schedule_flush(guard);
        return Err(error);
    }
    Ok(number)
}

/// Sets the prefetch of the channel's current consumers, and records it for recovery.
pub(crate) fn set_prefetch(
    connection: &ConnectionInner,
    channel: u32,
    prefetch: u32,
    timeout: Duration,
) -> Result<()> {
    let deadline = deadline_after(timeout);
    let mut guard = connection.lock_when_open(channel, deadline)?;
    guard.state.get_channel(channel)?.set_consumer_prefetch(prefetch);
    connection.send_and_wait(guard, channel, RequestKind::SetPrefetch(prefetch), deadline)?;
    Ok(())
}

/// Sets the channel-wide prefetch, and records it for recovery.
pub(crate) fn set_shared_prefetch(
    connection: &ConnectionInner,
    channel: u32,
    prefetch: u32,
    timeout: Duration,
) -> Result<()> {
    let deadline = deadline_after(timeout);
    let mut guard = connection.lock_when_open(channel, deadline)?;
    guard.state.get_channel(channel)?.shared_prefetch = Some(prefetch);
    connection.send_and_wait(guard, channel, RequestKind::SetSharedPrefetch(prefetch), deadline)?;
    Ok(())
}

pub(crate) fn select_transactions(
    connection: &ConnectionInner,
    channel: u32,
    timeout: Duration,
) -> Result<()> {
    connection.call::<()>(channel, RequestKind::SelectTransactions(EMPTY), timeout)?;
    connection.lock().state.get_channel(channel)?.transaction.get_or_insert_default();
    Ok(())
}
