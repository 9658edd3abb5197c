//! Seeded random histories, each applied to the state machine and to a reference model.
//!
//! Maintenance runs only at the deadlines that the state machine reports, so a missing timer fails.

mod fixture;
mod generator;
mod index_size;
mod model;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use self::fixture::{StoreFixture, TestQueue};
use self::generator::Generator;
use self::model::Model;
use super::timer::QueueTimer;
use super::{DequeueResult, EnqueueOrigin, QueueState, WaitReason};
use crate::model::{Envelope, MessageState, Outcome, argument};
use crate::queue::DeliveryHandle;
use crate::store::{Entry, Position, SubLogId};
use crate::threads::Timestamp;

const SEEDS: u64 = 150;
const RESTARTS: usize = 2;
const STEPS: usize = 150;

#[test]
fn queue_matches_model_across_spills_and_restarts() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    let mut tests: Vec<_> = (0..SEEDS).map(|seed| ModelTest::new(seed, &mut fixture)).collect();
    for _ in 0..RESTARTS {
        run_each(&mut tests, |test| test.run_steps(&fixture));
        fixture.close();
        fixture = StoreFixture::open(dir.path());
        run_each(&mut tests, |test| test.restart(&mut fixture));
    }
    run_each(&mut tests, |test| test.run_steps(&fixture));
    run_each(&mut tests, ModelTest::drain);
    fixture.close();
}

/// One queue, whose consumers, broker and clock the test simulates.
struct ModelTest {
    generator: Generator,
    queue: Arc<TestQueue>,
    model: Model,
    now: Timestamp,
    handles: Vec<(u32, DeliveryHandle)>,
    accepts_dead_letters: bool,
    /// Printed when the test fails.
    history: Vec<String>,
}

impl ModelTest {
    fn new(seed: u64, fixture: &mut StoreFixture) -> Self {
        let mut generator = Generator::new(seed);
        let mut model = Model::default();
        let now = Timestamp(1_000_000);
        model.settings = generator.generate_settings();
        let history = vec![format!("seed {seed}: {:?}", model.settings)];
        let queue = fixture.open_queue(None, &model.settings, now);
        Self { generator, queue, model, now, handles: Vec::new(), accepts_dead_letters: true, history }
    }

    /// Runs [`STEPS`] random steps, then releases the unacked messages as a shutdown would.
    fn run_steps(&mut self, fixture: &StoreFixture) {
        // In half of the runs, most deadlines are evicted to blocks.
        let max_entries = [1, 3, usize::MAX, usize::MAX][self.generator.next_below(4) as usize];
        let mut state = self.queue.state.lock();
        state.expiry.set_max_entries(max_entries);
        state.delays.set_max_entries(max_entries);
        drop(state);
        for _ in 0..STEPS {
            match self.generator.next_below(100) {
                0..34 => self.publish(),
                34..54 => _ = self.dequeue(),
                54..74 => self.settle_some(),
                74..86 => self.advance_time(),
                86..92 => fixture.spill(&self.queue),
                92..95 => self.remove(),
                95..97 => self.update(),
                97..99 => self.accepts_dead_letters = !self.accepts_dead_letters,
                _ => self.purge(),
            }
            self.check();
        }
        self.settle(self.handles.len(), Outcome::Release);
        self.check();
    }

    fn restart(&mut self, fixture: &mut StoreFixture) {
        self.now = self.now.plus(self.generator.next_below(60));
        self.record_step("restart");
        let id = self.queue.state.lock().log.id();
        self.queue = fixture.open_queue(Some(id), &self.model.settings, self.now);
        self.model.restart();
        self.check();
    }

    /// Finishes every job, after which the queue must have no index entry and no timer.
    fn drain(&mut self) {
        self.accepts_dead_letters = true;
        for _ in 0..20 {
            while self.dequeue() {
                self.settle(1, Outcome::Ack);
                self.check();
            }
            self.now = self.now.plus(1000);
            self.check();
        }
        let state = self.queue.state.lock();
        assert_eq!(self.model.list_states(), []);
        assert_eq!(
            (state.compute_index_bytes(), QueueTimer::find_next_deadline(&state)),
            (0, Timestamp::NEVER)
        );
    }

    fn publish(&mut self) {
        let job = self.generator.generate_job();
        self.record_step(format!("publish {job:?}"));
        let entry = Entry { envelope: job.to_envelope(), enqueued_at: self.now };
        let status = self.queue.state.lock().enqueue(&entry, EnqueueOrigin::Published, self.now).status;
        assert_eq!(status, self.model.publish(job, self.now));
    }

    fn dequeue(&mut self) -> bool {
        let queue = Arc::clone(&self.queue);
        let expected = self.model.dequeue();
        self.record_step(format!("dequeue {expected:?}"));
        let mut state = queue.state.lock();
        let delivery = loop {
            match state.dequeue(self.now) {
                DequeueResult::Message(delivery) => break Some(delivery),
                DequeueResult::Uncached(position) => read_ahead(&mut state, position),
                DequeueResult::Empty => break None,
            }
        };
        assert_eq!(
            delivery.as_ref().map(|delivery| parse_id(&delivery.envelope)),
            expected.map(|(id, _)| id)
        );
        let Some((delivery, (id, requeue_count))) = delivery.zip(expected) else {
            assert!(
                !state.has_deliverable(),
                "has_deliverable is true after an empty dequeue, so the dispatcher would spin"
            );
            return false;
        };
        assert!(delivery.redelivered || requeue_count == 0);
        if self.model.settings.counts_deliveries() {
            let count_header = delivery.envelope.properties().header(argument::DELIVERY_COUNT);
            assert_eq!(
                count_header.and_then(|header| header.decode().as_i64()).unwrap_or(0),
                i64::from(requeue_count)
            );
        }
        self.handles.push((id, delivery.handle));
        true
    }

    fn settle_some(&mut self) {
        let count = 1 + self.generator.next_below(3) as usize;
        let outcome = self.generator.generate_outcome();
        let offset = self.generator.next_below(self.handles.len().max(1) as u64);
        self.handles.rotate_left(offset as usize);
        self.settle(count.min(self.handles.len()), outcome);
    }

    fn settle(&mut self, count: usize, outcome: Outcome) {
        let (ids, handles): (Vec<_>, Vec<_>) = self.handles.drain(..count).unzip();
        self.record_step(format!("{outcome:?} {ids:?}"));
        self.queue.state.lock().settle(handles, outcome, self.now);
        for id in ids {
            self.model.settle(id, outcome, self.now);
        }
    }

    fn advance_time(&mut self) {
        self.now = self.now.plus(1 + self.generator.next_below(30));
        self.record_step("advance time");
        self.model.advance_to(self.now);
        if QueueTimer::find_next_deadline(&self.queue.state.lock()) <= self.now {
            self.run_maintenance();
        }
        self.compare();
    }

    fn remove(&mut self) {
        let entries = read_messages(&self.queue.state.lock());
        let Some((position, entry)) = entries.get(self.generator.next_below(12) as usize) else { return };
        if self.queue.state.lock().can_remove(*position) {
            self.record_step(format!("remove {}", parse_id(&entry.envelope)));
            self.queue.state.lock().remove(*position, entry);
            self.model.remove(parse_id(&entry.envelope));
        }
    }

    fn update(&mut self) {
        self.model.settings = self.generator.generate_update(&self.model.settings);
        self.record_step(format!("update {:?}", self.model.settings));
        self.queue.state.lock().configure(self.model.settings.clone(), self.now);
    }

    fn purge(&mut self) {
        self.record_step("purge");
        assert_eq!(self.queue.state.lock().purge(), self.model.purge());
    }

    fn check(&mut self) {
        self.model.advance_to(self.now);
        self.run_maintenance();
        self.compare();
    }

    fn compare(&self) {
        let state = self.queue.state.lock();
        let get_id_and_state = |(position, entry): (Position, Entry)| {
            (parse_id(&entry.envelope), state.get_message_state(position))
        };
        let mut states: Vec<(u32, MessageState)> =
            read_messages(&state).into_iter().map(get_id_and_state).collect();
        states.sort_by_key(|(id, _)| *id);
        assert_eq!(states, self.model.list_states());
        assert_eq!(state.depth(), self.model.depth());
        assert!(
            state.has_deliverable() || !self.model.has_deliverable(),
            "has_deliverable is false, but the model has a deliverable message"
        );
    }

    fn run_maintenance(&mut self) {
        let queue = Arc::clone(&self.queue);
        let mut state = queue.state.lock();
        if self.accepts_dead_letters {
            state.dead_letters.retry_all(WaitReason::Route);
        }
        for _ in 0..1000 {
            state.enforce_ttl_and_limits(self.now);
            state.log.discard_changes();
            state.take_unlogged_discards(self.now);
            if QueueTimer::find_next_deadline(&state) > self.now {
                return;
            }
            match state.find_uncached_head() {
                Some(position) => read_ahead(&mut state, position),
                None if state.has_pending_work() => self.run_pending_work(&mut state),
                None => self.move_dead_letters(&mut state),
            }
        }
        panic!("a timer is still due after 1000 maintenance runs");
    }

    fn run_pending_work(&mut self, state: &mut QueueState) {
        let batch = state.take_work_batch();
        let now = self.now;
        let entries = state.log.plan_read(batch.positions()).read(usize::MAX).unwrap();
        for (position, entry) in state.process_work_batch(&batch, &entries, now) {
            if !state.capacity().accepts(1, entry.envelope.body().len() as u64) {
                break;
            }
            state.remove(*position, entry);
            state.enqueue(&Entry { enqueued_at: now, ..entry.clone() }, EnqueueOrigin::DelayElapsed, now);
        }
        state.finish_work_batch(batch, &entries);
    }

    fn move_dead_letters(&mut self, state: &mut QueueState) {
        let pending = state.dead_letters.iter_waiting(WaitReason::Pending);
        for (position, entry) in state.log.plan_read(pending).read(usize::MAX).unwrap() {
            if self.accepts_dead_letters {
                let reason = state.dead_letters.get_reason(position);
                state.remove(position, &entry);
                assert_eq!(self.model.remove_dead_letter(parse_id(&entry.envelope)), reason);
            } else {
                state.hold_dead_letter(position, WaitReason::Route);
                self.model.hold(parse_id(&entry.envelope));
            }
        }
        self.model.advance_to(self.now);
    }

    fn record_step(&mut self, step: impl std::fmt::Display) {
        self.history.push(format!("{}: {step}", self.now.0));
    }
}

/// Applies `run` to each test, and prints the history of the first that fails.
fn run_each(tests: &mut [ModelTest], mut run: impl FnMut(&mut ModelTest)) {
    for test in tests {
        if catch_unwind(AssertUnwindSafe(|| run(test))).is_err() {
            panic!("{}", test.history.join("\n"));
        }
    }
}

/// Reads only a few entries, so that the end of the read-ahead is reached often.
fn read_ahead(state: &mut QueueState, position: Position) {
    let entries = state.plan_read(position).read(300).unwrap();
    assert!(!entries.is_empty(), "no entry was read at {position:?}");
    state.cache_entries(entries);
}

fn read_messages(state: &QueueState) -> Vec<(Position, Entry)> {
    let live = state
        .log
        .live_from(Position::default())
        .take_while(|position| position.sub_log() != SubLogId::DEDUP_KEYS);
    state.log.plan_read(live).read(usize::MAX).unwrap()
}

fn parse_id(envelope: &Envelope) -> u32 {
    str::from_utf8(envelope.body()).unwrap().trim().parse().unwrap()
}
