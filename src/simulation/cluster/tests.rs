//! Random schedules, and mutation tests that prove that the checks detect a lost message.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;

use super::harness::CrashKind;
use super::injection::{Coverage, run_schedule};
use super::mutation::Mutation;
use super::process::ClusterOptions;
use super::schedule::{DataLoss, Event, Schedule};
use crate::simulation::power_loss::read_env_setting;

/// A mutation does not lose a message in every interleaving.
const MAX_MUTATION_ATTEMPTS: u64 = 40;
/// The model's reports of a lost publish and of a lost ack.
const LOST_CHANGES: [&str; 2] = ["is lost", "was restored after its removal"];

#[test]
fn random_faults_violate_no_guarantee() {
    if std::env::var_os("RUST_LOG").is_some() {
        let _ = env_logger::try_init();
    }
    let first_seed = read_env_setting("CLUSTER_SEED", 1);
    let end_seed = first_seed + read_env_setting("CLUSTER_SCHEDULES", 200);
    let fault_count = read_env_setting("CLUSTER_FAULTS", 3) as usize;
    let seconds = read_env_setting("CLUSTER_SECONDS", 3600);
    let next_seed = AtomicU64::new(first_seed);
    let results = Mutex::new(Vec::<Result<Coverage, u64>>::new());
    let started = Instant::now();
    let work = || {
        while started.elapsed().as_secs() < seconds
            && results.lock().iter().all(Result::is_ok)
            && let seed = next_seed.fetch_add(1, Relaxed)
            && seed < end_seed
        {
            let result = run_schedule(&Schedule::generate(seed, fault_count));
            match &result {
                Ok(coverage) => println!("seed {seed}: {coverage:?}"),
                Err(violation) => println!("CLUSTER_SEED={seed} CLUSTER_FAULTS={fault_count}: {violation}"),
            }
            results.lock().push(result.map_err(|_| seed));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..read_env_setting("CLUSTER_THREADS", 4) {
            scope.spawn(work);
        }
    });
    let results = results.into_inner();
    let sum = |get_count: fn(&Coverage) -> usize| results.iter().flatten().map(get_count).sum::<usize>();
    println!(
        "{} schedules, {} leaders, {} confirmed messages, {} snapshots, {} with stream retention, {} ticks",
        results.len(),
        sum(|coverage| coverage.leader_count),
        sum(|coverage| coverage.confirmed_count),
        sum(|coverage| coverage.snapshot_count),
        sum(|coverage| coverage.has_retention.into()),
        sum(|coverage| coverage.tick_count as usize)
    );
    let failed_seeds = Vec::from_iter(results.iter().filter_map(|result| result.err()));
    assert!(failed_seeds.is_empty(), "the seeds {failed_seeds:?} violate a guarantee");
}

#[test]
fn follower_catches_up_with_a_leader_that_joined_in_its_absence() {
    let events = vec![
        Event::LoseData(2, DataLoss::Wipe),
        Event::Isolate(vec![1]),
        Event::Restart,
        Event::MakeLeader(2),
    ];
    let options = ClusterOptions { node_count: 5, journal_bytes: 16 * 1024, mutation: None };
    let result = run_schedule(&Schedule { seed: 0, options, clock_skew: None, events });
    result.unwrap_or_else(|violation| panic!("{violation}"));
}

/// Asserts that `events` pass without `mutation`, and that with it some run reports one of `expected_violations`.
fn assert_detected(mutation: Mutation, events: &[Event], expected_violations: &[&str]) {
    let run = |seed, mutation| {
        // Without checkpoints, whose manifest would reveal the loss as corruption.
        let options = ClusterOptions { node_count: 3, journal_bytes: 4 * 1024 * 1024, mutation };
        run_schedule(&Schedule { seed, options, clock_skew: None, events: events.to_vec() })
    };
    run(0, None).unwrap_or_else(|violation| panic!("{violation}"));
    let is_detected = (0..MAX_MUTATION_ATTEMPTS).any(|seed| {
        let result = run(seed, Some(mutation)).inspect_err(|violation| println!("seed {seed}: {violation}"));
        result.is_err_and(|violation| expected_violations.iter().any(|expected| violation.contains(expected)))
    });
    assert!(is_detected, "no run with {mutation:?} reported any of {expected_violations:?}");
}

#[test]
fn omitting_the_journal_fsync_loses_a_confirmed_change() {
    let power_cut =
        Event::Crash { roles: vec![0, 1, 2], kind: CrashKind::PowerCutWithoutWriteback, operation_count: 0 };
    assert_detected(Mutation::DropJournalSyncs, &[Event::RunSteps(15), power_cut], &LOST_CHANGES);
}

#[test]
fn omitting_the_wait_for_the_commit_index_loses_a_confirmed_change() {
    let events = [Event::RunTicks(60), Event::DropLinks(vec![(0, 1), (0, 2)]), Event::RunTicks(120)];
    assert_detected(Mutation::SkipCommitWait, &events, &LOST_CHANGES);
}

#[test]
fn omitting_the_wait_for_the_commit_index_lets_a_minority_confirm() {
    let events = [Event::Isolate(vec![0]), Event::RunTicks(30)];
    assert_detected(Mutation::SkipCommitWait, &events, &["a minority has answered"]);
}
