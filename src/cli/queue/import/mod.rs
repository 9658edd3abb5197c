//! `hutchmq queue import`: publishes JSON Lines in transactions, each with a checkpoint to resume from.

mod checkpoint;
mod entry;

use std::collections::BTreeMap;
use std::mem;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use self::checkpoint::{CheckpointQueue, Prefix};
use self::entry::Entry;
use crate::cli::capacity::{Capacity, describe_limits, wait_for_capacity};
use crate::cli::failure::{Context, Failure, Result};
use crate::cli::files::Input;
use crate::cli::options::Options;
use crate::cli::output::{self, format_count};
use crate::{Channel, QueueInfo, Receipt};

const MAX_BATCH_RECORDS: usize = 8192;
const MAX_BATCH_BYTES: usize = 4 * 1024 * 1024;

#[derive(clap::Args)]
pub struct Import {
    name: String,
    /// The input file; `-` is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Skip this many records [default: those that an unfinished run has imported]
    #[arg(long, value_name = "N")]
    skip: Option<u64>,
}

impl Import {
    pub fn run(self, options: &Options) -> Result<()> {
        let mut input = Input::open(&self.file)?;
        let channel = options.open_channel()?;
        let target = channel.queue(&self.name)?;
        channel.select_transactions()?;
        let mut importer = Importer {
            channel,
            timeout: options.timeout,
            capacity: Capacity::of(&target),
            target,
            skip: self.skip,
            checkpoint_queue: None,
            resume_prefix: None,
            prefix: Prefix::default(),
            batch: Batch::default(),
            imported_count: 0,
            differences: BTreeMap::new(),
        };
        let result = importer.import_lines(&mut input);
        // The records before an invalid line are imported too.
        let result = importer.commit_batch().and(result);
        let skipped_count = importer.get_skip_count();
        let imported = format_count(importer.imported_count, "message");
        let differences = importer.describe_differences();
        if let Err(Failure { exit_status, message }) = result {
            let resume_hint = match &importer.checkpoint_queue {
                Some(queue) => {
                    // A leftover empty queue is harmless, and the first error is the one to report.
                    let _ = queue.delete_if_empty();
                    "the same command resumes the import".into()
                }
                None => format!("--skip {} resumes the import", skipped_count + importer.imported_count),
            };
            let mut parts = vec![format!("{message} ({imported} confirmed)")];
            parts.extend(differences.unwrap_or_default());
            parts.extend((importer.imported_count > 0).then_some(resume_hint));
            return Err(Failure { exit_status, message: parts.join("; ") });
        }
        let differences = differences?;
        if let Some(queue) = &importer.checkpoint_queue {
            queue.delete()?;
        }
        if !differences.is_empty() {
            return Err(Failure::new(format!(
                "the import finished, but is not exact: {}",
                differences.join("; ")
            )));
        }
        if skipped_count > 0 {
            output::print_diagnostic(format!("resumed after {}", format_count(skipped_count, "record")));
        }
        options.print_result(format!("imported {imported}"), json!({ "imported": importer.imported_count }))
    }
}

/// The publishes of the open transaction.
#[derive(Default)]
struct Batch {
    publishes: Vec<Publish>,
    size_bytes: usize,
}

struct Publish {
    line_number: u64,
    receipt: Receipt,
    difference: Option<&'static str>,
}

struct Difference {
    first_line_number: u64,
    record_count: u64,
}

struct Importer {
    channel: Channel,
    timeout: Duration,
    /// The target queue as it was when this run started.
    target: QueueInfo,
    capacity: Capacity,
    skip: Option<u64>,
    checkpoint_queue: Option<CheckpointQueue>,
    /// What earlier runs imported.
    resume_prefix: Option<Prefix>,
    /// The records that were skipped, committed, or added to `batch`.
    prefix: Prefix,
    batch: Batch,
    imported_count: u64,
    differences: BTreeMap<&'static str, Difference>,
}

impl Importer {
    fn import_lines(&mut self, input: &mut Input) -> Result<()> {
        let progress = output::create_progress_bar(input.total_bytes());
        let mut line_number = 0;
        while let Some(line) = input.read_line(b'\n', || self.commit_batch())? {
            line_number += 1;
            progress.inc(line.len() as u64 + 1);
            if line.trim_ascii().is_empty() {
                continue;
            }
            let entry = Entry::parse(&line, &self.target).context(|| format!("line {line_number}"))?;
            if self.prefix.record_count == 0 {
                self.load_checkpoint(&entry)?;
            }
            if self.prefix.record_count < self.get_skip_count() {
                self.prefix.append(&entry.digest);
                if self.prefix.record_count == self.get_skip_count() {
                    self.verify_skipped_records()?;
                }
            } else {
                self.publish_entry(&entry, line_number)?;
            }
        }
        if self.prefix.record_count < self.get_skip_count() { self.verify_skipped_records() } else { Ok(()) }
    }

    fn get_skip_count(&self) -> u64 {
        self.skip.or(self.resume_prefix.map(|prefix| prefix.record_count)).unwrap_or(0)
    }

    fn load_checkpoint(&mut self, first_entry: &Entry) -> Result<()> {
        self.checkpoint_queue = CheckpointQueue::open(&self.channel, &self.target, &first_entry.digest)?;
        match &mut self.checkpoint_queue {
            Some(queue) if self.skip.is_none() => self.resume_prefix = queue.load_prefix(&self.target)?,
            Some(_) => {}
            None => output::print_diagnostic(
                "no checkpoint is stored, so a second run would duplicate messages: \
                 that needs configure and read permission on queues named import-…",
            ),
        }
        Ok(())
    }

    fn verify_skipped_records(&self) -> Result<()> {
        match self.resume_prefix {
            Some(expected) if expected != self.prefix => Err(Failure::new(format!(
                "an unfinished run imported {} records that differ from this input's; \
                 pass --skip N with the number of records to leave out, or --skip 0 to import all",
                expected.record_count
            ))),
            _ => Ok(()),
        }
    }

    fn publish_entry(&mut self, entry: &Entry, line_number: u64) -> Result<()> {
        if self.batch.publishes.len() >= MAX_BATCH_RECORDS
            || self.batch.size_bytes + entry.size_bytes > MAX_BATCH_BYTES
        {
            self.commit_batch()?;
        }
        let body_bytes = entry.message.body.len() as u64;
        if !entry.is_delayed && !self.capacity.try_reserve(body_bytes) {
            self.commit_batch()?;
            self.capacity = wait_for_capacity(&self.channel, &self.target.name, body_bytes, self.timeout)
                .context(|| format!("line {line_number}"))?;
        }
        let receipt = self.channel.start_publish_verbatim(&self.target.name, &entry.message);
        // A failed publish aborts the transaction.
        let receipt = receipt
            .inspect_err(|_| self.batch = Batch::default())
            .context(|| format!("line {line_number}"))?;
        self.batch.publishes.push(Publish { line_number, receipt, difference: entry.difference });
        self.batch.size_bytes += entry.size_bytes;
        self.prefix.append(&entry.digest);
        Ok(())
    }

    /// Commits the batch together with its checkpoint. After a failure, nothing more may be published.
    fn commit_batch(&mut self) -> Result<()> {
        let publishes = mem::take(&mut self.batch).publishes;
        if publishes.is_empty() {
            return Ok(());
        }
        for Publish { line_number, receipt, .. } in &publishes {
            receipt.wait().context(|| format!("line {line_number}"))?;
        }
        if let Some(queue) = &self.checkpoint_queue {
            queue.store_prefix(self.prefix)?;
        }
        self.channel.commit()?;
        self.imported_count += publishes.len() as u64;
        for Publish { line_number, difference, .. } in publishes {
            if let Some(description) = difference {
                let first = Difference { first_line_number: line_number, record_count: 0 };
                self.differences.entry(description).or_insert(first).record_count += 1;
            }
        }
        Ok(())
    }

    /// How the queue differs from the records that this run committed.
    fn describe_differences(&self) -> Result<Vec<String>> {
        let mut descriptions = Vec::new();
        for (description, Difference { first_line_number, record_count }) in &self.differences {
            let records = format_count(*record_count, "record");
            descriptions.push(format!("{description} ({records}, first on line {first_line_number})"));
        }
        let before = &self.target;
        let after = self.channel.queue(&before.name)?;
        let entered_count = after.published.total.saturating_sub(before.published.total);
        let duplicate_count = self.imported_count.saturating_sub(entered_count);
        if duplicate_count > 0 {
            descriptions.push(format!(
                "queue {:?} discarded {duplicate_count} of the {} as duplicates",
                after.name,
                format_count(self.imported_count, "message")
            ));
        }
        // Concurrent publishers can fill the capacity that was reserved, and a TTL can be very short.
        let delivered_count = after.delivered.total.saturating_sub(before.delivered.total);
        let discarded_count = (before.ready + before.delayed + entered_count)
            .saturating_sub(after.ready + after.delayed + delivered_count);
        let unrelated_count =
            if describe_limits(&after).is_empty() { before.ready + before.delayed } else { 0 };
        if discarded_count > unrelated_count {
            descriptions.push(format!(
                "a length limit, a TTL or a purge removed {} from queue {:?} during the import",
                format_count(discarded_count, "message"),
                after.name
            ));
        }
        Ok(descriptions)
    }
}
