//! Online backup. The copy equals what a crash at one instant would have left, without torn writes.

mod archive;
#[cfg(feature = "cli")]
mod archive_reader;
mod download;
mod mounts;
mod part;
mod receiver;
mod source;
mod writer;

#[cfg(feature = "cli")]
pub(super) use self::archive_reader::ArchiveReader;
pub(crate) use self::download::BackupDownload;
pub(super) use self::writer::BackupWriter;
#[cfg(feature = "cluster")]
pub(crate) use self::{part::BackupPart, receiver::BackupReceiver};
