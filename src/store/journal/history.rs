//! Reads committed entries from the journal's files, for a replica that is behind.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::files::JournalFiles;
use super::format::JournalEntry;
use super::frame_reader::FrameReader;
use super::position::{CommitNumber, JournalPosition};
use super::terms::TermIndex;
use crate::model::Result;
use crate::store::dir::DataFormat;

/// The number of sequential readers that one [`HistoryReader`] serves without scanning a file again.
const MAX_CURSORS: usize = 8;

pub(crate) struct HistoryReader {
    files: Arc<JournalFiles>,
    /// Where recent reads ended, oldest first.
    cursors: Vec<JournalPosition>,
}

impl HistoryReader {
    pub fn new(files: &Arc<JournalFiles>) -> Self {
        Self { files: Arc::clone(files), cursors: Vec::new() }
    }

    /// Returns a prefix of `range` of about `max_bytes`. The entries must be committed and fsynced, and have
    /// the terms in `terms`. The result is empty if their files were freed. Blocks.
    pub fn read_entries(
        &mut self,
        range: RangeInclusive<CommitNumber>,
        terms: &TermIndex,
        max_bytes: usize,
    ) -> Result<Vec<JournalEntry>> {
        let mut next_commit = *range.start();
        let Some((mut position, _pin)) = self.files.pin_position_before(next_commit, &self.cursors) else {
            return Ok(Vec::new());
        };
        self.cursors.retain(|cursor| *cursor != position);
        let mut cursor = position;
        let mut reader = FrameReader::new(&self.files.dir, DataFormat::V2, self.files.salt);
        let mut entries = Vec::new();
        let mut read_bytes = 0;
        while read_bytes < max_bytes && range.contains(&next_commit) {
            let frame = reader.read_frame(position)?.ok_or_else(|| reader.create_lost_error(position))?;
            let previous_count = entries.len();
            for entry in frame.entries {
                // Its number and term identify an entry, so one with another term was superseded.
                if entry.commit == next_commit
                    && range.contains(&next_commit)
                    && entry.term == terms.get_term(next_commit)
                {
                    next_commit = next_commit.next();
                    entries.push(entry);
                }
            }
            read_bytes += if entries.len() > previous_count { frame.bytes.len() } else { 0 };
            position = frame.next;
            if position.commit <= next_commit {
                cursor = position;
            }
        }
        self.cursors.drain(..(self.cursors.len() + 1).saturating_sub(MAX_CURSORS));
        self.cursors.push(cursor);
        Ok(entries)
    }
}
