//! Power losses and kills at every operation of the migration from format 1.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;

use super::client::open_broker;
use super::disk::{DATA_DIR, SimulatedDisk};
use super::disk_state::DiskState;
use crate::broker::Principal;
use crate::model::{Message, PeekSpec, Result, Table};
use crate::store::Disk;

/// The number of random outcomes that are checked for a power loss at one operation.
const POWER_LOSSES_PER_OPERATION: usize = 3;

/// By queue name: its effective settings, and its messages with their delivery counts.
type Contents = BTreeMap<String, (Table, Vec<(Message, u32)>)>;

/// Returns a disk on which the fixture `name` is fsynced.
fn load_fixture(name: &str) -> DiskState {
    let disk = SimulatedDisk::new(DiskState::empty(), true);
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    copy_directory(&disk, &fixture, &disk.path(DATA_DIR));
    disk.sync_paths(&[disk.path(DATA_DIR).join("..")]).unwrap();
    disk.capture_state()
}

fn copy_directory(disk: &SimulatedDisk, source_dir: &Path, target_dir: &Path) {
    disk.create_dir(target_dir).unwrap();
    for entry in fs::read_dir(source_dir).unwrap().map(Result::unwrap) {
        let target = target_dir.join(entry.file_name());
        if entry.path().is_dir() {
            copy_directory(disk, &entry.path(), &target);
        } else if entry.file_name().to_string_lossy().starts_with("meta.db") {
            fs::write(target, fs::read(entry.path()).unwrap()).unwrap();
        } else {
            let file = disk.create(&target).unwrap();
            file.write_at(&fs::read(entry.path()).unwrap(), 0).and_then(|()| file.sync()).unwrap();
        }
    }
    disk.sync_paths(&[target_dir.to_owned()]).unwrap();
}

/// Starts a broker, reads the vhost `/`, and shuts the broker down.
fn read_contents(disk: &SimulatedDisk) -> Result<Contents> {
    let core = open_broker(disk)?;
    let vhost = core.open_vhost(&Principal::Embedded, "/")?;
    let mut contents = Contents::new();
    for queue in vhost.list_queues()? {
        let page = vhost.peek_messages(&queue.name, PeekSpec::default().limit(1000))?.wait()?;
        let messages = page.messages.into_iter().map(|peeked| (peeked.message, peeked.delivery_count));
        contents.insert(queue.name, (queue.settings, messages.collect()));
    }
    core.shutdown().map(|()| contents)
}

/// Runs a broker from `start`. Returns what it read, and the state after a kill at each of its operations.
fn record_run(start: &DiskState) -> Result<(Contents, Vec<DiskState>)> {
    let disk = SimulatedDisk::new(start.clone(), true);
    let contents = read_contents(&disk)?;
    let mut disk_state = start.clone();
    let mut killed_states = Vec::new();
    for operation in &disk.history() {
        disk_state.apply(operation);
        killed_states.push(disk_state.clone());
    }
    Ok((contents, killed_states))
}

fn check_interrupted_migrations(fixture_name: &str, expected_message_count: usize) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    let fixture = load_fixture(fixture_name);
    let (expected, killed_states) = record_run(&fixture)?;
    assert_eq!(expected.values().map(|(_, messages)| messages.len()).sum::<usize>(), expected_message_count);
    let migrated = killed_states.last().expect("a migration writes");
    assert!(migrated.find("data/journal/1.wal".as_ref()).is_none());
    assert!(!Arc::ptr_eq(&migrated.catalog, &fixture.catalog));

    for (index, killed) in killed_states.iter().enumerate() {
        let check_power_loss = |disk_state: &DiskState, rng: &mut Rng, description: &str| {
            let contents = read_contents(&SimulatedDisk::new(disk_state.after_power_loss(rng), false));
            let is_complete = contents.map(|contents| contents == expected);
            assert_eq!(is_complete, Ok(true), "{description} at operation {index}");
        };
        for _ in 0..POWER_LOSSES_PER_OPERATION {
            check_power_loss(killed, rng, "power loss");
        }
        let (contents, second_run) = record_run(killed)?;
        assert!(contents == expected, "kill at operation {index}");
        check_power_loss(&second_run[rng.usize(..second_run.len())], rng, "power loss after a kill");
    }
    Ok(())
}

#[test]
fn migration_of_a_killed_broker_survives_a_crash_at_any_operation() -> Result<()> {
    check_interrupted_migrations("format-1", 168 + 17 + 8)
}

#[test]
fn migration_of_a_stopped_broker_survives_a_crash_at_any_operation() -> Result<()> {
    check_interrupted_migrations("format-1-settings", 24)
}
