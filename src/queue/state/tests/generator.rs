//! Random settings, jobs and outcomes.

use std::time::Duration;

use super::model::Job;
use crate::model::{Backoff, Envelope, Message, Outcome, Overflow};
use crate::queue::settings::{Deduplication, QueueSettings};

pub(super) struct Generator {
    rng: fastrand::Rng,
    last_id: u32,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), last_id: 0 }
    }

    pub fn next_below(&mut self, bound: u64) -> u64 {
        self.rng.u64(..bound)
    }

    pub fn generate_settings(&mut self) -> QueueSettings {
        let overflows = [Overflow::DropOldest, Overflow::Refuse, Overflow::RefuseAndDeadLetter];
        let min = self.generate_optional(2, 1..40).map(Duration::from_millis);
        QueueSettings {
            message_ttl: self.generate_optional(3, 0..200),
            max_length: self.generate_optional(3, 1..12),
            max_length_bytes: self.generate_optional(4, 24..150),
            overflow: overflows[self.rng.usize(..3)],
            dead_letter_exchange: self.rng.bool().then(String::new),
            max_priority: self.rng.u8(..3),
            retry: min.map(|min| Backoff::new(min, min * 5)),
            delivery_limit: self.generate_optional(2, 0..3),
            deduplication: self.rng.bool().then(|| {
                self.generate_optional(2, 1..150).map_or(Deduplication::WhileQueued, Deduplication::Window)
            }),
            ordered_groups: self.rng.bool(),
            // Makes delivery counts survive a restart.
            consumer_timeout: Some(1),
            ..QueueSettings::default()
        }
    }

    /// New settings, except for those that apply only to later messages, which the model does not track.
    pub fn generate_update(&mut self, old: &QueueSettings) -> QueueSettings {
        QueueSettings {
            dead_letter_exchange: old.dead_letter_exchange.clone(),
            max_priority: old.max_priority,
            ordered_groups: old.ordered_groups && self.next_below(8) > 0,
            ..self.generate_settings()
        }
    }

    pub fn generate_job(&mut self) -> Job {
        self.last_id += 1;
        let group = (self.next_below(4) > 0).then(|| self.rng.u8(..4));
        Job {
            id: self.last_id,
            body_bytes: self.rng.u64(4..24),
            priority: group.unwrap_or_else(|| self.rng.u8(..4)),
            group,
            key: self.rng.bool().then(|| self.rng.u8(..6)),
            ttl: self.generate_optional(4, 0..150),
            delay: self.generate_optional(5, 1..100),
            persistent: self.next_below(8) > 0,
        }
    }

    pub fn generate_outcome(&mut self) -> Outcome {
        match self.next_below(8) {
            0..2 => Outcome::Ack,
            2..5 => Outcome::Requeue,
            5 => Outcome::Return,
            6 => Outcome::Reject,
            _ => Outcome::Release,
        }
    }

    fn generate_optional(&mut self, one_in: u64, range: std::ops::Range<u64>) -> Option<u64> {
        (self.next_below(one_in) == 0).then(|| self.rng.u64(range))
    }
}

impl Job {
    pub fn to_envelope(&self) -> Envelope {
        let mut message =
            Message::new(format!("{:1$}", self.id, self.body_bytes as usize)).priority(self.priority);
        if let Some(group) = self.group {
            message = message.group(group.to_string());
        }
        if let Some(key) = self.key {
            message = message.deduplication_key(key.to_string());
        }
        if let Some(ttl) = self.ttl {
            message = message.ttl(Duration::from_millis(ttl));
        }
        if let Some(delay) = self.delay {
            message = message.delay(Duration::from_millis(delay));
        }
        if !self.persistent {
            message = message.transient();
        }
        Envelope::new(b"", b"jobs", &message.properties, &message.body).unwrap()
    }
}
