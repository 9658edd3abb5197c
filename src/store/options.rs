//! The store's settings.

use std::path::PathBuf;

#[derive(Clone, Debug)]
pub(crate) struct StoreOptions {
    pub data_dir: PathBuf,
    pub memory_limit_bytes: u64,
    pub disk_free_limit_bytes: u64,
    pub segment_bytes: u64,
    /// The growth of the journal that triggers a checkpoint.
    pub journal_bytes: u64,
    pub compact_min_records: u64,
    pub compact_live_percent: u8,
}
