//! Tracks a channel's unconfirmed publishes. All messages of a batch share one outcome slot, so a
//! publish allocates nothing for its receipt.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::client::once_slot::OnceSlot;
use crate::model::{Error, Result};
use crate::wire::pb;

/// How a publisher learns the outcome of its message.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ConfirmMode {
    /// It waits for the confirm, so it always sees a failure.
    Blocking,
    /// It may drop its receipt, so the first failure is also kept for `wait_for_confirms`.
    Pipelined,
    /// The broker reports only a failure, the first of which is kept for `wait_for_confirms`.
    Unconfirmed,
}

/// Where the outcome of one publish will be stored.
pub(crate) struct PendingConfirm {
    pub slot: Arc<OnceSlot<BatchOutcomes>>,
    /// The message's sequence number on its channel, from 1.
    pub sequence: u64,
}

pub(crate) struct BatchOutcomes {
    /// Sorted by sequence number.
    failures: Vec<(u64, Error)>,
    /// The sorted sequence numbers of the messages that were dropped as duplicates.
    duplicates: Vec<u64>,
    /// The outcome of every message that is not in `failures`.
    default_outcome: Result<()>,
}

impl BatchOutcomes {
    #[inline]
    pub fn get_outcome(&self, sequence: u64) -> Result<()> {
        match self.failures.binary_search_by_key(&sequence, |(failed_sequence, _)| *failed_sequence) {
            Ok(index) => Err(self.failures[index].1.clone()),
            Err(_) => self.default_outcome.clone(),
        }
    }

    #[inline]
    pub fn is_duplicate(&self, sequence: u64) -> bool {
        self.default_outcome.is_ok() && self.duplicates.binary_search(&sequence).is_ok()
    }
}

/// Outcomes that the driver must store in `slot`.
pub(crate) struct ResolvedBatch {
    pub slot: Arc<OnceSlot<BatchOutcomes>>,
    pub outcomes: BatchOutcomes,
}

struct UnconfirmedBatch {
    slot: Arc<OnceSlot<BatchOutcomes>>,
    first_sequence: u64,
    last_sequence: u64,
    mode: ConfirmMode,
    failures: Vec<(u64, Error)>,
    duplicates: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct ConfirmTracker {
    /// Oldest first.
    batches: VecDeque<UnconfirmedBatch>,
    /// The sequence number of the latest publish.
    last_sequence: u64,
    /// The latest [`ConfirmMode::Unconfirmed`] publish, until the broker is known to have processed it.
    last_unverified_sequence: Option<u64>,
    /// The first failure of a pipelined or unconfirmed publish since [`Self::take_failure`].
    first_failure: Option<Error>,
}

impl ConfirmTracker {
    /// Starts a batch. One without a confirm is not tracked.
    pub(super) fn begin_batch(&mut self, mode: ConfirmMode) {
        if mode != ConfirmMode::Unconfirmed {
            self.batches.push_back(UnconfirmedBatch {
                slot: Arc::new(OnceSlot::new()),
                first_sequence: self.last_sequence + 1,
                last_sequence: self.last_sequence,
                mode,
                failures: Vec::new(),
                duplicates: Vec::new(),
            });
        }
    }

    /// False if the latest batch, which has this `mode`, is resolved. A faulty broker can confirm an unsent one.
    #[inline]
    pub(super) fn can_extend_batch(&self, mode: ConfirmMode) -> bool {
        mode == ConfirmMode::Unconfirmed || !self.batches.is_empty()
    }

    pub fn get_last_unverified_sequence(&self) -> Option<u64> {
        self.last_unverified_sequence
    }

    /// Records that the broker has processed the publishes up to `sequence`.
    pub fn mark_verified(&mut self, sequence: u64) {
        self.last_unverified_sequence.take_if(|unverified| *unverified <= sequence);
    }

    /// Returns the slot that is filled last, or `None` if every publish has its outcome.
    pub fn get_last_slot(&self) -> Option<Arc<OnceSlot<BatchOutcomes>>> {
        self.batches.back().map(|batch| Arc::clone(&batch.slot))
    }

    /// Adds a message to the latest batch, which has this `mode`.
    #[inline]
    pub(super) fn add_message(&mut self, mode: ConfirmMode) -> Option<PendingConfirm> {
        self.last_sequence += 1;
        if mode == ConfirmMode::Unconfirmed {
            self.last_unverified_sequence = Some(self.last_sequence);
            return None;
        }
        let batch = self.batches.back_mut().expect("begin_batch precedes add_message");
        batch.last_sequence = self.last_sequence;
        Some(PendingConfirm { slot: Arc::clone(&batch.slot), sequence: self.last_sequence })
    }

    /// Records `confirm`, and calls `on_resolved` for each batch that is now fully confirmed.
    pub(super) fn handle_confirm(
        &mut self,
        confirm: pb::Confirm,
        mut on_resolved: impl FnMut(ResolvedBatch),
    ) {
        for pb::Failure { number: sequence, error } in confirm.failures {
            let error = error.unwrap_or_default().into();
            match self.find_batch(sequence) {
                Some(batch) => batch.failures.push((sequence, error)),
                None => self.first_failure = self.first_failure.take().or(Some(error)),
            }
        }
        for sequence in confirm.duplicates {
            if let Some(batch) = self.find_batch(sequence) {
                batch.duplicates.push(sequence);
            }
        }
        let end_sequence = confirm.first.saturating_add(confirm.count);
        while let Some(batch) = self.batches.pop_front_if(|batch| batch.last_sequence < end_sequence) {
            on_resolved(self.resolve_batch(batch, Ok(())));
        }
    }

    /// Resolves every batch as [`Error::OutcomeUnknown`], and restarts sequence numbers from 1.
    pub(super) fn abandon_batches(&mut self, cause: &Error, mut on_resolved: impl FnMut(ResolvedBatch)) {
        while let Some(batch) = self.batches.pop_front() {
            on_resolved(self.resolve_batch(batch, Err(Error::OutcomeUnknown(cause.to_string()))));
        }
        if self.last_unverified_sequence.take().is_some() {
            self.first_failure.get_or_insert_with(|| Error::OutcomeUnknown(cause.to_string()));
        }
        self.last_sequence = 0;
    }

    pub fn take_failure(&mut self) -> Result<()> {
        self.first_failure.take().map_or(Ok(()), Err)
    }

    fn find_batch(&mut self, sequence: u64) -> Option<&mut UnconfirmedBatch> {
        let index = self.batches.partition_point(|batch| batch.last_sequence < sequence);
        self.batches.get_mut(index).filter(|batch| batch.first_sequence <= sequence)
    }

    fn resolve_batch(&mut self, batch: UnconfirmedBatch, default_outcome: Result<()>) -> ResolvedBatch {
        if batch.mode == ConfirmMode::Pipelined && self.first_failure.is_none() {
            let rejection = batch.failures.first().map(|(_, error)| error);
            self.first_failure = rejection.or(default_outcome.as_ref().err()).cloned();
        }
        ResolvedBatch {
            slot: batch.slot,
            outcomes: BatchOutcomes {
                failures: batch.failures,
                duplicates: batch.duplicates,
                default_outcome,
            },
        }
    }
}
