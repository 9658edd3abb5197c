//! Fuzz targets for the store's decoders. Inputs are given valid checksums, which a fuzzer would not find.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::image::MemoryDisk;
use super::journal::JournalImage;
use crate::model::{Envelope, Reader};
use crate::store::checksum::{compute_checksum, write_checksum};
use crate::store::dir::{DataDir, DataFormat, Durability, SegmentKey};
use crate::store::journal::format::{BLOCK_BYTES, FrameHeader, encode_entry_header};
use crate::store::journal::{CommitNumber, JournalPosition};
use crate::store::log::ShutdownKind;
use crate::store::recovery::RecoveredLogs;
use crate::store::segment::{Salvage, SegmentFile};
use crate::store::{Entry, OsDisk, Position, QueueId, SubLogId};
use crate::threads::Timestamp;

const SALT: u32 = 7;
const SEGMENT: SegmentKey = SegmentKey { queue_id: QueueId(1), number: 1 };

/// `input` is a sequence of frames, each a byte of fault flags, a two-byte length and the records of its entry.
/// Returns the number of live entries.
pub(crate) fn fuzz_journal(input: &[u8]) -> usize {
    let mut input = Reader(input);
    let mut files = BTreeMap::<u64, Vec<u8>>::new();
    let mut next = JournalPosition::first_in_file(1);
    let manifest = next.to_manifest(SALT);
    while let (Ok(faults), Ok(length)) = (input.read_u8(), input.read_u16()) {
        let records = input.read_bytes(input.0.len().min(length.into())).unwrap_or_default();
        let [ends_file, skips_number, is_torn, has_wrong_length, is_superseded] =
            [1, 2, 4, 8, 16].map(|bit| faults & bit != 0);
        let entries = [&encode_entry_header(0, records.len(), 0), records].concat();
        next.frame += u64::from(skips_number);
        let header = FrameHeader {
            entries_crc: compute_checksum(SALT, &entries) ^ u32::from(is_torn),
            file: next.file,
            number: next.frame,
            entries_bytes: Reader(records)
                .read_u64()
                .ok()
                .filter(|_| has_wrong_length)
                .unwrap_or(entries.len() as u64),
            first_commit: next.commit,
            committed: next.commit.previous(),
            ends_file,
        };
        let file = files.entry(next.file).or_default();
        file.resize(file.len().next_multiple_of(BLOCK_BYTES), 0);
        file.extend([&header.encode(SALT)[..], &entries].concat());
        next.frame += 1;
        next.file += u64::from(ends_file);
        next.commit.0 += u64::from(!is_superseded);
    }
    let files = files.into_iter().map(|(number, bytes)| (number, bytes.into())).collect();
    let image = JournalImage { format: DataFormat::V2, files };
    let dir = DataDir::new(Arc::new(MemoryDisk(Vec::new())), Path::new("data"));
    let mut logs = RecoveredLogs::new(&dir, Default::default(), CommitNumber::default());
    let replayed =
        image.replay(&dir, &manifest, CommitNumber::default(), &mut Vec::new(), &mut |commit, record| {
            logs.replay_record(commit, record)
        });
    replayed.expect("corruption is reported as a problem, and a MemoryDisk has no other errors");

    let mut live = 0;
    for log in logs.by_id.values_mut() {
        log.end_replay(ShutdownKind::Crash);
        let positions = Vec::from_iter(log.live_from(Position::default()));
        assert!(positions.is_sorted_by(|before, after| before < after));
        let entries = log.plan_read(positions.iter().copied()).read(usize::MAX);
        assert_eq!(entries.map(|entries| entries.len()), Ok(positions.len()));
        live += positions.len();
    }
    live
}

pub(crate) fn journal_seeds(envelopes: &[Envelope]) -> Vec<Vec<u8>> {
    let record = |kind: u8, fields: &[u64]| {
        Vec::from_iter([kind].into_iter().chain(fields.iter().flat_map(|field| field.to_be_bytes())))
    };
    let commit = |faults: u8, records: &[&[u8]]| {
        let records = records.concat();
        [&[faults][..], &(records.len() as u16).to_be_bytes(), &records].concat()
    };
    let seed = |envelope: &Envelope| {
        let length = (envelope.as_bytes().len() as u32).to_be_bytes();
        let enqueues =
            [record(2, &[1, 0]), record(2, &[1, 1]), record(2, &[2, SubLogId::DELAYED.start().0])].concat();
        let requeued = [record(4, &[1, 1]), vec![1; 12]].concat();
        let first = commit(0, &[&[5], &record(1, &[1000]), &length, envelope.as_bytes(), &enqueues]);
        [first, commit(1, &[&record(3, &[1, 0, 1]), &requeued])].concat()
    };
    envelopes.iter().map(seed).collect()
}

/// `input` is a segment file. Returns the number of readable records, or 0 if an index is invalid.
pub(crate) fn fuzz_segment(input: &[u8]) -> usize {
    let mut bytes = input.to_vec();
    let mut offset = 12;
    while let Some(end) = write_run_checksums(&mut bytes, offset) {
        offset = end;
    }
    let bytes = Bytes::from(bytes);
    let root = Path::new("data");
    let path = DataDir::new(Arc::new(OsDisk), root).segment_path(SEGMENT, Durability::Durable);
    let dir = DataDir::new(Arc::new(MemoryDisk(vec![(path, bytes.clone())])), root);
    let file = SegmentFile::new(&dir, SEGMENT, Durability::Durable, SALT);
    let file_bytes = bytes.len() as u64;

    let mut positions = Vec::new();
    let mut found = Vec::new();
    let scanned = file.scan_index(file_bytes, |record| positions.push(record.position));
    positions.sort();
    positions.dedup();
    let read = file.read(file_bytes, &positions, &mut { usize::MAX }, &mut found);
    assert!(read.is_err() || found.iter().map(|(position, _)| position).eq(&positions));
    let salvage = Salvage::scan(&bytes, Some(SALT));
    assert!(found.iter().all(|entry| salvage.entries.contains(entry)), "a repair would miss a record");
    let is_accounted_for = salvage.corrupt_bytes > 0 || salvage.entries.len() >= positions.len();
    assert!(is_accounted_for, "a repair would not count a loss");
    std::hint::black_box(Salvage::scan(&bytes, None));
    if scanned.is_ok() { found.len() } else { 0 }
}

/// Writes the checksums of the run at `start`, as far as it fits in `file`, and returns its end offset.
fn write_run_checksums(file: &mut [u8], start: usize) -> Option<usize> {
    let read_u32_at = |file: &[u8], offset| Some(Reader(file.get(offset..)?).read_u32().ok()? as usize);
    let count = read_u32_at(file, start + 4)?;
    let mut offset = start + 8 + 24 * count;
    write_checksum(SALT, file.get_mut(start..offset)?);
    for index in 0..count {
        let length = read_u32_at(file, start + 8 + 24 * index + 8).filter(|length| *length >= 4)?;
        write_checksum(SALT, file.get_mut(offset..offset + length)?);
        offset += length;
    }
    Some(offset)
}

pub(crate) fn segment_seeds(envelopes: &[Envelope]) -> Vec<Vec<u8>> {
    let root = tempfile::tempdir().expect("there is a temporary directory");
    let file =
        SegmentFile::new(&DataDir::new(Arc::new(OsDisk), root.path()), SEGMENT, Durability::Durable, SALT);
    let entry = |(position, envelope)| (Position(position), Entry { envelope, enqueued_at: Timestamp(1000) });
    let entries = Vec::from_iter((0..).zip(envelopes.iter().cloned()).map(entry));
    let mut file_bytes = 0;
    let append = |run| {
        file_bytes = file.append(file_bytes, run).expect("the run can be written");
        std::fs::read(file.path()).expect("the file can be read")
    };
    entries.chunks(2).map(append).collect()
}
