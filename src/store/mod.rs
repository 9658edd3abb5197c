//! Persistence: the catalog, the journal, the queues' segments, and the background work that keeps
//! them consistent. `docs/storage.md` describes the formats and the reasons for them.
//!
//! Ownership runs one way: [`StoreRuntime`] owns the background components, those own the queues
//! (as [`LogOwner`]s), and the queues own the [`Store`], which refers back only weakly.

mod backup;
mod catalog;
mod checkpoint;
mod checksum;
mod clock;
mod dir;
mod disk;
mod disk_monitor;
mod entry;
mod error;
mod error_handler;
mod flow_control;
mod handle;
mod journal;
mod large_envelopes;
mod latency;
mod log;
mod manifest;
#[cfg(feature = "cluster")]
mod member;
mod migration;
#[cfg(feature = "cli")]
pub(crate) mod offline;
mod options;
mod owner;
mod recovery;
mod redelivery;
mod registry;
mod runtime;
mod segment;
mod segment_writer;
mod snapshot;
mod spill;

pub(crate) use self::backup::BackupDownload;
pub(crate) use self::catalog::{
    Edit, GUEST, QueueRow, RetainedPolicy, Row, ScheduleProgress, ScheduleProgressRow, seed_rows,
};
pub(crate) use self::clock::load_clock;
pub(crate) use self::dir::Durability;
#[cfg(test)]
pub(crate) use self::disk::DiskFile;
pub(crate) use self::disk::{Disk, OsDisk};
pub(crate) use self::entry::{Entry, Position, QueueId, SubLogId};
pub(crate) use self::flow_control::{FlowStatus, FlowWaiter, MemoryUsage, PublisherKind};
pub(crate) use self::handle::Store;
pub(crate) use self::journal::{AppendGuard, CommitNumber, Journal};
pub(crate) use self::large_envelopes::is_large_envelope;
pub(crate) use self::latency::SyncLatency;
pub(crate) use self::log::{ErrorTextLocation, Log, NextEntry, ReadPlan, RetentionRule, TimeSeek};
pub(crate) use self::options::StoreOptions;
pub(crate) use self::owner::{LogOwner, QueueFiles};
pub(crate) use self::redelivery::{DeadLetterMark, DeadLetterReason, RedeliveryState};
pub(crate) use self::runtime::{RecoveredState, StoreRuntime};
#[cfg(feature = "cluster")]
pub(crate) use self::{
    backup::BackupPart,
    dir::DirectoryLock,
    journal::{CommitLog, FrameWriter, HistoryReader, JournalEntry, JournalFiles, JournalPin, TermIndex},
    member::{MemberDirectory, MemberJournal, Replica, StagedSnapshot, verify_segments},
};
