//! Power losses and kills at every operation, and mutation tests that prove that a missing fsync is detected.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::broker_run::{BrokerRun, CrashImage};
use super::client::wait_until;
use super::disk::{DATA_DIR, OperationIndex, SimulatedDisk};
use super::disk_state::{Change, Operation, SyncKind};
use super::span::{NEVER, Span};
use super::stream_model::STREAM;
use super::workload::Workload;
use crate::model::Result;

/// Slightly less than the store's sweep delay, so that the next burst overlaps a sweep.
const PAUSE: Duration = Duration::from_millis(980);

pub fn read_env_setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("an integer"))
}

pub fn run_workload(start: &CrashImage, steps: usize, rng: &mut Rng) -> BrokerRun {
    let run =
        start.run_broker(rng, |workload, _, _| workload.declare_all().and_then(|()| workload.run(steps)));
    assert_eq!(run.outcome, Ok(()));
    run
}

/// Runs in bursts, between which the store has time to remove and compact segments.
fn run_across_sweeps(workload: &mut Workload<'_>) -> Result<()> {
    workload.declare_all()?;
    workload.run(60)?;
    (0..2).try_for_each(|_| {
        std::thread::sleep(PAUSE);
        workload.run(25)
    })
}

/// Returns the index of each fsync of `kind`. A kill just before one leaves the most unsynced data.
fn find_syncs(run: &BrokerRun, kind: SyncKind) -> Vec<OperationIndex> {
    let is_match =
        |index: &OperationIndex| matches!(run.history[*index], Operation::Sync(_, actual) if actual == kind);
    (0..run.history.len()).filter(is_match).collect()
}

/// Checks three runs, each from a crash image of the previous one. Returns the number of power losses.
fn check_consecutive_crashes(seed: u64) -> Result<usize, String> {
    let rng = &mut Rng::with_seed(seed);
    let mut start = CrashImage::new_disk();
    let mut check_count = 0;
    for _ in 0..3 {
        let run = start.run_broker(rng, |workload, _, _| run_across_sweeps(workload));
        run.outcome.clone().map_err(|error| error.to_string())?;
        check_count += run.check_power_loss_at(0..NEVER, rng)?;
        let crash = |rng: &mut Rng| {
            let killed = run.image_after_kill(rng.usize(..=run.history.len()));
            if rng.bool() { killed.after_power_loss(rng) } else { killed }
        };
        for _ in 0..4 {
            let recovery = crash(rng).run_broker(rng, |_, _, _| Ok(()));
            check_count += recovery
                .check_power_loss_at(0..NEVER, rng)
                .map_err(|violation| format!("in recovery, {violation}"))?;
        }
        start = crash(rng);
    }
    Ok(check_count)
}

#[test]
fn power_loss_at_any_operation_violates_no_guarantee() {
    let target_count = read_env_setting("CRASH_POINTS", 2000) as usize;
    let seconds = read_env_setting("CRASH_SECONDS", 3600);
    let seeds = AtomicU64::new(read_env_setting("CRASH_SEED", 1));
    let check_count = AtomicUsize::new(0);
    let started = Instant::now();
    let work = || {
        while check_count.load(Relaxed) < target_count && started.elapsed().as_secs() < seconds {
            let seed = seeds.fetch_add(1, Relaxed);
            let count = check_consecutive_crashes(seed)
                .unwrap_or_else(|violation| panic!("CRASH_SEED={seed}: {violation}"));
            println!("seed {seed}: {} power losses so far", check_count.fetch_add(count, Relaxed) + count);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..read_env_setting("CRASH_THREADS", 1) {
            scope.spawn(work);
        }
    });
}

#[test]
fn omitting_any_kind_of_fsync_is_detected() {
    use SyncKind::*;
    let rng = &mut Rng::with_seed(2);
    let mut run = run_workload(&CrashImage::new_disk(), 60, rng);
    let history = run.history.clone();
    for kind in [Journal, Manifest, JournalDir, Segment, QueueDir, QueuesDir, DataDir, ParentDir] {
        run.history.clone_from(&history);
        for index in find_syncs(&run, kind) {
            run.history[index] = Operation::Change(0, Change::Link(Vec::new()));
        }
        assert!(
            run.check_power_loss_at(history.len() / 2..NEVER, rng).is_err(),
            "omitting the {kind:?} fsyncs was not detected"
        );
    }
}

/// Kills the broker just before each of the last `kill_count` fsyncs of `kind`, restarts it, and checks power
/// losses in the second run, to which `edit` is applied first.
fn check_kill_then_power_loss(
    kind: SyncKind,
    kill_count: usize,
    edit: impl Fn(&mut BrokerRun),
) -> Result<(), String> {
    let rng = &mut Rng::with_seed(3);
    let first = run_workload(&CrashImage::new_disk(), 80, rng);
    find_syncs(&first, kind).into_iter().rev().take(kill_count).try_for_each(|index| {
        let mut second = run_workload(&first.image_after_kill(index), 15, rng);
        edit(&mut second);
        // After its first manifest, the second run depends on nothing that the first left unsynced.
        let manifest = find_syncs(&second, SyncKind::Manifest)[0];
        [0..second.recovered_at + 3, manifest.saturating_sub(10)..manifest]
            .into_iter()
            .try_for_each(|indexes| second.check_power_loss_at(indexes, rng).map(drop))
    })
}

#[test]
fn recovery_fsyncs_what_a_kill_left_unsynced_before_depending_on_it() {
    for kind in [SyncKind::Journal, SyncKind::JournalDir] {
        assert_eq!(check_kill_then_power_loss(kind, 12, |_| ()), Ok(()), "killed before syncing {kind:?}");
    }
}

#[test]
fn second_startup_is_durable_after_a_kill_at_any_step_of_the_first() {
    let rng = &mut Rng::with_seed(5);
    let first = CrashImage::new_disk().run_broker(rng, |_, _, _| Ok(()));
    for (index, image) in first.images_after_kill(0..first.recovered_at) {
        let second = run_workload(&image, 0, rng);
        let result = second.check_power_loss_at(second.history.len() - 12..NEVER, rng);
        assert_eq!(result.map(drop), Ok(()), "killed at {index}");
    }
}

#[test]
fn omitting_the_fsyncs_of_recovery_is_detected() {
    let remove_syncs = |run: &mut BrokerRun| {
        let syncs = run.history[..run.recovered_at]
            .iter_mut()
            .filter(|operation| matches!(operation, Operation::Sync(..)));
        for sync in syncs {
            *sync = Operation::Change(0, Change::Link(Vec::new()));
        }
    };
    for kind in [SyncKind::Journal, SyncKind::JournalDir] {
        assert!(
            check_kill_then_power_loss(kind, usize::MAX, remove_syncs).is_err(),
            "omitting recovery's {kind:?} fsync was not detected"
        );
    }
}

#[test]
fn catalog_that_lags_behind_the_files_is_detected() {
    let rng = &mut Rng::with_seed(4);
    let mut run = run_workload(&CrashImage::new_disk(), 20, rng);
    let changes = run.history.iter_mut().filter_map(|operation| match operation {
        Operation::Catalog(files) => Some(files),
        _ => None,
    });
    let mut earlier = Arc::default();
    for files in changes {
        std::mem::swap(files, &mut earlier);
    }
    assert!(run.check_power_loss_at(0..NEVER, rng).is_err());
}

#[test]
fn backup_is_consistent_and_survives_a_power_loss() {
    for seed in 0..4 {
        let rng = &mut Rng::with_seed(seed);
        let start = CrashImage::new_disk();
        let disk = SimulatedDisk::new(start.disk_state.clone(), true);
        let mut backup_span = Span::NEVER;
        let run = start.run_broker_on(&disk, rng, |workload, _, _| {
            workload.declare_all()?;
            workload.run(50)?;
            workload.create_backup("backup").map(|span| backup_span = span)
        });
        assert_eq!(run.outcome, Ok(()));
        for _ in 0..10 {
            let mut image = CrashImage {
                crash_span: backup_span,
                ..run.image_after_kill(backup_span.end).after_power_loss(rng)
            };
            let restored = vec![(DATA_DIR.into(), image.disk_state.find("backup".as_ref()))];
            image.disk_state.apply(&Operation::Change(0, Change::Link(restored)));
            image.disk_state.catalog = Arc::new(disk.read_catalog("backup"));
            assert_eq!(image.check(), Ok(()), "seed {seed}");
        }
    }
}

#[test]
fn workload_causes_retention_and_stores_a_consumer_offset() {
    let run = CrashImage::new_disk().run_broker(&mut Rng::with_seed(8), |workload, _, _| {
        workload.declare_all()?;
        workload.run(110)?;
        wait_until("retention and a stored offset", || {
            let stream = workload.client.session.vhost().get_queue(STREAM).unwrap().stream.unwrap();
            stream.first_offset > 0 && stream.named_consumers.iter().any(|consumer| consumer.next_offset > 0)
        });
        Ok(())
    });
    assert_eq!(run.outcome, Ok(()));
}
