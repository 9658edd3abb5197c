//! The SQLite database `meta.db`: opening, validation and transactions.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use prost::Message;
#[cfg(feature = "cluster")]
use rusqlite::OptionalExtension;
use rusqlite::backup::Backup;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::edit_batch::EditBatch;
use super::migration;
use super::rows::{self, Edit, Row};
#[cfg(feature = "cluster")]
use crate::model::UserSpec;
use crate::store::dir::DataFormat;
use crate::store::entry::QueueId;
use crate::store::error::{Corruption, IoContext, Result, StoreError};
use crate::store::journal::CommitNumber;

/// The format version of the entire data directory, stored in SQLite's `user_version`.
const FORMAT_VERSION: u32 = 2;

pub(in crate::store) struct Database {
    connection: Connection,
    path: PathBuf,
    /// Whether SQLite's WAL file existed before this connection was opened.
    had_wal: bool,
    pub format: DataFormat,
    pub salt: u32,
    /// The last journal commit whose edits it includes.
    pub applied_commit: CommitNumber,
}

pub(in crate::store) struct CatalogContents {
    pub last_queue_id: QueueId,
    pub rows: Vec<Row>,
}

/// The complete contents of a catalog.
#[derive(Message)]
pub(in crate::store) struct CatalogImage {
    #[prost(fixed32, tag = 1)]
    salt: u32,
    #[prost(uint64, tag = 2)]
    last_queue_id: u64,
    #[prost(uint64, tag = 3)]
    applied_commit: u64,
    #[prost(message, required, tag = 4)]
    rows: EditBatch,
}

impl CatalogImage {
    /// Returns the image of a new catalog that contains `rows`.
    pub fn new(salt: u32, rows: Vec<Row>) -> Result<Self> {
        let rows = rows::encode_edits(&Vec::from_iter(rows.into_iter().map(Edit::Put)))
            .map_err(StoreError::RowEncoding)?;
        Ok(Self { salt, last_queue_id: 0, applied_commit: 0, rows })
    }
}

/// A catalog record of the journal.
#[derive(Clone)]
pub(in crate::store) struct JournalledEdits {
    pub commit: CommitNumber,
    /// An `EditBatch`.
    pub encoded: Vec<u8>,
}

impl JournalledEdits {
    fn decode(&self) -> rusqlite::Result<EditBatch> {
        EditBatch::decode(&self.encoded[..])
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
    }
}

impl Database {
    /// Opens and verifies a catalog without modifying it. Returns `None` if its creation never completed.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        // SQLite would delete the WAL of an empty database.
        if !path.exists() || is_empty_file(path) {
            return Ok(None);
        }
        let mut database = Self::connect(path)?;
        let db = &database.connection;
        let to_store_error = |error| classify_error(path, error);
        let version =
            db.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(to_store_error)?;
        let (format, sql) = match version {
            0 => return Ok(None),
            1 => (DataFormat::V1, "SELECT salt, 0 FROM store"),
            FORMAT_VERSION => (DataFormat::V2, "SELECT salt, applied_commit FROM store"),
            _ => {
                let path = path.to_owned();
                return Err(StoreError::UnsupportedFormat { path, version, max_version: FORMAT_VERSION });
            }
        };
        let report: String =
            db.query_one("PRAGMA integrity_check(1)", [], |row| row.get(0)).map_err(to_store_error)?;
        if report != "ok" {
            return Err(StoreError::corrupt(path, Corruption::IntegrityCheck { report }));
        }
        (database.salt, database.applied_commit.0) =
            db.query_one(sql, [], |row| row.try_into()).map_err(to_store_error)?;
        database.format = format;
        Ok(Some(database))
    }

    /// Like [`Self::open`], for a catalog that must exist.
    #[cfg(feature = "cluster")]
    pub fn open_existing(path: &Path) -> Result<Self> {
        Self::open(path)?.ok_or_else(|| StoreError::CatalogMissing { path: path.to_owned() })
    }

    /// Creates a catalog from `image`, in one transaction.
    pub fn create(path: &Path, image: &CatalogImage) -> Result<Self> {
        let CatalogImage { salt, last_queue_id, applied_commit, .. } = *image;
        create_private_file(path)?;
        let mut database = Self::connect(path)?;
        database.salt = salt;
        database.applied_commit = CommitNumber(applied_commit);
        database.prepare_to_write()?;
        database.run_transaction(|db| {
            db.execute_batch(include_str!("schema.sql"))?;
            db.execute_batch(include_str!("schedules.sql"))?;
            db.execute_batch(include_str!("restrictions.sql"))?;
            db.execute_batch(include_str!("shovels.sql"))?;
            db.execute("INSERT INTO store VALUES (?, ?, ?)", (salt, last_queue_id, applied_commit))?;
            db.pragma_update(None, "user_version", FORMAT_VERSION)?;
            image.rows.apply(db)
        })?;
        Ok(database)
    }

    pub fn read_image(&self) -> Result<CatalogImage> {
        let CatalogContents { last_queue_id, rows } = self.read_contents(&[])?;
        let image = CatalogImage::new(self.salt, rows)?;
        Ok(CatalogImage { last_queue_id: last_queue_id.0, applied_commit: self.applied_commit.0, ..image })
    }

    /// Returns the user `name` as it will be after `unapplied`.
    #[cfg(feature = "cluster")]
    pub fn read_user(&self, name: &str, unapplied: &[JournalledEdits]) -> Result<Option<UserSpec>> {
        let read = || {
            for edits in unapplied.iter().rev() {
                if let Some(edit) = edits.decode()?.find_last_user_edit(name) {
                    return edit.read_row(&self.connection, rows::decode_user);
                }
            }
            self.connection
                .query_one("SELECT * FROM users WHERE name = ?", [name], rows::decode_user)
                .optional()
        };
        read().map_err(|error| classify_error(&self.path, error))
    }

    /// Returns the rows as they will be in the current format and after `unapplied`. Modifies no file.
    pub fn read_contents(&self, unapplied: &[JournalledEdits]) -> Result<CatalogContents> {
        let read = |db: &Connection| {
            let last_queue_id =
                QueueId(db.query_one("SELECT last_queue_id FROM store", [], |row| row.get(0))?);
            Ok(CatalogContents { last_queue_id, rows: rows::load_rows(db)? })
        };
        let read_copy = || {
            let mut copy = Connection::open_in_memory()?;
            Backup::new(&self.connection, &mut copy)?.step(-1)?;
            let transaction = copy.transaction()?;
            if self.format == DataFormat::V1 {
                migration::migrate_catalog(&transaction)?;
            }
            apply_journalled(&transaction, unapplied)?;
            read(&transaction)
        };
        let is_current = self.format == DataFormat::V2 && unapplied.is_empty();
        if is_current { read(&self.connection) } else { read_copy() }
            .map_err(|error| classify_error(&self.path, error))
    }

    /// Returns the queues whose deletion the journal does not record. Only format 1 has any.
    pub fn read_tombstones(&self) -> Result<Vec<QueueId>> {
        match self.format {
            DataFormat::V1 => migration::read_tombstones(&self.connection)
                .map_err(|error| classify_error(&self.path, error)),
            DataFormat::V2 => Ok(Vec::new()),
        }
    }

    /// Enables writes. Also fsyncs the contents that were read, so call it before acting on them.
    pub fn prepare_to_write(&self) -> Result<()> {
        let db = &self.connection;
        let to_store_error = |error| classify_error(&self.path, error);
        let pragmas = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = FAST;
            PRAGMA wal_autocheckpoint = 256; PRAGMA journal_size_limit = 2097152;";
        db.execute_batch(pragmas).map_err(to_store_error)?;
        // A killed broker may have left an unsynced commit in the WAL, which reads treat as committed.
        // SQLite's checkpoint fsyncs the WAL before it writes, so one that fails with `DiskFull` is
        // sufficient.
        match db.execute_batch("PRAGMA wal_checkpoint(RESTART)") {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DiskFull) => {}
            other => other.map_err(to_store_error)?,
        }
        // Only after the checkpoint: a backup has no WAL yet, and SQLite refuses to checkpoint one that it
        // has just created.
        db.execute_batch("PRAGMA journal_mode = WAL").map_err(to_store_error)?;
        db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map(drop).map_err(to_store_error)
    }

    /// Converts format 1 in one transaction. No journal of that format may be needed any more.
    pub fn migrate(&mut self) -> Result<()> {
        self.run_transaction(|db| {
            migration::migrate_catalog(db)?;
            db.pragma_update(None, "user_version", FORMAT_VERSION)
        })?;
        self.format = DataFormat::V2;
        Ok(())
    }

    /// Commits `edits` in one transaction. The journal must have committed them.
    pub fn apply_journalled(&mut self, edits: &[JournalledEdits]) -> Result<()> {
        if let Some(last) = edits.last() {
            self.run_transaction(|db| apply_journalled(db, edits))?;
            self.applied_commit = last.commit;
        }
        Ok(())
    }

    /// Commits `edits` without the journal, none of whose edits may be unapplied.
    #[cfg(feature = "cli")]
    pub fn apply_offline(&self, edits: &[Edit]) -> Result<()> {
        self.run_transaction(|db| rows::encode_edits(edits)?.apply(db))
    }

    /// Adds the vhosts that rows refer to, and deletes the rows that refer to any other missing entity.
    #[cfg(feature = "cli")]
    pub fn repair_references(&self) -> Result<()> {
        self.run_transaction(|db| db.execute_batch(include_str!("dangling.sql")))
    }

    /// After `StoreError::DiskFull` nothing has changed, and a retry is safe.
    fn run_transaction(&self, body: impl FnOnce(&Connection) -> rusqlite::Result<()>) -> Result<()> {
        let result = self.connection.unchecked_transaction().and_then(|transaction| {
            body(&transaction)?;
            transaction.commit()
        });
        result.map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => StoreError::DiskFull { path: self.path.clone() },
            _ => classify_error(&self.path, error),
        })
    }

    fn connect(path: &Path) -> Result<Self> {
        let had_wal = wal_path(path).exists();
        let to_store_error = |error| classify_error(path, error);
        // SQLite parses a path that starts with `file:` as a URI with options. The `./` prefix prevents that.
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection =
            Connection::open_with_flags(Path::new(".").join(path), flags).map_err(to_store_error)?;
        let database = Self {
            connection,
            path: path.to_owned(),
            had_wal,
            format: DataFormat::V2,
            salt: 0,
            applied_commit: CommitNumber::default(),
        };
        // Until the directory is validated, even closing the connection must not write.
        database.connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(to_store_error)?;
        // With an exclusive lock SQLite maps no shared memory, which a full disk turns into SIGBUS.
        let pragmas = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -512;";
        database.connection.execute_batch(pragmas).map_err(to_store_error)?;
        Ok(database)
    }
}

impl Drop for Database {
    /// Removes the WAL file that opening created, so that a read-only use leaves the directory unchanged.
    fn drop(&mut self) {
        let wal = wal_path(&self.path);
        if !self.had_wal && is_empty_file(&wal) {
            // A leftover empty WAL is harmless.
            let _ = fs::remove_file(wal);
        }
    }
}

fn apply_journalled(db: &Connection, edits: &[JournalledEdits]) -> rusqlite::Result<()> {
    for batch in edits {
        batch.decode()?.apply(db)?;
    }
    let Some(last) = edits.last() else { return Ok(()) };
    db.execute("UPDATE store SET applied_commit = ?", [last.commit.0]).map(drop)
}

fn wal_path(path: &Path) -> PathBuf {
    let mut wal = path.as_os_str().to_owned();
    wal.push("-wal");
    wal.into()
}

fn is_empty_file(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() == 0)
}

/// SQLite would create the file world-readable, and creates its WAL with the same mode.
fn create_private_file(path: &Path) -> Result<()> {
    let result = File::options().append(true).create(true).mode(0o600).open(path);
    result.map(drop).with_context("create", path)
}

fn classify_error(path: &Path, source: rusqlite::Error) -> StoreError {
    match source.sqlite_error_code() {
        None | Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
            StoreError::corrupt(path, Corruption::Database(source))
        }
        Some(_) => StoreError::Database { path: path.to_owned(), source },
    }
}
