//! Bounds on the memory and the writes of recovery and checkpoints, and their effect on publishers.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::client::{TestClient, create_envelope, wait_until};
use super::disk::{CAPACITY_BYTES, DATA_DIR, SimulatedDisk};
use super::disk_state::{DiskState, Operation, SyncKind};
use crate::broker::{Core, Settings};
use crate::model::{Backoff, BindingSpec, Envelope, Message, Outcome, QueueSpec, Result};
use crate::store::{Log, StoreOptions, StoreRuntime};
use crate::threads::{Clock, ClockReading, Executors};

pub const KIB: usize = 1024;
const MEMORY_LIMIT_BYTES: usize = 1024 * KIB;
/// A `journal_bytes` that no test reaches.
pub const UNLIMITED_JOURNAL_BYTES: usize = 1 << 30;

pub fn create_settings(disk: &SimulatedDisk, journal_bytes: usize) -> Settings {
    let defaults = Settings::new(disk.path(DATA_DIR));
    let store = StoreOptions {
        memory_limit_bytes: MEMORY_LIMIT_BYTES as u64,
        disk_free_limit_bytes: 0,
        journal_bytes: journal_bytes as u64,
        ..defaults.store
    };
    Settings { store, workers: 1, ..defaults }
}

pub fn start_broker(disk: &SimulatedDisk, settings: Settings) -> Result<(Arc<Core>, TestClient)> {
    let core = Core::open(settings, Arc::new(disk.clone()))?;
    let client = TestClient::connect(&core, disk)?;
    Ok((core, client))
}

fn declare_fanout_queues(client: &TestClient, queue_count: usize) -> Result<()> {
    let vhost = client.session.vhost();
    for index in 0..queue_count {
        vhost.declare_queue(QueueSpec::new(index.to_string()))?.wait()?;
        vhost.bind(BindingSpec::queue(index.to_string(), "amq.fanout"))?.wait()?;
    }
    Ok(())
}

fn create_fanout_message(body: Vec<u8>) -> Envelope {
    create_envelope("amq.fanout", "", &Message::new(body))
}

pub fn publish_and_confirm(client: &mut TestClient, message: Envelope) {
    client.publish(&[message]);
    client.wait_for_confirms();
}

pub fn count_syncs(disk: &SimulatedDisk, expected_kind: SyncKind) -> usize {
    let is_expected =
        |operation: &&Operation| matches!(operation, Operation::Sync(_, kind) if *kind == expected_kind);
    disk.history().iter().filter(is_expected).count()
}

/// Returns the state after `kill -9` of a broker that has fanned out 50 messages of 2 KiB to 20 queues.
fn create_fanout_crash_state() -> Result<DiskState> {
    let disk = SimulatedDisk::new(DiskState::empty(), true);
    let (core, mut client) = start_broker(&disk, create_settings(&disk, UNLIMITED_JOURNAL_BYTES))?;
    declare_fanout_queues(&client, 20)?;
    for number in 0..50 {
        publish_and_confirm(&mut client, create_fanout_message(vec![number; 2 * KIB]));
    }
    let disk_state = disk.capture_state();
    drop(client);
    core.shutdown().map(|()| disk_state)
}

fn check_fanout_messages(disk: &SimulatedDisk) -> Result<()> {
    let (core, client) = start_broker(disk, create_settings(disk, UNLIMITED_JOURNAL_BYTES))?;
    disk.with_faults(|faults| faults.taken_bytes = 0);
    for index in 0..20 {
        let deliveries =
            client.session.vhost().take_messages(&index.to_string(), usize::MAX, Outcome::Ack)?;
        let bodies = deliveries.iter().map(|(delivery, _)| delivery.envelope.body().to_vec());
        assert!(bodies.eq((0..50).map(|number| vec![number; 2 * KIB])), "queue {index}");
    }
    drop(client);
    core.shutdown()
}

/// Returns the logs that a startup recovers. Writes no checkpoint.
pub fn recover_logs(disk: &SimulatedDisk) -> Result<Vec<Log>> {
    let executors = Executors::start(1, Clock::start(ClockReading::default()))?;
    let options = create_settings(disk, UNLIMITED_JOURNAL_BYTES).store;
    let (runtime, recovered) =
        StoreRuntime::open(&options, Arc::new(disk.clone()), &executors, || Ok(Vec::new()))?;
    executors.timer.stop();
    runtime.stop();
    executors.stop();
    runtime.close();
    Ok(recovered.logs.into_values().collect())
}

#[test]
fn replay_of_a_fanout_stays_within_the_cache() -> Result<()> {
    let disk = SimulatedDisk::new(create_fanout_crash_state()?, false);
    let tail_bytes: usize = recover_logs(&disk)?.iter().map(Log::tail_bytes).sum();
    assert!(tail_bytes <= MEMORY_LIMIT_BYTES / 8, "tail_bytes is {tail_bytes}");
    // No checkpoint was written, so this is a second recovery, from the files that the first one left.
    check_fanout_messages(&disk)
}

#[test]
fn replay_of_a_fanout_succeeds_on_a_full_disk() -> Result<()> {
    let disk_state = create_fanout_crash_state()?.after_power_loss(&mut Rng::with_seed(1));
    let disk = SimulatedDisk::new(disk_state, false);
    disk.with_faults(|faults| faults.taken_bytes = CAPACITY_BYTES);
    check_fanout_messages(&disk)
}

#[test]
fn copies_of_a_fanout_trigger_a_checkpoint() -> Result<()> {
    let disk = SimulatedDisk::new(DiskState::empty(), true);
    let (core, mut client) = start_broker(&disk, create_settings(&disk, 64 * KIB))?;
    declare_fanout_queues(&client, 20)?;
    let initial_count = count_syncs(&disk, SyncKind::Manifest);
    publish_and_confirm(&mut client, create_fanout_message(vec![0; 32 * KIB]));
    wait_until("a checkpoint", || count_syncs(&disk, SyncKind::Manifest) > initial_count);
    drop(client);
    core.shutdown()
}

#[test]
fn stalled_checkpoint_does_not_block_publishers() -> Result<()> {
    const JOURNAL_BYTES: usize = 16 * KIB;
    let disk = SimulatedDisk::new(DiskState::empty(), false);
    let (core, mut client) = start_broker(&disk, create_settings(&disk, JOURNAL_BYTES))?;
    client.session.vhost().declare_queue(QueueSpec::new("jobs"))?.wait()?;
    disk.with_faults(|faults| faults.are_segment_writes_stalled = true);
    // Each commit occupies 4 KiB.
    for _ in 0..100 {
        publish_and_confirm(&mut client, create_envelope("", "jobs", &Message::new("job")));
    }
    assert!(disk.count_bytes_in("journal") > 20 * JOURNAL_BYTES);

    disk.with_faults(|faults| faults.are_segment_writes_stalled = false);
    wait_until("the removal of the surplus journal files", || {
        publish_and_confirm(&mut client, create_envelope("", "jobs", &Message::new("job")));
        disk.count_bytes_in("journal") <= 8 * JOURNAL_BYTES
    });
    drop(client);
    core.shutdown()
}

#[test]
fn large_manifest_is_rewritten_only_to_free_as_many_bytes() -> Result<()> {
    const REQUEUED_COUNT: usize = 100_000;
    let disk = SimulatedDisk::new(DiskState::empty(), true);
    let open_broker = || {
        let mut settings = create_settings(&disk, UNLIMITED_JOURNAL_BYTES);
        settings.store.memory_limit_bytes = 1 << 30;
        start_broker(&disk, settings)
    };
    let backoff = Backoff::new(Duration::from_secs(3600), Duration::from_secs(3600));
    // One run for each queue, because the disk is too small for a journal of all three beside their segments.
    for (queue, body_bytes, count) in
        [("requeued", 1, REQUEUED_COUNT), ("small", 1, 1), ("large", 4096 * KIB, 1)]
    {
        let (core, mut client) = open_broker()?;
        client.session.vhost().declare_queue(QueueSpec::new(queue).retry(backoff))?.wait()?;
        client.publish(&vec![create_envelope("", queue, &Message::new(vec![0; body_bytes])); count]);
        client.wait_for_confirms();
        if queue == "requeued" {
            let deliveries = client.session.vhost().take_messages(queue, usize::MAX, Outcome::Requeue)?;
            assert_eq!(deliveries.len(), REQUEUED_COUNT);
        }
        drop(client);
        core.shutdown()?;
    }

    let (core, mut client) = open_broker()?;
    let initial_count = count_syncs(&disk, SyncKind::Manifest);
    let segment_bytes = disk.count_bytes_in("queues");
    client.session.vhost().take_messages("small", 1, Outcome::Ack)?;
    // A transient queue's segment is removed without a manifest, in the same sweep or a later one.
    client.session.vhost().declare_queue(QueueSpec::new("transient").transient())?.wait()?;
    publish_and_confirm(&mut client, create_envelope("", "transient", &Message::new(vec![0; 2048 * KIB])));
    wait_until("the spill", || disk.count_bytes_in("spill") > 2000 * KIB);
    client.session.vhost().take_messages("transient", 1, Outcome::Ack)?;
    wait_until("the sweep", || disk.count_bytes_in("spill") == 0);
    assert_eq!(count_syncs(&disk, SyncKind::Manifest), initial_count);

    client.session.vhost().take_messages("large", 1, Outcome::Ack)?;
    wait_until("the removal of the segment", || disk.count_bytes_in("queues") < segment_bytes - 4096 * KIB);
    assert_eq!(count_syncs(&disk, SyncKind::Manifest), initial_count + 1);
    drop(client);
    core.shutdown()
}

#[test]
fn fanout_of_a_large_message_blocks_only_its_publisher_and_is_synced_in_steps() -> Result<()> {
    let disk = SimulatedDisk::new(DiskState::empty(), true);
    let mut settings = create_settings(&disk, UNLIMITED_JOURNAL_BYTES);
    settings.store.memory_limit_bytes = 8 * MEMORY_LIMIT_BYTES as u64;
    let (core, mut client) = start_broker(&disk, settings)?;
    declare_fanout_queues(&client, 20)?;
    disk.with_faults(|faults| faults.are_segment_writes_stalled = true);
    publish_and_confirm(&mut client, create_fanout_message(vec![0; 512 * KIB]));
    let mut other_client = TestClient::connect(&core, &disk)?;
    for _ in 0..20 {
        publish_and_confirm(&mut other_client, create_envelope("", "0", &Message::new("job")));
        assert!(!client.session.poll_publish());
    }

    disk.with_faults(|faults| faults.are_segment_writes_stalled = false);
    wait_until("the end of the copy backlog", || client.session.poll_publish());
    assert!(count_syncs(&disk, SyncKind::Segment) >= 10);
    drop((client, other_client));
    core.shutdown()
}
