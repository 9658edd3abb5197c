//! Recorders against a model that keeps every value.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::{
    BrokerHistory, HistoryRecorder, HistorySnapshot, RangeEnd, ReadyMessages, SampleRange, Series,
    SeriesValues,
};
use crate::threads::{Clock, ClockReading, Executors, Timestamp};

const MINUTE_MILLIS: u64 = 60_000;
const RANGES: [SampleRange; 2] = [
    SampleRange { age_millis: 10 * MINUTE_MILLIS, interval_millis: 5000, end: RangeEnd::Previous },
    SampleRange { age_millis: 60 * MINUTE_MILLIS, interval_millis: MINUTE_MILLIS, end: RangeEnd::Previous },
];

struct Fixture {
    broker: BrokerHistory,
    queues: Vec<ModelQueue>,
    now: Timestamp,
}

struct ModelQueue {
    recorder: HistoryRecorder,
    values_by_time: BTreeMap<Timestamp, SeriesValues>,
}

impl Fixture {
    /// The broker has been idle for two hours.
    fn new(queue_count: usize, limit_bytes: usize) -> Self {
        let executors = Executors::start(1, Clock::start(ClockReading::default())).unwrap();
        executors.stop();
        let broker = BrokerHistory::new(&executors, limit_bytes);
        let now = executors.now();
        let create_queue = |_| ModelQueue {
            recorder: HistoryRecorder::new(
                &broker,
                &Arc::default(),
                ReadyMessages::Backlog,
                SeriesValues::default(),
                now,
            ),
            values_by_time: BTreeMap::new(),
        };
        let queues = (0..queue_count).map(create_queue).collect();
        Self { broker, queues, now: now.plus(120 * MINUTE_MILLIS) }
    }

    fn change_queue(&mut self, index: usize, rng: &mut Rng) {
        let queue = &mut self.queues[index];
        let mut values = queue.get_values_before(Timestamp::NEVER);
        if queue.recorder.is_due(self.now) {
            queue.recorder.record(&self.broker, values, self.now);
        }
        for value in &mut values.0 {
            if rng.bool() {
                let magnitude = 1 << rng.u32(..40);
                *value += rng.i64(-magnitude..=magnitude);
            }
        }
        queue.values_by_time.insert(self.now, values);
    }

    fn flush_queues(&mut self) {
        for queue in &mut self.queues {
            queue.recorder.record(&self.broker, queue.get_values_before(Timestamp::NEVER), self.now);
        }
    }

    /// Checks each sample of `snapshot`, and returns their number for each of `RANGES`.
    fn check_samples(
        &self,
        snapshot: &HistorySnapshot,
        get_expected: impl Fn(Timestamp) -> SeriesValues,
    ) -> [usize; 2] {
        RANGES.map(|range| {
            let samples = snapshot.list_samples(range);
            for (index, (_, values)) in (0..).zip(&samples) {
                let time = Timestamp((self.now.0 / range.interval_millis - index) * range.interval_millis);
                assert_eq!(*values, get_expected(time), "sample {index} of {} ms", range.interval_millis);
            }
            samples.len()
        })
    }

    fn check_queue(&self, index: usize) -> [usize; 2] {
        let queue = &self.queues[index];
        self.check_samples(&queue.recorder.create_snapshot(&self.broker, self.now), |time| {
            queue.get_values_before(time)
        })
    }

    fn check_totals(&self) -> [usize; 2] {
        self.broker.totals.flush(self.now);
        self.check_samples(&self.broker.sum_totals([&self.broker.totals], self.now), |time| {
            let mut sum = SeriesValues::default();
            for queue in &self.queues {
                sum += queue.get_values_before(time);
            }
            sum[Series::Published] = 0;
            sum
        })
    }
}

impl ModelQueue {
    fn get_values_before(&self, time: Timestamp) -> SeriesValues {
        self.values_by_time
            .range(..time)
            .next_back()
            .map_or_else(SeriesValues::default, |(_, values)| *values)
    }
}

#[test]
fn samples_are_exact_for_any_pattern_of_activity_and_reads() {
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let mut fixture = Fixture::new(3, usize::MAX);
        for _ in 0..2000 {
            let max_pause_millis = if rng.u32(..200) == 0 { 90 * MINUTE_MILLIS } else { 8000 };
            fixture.now = fixture.now.plus(rng.u64(..max_pause_millis));
            // Queue 0 is busy, and queue 2 rarely changes.
            fixture.change_queue(
                usize::from(rng.u32(..5) == 0) * (1 + usize::from(rng.u32(..20) == 0)),
                &mut rng,
            );
            if rng.u32(..100) == 0 {
                fixture.flush_queues();
                for index in 0..3 {
                    assert_eq!(fixture.check_queue(index), [121, 61], "seed {seed}");
                }
                assert_eq!(fixture.check_totals(), [121, 61], "seed {seed}");
            }
        }
    }
}

#[test]
fn memory_limit_shortens_the_history_of_queues_but_not_of_the_totals() {
    let mut rng = Rng::with_seed(1);
    let mut fixture = Fixture::new(10, 5000);
    for _ in 0..300 {
        fixture.now = fixture.now.plus(5000);
        for index in 0..10 {
            fixture.change_queue(index, &mut rng);
        }
    }
    fixture.flush_queues();
    for index in 0..10 {
        let [sample_count, _] = fixture.check_queue(index);
        assert!((10..60).contains(&sample_count), "sample_count is {sample_count}");
    }
    assert_eq!(fixture.check_totals(), [121, 61]);
}

#[test]
fn queue_stores_nothing_until_it_changes_or_once_it_has_been_idle_for_an_hour() {
    let mut fixture = Fixture::new(2, usize::MAX);
    fixture.flush_queues();
    assert_eq!(fixture.broker.count_shares(), 0);
    fixture.change_queue(0, &mut Rng::with_seed(1));
    for (minutes, expected_count) in [(1, 1), (58, 1), (3, 0)] {
        fixture.now = fixture.now.plus(minutes * MINUTE_MILLIS);
        fixture.flush_queues();
        assert_eq!(fixture.broker.count_shares(), expected_count);
    }
}
