//! Buffers a consumer's deliveries between the transport, which appends batches, and the application.
//!
//! A message stays in the buffer until the application receives it, so a cancel knows exactly which
//! messages to release. The consumer's prefetch, if it has one, bounds the buffer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;
use std::{mem, ptr};

use parking_lot::{Condvar, Mutex};

use crate::client::once_slot::OnceSlot;
use crate::client::state::{AckMode, DeliveryBatch, EndReason, RawDelivery};

/// Runs application code. It owns handles, so it may be dropped only on an application or callback
/// thread, and never under a lock.
pub(crate) type Callback = Arc<dyn Fn(RawDelivery) + Send + Sync>;

pub(crate) struct DeliveryBuffer {
    pub channel: u32,
    pub consumer_tag: String,
    pub ack_mode: AckMode,
    pub(super) state: Mutex<BufferState>,
    /// Notified when the consumer ends, and when a callback returns after that.
    pub(super) state_changed: Condvar,
}

#[derive(Default)]
pub(super) struct BufferState {
    batches: VecDeque<DeliveryBatch>,
    /// Set and removed when a batch arrives or the consumer ends.
    signal: Option<Arc<OnceSlot<()>>>,
    pub end_reason: Option<EndReason>,
    pub callback: Option<Callback>,
    /// This buffer's jobs in the callback pool, whether queued or running.
    pub job_count: usize,
    pub running_callback_count: usize,
}

impl DeliveryBuffer {
    pub(super) fn new(
        channel: u32,
        consumer_tag: String,
        ack_mode: AckMode,
        callback: Option<Callback>,
    ) -> Self {
        let state = Mutex::new(BufferState { callback, ..BufferState::default() });
        Self { channel, consumer_tag, ack_mode, state, state_changed: Condvar::new() }
    }

    /// Appends `batch` and wakes the consumer. If it has a callback, calls `submit_jobs` with the
    /// message count instead.
    pub(super) fn push_batch(&self, batch: DeliveryBatch, submit_jobs: impl FnOnce(&mut BufferState, usize)) {
        let message_count = batch.remaining_count();
        let mut state = self.state.lock();
        state.batches.push_back(batch);
        if state.callback.is_some() {
            submit_jobs(&mut state, message_count);
        } else if let Some(signal) = state.signal.take() {
            drop(state);
            signal.set(());
        }
    }

    /// Returns the result of `pop`. If that is `None` and the consumer has ended, fails instead.
    #[inline]
    pub(super) fn try_pop<T>(
        &self,
        pop: impl FnOnce(&mut BufferState) -> Option<T>,
    ) -> Result<Option<T>, EndReason> {
        let mut state = self.state.lock();
        match pop(&mut state) {
            None => state.end_reason.clone().map_or(Ok(None), Err),
            popped => Ok(popped),
        }
    }

    /// Whether it has a delivery or has ended.
    pub(super) fn is_ready(&self) -> bool {
        self.state.lock().is_ready()
    }

    /// Sets `signal` once the buffer [is ready](Self::is_ready). It replaces any earlier signal.
    pub(super) fn register_signal(&self, signal: &Arc<OnceSlot<()>>) {
        let mut state = self.state.lock();
        if state.is_ready() {
            signal.set(());
        } else {
            state.signal = Some(Arc::clone(signal));
        }
    }

    /// Empties the buffer, unless it has the only copy of its messages because they need no ack.
    pub(super) fn discard_unsettled(&self) {
        if self.ack_mode != AckMode::None {
            self.state.lock().batches.clear();
        }
    }

    /// Empties the buffer, and returns the batches that the broker expects to be settled.
    pub(super) fn take_unsettled(&self) -> VecDeque<DeliveryBatch> {
        let batches = mem::take(&mut self.state.lock().batches);
        if self.ack_mode == AckMode::None { VecDeque::new() } else { batches }
    }

    /// Records that no more deliveries will arrive. The first `reason` takes precedence.
    pub(super) fn set_ended(&self, reason: EndReason) {
        let mut state = self.state.lock();
        state.end_reason.get_or_insert(reason);
        if let Some(signal) = state.signal.take() {
            signal.set(());
        }
        drop(state);
        self.state_changed.notify_all();
    }

    /// Blocks until the consumer has ended, the buffer is empty and no callback is running. Returns
    /// `None` if `deadline` passes first.
    pub fn wait_until_finished(&self, deadline: Instant) -> Option<EndReason> {
        let mut state = self.state.lock();
        self.state_changed.wait_while_until(&mut state, |state| !state.is_finished(), deadline);
        if state.is_finished() { state.end_reason.clone() } else { None }
    }

    /// Removes the callback, and drops it after unlocking.
    pub fn drop_callback(&self) {
        let callback = self.state.lock().callback.take();
        drop(callback);
    }
}

/// Compares by identity, because a consumer tag can be reused.
impl PartialEq for DeliveryBuffer {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl BufferState {
    #[inline]
    pub fn pop_delivery(&mut self) -> Option<RawDelivery> {
        loop {
            let batch = self.batches.front_mut()?;
            let delivery = batch.next();
            if batch.remaining_count() == 0 {
                self.batches.pop_front();
            }
            if delivery.is_some() {
                return delivery;
            }
        }
    }

    /// Removes up to `max_count` deliveries. Returns `None` if there is none.
    pub fn pop_deliveries(&mut self, max_count: usize) -> Option<Vec<RawDelivery>> {
        let mut deliveries = Vec::new();
        while deliveries.len() < max_count
            && let Some(batch) = self.batches.front_mut()
        {
            let count = batch.remaining_count().min(max_count - deliveries.len());
            deliveries.reserve(count);
            deliveries.extend(batch.take(count));
            self.batches.pop_front_if(|batch| batch.remaining_count() == 0);
        }
        (!deliveries.is_empty()).then_some(deliveries)
    }

    fn is_ready(&self) -> bool {
        !self.batches.is_empty() || self.end_reason.is_some()
    }

    fn is_finished(&self) -> bool {
        self.end_reason.is_some() && self.running_callback_count == 0 && self.batches.is_empty()
    }
}
