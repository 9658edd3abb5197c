//! Random requests that exercise every feature that writes to disk. Each is recorded in the model.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::client::{QUEUES, TestClient, create_body, create_envelope, wait_until};
use super::disk::{OperationIndex, SimulatedDisk};
use super::model::{AtomicGroup, MessageHistory, MessageKey, Model, create_key};
use super::span::{NEVER, Span};
use super::stream_model::{MAX_LENGTH_BYTES, MAX_SEGMENT_BYTES, STREAM};
use crate::broker::{Channel, Core, Principal, PublishOptions, Settlement, Vhost};
use crate::model::{
    Backoff, BindingSpec, ConsumeSpec, DeleteIf, Envelope, Message, Outcome, QueueSpec, Result, Selection,
    StreamOffset,
};

const SHORT_DELAY: Duration = Duration::from_millis(3);
const HOUR: Duration = Duration::from_secs(3600);
const FANOUT: &str = "amq.fanout";
const FANOUT_QUEUES: [&str; 4] = ["plain", "copy", STREAM, "scratch"];
const NAMED_CONSUMER_CHANNEL: u32 = 3;

pub struct Workload<'a> {
    pub client: TestClient,
    pub core: &'a Arc<Core>,
    disk: &'a SimulatedDisk,
    model: &'a mut Model,
    rng: Rng,
    /// The persistent copies that each publish created, in the order of their confirms.
    published: Vec<Vec<MessageKey>>,
}

impl<'a> Workload<'a> {
    pub fn new(core: &'a Arc<Core>, disk: &'a SimulatedDisk, model: &'a mut Model, rng: Rng) -> Result<Self> {
        Ok(Self { client: TestClient::connect(core, disk)?, core, disk, model, rng, published: Vec::new() })
    }

    pub fn declare_all(&mut self) -> Result<()> {
        QUEUES.into_iter().chain([STREAM]).try_for_each(|queue| self.declare(queue))?;
        // It receives each message as soon as the stream permits, which must not be before that is durable.
        let tail = ConsumeSpec::new(STREAM).offset(StreamOffset::Next).prefetch(u16::MAX.into());
        self.client.publisher.start_consumer(tail, |_| ())?;
        FANOUT_QUEUES
            .into_iter()
            .try_for_each(|queue| self.vhost().bind(BindingSpec::queue(queue, FANOUT))?.wait())
    }

    pub fn run(&mut self, steps: usize) -> Result<()> {
        (0..steps).try_for_each(|_| self.run_step())
    }

    /// Creates a backup, and returns the span within which its snapshot was taken.
    pub fn create_backup(&mut self, directory_name: &str) -> Result<Span> {
        let start = self.disk.now();
        let backup =
            self.core.create_admin(&Principal::Embedded).create_backup(self.disk.path(directory_name))?;
        let disk = self.disk;
        std::thread::scope(|scope| {
            let copying = scope.spawn(|| backup.wait().map(|()| Span { start, end: disk.now() }));
            self.run(5).and(copying.join().unwrap())
        })
    }

    /// Waits for the outstanding confirms, and records all confirms and stream deliveries in the model.
    pub fn record_confirms(&mut self) {
        self.client.wait_for_confirms();
        let mut events = self.client.sink.events.lock();
        for delivery in std::mem::take(&mut events.stream_deliveries).values().flatten() {
            self.model.stream.record_delivery(delivery);
        }
        for (keys, (id, confirmed)) in self.published.iter().zip(&events.confirms) {
            if events.rejected.contains(id) {
                // The queues that did not reject the message keep their copies.
                self.model.groups.retain(|group| group.added != *keys);
            }
            for key in keys {
                self.model.histories.get_mut(key).unwrap().added.end = confirmed.unwrap_or(NEVER);
                if let ("unique", number, Some(confirmed)) = (key.0, key.1, confirmed) {
                    self.model.deduplicated.insert(number, *confirmed);
                }
            }
        }
    }

    /// Returns the persistent copies of each publish that was reported as failed.
    pub fn list_failed_publishes(&self) -> Vec<Vec<MessageKey>> {
        let events = self.client.sink.events.lock();
        let outcomes = self.published.iter().zip(&events.confirms);
        let failures = outcomes.filter(|(keys, (id, confirmed))| {
            // The queue that rejected a transient fan-out has no key, and the stream keeps its copy.
            let may_be_stored = events.rejected.contains(id) && matches!(keys[..], [(STREAM, _)]);
            confirmed.is_none() && !may_be_stored
        });
        failures.map(|(keys, _)| keys.clone()).collect()
    }

    fn run_step(&mut self) -> Result<()> {
        self.core.check_health()?;
        match self.rng.u8(..100) {
            0..40 => self.publish(),
            40..50 => self.record_confirms(),
            50..54 => self.publish_duplicate(),
            54..71 => return self.consume(),
            71..76 => return self.consume_stream(),
            76..85 => return self.run_transaction(),
            85..91 => return self.delete_random_messages(),
            91..94 => return self.purge("ranked"),
            94..97 => return self.delete_and_redeclare("brief"),
            _ => return self.redrive(),
        }
        Ok(())
    }

    fn vhost(&self) -> &Vhost {
        self.client.session.vhost()
    }

    fn declare(&mut self, queue: &'static str) -> Result<()> {
        let spec = QueueSpec::new(queue);
        let spec = match queue {
            "ranked" => spec.max_priority(3),
            "unique" => spec.deduplicate(HOUR),
            "jobs" => spec.retry(Backoff::new(SHORT_DELAY, SHORT_DELAY)).delivery_limit(1, "failed"),
            "capped" => spec.max_length(4).dead_letter_queue("failed"),
            STREAM => QueueSpec::stream(queue)
                .max_length_bytes(MAX_LENGTH_BYTES)
                .max_segment_bytes(MAX_SEGMENT_BYTES),
            "scratch" => return self.vhost().declare_queue(spec.transient())?.wait().map(drop),
            _ => spec,
        };
        let is_new = self.vhost().get_queue(queue).is_err();
        let index = is_new.then_some(self.model.queues.len());
        self.model.queues.extend(is_new.then(|| (queue, Span::starting_at(self.disk.now()), Span::NEVER)));
        let declared = self.vhost().declare_queue(spec)?;
        if queue == "brief" {
            // Another connection need not wait for the declaration before it publishes.
            self.publish_to(&[queue]);
        }
        declared.wait()?;
        if let Some(index) = index {
            self.model.queues[index].1.end = self.disk.now();
        }
        Ok(())
    }

    fn publish(&mut self) {
        let targets: Vec<_> = (0..self.rng.usize(1..8)).map(|_| self.pick_target()).collect();
        self.publish_to(&targets);
    }

    fn publish_to(&mut self, targets: &[&'static str]) {
        let (messages, copies): (Vec<_>, Vec<_>) =
            targets.iter().map(|target| self.create_message(target)).unzip();
        let fanned_out = copies.iter().filter(|keys| keys.len() > 1);
        self.model
            .groups
            .extend(fanned_out.map(|keys| AtomicGroup { added: keys.clone(), removed: Vec::new() }));
        self.published.extend(copies);
        self.client.publish(&messages);
    }

    /// The duplicate is not recorded in the model, so recovering it is a violation.
    fn publish_duplicate(&mut self) {
        if let Some(original) = self.rng.choice(self.model.deduplicated.keys()) {
            let message = Message::new(create_body(0)).id(original.to_string());
            self.published.push(Vec::new());
            self.client.publish(&[create_envelope("", "unique", &message)]);
        }
    }

    fn pick_target(&mut self) -> &'static str {
        self.pick(&[
            FANOUT, FANOUT, STREAM, "plain", "ranked", "ranked", "brief", "unique", "jobs", "jobs", "capped",
        ])
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn create_message(&mut self, target: &'static str) -> (Envelope, Vec<MessageKey>) {
        self.model.last_number += 1;
        let number = self.model.last_number;
        let priority = self.rng.u8(..4);
        let message = Message::new(create_body(number)).id(number.to_string()).priority(priority);
        let (exchange, mut queues) =
            if target == FANOUT { (FANOUT, &FANOUT_QUEUES[..3]) } else { ("", &[target][..]) };
        let effective_priority = if target == "ranked" { priority } else { 0 };
        let (message, effective_priority) = match self.rng.u8(..16) {
            0..3 => {
                // A stream stores transient messages too.
                queues = if queues.contains(&STREAM) { &[STREAM] } else { &[] };
                (message.transient(), None)
            }
            3 => (message.delay(self.pick(&[SHORT_DELAY, HOUR])), None),
            4 if target == "jobs" => (message.ttl(SHORT_DELAY), None),
            _ => (message, Some(effective_priority).filter(|_| create_key(target, number).0 != "jobs")),
        };
        let history = MessageHistory {
            added: Span::starting_at(self.disk.now()),
            removed: Span::NEVER,
            requeued_at: NEVER,
            priority: effective_priority,
        };
        let keys: Vec<_> = queues.iter().map(|queue| create_key(queue, number)).collect();
        for key in &keys {
            // Nothing reorders a stream.
            let priority = if key.0 == STREAM { Some(0) } else { history.priority };
            self.model.histories.insert(*key, MessageHistory { priority, ..history });
        }
        (create_envelope(exchange, target, &message), keys)
    }

    /// Receives a few messages, settles each with a random outcome, and closes the channel.
    fn consume(&mut self) -> Result<()> {
        let queue = self.pick(&QUEUES);
        let mut channel = self.client.session.open_channel(2)?;
        let mut acked = Vec::new();
        let mut requeued = Vec::new();
        // A purge skips messages that are assigned to a consumer, and the model cannot know which those are.
        let deliveries = if queue != "ranked" && self.rng.bool() {
            channel.start_consumer(ConsumeSpec::new(queue).tag("worker").prefetch(6), |_| ())?;
            self.record_confirms();
            channel.cancel_consumer("worker");
            self.client.take_deliveries()
        } else {
            self.get_messages(&mut channel, queue, 8)?
        };
        for (tag, number) in deliveries {
            let failure = if queue == "jobs" { Outcome::Reject } else { Outcome::Ack };
            let outcome = self.pick(&[Outcome::Ack, Outcome::Ack, Outcome::Requeue, failure]);
            match outcome {
                Outcome::Ack => acked.extend(self.begin_removal([create_key(queue, number)])),
                Outcome::Requeue if queue == "jobs" => requeued.push(create_key(queue, number)),
                _ => {}
            }
            channel.settle(&[Settlement { tag, multiple: false, outcome }])?;
        }
        channel.close().wait()?;
        self.client.take_deliveries();
        let now = self.end_removal(&acked);
        for key in requeued {
            self.model
                .histories
                .entry(key)
                .and_modify(|history| history.requeued_at = history.requeued_at.min(now));
        }
        Ok(())
    }

    /// Resumes the named consumer, acks some of its deliveries, and closes the channel.
    fn consume_stream(&mut self) -> Result<()> {
        let mut channel = self.client.session.open_channel(NAMED_CONSUMER_CHANNEL)?;
        let acked_end = self.model.stream.acks.last().map_or(0, |(offset, _)| *offset);
        let spec = ConsumeSpec::new(STREAM).tag("reader").consumer_name("reader");
        channel.start_consumer(spec.offset(StreamOffset::First).prefetch(12), |_| ())?;
        let list_deliveries =
            || self.client.sink.events.lock().stream_deliveries.get(&NAMED_CONSUMER_CHANNEL).cloned();
        wait_until("a delivery from the stream", || {
            let stream = self.vhost().get_queue(STREAM).ok().filter(|queue| queue.damage.is_none());
            list_deliveries().is_some()
                || stream.and_then(|queue| queue.stream).is_none_or(|info| info.next_offset <= acked_end)
                || self.client.is_closed()
                || self.core.check_health().is_err()
        });
        channel.cancel_consumer("reader");
        let deliveries = list_deliveries().unwrap_or_default();
        let first_offset = self.vhost().get_queue(STREAM)?.stream.unwrap().first_offset;
        let mut expected = acked_end;
        for delivery in &deliveries {
            // Only retention makes a consumer skip offsets.
            assert!(
                (expected..=expected.max(first_offset)).contains(&delivery.offset),
                "{expected}: {deliveries:?}"
            );
            expected = delivery.offset + 1;
        }
        // The acks after the first unacked delivery must not advance the stored offset.
        let unacked_index = self.rng.usize(..=deliveries.len());
        let ack_index = self.model.stream.acks.len();
        for (index, delivery) in deliveries.iter().enumerate().filter(|(index, _)| *index != unacked_index) {
            if index < unacked_index {
                self.model.stream.acks.push((delivery.offset + 1, Span::starting_at(self.disk.now())));
            }
            channel.settle(&[Settlement { tag: delivery.tag, multiple: false, outcome: Outcome::Ack }])?;
        }
        channel.close().wait()?;
        for (_, span) in &mut self.model.stream.acks[ack_index..] {
            span.end = self.disk.now();
        }
        self.record_confirms();
        Ok(())
    }

    fn get_messages(&mut self, channel: &mut Channel, queue: &str, count: u64) -> Result<Vec<(u64, u64)>> {
        (0..count).try_for_each(|request| channel.get_message(queue, false, request)?.wait().map(drop))?;
        Ok(self.client.take_deliveries())
    }

    /// Acks some messages and publishes others in one transaction.
    fn run_transaction(&mut self) -> Result<()> {
        let mut channel = self.client.session.open_channel(2)?;
        channel.select_transactions()?;
        let deliveries = self.get_messages(&mut channel, "plain", 2)?;
        let acks = deliveries.iter().map(|(tag, _)| Settlement {
            tag: *tag,
            multiple: false,
            outcome: Outcome::Ack,
        });
        channel.settle(&Vec::from_iter(acks))?;
        let removed = self.begin_removal(deliveries.iter().map(|(_, number)| create_key("plain", *number)));
        let (messages, copies): (Vec<_>, Vec<_>) =
            [FANOUT, "ranked", "jobs"].into_iter().map(|target| self.create_message(target)).unzip();
        let added = copies.concat();
        self.model.groups.push(AtomicGroup { added: added.clone(), removed: removed.clone() });
        let published = channel.publish(&messages, PublishOptions { mandatory: true, halt_on_error: true });
        published.failures.into_iter().try_for_each(|(_, error)| Err(error))?;
        channel.commit()?.wait()?;
        let now = self.end_removal(&removed);
        for key in &added {
            self.model.histories.get_mut(key).unwrap().added.end = now;
        }
        Ok(())
    }

    /// Makes segments sparse, so that they are compacted.
    fn delete_random_messages(&mut self) -> Result<()> {
        let queue = self.pick(&["ranked", "ranked", "copy"]);
        let remainder = self.rng.u64(..3);
        let is_selected = |(key, history): &(&MessageKey, &MessageHistory)| {
            key.0 == queue && key.1 % 3 == remainder && history.priority.is_some()
        };
        let selected: Vec<_> = self.model.histories.iter().filter(is_selected).map(|(key, _)| *key).collect();
        let removed = self.begin_removal(selected);
        let ids = Selection::Ids(removed.iter().map(|key| key.1.to_string()).collect());
        // A message that is still assigned to a consumer is not deleted.
        let is_certain = self.vhost().get_queue(queue)?.unacked == 0;
        self.vhost().delete_messages(queue, ids)?.wait()?;
        self.end_removal(if is_certain { &removed } else { &[] });
        Ok(())
    }

    fn purge(&mut self, queue: &'static str) -> Result<()> {
        let removed = self.begin_queue_removal(queue);
        self.vhost().purge_queue(queue)?.wait()?;
        self.end_removal(&removed);
        Ok(())
    }

    fn delete_and_redeclare(&mut self, queue: &'static str) -> Result<()> {
        let index = self.model.queues.iter().rposition(|(name, ..)| *name == queue).unwrap();
        self.model.queues[index].2 = Span::starting_at(self.disk.now());
        let removed = self.begin_queue_removal(queue);
        self.vhost().delete_queue(queue, DeleteIf::default())?.wait()?;
        self.model.queues[index].2.end = self.end_removal(&removed);
        self.declare(queue)
    }

    fn redrive(&mut self) -> Result<()> {
        // A redrive resets the delivery count.
        for history in self.model.histories.values_mut() {
            history.requeued_at = NEVER;
        }
        self.vhost().redrive_messages("failed", Selection::All)?.wait().map(drop)
    }

    fn begin_queue_removal(&mut self, queue: &str) -> Vec<MessageKey> {
        self.begin_removal(Vec::from_iter(self.model.histories.keys().filter(|key| key.0 == queue).copied()))
    }

    /// Records the start of a removal, and returns those of `keys` that are not yet removed.
    fn begin_removal(&mut self, keys: impl IntoIterator<Item = MessageKey>) -> Vec<MessageKey> {
        let now = self.disk.now();
        let mut started = Vec::new();
        for key in keys {
            if let Some(history) = self.model.histories.get_mut(&key)
                && history.removed.end == NEVER
            {
                history.removed.start = history.removed.start.min(now);
                started.push(key);
            }
        }
        started
    }

    fn end_removal(&mut self, keys: &[MessageKey]) -> OperationIndex {
        let now = self.disk.now();
        for key in keys {
            self.model.histories.get_mut(key).unwrap().removed.end = now;
        }
        now
    }
}
