//! The settings with which a broker starts.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use super::cluster::ClusterHandle;
use super::error::{LimitError, Result};
use crate::model::Password;
use crate::store::StoreOptions;
use crate::threads::{SystemTimeSource, TimeSource};

const MIB: u64 = 1024 * 1024;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub store: StoreOptions,
    pub workers: usize,
    pub limits: Limits,
    /// The administrator of a new data directory, instead of `guest`.
    pub first_user: Option<(String, Password)>,
    /// Whether a new data directory gets `guest` if there is no `first_user`.
    pub creates_guest: bool,
    /// The time that delays, TTLs and the broker's other timers follow. Socket timeouts use real time.
    pub time_source: Arc<dyn TimeSource>,
    pub cluster: ClusterHandle,
}

impl Settings {
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            store: StoreOptions {
                data_dir: data_dir.into(),
                memory_limit_bytes: 1024 * MIB,
                disk_free_limit_bytes: 256 * MIB,
                segment_bytes: 16 * MIB,
                journal_bytes: 32 * MIB,
                compact_min_records: 2000,
                compact_live_percent: 50,
            },
            workers: std::thread::available_parallelism().map_or(2, NonZero::get).max(2),
            limits: Limits::default(),
            first_user: None,
            creates_guest: true,
            time_source: Arc::new(SystemTimeSource::default()),
            cluster: ClusterHandle::default(),
        }
    }
}

/// The limits on what clients may send and create.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    /// The maximum size of a message body.
    pub message_bytes: usize,
    /// The maximum size of a message's encoded properties, or of an argument table.
    pub header_bytes: usize,
    pub connections: usize,
    /// Per connection.
    pub channels: usize,
    /// Per channel.
    pub consumers: usize,
    pub queues: usize,
    pub exchanges: usize,
    pub bindings: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_bytes: 16 * MIB as usize,
            header_bytes: 128 * 1024,
            connections: 20_000,
            channels: 2047,
            consumers: 100_000,
            queues: 1_000_000,
            exchanges: 1_000_000,
            bindings: 10_000_000,
        }
    }
}

impl Limits {
    #[inline]
    pub fn check_message_size(&self, properties_bytes: usize, body_bytes: u64) -> Result<()> {
        if body_bytes > self.message_bytes as u64 {
            return Err(size_limit_error("message size", body_bytes, self.message_bytes).into());
        }
        if properties_bytes > self.header_bytes {
            return Err(
                size_limit_error("the properties' size", properties_bytes as u64, self.header_bytes).into()
            );
        }
        Ok(())
    }

    /// Returns the maximum total size of the messages in one transaction.
    pub(super) fn transaction_bytes(&self) -> usize {
        self.message_bytes.saturating_mul(4).max(64 * MIB as usize)
    }
}

#[cold]
pub(super) fn size_limit_error(label: &'static str, bytes: u64, max_bytes: usize) -> LimitError {
    LimitError::Size { label, bytes, max_bytes }
}

/// Fails if `bytes` exceeds `max_bytes`. `label` names the size in the error message.
pub(super) fn check_size_limit(
    label: &'static str,
    bytes: usize,
    max_bytes: usize,
) -> Result<(), LimitError> {
    if bytes > max_bytes {
        return Err(size_limit_error(label, bytes as u64, max_bytes));
    }
    Ok(())
}

/// Fails if `count` exceeds `limit`. `label` names the counted items in the error message.
pub(super) fn check_count_limit(label: &'static str, count: usize, limit: usize) -> Result<(), LimitError> {
    if count > limit {
        return Err(LimitError::Count { label, max_count: limit });
    }
    Ok(())
}
