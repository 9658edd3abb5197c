//! Commits and rolls back a channel's transaction.

use std::time::{Duration, Instant};

use super::deadline::deadline_after;
use super::inner::{ConnectionInner, DriverGuard};
use crate::client::state::Transaction;
use crate::model::{Envelope, Error, Result};
use crate::wire::{EMPTY, RequestKind, ResponsePayload};

pub(crate) fn commit_transaction(
    connection: &ConnectionInner,
    channel: u32,
    timeout: Duration,
) -> Result<()> {
    let deadline = deadline_after(timeout);
    let mut guard = connection.lock_when_open(channel, deadline)?;
    let mut transaction = guard.state.take_transaction(channel)?;
    if let Some(failure) = transaction.failure.take() {
        send_rollback(connection, guard, channel, transaction, deadline)?;
        return Err(failure);
    }
    let epoch = guard.state.epoch();
    let response = connection.send_and_wait(guard, channel, RequestKind::Commit(EMPTY), deadline);
    match response.and_then(Vec::<Envelope>::from_response) {
        Ok(unroutable) => {
            connection.lock().state.record_commit(channel, epoch, transaction);
            match unroutable.first() {
                None => Ok(()),
                Some(envelope) => Err(Error::Unroutable {
                    exchange: String::from_utf8_lossy(envelope.exchange()).into_owned(),
                    routing_key: String::from_utf8_lossy(envelope.routing_key()).into_owned(),
                }),
            }
        }
        Err(cause @ (Error::Timeout(_) | Error::Io(_) | Error::Closed(_) | Error::Storage(_))) => {
            Err(Error::OutcomeUnknown(cause.to_string()))
        }
        Err(rejection) => {
            let guard = connection.lock();
            if guard.state.check_delivery(channel, epoch).is_ok() {
                send_rollback(connection, guard, channel, transaction, deadline)?;
            }
            Err(rejection)
        }
    }
}

pub(crate) fn roll_back_transaction(
    connection: &ConnectionInner,
    channel: u32,
    timeout: Duration,
) -> Result<()> {
    let deadline = deadline_after(timeout);
    let mut guard = connection.lock_when_open(channel, deadline)?;
    let transaction = guard.state.take_transaction(channel)?;
    send_rollback(connection, guard, channel, transaction, deadline)
}

/// Aborts the channel's transaction, if it has one, after a publish that failed before it was sent.
#[cold]
pub(super) fn abort_transaction(connection: &ConnectionInner, channel: u32, error: &Error) {
    let mut guard = connection.lock();
    if let Ok(channel) = guard.state.get_channel(channel)
        && let Some(transaction) = &mut channel.transaction
    {
        transaction.abort(error.clone());
    }
}

/// Rolls `transaction` back, and commits the requeue of the deliveries that it settled.
fn send_rollback(
    connection: &ConnectionInner,
    mut guard: DriverGuard<'_>,
    channel: u32,
    transaction: Transaction,
    deadline: Instant,
) -> Result<()> {
    guard.state.queue_rollback(channel, transaction)?;
    connection.send_and_wait(guard, channel, RequestKind::Commit(EMPTY), deadline)?;
    Ok(())
}
