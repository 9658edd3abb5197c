//! Derives a queue's symptoms from its state.

use super::QueueState;
use super::symptom::{IdleConsumer, STALL_MILLIS, Symptom};
use crate::model::MessageState;
use crate::queue::scheduler::ConsumerId;
use crate::threads::Timestamp;

impl QueueState {
    /// Returns the most severe first.
    pub fn list_symptoms(&self, now: Timestamp) -> Vec<Symptom> {
        if let Some(error) = self.corruption() {
            return vec![Symptom::Corrupt { error: error.to_string() }];
        }
        let held = self.dead_letters.describe_first_held_target();
        let held =
            held.map(|target| Symptom::HeldDeadLetters { count: self.dead_letters.len() as u64, target });
        let hung = self.find_hung_consumer(now);
        let wait = self.find_wait_reason(now);
        let stall = if hung.is_none() && wait.is_none() { self.find_stall(now) } else { None };
        [held, self.find_poison_message(now), hung, wait, stall].into_iter().flatten().collect()
    }

    pub fn is_consumer_hung(&self, id: ConsumerId, now: Timestamp) -> bool {
        self.scheduler.get_idle_millis(id, now) >= STALL_MILLIS
    }

    fn find_poison_message(&self, now: Timestamp) -> Option<Symptom> {
        let repeat = self.progress.last_repeat().filter(|repeat| self.log.is_live(repeat.position))?;
        let is_looping = match self.get_message_state(repeat.position) {
            MessageState::Unacked => true,
            MessageState::Ready => now < repeat.requeued_at.plus(STALL_MILLIS),
            MessageState::Delayed | MessageState::Held => false,
        };
        is_looping.then_some(Symptom::PoisonMessage { delivery_count: repeat.delivery_count })
    }

    fn find_hung_consumer(&self, now: Timestamp) -> Option<Symptom> {
        if self.unacked_count == 0 {
            return None;
        }
        Symptom::find_hung_consumer(self.scheduler.iter_consumers().map(|consumer| IdleConsumer {
            sink: &consumer.sink,
            unacked_count: consumer.unacked_count().into(),
            idle_millis: consumer.get_idle_millis(now),
        }))
    }

    /// Why the ready messages are not delivered, if no consumer is the cause.
    fn find_wait_reason(&self, now: Timestamp) -> Option<Symptom> {
        let ready_count = self.depth().ready;
        if self.settings.is_paused {
            Some(Symptom::Paused)
        } else if ready_count == 0 {
            None
        } else if self.scheduler.is_empty() {
            Some(Symptom::NoConsumers { ready_count })
        } else {
            let is_rate_limited = self.settings.rate_limit.is_some() && self.scheduler.credit() > 0;
            self.find_retry_wait(now).or(is_rate_limited.then_some(Symptom::RateLimited { ready_count }))
        }
    }

    fn find_retry_wait(&self, now: Timestamp) -> Option<Symptom> {
        if self.retries.is_empty() {
            return None;
        }
        let mut ready_count = self.depth().ready;
        let mut retry_count = self.retries.len();
        let mut due_at = self.retries.next_deadline();
        if !self.is_deferred_index_full() {
            // Other groups wait for a consumer, and other retries delay no message.
            let mut blocking = self.ready.list_blocking_messages();
            blocking.retain(|(position, _)| self.retries.contains(*position));
            due_at =
                blocking.iter().map(|(position, _)| self.log.redelivery_state(*position).retry_at()).min()?;
            retry_count = blocking.len();
            let blocked_count = blocking.iter().map(|(_, count)| count).sum();
            if self.ready.can_scan_ahead() || blocked_count < self.ready.parked_count() {
                ready_count = blocked_count;
            }
        }
        let due_in_millis = due_at.0.saturating_sub(now.0);
        Some(Symptom::RetryWait {
            ready_count,
            retry_count: retry_count as u64,
            due_in_millis,
            is_prolonged: due_in_millis.saturating_add(self.progress.compute_idle_millis(now))
                >= STALL_MILLIS,
        })
    }

    fn find_stall(&self, now: Timestamp) -> Option<Symptom> {
        let idle_millis = self.progress.compute_idle_millis(now);
        let (ready_count, unacked_count) = (self.depth().ready, self.unacked_count);
        (ready_count + unacked_count > 0 && idle_millis >= STALL_MILLIS).then_some(Symptom::Stalled {
            ready_count,
            unacked_count,
            idle_millis,
        })
    }
}
