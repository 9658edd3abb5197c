//! Interrupted repairs and random corruption. `tests/corruption` tests each kind of corruption through the
//! binary.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::{CheckMode, Inspection, check, check_on_disk};
use crate::store::disk::{Disk, DiskFile, OsDisk};
use crate::{Broker, Message, QueueSpec};

/// The real disk, with a power failure after `changes_left` changes. New files that are not fsynced are lost.
struct FailingDisk {
    changes_left: Mutex<usize>,
    unsynced: Mutex<BTreeSet<PathBuf>>,
}

impl FailingDisk {
    fn count_change(&self) -> io::Result<()> {
        let mut remaining = self.changes_left.lock();
        if *remaining == 0 {
            std::mem::take(&mut *self.unsynced.lock()).iter().try_for_each(fs::remove_file)?;
            return Err(io::Error::other("the power failed"));
        }
        *remaining -= 1;
        Ok(())
    }
}

impl Disk for FailingDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        OsDisk.open(path)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.count_change()?;
        self.unsynced.lock().extend((!path.exists()).then(|| path.to_owned()));
        OsDisk.create(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        OsDisk.create_dir(path)
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        OsDisk.list_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.count_change()?;
        self.unsynced.lock().remove(from);
        OsDisk.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.count_change().and_then(|()| OsDisk.remove_file(path))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.count_change().and_then(|()| OsDisk.remove_dir(path))
    }

    fn sync_paths(&self, paths: &[PathBuf]) -> io::Result<()> {
        self.count_change()?;
        let is_synced =
            |file: &PathBuf| paths.contains(file) && paths.iter().any(|path| Some(&**path) == file.parent());
        self.unsynced.lock().retain(|file| !is_synced(file));
        Ok(())
    }

    fn free_bytes(&self, dir: &Path) -> io::Result<u64> {
        OsDisk.free_bytes(dir)
    }
}

fn list_files(dir: &Path) -> Vec<PathBuf> {
    let paths = OsDisk.list_dir(dir).unwrap().into_iter();
    paths.flat_map(|path| if path.is_dir() { list_files(&path) } else { vec![path] }).collect()
}

fn get_format_1_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1")
}

/// Returns a backup of the migrated fixture. Its journal starts in `00000003.wal`, and has a declaration and
/// three messages.
fn create_format_2_directory() -> TempDir {
    let (data_dir, _) = create_corrupt_copy(&get_format_1_directory(), &[]);
    let broker = Broker::builder(data_dir.path()).start().unwrap();
    let connection = broker.connect().unwrap();
    let channel = connection.open_channel().unwrap();
    for body in ["first", "second"] {
        channel.publish("", "audit", Message::new(body)).unwrap();
    }
    channel.declare_queue(QueueSpec::new("new")).unwrap();
    channel.publish("", "new", Message::new("third")).unwrap();
    let backup = TempDir::new().unwrap();
    connection.admin().backup(backup.path()).unwrap();
    broker.shutdown().unwrap();
    backup
}

/// Copies `fixture`, and inverts one byte at each `(file, offset)`. Also returns the corrupt files'
/// contents.
fn create_corrupt_copy(fixture: &Path, corruptions: &[(&str, usize)]) -> (TempDir, Vec<Vec<u8>>) {
    let copy = TempDir::new().unwrap();
    let mut originals = Vec::new();
    for path in list_files(fixture) {
        let name = path.strip_prefix(fixture).unwrap();
        let mut bytes = fs::read(&path).unwrap();
        for (_, offset) in corruptions.iter().filter(|(corrupt_file, _)| name == Path::new(corrupt_file)) {
            bytes[*offset] ^= 0xff;
            originals.push(bytes.clone());
        }
        fs::create_dir_all(copy.path().join(name).parent().unwrap()).unwrap();
        fs::write(copy.path().join(name), bytes).unwrap();
    }
    assert_eq!(originals.len(), corruptions.len());
    (copy, originals)
}

fn repair_and_list_messages(dir: &Path) -> BTreeSet<(String, Bytes)> {
    check(dir, CheckMode::Repair).unwrap();
    assert_eq!(check(dir, CheckMode::ReadOnly).unwrap().problems, [""; 0]);
    let inspection = Inspection::open(dir).unwrap();
    let mut messages = BTreeSet::new();
    for queue in inspection.queues() {
        let result = inspection.visit_messages(&queue.vhost, &queue.name, |_, envelope| {
            assert!(messages.insert((queue.name.clone(), envelope.as_bytes().clone())), "duplicate message");
            ControlFlow::Continue(())
        });
        result.unwrap();
    }
    messages
}

#[test]
fn repair_of_format_1_interrupted_at_any_step_loses_no_message() {
    check_interrupted_repairs(&get_format_1_directory(), ("journal/1.wal", 4096 + 40));
}

#[test]
fn repair_of_format_2_interrupted_at_any_step_loses_no_message() {
    check_interrupted_repairs(create_format_2_directory().path(), ("journal/00000003.wal", 4096 + 80));
}

/// `journal` is a file and an offset in a frame that is not the last.
fn check_interrupted_repairs(fixture: &Path, journal: (&str, usize)) {
    let segment = ("queues/2/00000001.mqd", 9000);
    let manifest = ("journal/manifest", 9);
    let catalog = ("meta.db", 1);
    let cases = [&[segment][..], &[journal], &[manifest], &[segment, journal, manifest, catalog]];
    for corruptions in cases {
        let expected = repair_and_list_messages(create_corrupt_copy(fixture, corruptions).0.path());
        assert!(expected.len() > 150);
        for changes in 0.. {
            let (dir, originals) = create_corrupt_copy(fixture, corruptions);
            let disk = FailingDisk { changes_left: changes.into(), unsynced: Mutex::default() };
            let finished = check_on_disk(Arc::new(disk), dir.path(), CheckMode::Repair).is_ok();
            // Startup removes files, so it must fail whenever that would lose data.
            if let Ok(broker) = Broker::builder(dir.path()).start() {
                broker.shutdown().unwrap();
            }

            assert!(
                repair_and_list_messages(dir.path()).is_superset(&expected),
                "{corruptions:?}, {changes} changes"
            );
            let quarantined =
                list_files(&dir.path().join("damaged")).into_iter().map(|path| fs::read(path).unwrap());
            let quarantined = Vec::from_iter(quarantined);
            assert!(
                originals.iter().all(|original| quarantined.contains(original)),
                "{corruptions:?}, {changes} changes"
            );
            if finished {
                assert!(changes > 5);
                break;
            }
        }
    }
}

#[test]
fn random_segment_corruption_loses_exactly_the_messages_that_the_check_reports() {
    check_random_segment_corruption(&get_format_1_directory());
    check_random_segment_corruption(create_format_2_directory().path());
}

fn check_random_segment_corruption(fixture: &Path) {
    let all_messages = repair_and_list_messages(create_corrupt_copy(fixture, &[]).0.path());
    let random = &mut fastrand::Rng::with_seed(1);
    for round in 0..60 {
        let (dir, _) = create_corrupt_copy(fixture, &[]);
        let mut segments = list_files(&dir.path().join("queues"));
        segments.sort();
        for path in random.choose_multiple(segments, 2) {
            let mut bytes = fs::read(&path).unwrap();
            let offset = random.usize(..bytes.len());
            match random.u8(..3) {
                0 => bytes.truncate(offset),
                1 => bytes[offset] ^= 1 << random.u8(..8),
                _ => {
                    for byte in bytes.iter_mut().skip(offset).take(random.usize(1..4096)) {
                        *byte = random.u8(..);
                    }
                }
            }
            fs::write(path, bytes).unwrap();
        }
        let report = check(dir.path(), CheckMode::ReadOnly).unwrap();
        let count =
            |problem: &String| problem.split_once("; ")?.1.split_once(" message")?.0.parse::<usize>().ok();
        let lost: usize = report.problems.iter().filter_map(count).sum();
        let remaining = repair_and_list_messages(dir.path());
        assert!(
            remaining.is_subset(&all_messages),
            "round {round} recovered a message that was never published"
        );
        assert_eq!(
            (remaining.len() + lost, remaining.len() as u64),
            (all_messages.len(), report.messages),
            "round {round}"
        );
    }
}
