//! `hutchmq backup`, which copies a running broker's data, and `hutchmq restore`.

use std::io::{BufReader, IsTerminal};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::failure::{Context, Failure, Result};
use super::files::{self, Input};
use super::offline::DataDirectoryFlags;
use super::options::Options;
use super::output::{self, format_count};
use super::{LONG_CALL_TIMEOUT, status};
use crate::Admin;
use crate::store::offline::{self, CheckMode, CheckReport};

/// A service or container usually has private mounts of these directories, which are deleted when it stops.
const TEMPORARY_DIRECTORIES: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

#[derive(clap::Args)]
pub struct Backup {
    /// A new or empty directory on the broker's machine, or - to write an archive to standard output
    dir: PathBuf,
}

impl Backup {
    pub fn run(self, options: &Options) -> Result<()> {
        if self.dir.as_os_str() == "-" { write_archive(options) } else { write_directory(options, &self.dir) }
    }
}

fn write_archive(options: &Options) -> Result<()> {
    let stdout = files::open_stdout()?;
    if stdout.is_terminal() {
        return Err(Failure::usage("a backup is binary; redirect standard output to a file or a pipe"));
    }
    run_backup(options, |admin| {
        admin.write_backup(&stdout)?;
        if stdout.metadata()?.is_file() {
            stdout.sync_all().context(|| "cannot write the backup")?;
        }
        Ok(())
    })
}

fn write_directory(options: &Options, directory: &Path) -> Result<()> {
    let directory = std::path::absolute(directory).context(|| format!("cannot use {directory:?}"))?;
    run_backup(options, |admin| Ok(admin.backup(&directory)?))?;
    if options.is_loopback()
        && TEMPORARY_DIRECTORIES.iter().any(|temporary| directory.starts_with(temporary))
        && matches!(directory.join("meta.db").try_exists(), Ok(false))
    {
        return Err(Failure::new(format!(
            "the broker wrote the backup to its own {directory:?}, which is not visible here and may be \
             deleted when the broker stops; choose a persistent directory, such as one beside its data directory"
        )));
    }
    options.print_result(format!("backed up to {directory:?}"), json!({ "dir": directory.to_string_lossy() }))
}

/// Calls `copy_data` with a progress indicator, and warns if the data includes a corrupt queue.
fn run_backup(options: &Options, copy_data: impl FnOnce(&Admin) -> Result<()>) -> Result<()> {
    let admin = options.connect_for_admin()?.with_timeout(LONG_CALL_TIMEOUT).admin();
    let progress = output::create_spinner("backing up");
    copy_data(&admin)?;
    drop(progress);
    if admin.status()?.stopped_queues > 0 {
        output::print_diagnostic(format!("the backup is also affected: {}", status::CORRUPT_QUEUE_HINT));
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct Restore {
    /// An archive from `hutchmq backup -`, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    location: DataDirectoryFlags,
}

impl Restore {
    pub fn run(self, options: &Options) -> Result<()> {
        let data_dir = self.location.data_dir()?;
        let input = Input::open(&self.file)?.into_file();
        if input.is_terminal() {
            return Err(Failure::usage("a backup is binary; redirect standard input from a file or a pipe"));
        }
        let progress = output::create_spinner("restoring");
        offline::restore_archive(BufReader::new(input), &data_dir)?;
        let CheckReport { queues, messages, problems, .. } = offline::check(&data_dir, CheckMode::ReadOnly)?;
        drop(progress);
        if let Some(problem) = problems.first() {
            return Err(Failure::new(format!(
                "restored {data_dir:?}, but the files that were backed up are corrupt ({problem}); run `hutchmq check --repair`"
            )));
        }
        options.print_result(
            format!(
                "restored {} in {} to {data_dir:?}",
                format_count(messages, "message"),
                format_count(queues, "queue")
            ),
            json!({ "dir": data_dir.to_string_lossy(), "queues": queues, "messages": messages }),
        )
    }
}
