//! A summary of a run's index, with which one small record is read without reading the index first.

use std::ops::Range;

use super::format::{IndexEntry, MAX_RUN_RECORDS};
use crate::store::entry::Position;

const GROUP_COUNT: usize = 8;
const GROUP_RECORDS: usize = MAX_RUN_RECORDS / GROUP_COUNT;
/// Copying a larger group costs more than the system call that it saves.
const MAX_GROUP_BYTES: usize = 8 * 1024;

/// A run's records, in groups of `GROUP_RECORDS`. It takes half a byte per record.
pub(super) struct RecordGroups {
    first_position: Position,
    first_offset: u64,
    /// Each group's last position, relative to `first_position`.
    last_positions: [u32; GROUP_COUNT],
    /// Each group's size. It is 0 after the run's last group.
    group_bytes: [u16; GROUP_COUNT],
}

impl RecordGroups {
    /// Returns `None` if a group of `index` exceeds `MAX_GROUP_BYTES`.
    pub fn from_index(index: &[IndexEntry]) -> Option<Self> {
        let first = index.first()?;
        let mut groups = Self {
            first_position: first.position,
            first_offset: first.offset,
            last_positions: [0; GROUP_COUNT],
            group_bytes: [0; GROUP_COUNT],
        };
        for (number, group) in index.chunks(GROUP_RECORDS).enumerate() {
            let last = group.last()?;
            let bytes = u16::try_from(last.end_offset() - group[0].offset).ok();
            groups.group_bytes[number] = bytes.filter(|bytes| usize::from(*bytes) <= MAX_GROUP_BYTES)?;
            groups.last_positions[number] = last.position.0.checked_sub(first.position.0)?.try_into().ok()?;
        }
        Some(groups)
    }

    /// Returns the file range of the group that would contain `position`.
    pub fn find_group(&self, position: Position) -> Option<Range<u64>> {
        let relative_position = position.0.checked_sub(self.first_position.0)?;
        let number = self.last_positions.iter().position(|last| u64::from(*last) >= relative_position)?;
        let preceding_bytes: u64 = self.group_bytes[..number].iter().copied().map(u64::from).sum();
        let start = self.first_offset + preceding_bytes;
        Some(start..start + u64::from(self.group_bytes[number]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::threads::Timestamp;

    /// Every third position from 10, at offsets from 1,000.
    fn create_index(record_count: u64, record_bytes: u32) -> Vec<IndexEntry> {
        let create_entry = |number| IndexEntry {
            position: Position(10 + 3 * number),
            body_bytes: 0,
            deadline: Timestamp::NEVER,
            offset: 1000 + number * u64::from(record_bytes),
            record_bytes,
        };
        (0..record_count).map(create_entry).collect()
    }

    #[test]
    fn each_record_is_within_its_group() {
        for record_count in [1, 16, 17, 128] {
            let index = create_index(record_count, 100);
            let groups = RecordGroups::from_index(&index).unwrap();
            for group in index.chunks(GROUP_RECORDS) {
                let expected = group[0].offset..group[group.len() - 1].end_offset();
                for record in group {
                    assert_eq!(groups.find_group(record.position), Some(expected.clone()));
                }
            }
            assert_eq!(groups.find_group(Position(9)), None);
            assert_eq!(groups.find_group(Position(10 + 3 * record_count)), None);
        }
    }

    #[test]
    fn large_records_have_no_groups() {
        assert!(RecordGroups::from_index(&create_index(128, 513)).is_none());
    }
}
