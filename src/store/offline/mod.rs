//! Inspecting, checking and repairing the data directory of a stopped broker.

mod check_result;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod image;
mod inspect;
mod journal;
mod recovered_queue;
mod repair;
mod restore;
mod stream;
#[cfg(test)]
mod tests;
mod users;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use self::check_result::CheckResult;
pub(crate) use self::inspect::{Inspection, StoredQueue};
pub(crate) use self::restore::restore_archive;
pub(crate) use self::users::{RoleChange, reset_password};
use super::dir::{DataDir, DirectoryLock};
use super::disk::{Disk, OsDisk};
use super::error::{IoContext, Result, StoreError};
use super::log::{READ_BATCH_BYTES, READ_BATCH_COUNT};
use crate::model;

/// The problems that a check found, and the repairs that it made.
#[derive(Debug, Default)]
pub(crate) struct CheckReport {
    pub queues: u64,
    /// The live messages that are intact.
    pub messages: u64,
    pub problems: Vec<String>,
    pub repairs: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckMode {
    ReadOnly,
    Repair,
}

/// Verifies every live record. Modifies nothing, unless `mode` is `Repair` and there are problems.
pub(crate) fn check(data_dir: &Path, mode: CheckMode) -> model::Result<CheckReport> {
    Ok(check_on_disk(Arc::new(OsDisk), data_dir, mode)?)
}

fn check_on_disk(disk: Arc<dyn Disk>, data_dir: &Path, mode: CheckMode) -> Result<CheckReport> {
    let dir = DataDir::new(disk, data_dir);
    let _lock = lock_directory(&dir)?;
    if mode == CheckMode::Repair {
        dir.check_standalone()?;
    }
    let check_result = CheckResult::collect(&dir)?;
    if mode == CheckMode::Repair && check_result.needs_repair() {
        repair::repair(&dir, check_result)
    } else {
        check_result.build_report(|queue| queue.visit_items(|_| Ok(())))
    }
}

/// Locks the directory against brokers. Does not create the lock file in a copy that lacks one.
fn lock_directory(dir: &DataDir) -> Result<Option<DirectoryLock>> {
    if ![dir.catalog_path(), dir.journal_dir(), dir.queues_dir()].iter().any(|path| path.exists()) {
        return Err(StoreError::NotADataDirectory { path: dir.root.clone() });
    }
    let lock_file =
        File::open(dir.lock_path()).ignore_not_found().with_context("lock data directory", &dir.root)?;
    lock_file.map(|file| DirectoryLock::acquire(file, dir)).transpose()
}

/// Moves a corruption error, which a check reports, to the inner result. Any other error aborts the check.
fn catch_corruption<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if !error.is_corruption() => Err(error),
        other => Ok(other),
    }
}
