//! Repairs a corrupt data directory.
//!
//! No existing file changes until the new manifest is installed, and by then the salvaged entries and the
//! copies of suspect files are fsynced. After each later step the directory is either valid or rejected at
//! startup, so an interrupted repair can be run again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::check_result::CheckResult;
use super::image::read_file_lossy;
use super::recovered_queue::{QueueSummary, RecoveredItem, RecoveredQueue};
use super::stream::{has_stream_layout, reserve_acked_offsets};
use super::{CheckReport, READ_BATCH_COUNT};
use crate::model::{QueueSpec, VhostMetadata, format_count};
use crate::store::catalog::{CatalogImage, DEFAULT_VHOST, Database};
use crate::store::dir::{DataDir, DataFormat, Durability, SegmentKey};
use crate::store::error::{IoContext, Result, StoreError};
use crate::store::journal::format::remove_journal_files;
use crate::store::log::FlushMode;
use crate::store::manifest::{Manifest, ManifestQueue};
use crate::store::recovery::start_empty_journal;
use crate::store::{Edit, Log, Position, QueueId, QueueRow, Row, SubLogId, seed_rows};

/// The size at which new segments are split.
const SEGMENT_BYTES: u64 = 16 * 1024 * 1024;

struct Repair<'a> {
    dir: &'a Arc<DataDir>,
    check_result: &'a CheckResult,
    manifest: Manifest,
    /// The queues that hold entries but are not in the catalog.
    uncataloged_queues: Vec<UncatalogedQueue>,
    unsynced: BTreeSet<PathBuf>,
    notes: Vec<String>,
}

struct UncatalogedQueue {
    id: QueueId,
    message_count: u64,
    is_stream: bool,
}

pub(super) fn repair(dir: &Arc<DataDir>, check_result: CheckResult) -> Result<CheckReport> {
    let mut repair = Repair {
        dir,
        check_result: &check_result,
        manifest: Manifest { is_clean_shutdown: true, ..check_result.next_manifest.clone() },
        uncataloged_queues: Vec::new(),
        unsynced: BTreeSet::new(),
        notes: Vec::new(),
    };
    let mut valid_catalog =
        if check_result.catalog.is_some() { Database::open(&dir.catalog_path())? } else { None };
    if let Some(database) = &mut valid_catalog {
        database.prepare_to_write()?;
        // Before the new manifest discards the journal.
        database.apply_journalled(&check_result.unapplied_edits)?;
        if database.format == DataFormat::V2 {
            database.repair_references()?;
        }
        repair.manifest.catalog_commit = database.applied_commit.0;
    }
    let report = repair.repair_files()?;
    repair.repair_catalog(valid_catalog)?;
    remove_journal_files(dir, DataFormat::V1, None)?;
    Ok(CheckReport { repairs: repair.notes, ..report })
}

impl Repair<'_> {
    fn repair_files(&mut self) -> Result<CheckReport> {
        let Self { dir, check_result, .. } = *self;
        for path in [dir.journal_dir(), dir.queues_dir()] {
            dir.disk.create_dir(&path).with_context("create", &path)?;
        }
        self.unsynced.extend([dir.root.clone(), dir.queues_dir()]);
        self.quarantine_files()?;
        let report = check_result.build_report(|queue| self.rebuild_queue(queue))?;
        let unsynced = Vec::from_iter(std::mem::take(&mut self.unsynced));
        dir.disk.sync_paths(&unsynced).with_context("sync files in", &dir.root)?;

        start_empty_journal(dir, &self.manifest)?;
        remove_journal_files(dir, DataFormat::V2, Some(self.manifest.file))?;
        check_result.queues.iter().try_for_each(|queue| self.remove_replaced_segments(queue))?;
        self.notes.push(format!("wrote a new manifest for {}", format_count(report.messages, "message")));
        Ok(report)
    }

    /// Copies the suspect files to `damaged/<n>`, which the broker never reads or removes.
    fn quarantine_files(&mut self) -> Result<()> {
        let Self { dir, check_result, .. } = *self;
        let mut paths: Vec<_> =
            check_result.queues.iter().flat_map(RecoveredQueue::suspect_files).cloned().collect();
        paths.extend(check_result.is_manifest_lost.then(|| dir.manifest_path()));
        paths.extend(check_result.suspect_journal_files.iter().cloned());
        paths.extend(catalog_files(dir).into_iter().filter(|_| check_result.catalog.is_none()));

        let parent = dir.root.join("damaged");
        let earlier = dir.list_if_exists(&parent)?;
        let number = |path: &PathBuf| path.file_name()?.to_str()?.parse::<u32>().ok().map(u64::from);
        let quarantine_dir =
            parent.join((earlier.iter().filter_map(number).max().unwrap_or(0) + 1).to_string());
        let mut count = 0;
        for path in paths {
            if let Some(bytes) = read_file_lossy(dir, &path)?.filter(|bytes| !bytes.is_empty()) {
                self.write_copy(&quarantine_dir.join(path.strip_prefix(&dir.root).unwrap_or(&path)), &bytes)?;
                count += 1;
            }
        }
        if count > 0 {
            let files = format_count(count, "file");
            self.notes.push(format!(
                "copied {files} to {}, which you may delete when you are done",
                quarantine_dir.display()
            ));
        }
        Ok(())
    }

    fn write_copy(&mut self, path: &Path, bytes: &[u8]) -> Result<()> {
        let disk = &self.dir.disk;
        let created =
            path.parent().map_or(Ok(()), |parent| disk.create_dir(parent)).and_then(|()| disk.create(path));
        created.and_then(|file| file.write_at(bytes, 0)).with_context("write", path)?;
        self.unsynced
            .extend(path.ancestors().take_while(|ancestor| *ancestor != self.dir.root).map(Path::to_owned));
        Ok(())
    }

    /// Keeps a queue's valid segments, and writes its other entries to new segments between them.
    fn rebuild_queue(&mut self, queue: &RecoveredQueue) -> Result<QueueSummary> {
        let mut log = Log::new(self.dir, queue.id, Durability::Durable);
        // Skip the segment numbers that are in use, or their files would be overwritten.
        for _ in 0..queue.last_segment_number() {
            log.create_segment(Position::default());
        }
        let mut unflushed = 0;
        let summary = queue.visit_items(|item| match item {
            RecoveredItem::Segment(segment) => {
                flush_log(&mut log)?;
                log.load_manifest(ManifestQueue {
                    segments: vec![segment.clone()],
                    ..ManifestQueue::default()
                })
            }
            RecoveredItem::Entry(position, entry) => {
                log.replay_entry(position, &entry);
                unflushed += 1;
                let is_full = unflushed % READ_BATCH_COUNT == 0 || log.tail_bytes() as u64 >= SEGMENT_BYTES;
                if is_full { flush_log(&mut log) } else { Ok(()) }
            }
        })?;
        flush_log(&mut log)?;
        log.load_manifest(queue.manifest_queue.clone())?;
        let is_cataloged = self.check_result.names.contains_key(&queue.id);
        let is_stream = if is_cataloged { queue.is_stream } else { has_stream_layout(&log) };
        if is_stream {
            reserve_acked_offsets(&mut log).map_err(StoreError::Terminated)?;
        }
        log.end_replay(self.check_result.last_shutdown);

        let (manifest_queue, segments) = log.snapshot();
        for segment in segments.iter().filter(|segment| segment.manifest_bytes < segment.file_bytes) {
            self.unsynced.extend([segment.file.path(), self.dir.queue_dir(queue.id, Durability::Durable)]);
        }
        let label = self.check_result.describe_queue(queue.id);
        if is_stream && !queue.has_complete_coverage() {
            let end = manifest_queue.ends.iter().find(|end| Position(**end).sub_log() == SubLogId::STREAM);
            let offset = end.copied().unwrap_or(0);
            self.notes.push(format!(
                "{label} continues at offset {offset}; if it had later messages, their offsets will be reused"
            ));
        }
        if !segments.is_empty() || is_cataloged {
            self.manifest.queues.push(manifest_queue);
            let uncataloged =
                UncatalogedQueue { id: queue.id, message_count: summary.message_count, is_stream };
            self.uncataloged_queues.extend((!is_cataloged).then_some(uncataloged));
        }
        if queue.is_corrupt() {
            let messages = format_count(summary.message_count, "message");
            self.notes.push(format!("{label} now holds its {messages} that could be salvaged"));
        }
        Ok(summary)
    }

    fn remove_replaced_segments(&self, queue: &RecoveredQueue) -> Result<()> {
        let index =
            self.manifest.queues.binary_search_by_key(&queue.id.0, |manifest_queue| manifest_queue.id);
        let retained = index.into_iter().flat_map(|index| &self.manifest.queues[index].segments);
        let retained: BTreeSet<_> = retained.map(|segment| segment.number).collect();
        queue.files.difference(&retained).try_for_each(|number| {
            let path = self
                .dir
                .segment_path(SegmentKey { queue_id: queue.id, number: *number }, Durability::Durable);
            self.dir.disk.remove_file(&path).with_context("remove", &path)
        })
    }

    /// Until this completes, a broker refuses to start if the new manifest lists a queue that is not in the
    /// catalog.
    fn repair_catalog(&mut self, catalog: Option<Database>) -> Result<()> {
        let dir = self.dir;
        let mut rows = self.create_recovered_queue_rows();
        let Some(mut database) = catalog else {
            for path in catalog_files(dir) {
                dir.disk.remove_file(&path).ignore_not_found().with_context("remove", &path)?;
                dir.sync_path(&dir.root)?;
            }
            rows.extend(seed_rows(None));
            Database::create(&dir.catalog_path(), &CatalogImage::new(self.manifest.salt, rows)?)?;
            self.notes.push(
                "created a new meta.db, whose only user is guest (password guest, from loopback only)".into(),
            );
            return dir.sync_path(&dir.root);
        };
        if database.format == DataFormat::V1 {
            database.migrate()?;
        }
        let is_default_vhost = |row: &Row| matches!(row, Row::Vhost(name, _) if name == DEFAULT_VHOST);
        if !rows.is_empty() && !self.check_result.catalog.iter().flatten().any(is_default_vhost) {
            rows.push(Row::Vhost(DEFAULT_VHOST.into(), VhostMetadata::new()));
        }
        database.apply_offline(&Vec::from_iter(rows.into_iter().map(Edit::Put)))
    }

    fn create_recovered_queue_rows(&mut self) -> Vec<Row> {
        let names = self.check_result.names.values();
        let existing_names: BTreeSet<_> =
            names.filter(|(vhost, _)| vhost == DEFAULT_VHOST).map(|(_, name)| name).collect();
        let create_row = |&UncatalogedQueue { id, message_count, is_stream }: &UncatalogedQueue| {
            let mut name = format!("recovered-{id}");
            while existing_names.contains(&name) {
                name.push('+');
            }
            let messages = format_count(message_count, "message");
            self.notes
                .push(format!("queue {id} is now {name:?} in vhost {DEFAULT_VHOST:?}, with {messages}"));
            let spec = if is_stream { QueueSpec::stream(name) } else { QueueSpec::new(name) };
            Row::Queue(QueueRow::new(id, DEFAULT_VHOST, spec))
        };
        self.uncataloged_queues.iter().map(create_row).collect()
    }
}

fn flush_log(log: &mut Log) -> Result<()> {
    log.set_flush_watermark();
    while let Some(mut plan) = log.plan_flush(FlushMode::Spill, SEGMENT_BYTES) {
        plan.write()?;
        log.finish_flush(plan);
    }
    Ok(())
}

/// The database is removed first: without its WAL it could appear to be a valid older one.
fn catalog_files(dir: &DataDir) -> [PathBuf; 3] {
    ["db", "db-wal", "db-journal"].map(|extension| dir.catalog_path().with_extension(extension))
}
