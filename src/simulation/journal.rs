//! The journal as the only log: declarations, positions, and the reuse of its files.

use std::sync::Arc;

use fastrand::Rng;

use super::client::{TestClient, create_envelope, wait_until};
use super::disk::{CAPACITY_BYTES, SimulatedDisk};
use super::disk_state::{Change, DiskState, Operation, SyncKind};
use super::resource_use::{
    KIB, UNLIMITED_JOURNAL_BYTES, count_syncs, create_settings, publish_and_confirm, recover_logs,
    start_broker,
};
use crate::model::{DeleteIf, ExchangeSpec, Message, Outcome, QueueSpec, Result};
use crate::store::Entry;
use crate::threads::Timestamp;

const JOURNAL_BYTES: usize = 64 * KIB;
/// Each commit occupies 4 KiB, so these make a checkpoint due and then urgent.
const COMMITS_PER_CHECKPOINT: usize = 21;
const POLLS_PER_COMMIT: usize = 100;

/// Declares exchanges, which needs no publishing, until a checkpoint has replaced the manifest.
fn force_checkpoint(disk: &SimulatedDisk, client: &TestClient) -> Result<()> {
    let initial_count = count_syncs(disk, SyncKind::Manifest);
    let declare_exchange = |index: usize| {
        let spec = ExchangeSpec::topic(format!("exchange-{initial_count}-{index}"));
        client.session.vhost().declare_exchange(spec)?.wait()
    };
    for index in 0..COMMITS_PER_CHECKPOINT {
        declare_exchange(index)?;
    }
    // Commits that coincide with the end of the previous checkpoint trigger none, so add more at a low rate.
    let mut poll_count = 0;
    wait_until("a checkpoint", || {
        poll_count += 1;
        if poll_count % POLLS_PER_COMMIT == 0 {
            declare_exchange(poll_count).expect("the exchange is declared");
        }
        count_syncs(disk, SyncKind::Manifest) > initial_count
    });
    Ok(())
}

/// Returns the sequence number that the only queue gives its next message after a start from `disk_state`.
fn get_next_sequence(disk_state: DiskState) -> Result<u64> {
    let mut log = recover_logs(&SimulatedDisk::new(disk_state, false))?.remove(0);
    assert_eq!(log.live_from(Default::default()).count(), 0);
    let sub_log = log.sub_logs().first().expect("the sub-log is recovered").id();
    let envelope = create_envelope("", "jobs", &Message::new("job"));
    Ok(log.push(sub_log, &Entry { envelope, enqueued_at: Timestamp::default() }).0 - sub_log.start().0)
}

#[test]
fn positions_of_an_empty_queue_do_not_rewind_across_restarts() -> Result<()> {
    let disk = SimulatedDisk::new(DiskState::empty(), true);
    for expected_sequence in [3, 6] {
        let (core, mut client) = start_broker(&disk, create_settings(&disk, UNLIMITED_JOURNAL_BYTES))?;
        client.session.vhost().declare_queue(QueueSpec::new("jobs"))?.wait()?;
        for _ in 0..3 {
            publish_and_confirm(&mut client, create_envelope("", "jobs", &Message::new("job")));
        }
        client.session.vhost().take_messages("jobs", usize::MAX, Outcome::Ack)?;
        drop(client);
        core.shutdown()?;
        assert_eq!(get_next_sequence(disk.capture_state())?, expected_sequence);
    }
    Ok(())
}

#[test]
fn positions_of_transient_messages_are_not_reused_after_a_checkpoint() -> Result<()> {
    let disk = SimulatedDisk::new(DiskState::empty(), true);
    let (core, mut client) = start_broker(&disk, create_settings(&disk, JOURNAL_BYTES))?;
    client.session.vhost().declare_queue(QueueSpec::new("jobs"))?.wait()?;
    for _ in 0..5 {
        publish_and_confirm(&mut client, create_envelope("", "jobs", &Message::new("job").transient()));
    }
    // The journal has the end after the first checkpoint. After the third, only the manifest has it.
    for seed in 0..3 {
        force_checkpoint(&disk, &client)?;
        let disk_state = disk.capture_state().after_power_loss(&mut Rng::with_seed(seed));
        assert_eq!(get_next_sequence(disk_state)?, 5);
    }
    drop(client);
    core.shutdown()
}

#[test]
fn declarations_and_deletions_survive_a_crash_before_the_catalog_has_them() -> Result<()> {
    let disk = SimulatedDisk::new(DiskState::empty(), true);
    let open_broker = |disk| start_broker(disk, create_settings(disk, UNLIMITED_JOURNAL_BYTES));
    let (core, mut client) = open_broker(&disk)?;
    client.session.vhost().declare_queue(QueueSpec::new("jobs"))?.wait()?;
    publish_and_confirm(&mut client, create_envelope("", "jobs", &Message::new("deleted")));
    drop(client);
    core.shutdown()?;

    let (core, mut client) = open_broker(&disk)?;
    let catalog = Arc::clone(&disk.capture_state().catalog);
    client.session.vhost().delete_queue("jobs", DeleteIf::default())?.wait()?;
    client.session.vhost().declare_queue(QueueSpec::new("jobs"))?.wait()?;
    publish_and_confirm(&mut client, create_envelope("", "jobs", &Message::new("retained")));
    client.session.vhost().declare_queue(QueueSpec::new("empty"))?.wait()?;
    let mut killed = disk.capture_state();
    killed.catalog = catalog;
    drop(client);
    core.shutdown()?;

    let disks = [killed.after_power_loss(&mut Rng::with_seed(1)), killed]
        .map(|disk_state| SimulatedDisk::new(disk_state, false));
    for disk in &disks {
        let (core, client) = open_broker(disk)?;
        assert_eq!(client.session.vhost().get_queue("empty")?.ready, 0);
        let deliveries = client.session.vhost().take_messages("jobs", usize::MAX, Outcome::Ack)?;
        let bodies = Vec::from_iter(deliveries.iter().map(|(delivery, _)| delivery.envelope.body().to_vec()));
        assert_eq!(bodies, [b"retained"]);
        drop(client);
        core.shutdown()?;
    }
    Ok(())
}

/// Writes 20 times `JOURNAL_BYTES` to the journal on a disk with `free_bytes`.
fn check_journal_file_reuse(free_bytes: usize) -> Result<()> {
    let disk = SimulatedDisk::new(DiskState::empty(), true);
    disk.with_faults(|faults| faults.taken_bytes = CAPACITY_BYTES - free_bytes);
    let (core, client) = start_broker(&disk, create_settings(&disk, JOURNAL_BYTES))?;
    for _ in 0..16 {
        force_checkpoint(&disk, &client)?;
        let journal_bytes = disk.count_bytes_in("journal");
        assert!(journal_bytes <= 8 * JOURNAL_BYTES, "journal_bytes is {journal_bytes}");
    }
    let is_journal_rename = |operation: &Operation| {
        matches!(operation, Operation::Change(_, Change::Link(links))
            if links.len() == 2 && links[0].0.to_string_lossy().ends_with(".wal"))
    };
    assert!(disk.history().iter().any(is_journal_rename), "no file was recycled");
    drop(client);
    core.shutdown()
}

#[test]
fn journal_files_are_recycled_and_their_total_size_is_bounded() -> Result<()> {
    check_journal_file_reuse(CAPACITY_BYTES)
}

#[test]
fn journal_size_is_bounded_during_a_disk_alarm() -> Result<()> {
    check_journal_file_reuse(4096 * KIB)
}
