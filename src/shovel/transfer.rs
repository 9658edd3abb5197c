//! Moves messages between two connected ends, in batches, with pipelined confirms.

use std::time::{Duration, Instant};

use super::connect::{Connected, Failure};
use super::control::WorkerControl;
use super::delivery_queue::{DeliveryQueue, SourceMessage};
use super::end::Destination;
use super::rewriter::Rewriter;
use super::state::{OpenSource, Progress, Retry};
use crate::broker::Shovel;
use crate::model::{ShovelAckMode, ShovelState};

/// How long a transfer that is asked to stop waits for its confirms. What stays unconfirmed may be duplicated.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// Half of the shortest heartbeat interval.
pub(super) const MAX_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TransferEnd {
    Stopped,
    /// It has reached `src-delete-after`.
    Completed,
}

pub(super) enum TransferError {
    /// The source is no longer usable.
    Source(Failure),
    Destination(Failure),
}

pub(super) struct Transfer<'a, 's> {
    shovel: &'a Shovel,
    source: &'a mut OpenSource<'s>,
    destination: Connected<'a, dyn Destination>,
    rewriter: Rewriter<'a>,
    progress: &'a mut Progress,
    /// In the order of publishing, in which their tags ascend too.
    unconfirmed: DeliveryQueue,
    /// The number of the last publish that has left `unconfirmed`.
    settled_count: u64,
}

impl<'a, 's> Transfer<'a, 's> {
    pub fn new(
        shovel: &'a Shovel,
        source: &'a mut OpenSource<'s>,
        destination: Connected<'a, dyn Destination>,
        rewriter: Rewriter<'a>,
        progress: &'a mut Progress,
    ) -> Self {
        let unconfirmed = DeliveryQueue::default();
        Self { shovel, source, destination, rewriter, progress, unconfirmed, settled_count: 0 }
    }

    /// Blocks until the transfer ends, and closes the destination. If that has failed, the source keeps the
    /// unconfirmed messages for the next transfer.
    pub fn run(mut self, control: &WorkerControl) -> Result<TransferEnd, TransferError> {
        let result = self.move_messages(control);
        if let Err(TransferError::Destination(failure)) = &result {
            while let Some(message) = self.unconfirmed.pop() {
                self.source.schedule_retry(message, failure.to_string());
            }
        }
        // Every message that matters is confirmed, or is not acked at the source.
        let _ = self.destination.end.close();
        result
    }

    fn move_messages(&mut self, control: &WorkerControl) -> Result<TransferEnd, TransferError> {
        let mut drain_deadline = None;
        loop {
            if control.is_stopping() {
                let deadline = *drain_deadline.get_or_insert_with(|| Instant::now() + DRAIN_TIMEOUT);
                if self.unconfirmed.is_empty() || Instant::now() >= deadline {
                    return Ok(TransferEnd::Stopped);
                }
            }
            let mut is_active = self.source.poll().map_err(TransferError::Source)?;
            if drain_deadline.is_none() {
                is_active |= self.publish_messages()?;
            }
            let polled = self.destination.end.poll();
            // Also after an error, or each attempt would duplicate the messages that precede an invalid one.
            is_active |= self.apply_confirms();
            is_active |= polled
                .map_err(|error| TransferError::Destination(self.destination.label.to_failure(error)))?;
            self.report_status();
            if self.progress.remaining == Some(0)
                && self.unconfirmed.is_empty()
                && self.source.retry.is_none()
            {
                return Ok(TransferEnd::Completed);
            }
            if !is_active {
                let sockets = [self.source.connection.end.get_poll_fd(), self.destination.end.get_poll_fd()];
                control.wait(sockets.into_iter().flatten(), self.get_wait_timeout());
            }
        }
    }

    /// Returns whether it published anything.
    fn publish_messages(&mut self) -> Result<bool, TransferError> {
        if self.source.retry.is_some() {
            return self.publish_retries();
        }
        let mut last_tag = None;
        let mut result = Ok(());
        let acks_on_publish = self.shovel.config.ack_mode == ShovelAckMode::OnPublish;
        while result.is_ok()
            && !self.unconfirmed.is_full()
            && self.has_remaining()
            && let Some(SourceMessage { tag, envelope }) = self.source.take_message()
        {
            // Only closing the source returns the message.
            let envelope = self
                .rewriter
                .rewrite_properties(envelope)
                .map_err(|error| TransferError::Source(self.destination.label.to_failure(error)))?;
            result = self.publish_message(SourceMessage { tag, envelope });
            last_tag = Some(tag);
            if acks_on_publish {
                self.count_ack();
            }
        }
        if let Some(tag) = last_tag.filter(|_| acks_on_publish) {
            self.source.connection.end.ack(tag, true);
        }
        result.map(|()| last_tag.is_some())
    }

    /// Returns whether a retry was due.
    fn publish_retries(&mut self) -> Result<bool, TransferError> {
        let is_due = |retry: &&mut Retry| self.unconfirmed.is_empty() && Instant::now() >= retry.due_at;
        let Some(retry) = self.source.retry.as_mut().filter(is_due) else { return Ok(false) };
        let batch_size = retry.batch_size;
        retry.batch_size = batch_size.saturating_mul(2);
        self.source.retry.take_if(|retry| retry.messages.is_empty());
        while self.unconfirmed.len() < batch_size
            && let Some((_, message)) =
                self.source.retry.as_mut().and_then(|retry| retry.messages.pop_first())
        {
            self.publish_message(message)?;
        }
        Ok(true)
    }

    /// Adds `message` to `unconfirmed`, also if it fails.
    fn publish_message(&mut self, message: SourceMessage) -> Result<(), TransferError> {
        let published = self.rewriter.publish_message(&mut *self.destination.end, &message.envelope);
        self.unconfirmed.push(message);
        published.map_err(|error| TransferError::Destination(self.destination.label.to_failure(error)))
    }

    /// Whether `src-delete-after` permits one more message.
    fn has_remaining(&self) -> bool {
        let unacked_count = match self.shovel.config.ack_mode {
            ShovelAckMode::OnConfirm => self.unconfirmed.len() as u64,
            ShovelAckMode::OnPublish => 0,
        };
        self.progress.remaining.is_none_or(|remaining| remaining > unacked_count)
    }

    fn count_ack(&mut self) {
        self.progress.remaining = self.progress.remaining.map(|remaining| remaining.saturating_sub(1));
    }

    /// Returns whether any publish was settled.
    fn apply_confirms(&mut self) -> bool {
        let previous_count = self.settled_count;
        let mut multiple_ack_tag = None;
        while self.settled_count < self.destination.end.confirms().settled_count
            && let Some(message) = self.unconfirmed.pop()
        {
            self.settled_count += 1;
            let refusals = &mut self.destination.end.confirms().refusals;
            if let Some((_, reason)) = refusals.pop_front_if(|(number, _)| *number == self.settled_count) {
                self.source.schedule_retry(message, reason);
                continue;
            }
            self.progress.forwarded += 1;
            let first_refused_tag = self.source.retry.as_mut().and_then(|retry| {
                retry.reset_delay();
                retry.messages.keys().next().copied()
            });
            let follows_refused = first_refused_tag.is_some_and(|refused_tag| refused_tag < message.tag);
            if !follows_refused {
                self.source.record_confirmed(message.tag);
            }
            if self.shovel.config.ack_mode == ShovelAckMode::OnConfirm {
                self.count_ack();
                if follows_refused {
                    self.source.connection.end.ack(message.tag, false);
                } else {
                    multiple_ack_tag = Some(message.tag);
                }
            }
        }
        if let Some(tag) = multiple_ack_tag {
            self.source.connection.end.ack(tag, true);
        }
        self.settled_count > previous_count
    }

    fn get_wait_timeout(&self) -> Duration {
        let retry = self.source.retry.as_ref().filter(|_| self.unconfirmed.is_empty());
        retry.map_or(MAX_WAIT, |retry| (retry.due_at - Instant::now()).min(MAX_WAIT))
    }

    fn report_status(&self) {
        let reason =
            self.destination.end.blocked_reason().or(self.source.retry.as_ref().map(|retry| &*retry.reason));
        self.shovel
            .set_state(if reason.is_some() { ShovelState::Blocked } else { ShovelState::Running }, reason);
        let pending_count = self.source.waiting_count() + self.unconfirmed.len();
        self.shovel.set_counts(self.progress.forwarded, pending_count as u64, self.progress.remaining);
    }
}
