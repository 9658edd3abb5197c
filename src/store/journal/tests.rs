//! Replay of frames that only a replicated journal contains.

use std::fs;
use std::sync::Arc;

use tempfile::TempDir;

use super::format::{BLOCK_BYTES, FrameHeader, encode_entry_header, get_file_path};
use super::records::encode_catalog_edits;
use super::{CommitNumber, JournalPosition, Record, Replay};
use crate::store::checksum::compute_checksum;
use crate::store::dir::{DataDir, DataFormat};
use crate::store::disk::OsDisk;

const SALT: u32 = 7;

struct TestFrame {
    term: u64,
    first_commit: u64,
    committed: u64,
    /// Each byte becomes an entry, as the payload of its only record.
    payloads: &'static [u8],
}

impl TestFrame {
    /// Encodes it as the only frame of the file `number`.
    fn encode(&self, number: u64) -> Vec<u8> {
        let mut entries = Vec::new();
        for payload in self.payloads {
            let mut records = Vec::new();
            encode_catalog_edits(&mut records, &[*payload]);
            entries.extend(encode_entry_header(self.term, records.len(), 0));
            entries.extend(records);
        }
        let header = FrameHeader {
            entries_crc: compute_checksum(SALT, &entries),
            file: number,
            number,
            entries_bytes: entries.len() as u64,
            first_commit: CommitNumber(self.first_commit),
            committed: CommitNumber(self.committed),
            ends_file: true,
        };
        let mut bytes = [&header.encode(SALT)[..], &entries].concat();
        bytes.resize(BLOCK_BYTES, 0);
        bytes
    }
}

/// Returns each replayed commit with its payload, and the end of the journal.
fn replay_frames(frames: &[TestFrame]) -> (Vec<(u64, u8)>, JournalPosition) {
    let root = TempDir::new().unwrap();
    let dir = DataDir::new(Arc::new(OsDisk), root.path());
    fs::create_dir(dir.journal_dir()).unwrap();
    let files = (1..).zip(frames).map(|(number, frame)| frame.encode(number));
    for (number, bytes) in (1..).zip(files.chain([Vec::new()])) {
        fs::write(get_file_path(&dir, DataFormat::V2, number), bytes).unwrap();
    }
    let manifest = JournalPosition::first_in_file(1).to_manifest(SALT);
    let mut replay = Replay::open(&dir, DataFormat::V2, &manifest).unwrap();
    let mut replayed = Vec::new();
    let result = replay.run(&mut |commit, record| {
        let Record::Catalog(&[payload]) = record else { panic!("commit {commit:?} has another record") };
        replayed.push((commit.0, payload));
        Ok(())
    });
    result.unwrap();
    (replayed, replay.end.next)
}

#[test]
fn superseding_frame_replaces_the_suffix_from_its_first_commit() {
    let (replayed, end) = replay_frames(&[
        TestFrame { term: 1, first_commit: 1, committed: 0, payloads: b"abc" },
        TestFrame { term: 1, first_commit: 4, committed: 1, payloads: b"de" },
        TestFrame { term: 2, first_commit: 3, committed: 1, payloads: b"x" },
    ]);
    assert_eq!(replayed, [(1, b'a'), (2, b'b'), (3, b'x')]);
    assert_eq!((end.commit, end.previous_term, end.frame), (CommitNumber(4), 2, 4));
}

#[test]
fn superseding_entries_can_be_superseded_and_continued() {
    let (replayed, end) = replay_frames(&[
        TestFrame { term: 1, first_commit: 1, committed: 1, payloads: b"abc" },
        TestFrame { term: 2, first_commit: 3, committed: 1, payloads: b"de" },
        TestFrame { term: 3, first_commit: 2, committed: 2, payloads: b"x" },
        TestFrame { term: 3, first_commit: 3, committed: 3, payloads: b"y" },
    ]);
    assert_eq!(replayed, [(1, b'a'), (2, b'x'), (3, b'y')]);
    assert_eq!((end.commit, end.previous_term), (CommitNumber(4), 3));
}
