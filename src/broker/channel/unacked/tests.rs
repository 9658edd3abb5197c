//! Compares the table with a `BTreeMap` model over seeded random operations.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

const SEED_COUNT: u64 = 40;
const STEP_COUNT: usize = 400;

/// A delivery's handle is its tag, and its origin is a number that is unique to its source.
type Batch = SettledBatch<u64, u32>;

#[derive(Debug, PartialEq)]
struct SettledDelivery {
    tag: u64,
    origin: u32,
    outcome: Outcome,
}

struct ModelEntry {
    origin: u32,
    deadline: Option<Timestamp>,
    staged_outcome: Option<Outcome>,
}

struct ActiveSource {
    index: usize,
    origin: u32,
}

struct ModelTest {
    rng: Rng,
    table: UnackedDeliveries<u64, u32>,
    staged: Vec<StagedSettlement>,
    model: BTreeMap<u64, ModelEntry>,
    active_sources: Vec<ActiveSource>,
    last_origin: u32,
    last_tag: u64,
    max_timed_out_tag: u64,
    now: Timestamp,
}

impl ModelTest {
    fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            table: UnackedDeliveries::new(),
            staged: Vec::new(),
            model: BTreeMap::new(),
            active_sources: Vec::new(),
            last_origin: 0,
            last_tag: 0,
            max_timed_out_tag: 0,
            now: Timestamp(1),
        }
    }

    fn run_step(&mut self) {
        match self.rng.u8(..20) {
            0 => self.open_source(),
            1 => self.close_source(),
            2..=7 => self.deliver_messages(),
            8..=12 => self.settle_deliveries(),
            13 | 14 => self.stage_settlement(),
            15 => self.commit_staged(),
            16 => self.roll_back_staged(),
            17 => self.extend_deadline(),
            _ => self.advance_time(),
        }
        self.check_counts();
    }

    fn open_source(&mut self) {
        self.last_origin += 1;
        let index = self.table.open_source(self.last_origin);
        self.active_sources.push(ActiveSource { index, origin: self.last_origin });
    }

    fn close_source(&mut self) {
        if let Some(position) = self.rng.choice(0..self.active_sources.len()) {
            self.table.close_source(self.active_sources.swap_remove(position).index);
        }
    }

    fn deliver_messages(&mut self) {
        let Some(source) = self.rng.choice(&self.active_sources) else { return self.open_source() };
        let count = self.rng.usize(1..40);
        let first_tag = self.table.allocate_tags(count);
        assert_eq!(first_tag, self.last_tag + 1);
        self.last_tag += count as u64;
        let tags: Vec<_> = (first_tag..=self.last_tag).collect();
        let deadline = match self.rng.u8(..4) {
            // Auto-acked deliveries use tags without being recorded.
            0 => return,
            1 => None,
            _ => Some(Timestamp(self.now.0 + self.rng.u64(1..50))),
        };
        self.table.record_deliveries(source.index, first_tag, tags.iter().copied(), deadline);
        for tag in tags {
            self.model.insert(tag, ModelEntry { origin: source.origin, deadline, staged_outcome: None });
        }
    }

    fn choose_tag(&mut self) -> u64 {
        match self.rng.choice(self.model.keys()) {
            Some(tag) if self.rng.u8(..4) > 0 => *tag,
            _ if self.rng.u8(..8) == 0 => 0,
            _ => self.rng.u64(..self.last_tag + 3),
        }
    }

    fn choose_settlement(&mut self) -> Settlement {
        let outcome = self.rng.choice([Outcome::Ack, Outcome::Requeue, Outcome::Reject]).unwrap();
        Settlement { tag: self.choose_tag(), multiple: self.rng.u8(..8) == 0, outcome }
    }

    /// Returns `None` if the settlement must fail.
    fn list_covered_tags(&self, Settlement { tag, multiple, .. }: Settlement) -> Option<Vec<u64>> {
        let unsettled = self.list_tags(|entry| entry.staged_outcome.is_none());
        if multiple && tag == 0 {
            return Some(unsettled);
        }
        let is_valid = unsettled.contains(&tag) || (1..=self.max_timed_out_tag).contains(&tag);
        let is_covered = |other: &u64| *other == tag || (multiple && *other < tag);
        is_valid.then(|| unsettled.into_iter().filter(is_covered).collect())
    }

    fn list_tags(&self, predicate: impl Fn(&ModelEntry) -> bool) -> Vec<u64> {
        self.model.iter().filter(|(_, entry)| predicate(entry)).map(|(tag, _)| *tag).collect()
    }

    /// Removes `tags` from the model, and asserts that `batch` has exactly those deliveries.
    fn check_settled(&mut self, batch: &Batch, tags: Vec<u64>, get_outcome: impl Fn(&ModelEntry) -> Outcome) {
        let mut expected = Vec::new();
        for tag in tags {
            let entry = self.model.remove(&tag).unwrap();
            expected.push(SettledDelivery { tag, origin: entry.origin, outcome: get_outcome(&entry) });
        }
        let mut actual = Vec::new();
        for run in &batch.runs {
            for &tag in &batch.handles[run.handles.clone()] {
                actual.push(SettledDelivery { tag, origin: run.origin, outcome: run.outcome });
            }
        }
        actual.sort_by_key(|delivery| delivery.tag);
        assert_eq!(actual, expected);
    }

    fn settle_deliveries(&mut self) {
        let settlement = self.choose_settlement();
        let expected_tags = self.list_covered_tags(settlement);
        let mut batch = Batch::new();
        assert_eq!(self.table.settle(settlement, &mut batch).is_ok(), expected_tags.is_some());
        self.check_settled(&batch, expected_tags.unwrap_or_default(), |_| settlement.outcome);
    }

    fn stage_settlement(&mut self) {
        let settlement = self.choose_settlement();
        let expected_tags = self.list_covered_tags(settlement);
        assert_eq!(
            self.table.stage_settlement(settlement, &mut self.staged).is_ok(),
            expected_tags.is_some()
        );
        for tag in expected_tags.unwrap_or_default() {
            self.model.get_mut(&tag).unwrap().staged_outcome = Some(settlement.outcome);
        }
    }

    fn commit_staged(&mut self) {
        let staged = std::mem::take(&mut self.staged);
        let tags = self.list_tags(|entry| entry.staged_outcome.is_some());
        let expected_origins: BTreeSet<_> = tags.iter().map(|tag| self.model[tag].origin).collect();
        assert_eq!(BTreeSet::from_iter(self.table.list_origins(&staged)), expected_origins);
        let mut batch = Batch::new();
        self.table.commit_staged(&staged, &mut batch);
        self.check_settled(&batch, tags, |entry| entry.staged_outcome.unwrap());
    }

    fn roll_back_staged(&mut self) {
        self.table.roll_back_staged(&std::mem::take(&mut self.staged));
        for entry in self.model.values_mut() {
            entry.staged_outcome = None;
        }
    }

    fn extend_deadline(&mut self) {
        let tag = self.choose_tag();
        let deadline = Timestamp(self.now.0 + self.rng.u64(1..100));
        assert_eq!(self.table.extend_deadline(tag, deadline).is_ok(), self.model.contains_key(&tag));
        if let Some(entry) = self.model.get_mut(&tag) {
            entry.deadline = entry.deadline.and(Some(deadline));
        }
    }

    fn advance_time(&mut self) {
        self.now = Timestamp(self.now.0 + self.rng.u64(..30));
        let tags = self.list_tags(|entry| {
            entry.staged_outcome.is_none() && entry.deadline.is_some_and(|deadline| deadline <= self.now)
        });
        self.max_timed_out_tag = self.max_timed_out_tag.max(tags.last().copied().unwrap_or(0));
        let batch = self.table.remove_timed_out(self.now);
        assert!(batch.runs.iter().all(|run| matches!(run.cause, SettleCause::Timeout)));
        assert!(self.table.next_deadline() > self.now);
        self.check_settled(&batch, tags, |_| Outcome::Return);
    }

    fn check_counts(&self) {
        assert_eq!(self.table.len(), self.model.len());
        assert!(self.table.hole_count <= self.model.len().max(MIN_HOLES_TO_COMPACT));
        let mut count_by_origin = BTreeMap::<u32, usize>::new();
        for entry in self.model.values() {
            *count_by_origin.entry(entry.origin).or_default() += 1;
            if let (Some(deadline), None) = (entry.deadline, entry.staged_outcome) {
                assert!(self.table.next_deadline() <= deadline);
            }
        }
        for source in &self.active_sources {
            let expected_count = *count_by_origin.entry(source.origin).or_default();
            assert_eq!(self.table.count_for_source(source.index), expected_count);
        }
        assert_eq!(self.table.sources.len(), count_by_origin.len());
    }
}

#[test]
fn unacked_table_matches_model() {
    for seed in 0..SEED_COUNT {
        println!("seed {seed}");
        let mut test = ModelTest::new(seed);
        for _ in 0..STEP_COUNT {
            test.run_step();
        }
    }
}
