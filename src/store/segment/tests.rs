//! Reads of single records, which use a run's record groups after the first one.

use super::*;
use crate::model::{Envelope, Properties};
use crate::store::disk::OsDisk;
use crate::store::entry::QueueId;
use crate::threads::Timestamp;

struct Fixture {
    segment: Arc<SegmentFile>,
    file_bytes: u64,
    /// Every second position, in three runs. A few records are too large for a group.
    entries: Vec<(Position, Entry)>,
    _root: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let dir = DataDir::new(Arc::new(OsDisk), root.path());
        let segment =
            SegmentFile::new(&dir, SegmentKey { queue_id: QueueId(1), number: 1 }, Durability::Durable, 7);
        let create_entry = |number: usize| {
            let body = vec![number as u8; if number == 200 { 10_000 } else { 1 + number % 50 }];
            let envelope = Envelope::new(b"", b"key", &Properties::default(), &body).unwrap();
            (Position(2 * number as u64), Entry { envelope, enqueued_at: Timestamp(number as u64) })
        };
        let entries: Vec<_> = (0..300).map(create_entry).collect();
        Self { file_bytes: segment.append(0, &entries).unwrap(), segment, entries, _root: root }
    }

    fn read_entries(&self, positions: &[Position]) -> Result<Vec<(Position, Entry)>> {
        let mut entries = Vec::new();
        self.segment.read(self.file_bytes, positions, &mut { usize::MAX }, &mut entries)?;
        Ok(entries)
    }

    fn overwrite_byte(&self, offset: u64) {
        self.segment.open().unwrap().write_at(&[0xFF], offset).unwrap();
    }
}

#[test]
fn single_records_are_read_in_any_order() {
    let fixture = Fixture::new();
    for index in (0..300).map(|number| number * 7 % 300) {
        let expected = &fixture.entries[index..=index];
        assert_eq!(fixture.read_entries(&[expected[0].0]).unwrap(), expected);
    }
    let expected = [3, 130, 260, 261].map(|index| fixture.entries[index].clone());
    assert_eq!(fixture.read_entries(&expected.each_ref().map(|(position, _)| *position)).unwrap(), expected);
    assert!(fixture.read_entries(&[Position(1)]).is_err(), "position 1 has no record");
}

#[test]
fn later_single_read_skips_the_index() {
    let fixture = Fixture::new();
    fixture.read_entries(&[Position(0)]).unwrap();
    fixture.overwrite_byte((FILE_HEADER_BYTES + RUN_HEADER_BYTES) as u64);
    assert_eq!(fixture.read_entries(&[Position(40)]).unwrap(), fixture.entries[20..=20]);
}

#[test]
fn corrupt_record_in_a_group_is_reported_and_its_neighbor_is_read() {
    let fixture = Fixture::new();
    fixture.read_entries(&[Position(40)]).unwrap();
    let mut index = Vec::new();
    fixture.segment.scan_index(fixture.file_bytes, |record| index.push(record)).unwrap();
    let length_field_offset = index[1].offset + 4;
    fixture.overwrite_byte(length_field_offset);
    fixture.overwrite_byte(index[0].end_offset() - 1);
    for record in &index[..2] {
        let error = fixture.read_entries(&[record.position]).unwrap_err();
        let expected = Corruption::RecordChecksum { offset: record.offset, position: record.position.0 };
        assert_eq!(error.to_string(), fixture.segment.corruption_error(expected).to_string());
    }
    assert_eq!(fixture.read_entries(&[Position(4)]).unwrap(), fixture.entries[2..=2]);
}
