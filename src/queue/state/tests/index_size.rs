//! Loads of many times a queue's index share. They count the index's bytes and the entries that are read.

use std::sync::Arc;
use std::time::Duration;

use super::fixture::{StoreFixture, TestQueue};
use super::{parse_id, read_ahead};
use crate::model::{Backoff, Envelope, Message, Outcome};
use crate::queue::state::timer::QueueTimer;
use crate::queue::state::{
    CapacityRequest, DequeueResult, EnqueueOrigin, IndexShare, QueueState, WaitReason,
};
use crate::queue::{Delivery, QueueSettings};
use crate::store::Entry;
use crate::threads::Timestamp;

const SHARE_BYTES: usize = 96 * 1024;
/// A batch of pending work and the blocks come on top of the share.
const MAX_INDEX_BYTES: usize = SHARE_BYTES + SHARE_BYTES / 4;
const MESSAGE_COUNT: u32 = 10_000;
const START: Timestamp = Timestamp(1_000_000);

struct LoadTest {
    fixture: StoreFixture,
    queue: Arc<TestQueue>,
    now: Timestamp,
    read_count: usize,
    dir: tempfile::TempDir,
}

impl LoadTest {
    /// Publishes `MESSAGE_COUNT` numbered messages that `configure` has edited, and spills them.
    fn new(settings: &QueueSettings, configure: impl Fn(u32, Message) -> Message) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut fixture = StoreFixture::open(dir.path());
        fixture.index_share = IndexShare::new(0, 2 * SHARE_BYTES);
        let queue = fixture.open_queue(None, settings, START);
        for id in 0..MESSAGE_COUNT {
            let entry = create_entry(&configure(id, Message::new(id.to_string())));
            queue.state.lock().enqueue(&entry, EnqueueOrigin::Published, START);
        }
        assert_within_share(&queue.state.lock());
        fixture.spill(&queue);
        Self { fixture, queue, now: START, read_count: 0, dir }
    }

    fn restart(self) -> Self {
        let state = self.queue.state.lock();
        let id = state.log.id();
        let settings = state.settings.clone();
        drop(state);
        let index_share = self.fixture.index_share;
        self.fixture.close();
        let mut fixture = StoreFixture::open(self.dir.path());
        fixture.index_share = index_share;
        let queue = fixture.open_queue(Some(id), &settings, self.now);
        assert_within_share(&queue.state.lock());
        Self { fixture, queue, ..self }
    }

    /// Runs the maintenance that is due `millis` after the start. Dead letters find no route.
    fn advance_to(&mut self, millis: u64) {
        self.now = START.after(millis);
        let mut state = self.queue.state.lock();
        loop {
            let _ = state.take_effects(self.now);
            assert_within_share(&state);
            state.log.discard_changes();
            state.take_unlogged_discards(self.now);
            if QueueTimer::find_next_deadline(&state) > self.now {
                return;
            }
            state.shrink_buffers();
            if let Some(position) = state.find_uncached_head() {
                read_ahead(&mut state, position);
            }
            let batch = state.take_work_batch();
            let entries = state.log.plan_read(batch.positions()).read(usize::MAX).unwrap();
            self.read_count += entries.len();
            for (position, entry) in state.process_work_batch(&batch, &entries, self.now) {
                state.remove(*position, entry);
                state.enqueue(entry, EnqueueOrigin::DelayElapsed, self.now);
            }
            state.finish_work_batch(batch, &entries);
            let pending: Vec<_> = state.dead_letters.iter_waiting(WaitReason::Pending).collect();
            for position in pending {
                state.hold_dead_letter(position, WaitReason::Route);
            }
        }
    }

    fn dequeue(&self) -> Option<Delivery> {
        let mut state = self.queue.state.lock();
        loop {
            assert_within_share(&state);
            match state.dequeue(self.now) {
                DequeueResult::Message(delivery) => return Some(delivery),
                DequeueResult::Uncached(position) => read_ahead(&mut state, position),
                DequeueResult::Empty => {
                    assert!(!state.has_deliverable(), "the dispatcher would spin");
                    return None;
                }
            }
        }
    }

    /// Settles each message that can be dequeued with `outcome`, and returns their ids.
    fn settle_deliverable(&self, outcome: Outcome) -> Vec<u32> {
        let mut ids = Vec::new();
        while let Some(delivery) = self.dequeue() {
            ids.push(parse_id(&delivery.envelope));
            self.queue.state.lock().settle([delivery.handle], outcome, self.now);
        }
        ids
    }
}

fn create_entry(message: &Message) -> Entry {
    let envelope = Envelope::new(b"", b"jobs", &message.properties, &message.body).unwrap();
    Entry { envelope, enqueued_at: START }
}

#[track_caller]
fn assert_within_share(state: &QueueState) {
    let index_bytes = state.compute_index_bytes();
    assert!(index_bytes <= MAX_INDEX_BYTES, "index_bytes is {index_bytes}");
}

/// A number from 1 to 1000, in no order. Each occurs for `MESSAGE_COUNT / 1000` ids.
fn compute_scattered_millis(id: u32) -> u64 {
    1 + u64::from(id) * 617 % 1000
}

#[test]
fn messages_behind_one_without_a_ttl_expire_on_time_with_a_bounded_index() {
    let mut test = LoadTest::new(&QueueSettings::default(), |id, message| match id {
        0 => message,
        _ => message.ttl(Duration::from_millis(compute_scattered_millis(id))),
    });
    for millis in (0..=1000).step_by(20) {
        test.advance_to(millis);
        let expected = (0..MESSAGE_COUNT).filter(|id| *id == 0 || compute_scattered_millis(*id) > millis);
        assert_eq!(test.queue.state.lock().depth().ready, expected.count() as u64);
    }
    assert_eq!(test.queue.state.lock().compute_index_bytes(), 0);
    assert!(test.read_count < 10 * MESSAGE_COUNT as usize, "read_count is {}", test.read_count);
    assert_eq!(test.settle_deliverable(Outcome::Ack), [0]);
    test.fixture.close();
}

#[test]
fn delayed_messages_become_ready_on_time_and_in_order_with_a_bounded_index() {
    let mut test = LoadTest::new(&QueueSettings::default(), |id, message| {
        message.delay(Duration::from_millis(compute_scattered_millis(id)))
    });
    let mut expected: Vec<_> = (0..MESSAGE_COUNT).collect();
    expected.sort_by_key(|id| compute_scattered_millis(*id));
    for (step, expected_ids) in (1..).zip(expected.chunks(MESSAGE_COUNT as usize / 50)) {
        test.advance_to(20 * step);
        assert_eq!(test.settle_deliverable(Outcome::Ack), expected_ids);
    }
    assert!(test.read_count < 10 * MESSAGE_COUNT as usize, "read_count is {}", test.read_count);
    test.fixture.close();
}

#[test]
fn restart_keeps_the_delay_schedule_bounded_and_complete() {
    let test = LoadTest::new(&QueueSettings::default(), |id, message| {
        message.delay(Duration::from_millis((MESSAGE_COUNT - id).into()))
    });
    let mut test = test.restart();
    test.advance_to(2000);
    assert!(
        test.settle_deliverable(Outcome::Ack).into_iter().eq((MESSAGE_COUNT - 2000..MESSAGE_COUNT).rev())
    );
    test.fixture.close();
}

#[test]
fn blocks_of_consumed_messages_are_removed_before_their_deadline() {
    let test = LoadTest::new(&QueueSettings::default(), |id, message| {
        message.ttl(Duration::from_secs((2 * MESSAGE_COUNT - id).into()))
    });
    assert!(test.settle_deliverable(Outcome::Ack).into_iter().eq(0..MESSAGE_COUNT));
    let mut state = test.queue.state.lock();
    let _ = state.take_effects(START);
    assert_eq!(state.compute_index_bytes(), 0);
    drop(state);
    test.fixture.close();
}

#[test]
fn hot_groups_park_no_more_than_the_share_and_keep_their_order() {
    let settings = QueueSettings { ordered_groups: true, ..QueueSettings::default() };
    let test = LoadTest::new(&settings, |id, message| message.group((id % 2).to_string()));
    for round in 0..MESSAGE_COUNT / 2 {
        let deliveries: Vec<_> = std::iter::from_fn(|| test.dequeue()).collect();
        let ids: Vec<_> = deliveries.iter().map(|delivery| parse_id(&delivery.envelope)).collect();
        assert_eq!(ids, [2 * round, 2 * round + 1]);
        test.queue.state.lock().settle(
            deliveries.iter().map(|delivery| delivery.handle),
            Outcome::Ack,
            START,
        );
    }
    test.fixture.close();
}

#[test]
fn retries_stop_new_deliveries_at_the_share_until_they_are_due() {
    let backoff = Duration::from_secs(10);
    let settings = QueueSettings { retry: Some(Backoff::new(backoff, backoff)), ..QueueSettings::default() };
    let mut test = LoadTest::new(&settings, |_, message| message);
    let requeued = test.settle_deliverable(Outcome::Requeue);
    assert!((500..1000).contains(&requeued.len()), "{} messages were requeued", requeued.len());
    test.advance_to(10_000);
    assert!(test.settle_deliverable(Outcome::Ack).into_iter().eq(0..MESSAGE_COUNT));
    test.fixture.close();
}

#[test]
fn held_dead_letters_suspend_expiry_at_the_share_and_lose_nothing() {
    let settings = QueueSettings {
        message_ttl: Some(10),
        max_length: Some(MESSAGE_COUNT.into()),
        dead_letter_exchange: Some(String::new()),
        ..QueueSettings::default()
    };
    let mut test = LoadTest::new(&settings, |_, message| message);
    let mut moved_ids = Vec::new();
    while moved_ids.len() < MESSAGE_COUNT as usize {
        test.advance_to(10);
        assert!(test.dequeue().is_none());
        let mut state = test.queue.state.lock();
        let held = state.log.plan_read(state.dead_letters.iter_waiting(WaitReason::Route));
        let held = held.read(usize::MAX).unwrap();
        assert!(!held.is_empty());
        for (position, entry) in held {
            moved_ids.push(parse_id(&entry.envelope));
            state.remove(position, &entry);
        }
    }
    assert!(moved_ids.into_iter().eq(0..MESSAGE_COUNT));
    test.fixture.close();
}

#[test]
fn full_queue_that_dead_letters_have_stopped_accepts_one_from_a_cycle() {
    let settings = QueueSettings { dead_letter_exchange: Some(String::new()), ..QueueSettings::default() };
    let test = LoadTest::new(&settings, |_, message| message);
    let overflow = crate::model::Overflow::Refuse;
    let mut state = test.queue.state.lock();
    state.configure(QueueSettings { max_length: Some(1), overflow, ..settings }, START);
    let request = CapacityRequest { body_bytes: 1, ignores_held: true };
    assert!(!state.capacity().accepts_request(request));
    drop(state);
    test.settle_deliverable(Outcome::Reject);
    let state = test.queue.state.lock();
    assert!(state.capacity().accepts_request(request));
    assert!(!state.capacity().accepts_request(CapacityRequest { ignores_held: false, ..request }));
    drop(state);
    test.fixture.close();
}
