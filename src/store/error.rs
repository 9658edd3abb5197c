//! The store's errors, and their conversion to the public [`Error`].

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::model::Error;

const BACKUP_DIRECTORY_HINT: &str = "the broker writes the backup itself, so choose a persistent directory \
    that it may write to (under the systemd unit, one in /var/lib/hutchmq)";

pub(super) type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("cannot {action} {path}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot write {path}: the disk is full")]
    DiskFull { path: PathBuf },
    #[error("cannot use {path}: {source}")]
    Database { path: PathBuf, source: rusqlite::Error },
    #[error("cannot encode a catalog row: {0}")]
    RowEncoding(#[source] rusqlite::Error),
    #[error("{path} is damaged: {source}")]
    Corrupt { path: PathBuf, source: Box<Corruption> },
    #[cfg(feature = "cluster")]
    #[error("{path} is missing or empty")]
    CatalogMissing { path: PathBuf },
    #[error("{path} is missing or empty, but the data directory contains message files")]
    CatalogMissingBesideMessages { path: PathBuf },
    #[error(
        "{path} has format {version}, but this version of hutchmq reads up to {max_version}; run a newer one"
    )]
    UnsupportedFormat { path: PathBuf, version: u32, max_version: u32 },
    #[error("data directory {path} is locked by a running broker; stop it, or choose another directory")]
    DirectoryLocked { path: PathBuf },
    #[error(
        "data directory {path} belongs to a cluster member; start it with its cluster settings or, if the \
         other members are lost for good, run `hutchmq cluster recover`"
    )]
    ClusterMember { path: PathBuf },
    #[error("cannot write to data directory {path}: {source}; fix that, or choose another")]
    DirectoryUnwritable { path: PathBuf, source: io::Error },
    #[cfg(feature = "cli")]
    #[error("{path} is not a data directory that you can read")]
    NotADataDirectory { path: PathBuf },
    #[error(
        "{path} is in a temporary directory that is private to the broker and is deleted when it stops; \
         {BACKUP_DIRECTORY_HINT}"
    )]
    BackupDirectoryTemporary { path: PathBuf },
    #[error("cannot create {path}: {source}; {BACKUP_DIRECTORY_HINT}")]
    BackupDirectoryUnwritable { path: PathBuf, source: io::Error },
    #[error("{path} is not empty; a backup needs a new directory")]
    BackupDirectoryNotEmpty { path: PathBuf },
    /// The journal or the catalog accepts no more writes, because the broker has stopped or failed.
    #[error(transparent)]
    Terminated(Error),
}

/// How a file fails validation. Offsets and lengths are in bytes.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Corruption {
    #[error("the file is missing")]
    FileMissing,
    #[error("{0}")]
    FileUnreadable(#[source] io::Error),
    #[error("cannot read {length} bytes at offset {offset}: {source}")]
    RangeUnreadable { offset: u64, length: usize, source: io::Error },
    #[error("it is truncated to {actual_bytes} of its {expected_bytes} bytes")]
    Truncated { actual_bytes: u64, expected_bytes: u64 },
    #[error("it fails its checksum (length {file_bytes})")]
    FileChecksum { file_bytes: usize },
    #[error("{0}")]
    Database(#[source] rusqlite::Error),
    #[error("{}", .report.escape_debug())]
    IntegrityCheck { report: String },
    #[error("it belongs to another data directory (its salt differs from the manifest's)")]
    ForeignCatalog,
    #[error("it has no row for queue {queue_id}, which has messages")]
    UnknownQueue { queue_id: u64 },
    #[error("it includes the edits up to commit {applied_commit}, but the manifest needs {expected_commit}")]
    OutdatedCatalog { applied_commit: u64, expected_commit: u64 },
    #[error("invalid protobuf encoding: {0}")]
    ManifestEncoding(#[source] prost::DecodeError),
    #[error("invalid segment entry: queue_id {queue_id}, segment {number}, positions {first}..{end}")]
    ManifestSegment { queue_id: u64, number: u64, first: u64, end: u64 },
    #[error("the dead letter at position {position} has the unknown reason {reason}")]
    DeadLetterReason { position: u64, reason: u64 },
    #[error("commit {commit} at offset {offset} was synced but cannot be read")]
    CommitLost { commit: u64, offset: u64 },
    #[error("commit {commit} at offset {offset}: {source}")]
    CommitRecords { commit: u64, offset: u64, source: RecordError },
    #[error("the index at offset {offset} fails its checksum")]
    IndexChecksum { offset: u64 },
    #[error("position {position} is missing from the segment's index")]
    PositionNotIndexed { position: u64 },
    #[error("the message at offset {offset} (position {position}) fails its checksum")]
    RecordChecksum { offset: u64, position: u64 },
    #[cfg(feature = "cli")]
    #[error("the magic number or salt in its header (offset 0) does not match the manifest")]
    SegmentHeader,
    #[cfg(feature = "cli")]
    #[error("{corrupt_bytes} of its bytes belong to no valid index or record")]
    UnrecognizedBytes { corrupt_bytes: u64 },
}

/// Why the records of a journal commit cannot be decoded although their checksum is valid.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RecordError {
    #[error("truncated journal record")]
    Truncated(#[from] io::Error),
    #[error("invalid envelope in a journal record: {0}")]
    Envelope(#[source] Error),
    #[error("invalid journal record: type {kind}, queue_id {queue_id}, position {position}")]
    Invalid { kind: u8, queue_id: u64, position: u64 },
    #[error("invalid catalog record: {0}")]
    Catalog(#[from] prost::DecodeError),
    #[error("position {position} of queue {queue_id} is used twice")]
    PositionReused { queue_id: u64, position: u64 },
}

impl StoreError {
    pub(super) fn io(action: &'static str, path: &Path, source: io::Error) -> Self {
        Self::Io { action, path: path.to_owned(), source }
    }

    pub(super) fn corrupt(path: &Path, source: Corruption) -> Self {
        Self::Corrupt { path: path.to_owned(), source: Box::new(source) }
    }

    /// Classifies a failed read of a range that must exist: EOF and `EIO` are corruption.
    pub(super) fn from_read(path: &Path, offset: u64, length: usize, source: io::Error) -> Self {
        if indicates_corruption(&source) {
            Self::corrupt(path, Corruption::RangeUnreadable { offset, length, source })
        } else {
            Self::io("read", path, source)
        }
    }

    pub(super) fn is_corruption(&self) -> bool {
        match self {
            Self::Corrupt { .. } | Self::CatalogMissingBesideMessages { .. } => true,
            #[cfg(feature = "cluster")]
            Self::CatalogMissing { .. } => true,
            _ => false,
        }
    }

    /// Converts the error of a cluster member. Records whose checksum is valid are the same on every member, so
    /// they are not reported as `Error::Damaged`: all members would give up their data and wait for a peer's.
    #[cfg(feature = "cluster")]
    pub(super) fn into_member_error(self) -> Error {
        match &self {
            Self::Corrupt { source, .. } if matches!(**source, Corruption::CommitRecords { .. }) => {
                Error::Storage(self.to_string())
            }
            _ => self.into(),
        }
    }

    pub(super) fn is_disk_full(&self) -> bool {
        match self {
            Self::DiskFull { .. } => true,
            Self::Io { source, .. } => {
                matches!(source.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
            }
            _ => false,
        }
    }

    /// Whether the process lacked file descriptors or memory, so that a retry can succeed.
    pub(super) fn is_resource_exhausted(&self) -> bool {
        let Self::Io { source, .. } = self else { return false };
        matches!(source.kind(), ErrorKind::ResourceBusy | ErrorKind::OutOfMemory)
            || matches!(Errno::from_io_error(source), Some(Errno::MFILE | Errno::NFILE))
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Terminated(cause) => cause,
            StoreError::BackupDirectoryTemporary { .. } | StoreError::BackupDirectoryNotEmpty { .. } => {
                Self::Invalid(error.to_string())
            }
            _ if error.is_corruption() => Self::Damaged(error.to_string()),
            _ => Self::Storage(error.to_string()),
        }
    }
}

/// The error that requests get after a clean shutdown.
pub(super) fn stopped_error() -> Error {
    Error::Closed("the broker has stopped".into())
}

fn indicates_corruption(error: &io::Error) -> bool {
    error.kind() == ErrorKind::UnexpectedEof || Errno::from_io_error(error) == Some(Errno::IO)
}

/// Converts I/O results to [`StoreError`]s.
pub(super) trait IoContext<T> {
    /// Adds the action and the path.
    fn with_context(self, action: &'static str, path: &Path) -> Result<T>;
    /// For a file that must exist: a missing or unreadable one is corruption.
    fn with_read_context(self, path: &Path) -> Result<T>;
    /// Maps `NotFound` to `Ok(None)`.
    fn ignore_not_found(self) -> io::Result<Option<T>>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn with_context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| StoreError::io(action, path, source))
    }

    fn with_read_context(self, path: &Path) -> Result<T> {
        self.map_err(|source| match source.kind() {
            ErrorKind::NotFound => StoreError::corrupt(path, Corruption::FileMissing),
            _ if indicates_corruption(&source) => {
                StoreError::corrupt(path, Corruption::FileUnreadable(source))
            }
            _ => StoreError::io("read", path, source),
        })
    }

    fn ignore_not_found(self) -> io::Result<Option<T>> {
        match self {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn read_past_eof_is_corruption_that_names_the_file_and_range() {
        let error = StoreError::from_read("a.mqd".as_ref(), 12, 40, ErrorKind::UnexpectedEof.into());
        let cause = error.source().and_then(|corruption| corruption.source()).unwrap();
        assert_eq!(cause.downcast_ref().map(io::Error::kind), Some(ErrorKind::UnexpectedEof));
        let expected = "a.mqd is damaged: cannot read 40 bytes at offset 12";
        assert!(matches!(error.into(), Error::Damaged(message) if message.starts_with(expected)));
    }

    #[test]
    fn only_exhausted_resources_are_retryable() {
        let classify = |source: io::Error| {
            let error = StoreError::io("write", "0.wal".as_ref(), source);
            (error.is_disk_full(), error.is_resource_exhausted())
        };
        assert_eq!(classify(Errno::NOSPC.into()), (true, false));
        assert_eq!(classify(Errno::MFILE.into()), (false, true));
        assert_eq!(classify(Errno::IO.into()), (false, false));
        // `DiskFile::sync` reports every failure in this form.
        assert_eq!(classify(io::Error::other(io::Error::from(Errno::NOSPC))), (false, false));
    }
}
