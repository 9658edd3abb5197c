//! Publishing: encodes each message once, waits for credit, and waits for confirms.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use uuid::Uuid;

use super::deadline::deadline_after;
use super::inner::{ConnectionInner, DriverGuard};
use super::transactions::abort_transaction;
use crate::client::once_slot::OnceSlot;
use crate::client::state::{BatchOutcomes, ConfirmMode, PendingConfirm, Phase, PublishOptions};
use crate::model::{Envelope, EnvelopeArena, Error, Message, Result};
use crate::wire::{self, EMPTY, RequestKind};

thread_local! {
    static ARENA: RefCell<EnvelopeArena> = RefCell::default();
}

pub(crate) struct PublishRequest<'a> {
    pub channel: u32,
    pub exchange: &'a str,
    pub routing_key: &'a [u8],
    pub message: &'a Message,
    /// The `message_id` to encode if `message` has none.
    pub generated_id: Option<Uuid>,
    pub allow_unroutable: bool,
    /// Whether a pipelined or unconfirmed message waits for a later flush.
    pub is_buffered: bool,
    pub timeout: Duration,
}

/// Publishes a message and blocks until its confirm arrives.
pub(crate) fn publish_and_wait(connection: &ConnectionInner, request: &PublishRequest<'_>) -> Result<()> {
    let deadline = deadline_after(request.timeout);
    let QueuedMessage { guard, confirm, .. } =
        queue_message(connection, request, ConfirmMode::Blocking, || deadline)?;
    connection.flush(guard);
    wait_for_confirm(connection, &confirm.expect("a blocking publish has a confirm"), deadline)
}

/// Queues a message, and has it sent. Blocks only for credit or for a reconnection.
#[inline]
pub(crate) fn start_publish(
    connection: &ConnectionInner,
    request: &PublishRequest<'_>,
) -> Result<PendingConfirm> {
    let confirm = send_message(connection, request, ConfirmMode::Pipelined)?;
    Ok(confirm.expect("a pipelined publish has a confirm"))
}

/// As [`start_publish`], without a confirm.
#[inline]
pub(crate) fn publish_unconfirmed(connection: &ConnectionInner, request: &PublishRequest<'_>) -> Result<()> {
    send_message(connection, request, ConfirmMode::Unconfirmed).map(drop)
}

pub(crate) fn wait_for_confirm(
    connection: &ConnectionInner,
    confirm: &PendingConfirm,
    deadline: Instant,
) -> Result<()> {
    wait_for_batch(connection, &confirm.slot, deadline)?.get_outcome(confirm.sequence)
}

/// Blocks until all of the channel's publishes have outcomes, and returns the first failure that no caller
/// waited for.
pub(crate) fn wait_for_all_confirms(
    connection: &ConnectionInner,
    channel: u32,
    timeout: Duration,
) -> Result<()> {
    let deadline = deadline_after(timeout);
    let mut guard = connection.lock();
    let confirms = &guard.state.get_channel(channel)?.confirms;
    let last_slot = confirms.get_last_slot();
    if let Some(sequence) = confirms.get_last_unverified_sequence() {
        // The response follows the channel's earlier publishes. A failure among those precedes it, or is sent
        // with the confirm for `last_slot`.
        let epoch = guard.state.epoch();
        let response = connection.send_and_wait(guard, channel, RequestKind::Ping(EMPTY), deadline);
        guard = connection.lock();
        if guard.state.epoch() == epoch {
            response.map_err(|cause| Error::OutcomeUnknown(cause.to_string()))?;
            guard.state.get_channel(channel)?.confirms.mark_verified(sequence);
        }
    }
    connection.flush(guard);
    if let Some(slot) = last_slot {
        wait_for_batch(connection, &slot, deadline)?;
    }
    connection.lock().state.get_channel(channel)?.confirms.take_failure()
}

fn wait_for_batch<'a>(
    connection: &ConnectionInner,
    slot: &'a Arc<OnceSlot<BatchOutcomes>>,
    deadline: Instant,
) -> Result<&'a BatchOutcomes> {
    let outcomes = connection.wait_for_slot(slot, deadline);
    outcomes.ok_or_else(|| Error::OutcomeUnknown("timed out waiting for its confirm".into()))
}

#[inline]
fn send_message(
    connection: &ConnectionInner,
    request: &PublishRequest<'_>,
    confirm_mode: ConfirmMode,
) -> Result<Option<PendingConfirm>> {
    let QueuedMessage { guard, confirm, cost } =
        queue_message(connection, request, confirm_mode, || deadline_after(request.timeout))?;
    if request.is_buffered {
        connection.flush_if_full(guard, cost as usize);
    } else {
        connection.flush_or_schedule(guard, cost as usize);
    }
    Ok(confirm)
}

struct QueuedMessage<'a> {
    guard: DriverGuard<'a>,
    confirm: Option<PendingConfirm>,
    /// The credit that its envelope consumed.
    cost: u64,
}

/// A failure aborts the channel's transaction. `get_deadline` is called only if the message must wait, so the
/// fast path reads no clock.
#[inline]
fn queue_message<'a>(
    connection: &'a ConnectionInner,
    request: &PublishRequest<'_>,
    confirm_mode: ConfirmMode,
    get_deadline: impl FnOnce() -> Instant,
) -> Result<QueuedMessage<'a>> {
    let result = encode_envelope(request).and_then(|envelope| {
        let cost = wire::envelope_cost(envelope.as_bytes());
        let mut guard = connection.lock();
        guard.state.check_message_size(&envelope)?;
        if !guard.state.can_publish() {
            wait_for_credit(connection, &mut guard, request.channel, get_deadline())?;
        }
        let options = PublishOptions { allow_unroutable: request.allow_unroutable, confirm_mode };
        let confirm = guard.state.queue_publish(request.channel, envelope, options)?;
        Ok(QueuedMessage { guard, confirm, cost })
    });
    result.inspect_err(|error| abort_transaction(connection, request.channel, error))
}

#[inline]
fn encode_envelope(request: &PublishRequest<'_>) -> Result<Envelope> {
    let mut id_buffer = Uuid::encode_buffer();
    let default_id = request.generated_id.map(|id| id.hyphenated().encode_lower(&mut id_buffer).as_bytes());
    ARENA.with_borrow_mut(|arena| {
        arena.encode_message(request.exchange.as_bytes(), request.routing_key, request.message, default_id)
    })
}

#[cold]
fn wait_for_credit(
    connection: &ConnectionInner,
    guard: &mut DriverGuard<'_>,
    channel: u32,
    deadline: Instant,
) -> Result<()> {
    while !guard.state.can_publish() && !matches!(guard.state.phase(), Phase::Closed(_)) {
        let signal = guard.get_credit_signal();
        let has_timed_out = MutexGuard::unlocked(guard, || {
            // The broker returns no credit for buffered messages.
            connection.flush(connection.lock());
            connection.wait_for_slot(&signal, deadline).is_none()
        });
        if has_timed_out {
            break;
        }
    }
    let state = &guard.state;
    state.check_open(channel)?;
    if state.can_publish() {
        return Ok(());
    }
    let condition = match (state.phase(), state.blocked_reason()) {
        (Phase::Reconnecting(cause), _) => format!("to reconnect: {cause}"),
        (_, Some(reason)) => format!("for the broker, which has blocked publishing: {reason}"),
        (_, None) => "for publish credit from the broker".into(),
    };
    Err(Error::Timeout(format!("before sending the message, waiting {condition}")))
}
