//! Opens a member's journal, whose last entries may not be committed.

use std::sync::Arc;

use crate::store::catalog::Database;
use crate::store::dir::{DataDir, DataFormat};
use crate::store::error::Result;
use crate::store::journal::{CommitNumber, FrameWriter, JournalEntry, Replay, TermIndex};
use crate::store::manifest::Manifest;
use crate::store::recovery::check_catalog;

/// What a scan of the journal finds.
pub(crate) struct MemberJournal {
    pub terms: TermIndex,
    /// The last entry that is known to be committed.
    pub committed: CommitNumber,
    /// The last committed entry that has metadata.
    pub last_with_metadata: Option<JournalEntry>,
    /// The entries after `committed`.
    pub uncommitted: Vec<JournalEntry>,
}

impl MemberJournal {
    /// Verifies the journal, and opens it for appending. `known_commit` is committed and was fsynced.
    pub(super) fn open(
        dir: &Arc<DataDir>,
        known_commit: CommitNumber,
        journal_bytes: u64,
    ) -> Result<(Self, FrameWriter)> {
        let (journal, replay, salt) = Self::scan(dir, known_commit)?;
        dir.sync_path(&dir.journal_dir())?;
        replay.end.sync_last_frame(dir, DataFormat::V2)?;
        Ok((journal, FrameWriter::open(dir, salt, &replay.end, journal_bytes)?))
    }

    /// Modifies nothing. Also returns the finished replay and the salt.
    pub(super) fn scan(dir: &Arc<DataDir>, known_commit: CommitNumber) -> Result<(Self, Replay, u32)> {
        let database = Database::open_existing(&dir.catalog_path())?;
        let manifest = Manifest::read(dir)?;
        check_catalog(dir, &database, &manifest)?;
        let mut replay = Replay::open(dir, DataFormat::V2, &manifest)?;
        replay.require_commit(known_commit.max(database.applied_commit));
        let mut last_with_metadata = None;
        let uncommitted = replay.scan(&mut |entry| {
            if !entry.metadata.is_empty() {
                last_with_metadata = Some(entry.clone());
            }
            Ok(())
        })?;
        let committed = uncommitted.first().map_or(replay.end.next.commit, |first| first.commit).previous();
        let journal = Self { terms: replay.terms.clone(), committed, last_with_metadata, uncommitted };
        Ok((journal, replay, manifest.salt))
    }
}
