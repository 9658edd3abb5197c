//! Compares the tracker with a model that has one entry per publish, over seeded random operations.

use fastrand::Rng;

use super::*;

const SEED_COUNT: u64 = 50;
const STEP_COUNT: usize = 300;

struct ModelPublish {
    id: u64,
    commit: u64,
    failure: Option<Error>,
}

struct ModelTest {
    rng: Rng,
    tracker: ConfirmTracker<u64>,
    /// The commits for which the tracker asked to be called.
    awaited_commits: VecDeque<u64>,
    unconfirmed: VecDeque<ModelPublish>,
    last_id: u64,
    latest_commit: u64,
}

impl ModelTest {
    fn publish_batch(&mut self) {
        self.latest_commit += self.rng.u64(..2);
        // A transient batch has commit zero, and a duplicate may have an earlier commit.
        let commit = match self.rng.u8(..4) {
            0 => 0,
            1 => self.rng.u64(..=self.latest_commit),
            _ => self.latest_commit,
        };
        let count = self.rng.usize(1..6);
        let mut failures = Vec::new();
        for index in 0..count {
            self.last_id += 1;
            let failure =
                (self.rng.u8(..5) == 0).then(|| Error::Invalid(format!("publish {}", self.last_id)));
            failures.extend(failure.clone().map(|error| (index, error)));
            self.unconfirmed.push_back(ModelPublish { id: self.last_id, commit, failure });
        }
        let confirm = self.tracker.assign_ids(count, failures, &[]);
        if self.tracker.enqueue_confirm(confirm, commit) == MergeStatus::Appended {
            self.awaited_commits.push_back(commit);
        }
    }

    fn complete_sync(&mut self) {
        let Some(synced) = self.awaited_commits.pop_front() else { return };
        let sync_result = if self.rng.u8(..6) == 0 { Err(Error::Io("fsync failed".into())) } else { Ok(()) };
        let sync_failure = sync_result.as_ref().err().map(|error| Error::OutcomeUnknown(error.to_string()));
        let mut expected_ids = Vec::new();
        let mut expected_failures = Vec::new();
        while let Some(publish) = self.unconfirmed.pop_front_if(|publish| publish.commit <= synced) {
            expected_ids.push(publish.id);
            expected_failures
                .extend(publish.failure.or(sync_failure.clone()).map(|error| (publish.id, error)));
        }
        let mut actual_ids = Vec::new();
        let mut actual_failures = Vec::new();
        while let Some(confirm) = self.tracker.pop_synced(synced, &sync_result) {
            actual_ids.extend(confirm.ids);
            actual_failures.extend(confirm.failures);
        }
        assert_eq!(actual_ids, expected_ids);
        assert_eq!(actual_failures, expected_failures);
    }
}

#[test]
fn confirm_tracker_matches_model() {
    for seed in 0..SEED_COUNT {
        println!("seed {seed}");
        let mut test = ModelTest {
            rng: Rng::with_seed(seed),
            tracker: ConfirmTracker::default(),
            awaited_commits: VecDeque::new(),
            unconfirmed: VecDeque::new(),
            last_id: 0,
            latest_commit: 0,
        };
        for _ in 0..STEP_COUNT {
            if test.rng.u8(..3) == 0 {
                test.complete_sync();
            } else {
                test.publish_batch();
            }
            assert_eq!(test.tracker.unconfirmed_count(), test.unconfirmed.len() as u64);
            assert_eq!(
                test.tracker.last_commit(),
                test.unconfirmed.iter().map(|publish| publish.commit).max()
            );
        }
        while !test.awaited_commits.is_empty() {
            test.complete_sync();
        }
        assert!(test.unconfirmed.is_empty(), "a publish was never confirmed");
    }
}
