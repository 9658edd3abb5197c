//! Reads a data directory as recovery does, but continues past corruption.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashSet;

use super::journal::JournalImage;
use super::recovered_queue::{Coverage, JournalRecords, QueueSummary, RecoveredQueue, list_segment_numbers};
use super::stream::is_stream;
use super::{CheckReport, catch_corruption};
use crate::store::catalog::{CatalogContents, Database, JournalledEdits};
use crate::store::checksum::generate_salt;
use crate::store::dir::{DataDir, DataFormat};
use crate::store::error::Result;
use crate::store::journal::format::list_file_numbers;
use crate::store::journal::{CommitNumber, JournalPosition, Record};
use crate::store::log::ShutdownKind;
use crate::store::manifest::Manifest;
use crate::store::recovery::{RecoveredLogs, check_catalog};
use crate::store::{Position, QueueId, Row};

const OUTDATED_CATALOG_LOSS: &str = "the changes to users and topology since that copy are lost";
const CATALOG_LOSS: &str = "users, permissions, virtual hosts, exchanges, bindings, policies, and the \
    queues' names and arguments are lost, unless you restore it or import your definitions";
const MANIFEST_LOSS: &str = "without it, messages that were acked may be delivered again, delivery \
    counts are reset, and a missing or truncated segment file cannot be detected";

/// The state of a data directory.
pub(super) struct CheckResult {
    /// The rows after the journal's edits. `None` if the catalog is missing or corrupt.
    pub catalog: Option<Vec<Row>>,
    pub unapplied_edits: Vec<JournalledEdits>,
    /// A manifest without queues, whose replay starts after the journal's last commit.
    pub next_manifest: Manifest,
    pub is_manifest_lost: bool,
    /// The journal's files if they contain data that replay could not apply.
    pub suspect_journal_files: Vec<PathBuf>,
    pub last_shutdown: ShutdownKind,
    pub queues: Vec<RecoveredQueue>,
    /// The virtual host and name of each queue in the catalog.
    pub names: BTreeMap<QueueId, (String, String)>,
    /// The problems that are not specific to one queue.
    problems: Vec<String>,
}

impl CheckResult {
    /// Modifies nothing. Fails on a newer format.
    pub fn collect(dir: &Arc<DataDir>) -> Result<Self> {
        let mut problems = Vec::new();
        let manifest = catch_corruption(Manifest::read(dir))?;
        let database = open_matching_catalog(dir, manifest.as_ref().ok(), &mut problems)?;
        let is_catalog_current = problems.is_empty();
        let format = database.as_ref().map_or_else(|| infer_format(dir), |database| Ok(database.format))?;
        let catalog_commit = database.as_ref().map(|database| database.applied_commit).unwrap_or_default();
        let tombstones = database.as_ref().map(Database::read_tombstones).transpose()?.unwrap_or_default();
        let create_logs = || RecoveredLogs::new(dir, HashSet::from_iter(tombstones.clone()), catalog_commit);

        let mut logs = create_logs();
        let loaded = match manifest {
            Ok(mut manifest) => {
                catch_corruption(logs.load_manifest(&mut manifest, format))?.map(|()| manifest)
            }
            failure => failure,
        };
        let journal = JournalImage::read(dir, format)?;
        let is_manifest_lost = loaded.is_err();
        let manifest = loaded.unwrap_or_else(|error| {
            problems.push(format!("{error}; {MANIFEST_LOSS}"));
            logs = create_logs();
            let salt = database.as_ref().map(|database| database.salt).or_else(|| journal.find_salt());
            journal.infer_manifest(salt.unwrap_or_else(generate_salt))
        });

        let mut journal_records = BTreeMap::<_, JournalRecords>::new();
        let mut gaps = Vec::new();
        let end = journal.replay(dir, &manifest, catalog_commit, &mut gaps, &mut |commit, record| {
            if let Record::Enqueue(queue_id, ..) | Record::Change(queue_id, _) = record {
                journal_records.entry(queue_id).or_default().add_record(&record);
            }
            // `journal_records` keeps the entries.
            if matches!(record, Record::Enqueue(..)) { Ok(()) } else { logs.replay_record(commit, record) }
        })?;
        let coverage = match (is_manifest_lost, gaps.is_empty()) {
            (true, _) => Coverage::None,
            (false, false) => Coverage::Gaps,
            (false, true) => Coverage::Complete,
        };
        let is_journal_suspect = coverage != Coverage::Complete || end.torn_frame.is_some();
        problems.extend(gaps);

        let unapplied_edits = std::mem::take(&mut logs.unapplied_edits);
        let catalog = database.map(|database| database.read_contents(&unapplied_edits)).transpose()?;
        let rows = catalog.as_ref().map_or(&[][..], |contents| &contents.rows);
        for (id, _) in journal_records.iter().filter(|(_, records)| records.has_entries()) {
            logs.get_or_create_log(*id);
        }
        let names = BTreeMap::from_iter(rows.iter().filter_map(get_queue_name));
        logs.by_id.retain(|id, log| {
            log.live_from(Position::default()).next().is_some()
                || names.contains_key(id)
                || journal_records.get(id).is_some_and(JournalRecords::has_entries)
        });
        for id in names.keys() {
            logs.get_or_create_log(*id);
        }
        let stream_ids = HashSet::from_iter(rows.iter().filter_map(get_stream_id));
        let reliable_catalog =
            catalog.as_ref().filter(|_| is_catalog_current && coverage == Coverage::Complete);

        let commit = end.next.commit.max(catalog_commit.next()).max(CommitNumber(manifest.synced_commits));
        let file = journal.find_last_file(manifest.salt).max(manifest.file) + 2;
        // Format 1 numbers each frame like its commit, and applies until a repair has migrated the catalog.
        let start = JournalPosition { file, offset: 0, frame: commit.0, commit, ..end.next };
        let has_crashed =
            is_journal_suspect || !manifest.is_clean_shutdown || commit.0 > manifest.first_commit;
        Ok(Self {
            next_manifest: Manifest { synced_commits: commit.0, ..start.to_manifest(manifest.salt) },
            is_manifest_lost,
            suspect_journal_files: if is_journal_suspect { journal.list_paths(dir) } else { Vec::new() },
            last_shutdown: if has_crashed { ShutdownKind::Crash } else { ShutdownKind::Clean },
            queues: examine_queues(dir, logs, journal_records, &stream_ids, reliable_catalog, coverage)?,
            names,
            catalog: catalog.map(|contents| contents.rows),
            unapplied_edits,
            problems,
        })
    }

    pub fn needs_repair(&self) -> bool {
        !self.problems.is_empty()
            || self.queues.iter().any(|queue| queue.is_corrupt() || !self.names.contains_key(&queue.id))
    }

    /// Calls `summarize` for each queue, and aggregates the results.
    pub fn build_report(
        &self,
        mut summarize: impl FnMut(&RecoveredQueue) -> Result<QueueSummary>,
    ) -> Result<CheckReport> {
        let mut report = CheckReport { problems: self.problems.clone(), ..CheckReport::default() };
        for queue in &self.queues {
            let QueueSummary { message_count, problems } = summarize(queue)?;
            report.queues += 1;
            report.messages += message_count;
            let label = self.describe_queue(queue.id);
            if self.catalog.is_some() && !self.names.contains_key(&queue.id) {
                report
                    .problems
                    .push(format!("{label} is not in meta.db, so its name and arguments are lost"));
            }
            report.problems.extend(problems.iter().map(|problem| format!("{label}: {problem}")));
        }
        Ok(report)
    }

    pub fn describe_queue(&self, id: QueueId) -> String {
        match self.names.get(&id) {
            Some((vhost, name)) => format!("queue {name:?} in vhost {vhost:?}"),
            None => format!("queue {id}"),
        }
    }
}

pub(super) fn open_catalog(dir: &DataDir) -> Result<Database> {
    Database::open_existing(&dir.catalog_path())
}

/// Returns `None` if the catalog is unusable. Appends that, or that it is outdated, to `problems`.
fn open_matching_catalog(
    dir: &DataDir,
    manifest: Option<&Manifest>,
    problems: &mut Vec<String>,
) -> Result<Option<Database>> {
    let opened = open_catalog(dir).and_then(|database| {
        database.read_contents(&[])?;
        database.read_tombstones()?;
        match manifest.map(|manifest| (manifest.salt, check_catalog(dir, &database, manifest))) {
            Some((salt, Err(error))) if salt != database.salt => return Err(error),
            Some((_, Err(error))) => problems.push(format!("{error}; {OUTDATED_CATALOG_LOSS}")),
            _ => {}
        }
        Ok(database)
    });
    let database = catch_corruption(opened)?;
    Ok(database.inspect_err(|error| problems.push(format!("{error}; {CATALOG_LOSS}"))).ok())
}

/// For a directory whose catalog is lost. A migration removes the journal of format 1 before any use.
fn infer_format(dir: &DataDir) -> Result<DataFormat> {
    Ok(if list_file_numbers(dir, DataFormat::V1)?.is_empty() { DataFormat::V2 } else { DataFormat::V1 })
}

/// `reliable_catalog` is `None` if it may lack queues that exist.
fn examine_queues(
    dir: &Arc<DataDir>,
    mut logs: RecoveredLogs,
    mut journal_records: BTreeMap<QueueId, JournalRecords>,
    stream_ids: &HashSet<QueueId>,
    reliable_catalog: Option<&CatalogContents>,
    coverage: Coverage,
) -> Result<Vec<RecoveredQueue>> {
    // Queues whose segment files are their only trace.
    let mut orphan_ids = Vec::new();
    for path in dir.list_if_exists(&dir.queues_dir())? {
        if let Some(id) = path.file_name().and_then(|name| name.to_str()?.parse::<i64>().ok())
            && let Ok(id) = id.try_into().map(QueueId)
            && !logs.by_id.contains_key(&id)
            && reliable_catalog.is_none_or(|catalog| id > catalog.last_queue_id)
            && !list_segment_numbers(dir, id)?.is_empty()
        {
            logs.get_or_create_log(id);
            orphan_ids.push(id);
        }
    }
    let examine = |(id, log)| {
        let coverage = if orphan_ids.contains(&id) { Coverage::None } else { coverage };
        let mut queue =
            RecoveredQueue::examine(dir, log, journal_records.remove(&id).unwrap_or_default(), coverage)?;
        queue.is_stream = stream_ids.contains(&id);
        Ok(queue)
    };
    BTreeMap::from_iter(logs.by_id).into_iter().map(examine).collect()
}

fn get_stream_id(row: &Row) -> Option<QueueId> {
    let Row::Queue(queue) = row else { return None };
    is_stream(&queue.spec).then_some(queue.id)
}

fn get_queue_name(row: &Row) -> Option<(QueueId, (String, String))> {
    let Row::Queue(queue) = row else { return None };
    Some((queue.id, (queue.vhost.clone(), queue.spec.name.clone())))
}
