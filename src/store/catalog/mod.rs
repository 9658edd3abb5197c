//! The catalog: topology and users in SQLite.
//!
//! An edit is durable once the journal has committed its record. The database is the checkpointed form of
//! those records, and stores the number of the last commit that it includes.

mod database;
mod edit_batch;
mod migration;
mod pattern_migration;
mod rows;
mod schedule_rows;
mod seed;

use parking_lot::Mutex;

pub(super) use database::{CatalogContents, CatalogImage, Database, JournalledEdits};
pub(super) use edit_batch::EditBatch;
pub(super) use rows::encode_edits;
pub(crate) use rows::{Edit, QueueRow, RetainedPolicy, Row};
pub(crate) use schedule_rows::{ScheduleProgress, ScheduleProgressRow};
#[cfg(feature = "cli")]
pub(super) use seed::{ADMINISTRATOR, DEFAULT_VHOST};
pub(crate) use seed::{GUEST, seed_rows};

use super::error::{Result, StoreError, stopped_error};
use super::journal::CommitNumber;

pub(super) struct Catalog {
    /// `None` once it is closed.
    database: Mutex<Option<Database>>,
    state: Mutex<State>,
}

struct State {
    /// The journalled edits that the database lacks, in commit order.
    unapplied: Vec<JournalledEdits>,
    last_edit: CommitNumber,
}

impl Catalog {
    pub fn new(database: Database, unapplied: Vec<JournalledEdits>) -> Self {
        let state = State { unapplied, last_edit: CommitNumber::default() };
        Self { database: Mutex::new(Some(database)), state: Mutex::new(state) }
    }

    /// Call it under the journal's lock, so that `edits` are known before their commit completes.
    pub fn record_edits(&self, edits: JournalledEdits) {
        let mut state = self.state.lock();
        state.last_edit = edits.commit;
        state.unapplied.push(edits);
    }

    /// Returns the commit that covers every edit so far.
    pub fn get_last_edit(&self) -> CommitNumber {
        self.state.lock().last_edit
    }

    /// Writes the edits up to `committed` to the database, and returns the last commit that it includes.
    /// Blocks until they are fsynced.
    pub fn apply_edits(&self, committed: CommitNumber) -> Result<CommitNumber> {
        let mut database = self.database.lock();
        let database = database.as_mut().ok_or_else(|| StoreError::Terminated(stopped_error()))?;
        let edits =
            Vec::from_iter(self.state.lock().unapplied.extract_if(.., |edits| edits.commit <= committed));
        if let Err(error) = database.apply_journalled(&edits) {
            self.state.lock().unapplied.splice(..0, edits);
            return Err(error);
        }
        Ok(database.applied_commit)
    }

    /// Returns the database's contents, without the unapplied edits.
    pub fn read_image(&self) -> Result<CatalogImage> {
        self.read_database(Database::read_image)
    }

    /// Returns the rows after every edit so far.
    #[cfg(feature = "cluster")]
    pub fn read_contents(&self) -> Result<CatalogContents> {
        self.read_database(|database| database.read_contents(&self.copy_unapplied()))
    }

    /// Returns the user `name` after every edit so far.
    #[cfg(feature = "cluster")]
    pub fn read_user(&self, name: &str) -> Result<Option<crate::model::UserSpec>> {
        self.read_database(|database| database.read_user(name, &self.copy_unapplied()))
    }

    /// A copy, because `state` is also locked under the journal's lock.
    #[cfg(feature = "cluster")]
    fn copy_unapplied(&self) -> Vec<JournalledEdits> {
        self.state.lock().unapplied.clone()
    }

    fn read_database<T>(&self, read: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        read(self.database.lock().as_ref().ok_or_else(|| StoreError::Terminated(stopped_error()))?)
    }

    pub fn close(&self) {
        self.database.lock().take();
    }
}
