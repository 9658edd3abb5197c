//! Lists a stopped broker's queues and messages, as its next startup would recover them.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use super::check_result::open_catalog;
use super::stream::is_stream;
use super::{READ_BATCH_BYTES, READ_BATCH_COUNT};
use crate::model::{Entity, Envelope, EnvelopeArena, Error, QueueSpec, Result};
use crate::store::dir::{DataDir, DirectoryLock};
use crate::store::error::StoreError;
use crate::store::recovery::Recovery;
use crate::store::{Log, OsDisk, Position, Row};

/// A read-only view of a data directory. It holds the directory's lock, so no broker can start.
pub(crate) struct Inspection {
    /// Sorted by virtual host, then by name.
    queues: Vec<(StoredQueue, Log)>,
    _lock: Option<DirectoryLock>,
}

#[derive(Clone)]
pub(crate) struct StoredQueue {
    pub vhost: String,
    pub name: String,
    is_stream: bool,
    /// The messages in its segments, settled or not, and the live ones that only the journal has.
    pub total: u64,
    pub live: u64,
    pub file_bytes: u64,
    /// Corruption that was detected without reading the bodies.
    pub corruption: Option<String>,
}

impl Inspection {
    /// Fails if a broker has locked the directory, or would refuse to start from it.
    pub fn open(data_dir: &Path) -> Result<Self> {
        let dir = DataDir::new(Arc::new(OsDisk), data_dir);
        let lock = super::lock_directory(&dir)?;
        let read = || -> Result<_, StoreError> {
            let recovery = Recovery::read(&dir, &open_catalog(&dir)?, usize::MAX, None)?;
            Ok((recovery.logs, recovery.catalog.rows))
        };
        let (mut logs, rows) = read().map_err(|error| match Error::from(error) {
            Error::Damaged(message) => Error::Damaged(format!("{message}; run `hutchmq check` for details")),
            other => other,
        })?;
        let mut queues = Vec::new();
        for row in rows {
            if let Row::Queue(row) = row
                && let Some(mut log) = logs.by_id.remove(&row.id)
            {
                queues.push((describe_queue(row.vhost, row.spec, &mut log)?, log));
            }
        }
        queues.sort_by(|(left, _), (right, _)| (&left.vhost, &left.name).cmp(&(&right.vhost, &right.name)));
        Ok(Self { queues, _lock: lock })
    }

    pub fn queues(&self) -> Vec<StoredQueue> {
        self.queues.iter().map(|(queue, _)| queue.clone()).collect()
    }

    /// Calls `visit` with each live message and its enqueue time, in delivery order and with delayed messages
    /// last. A stream's messages have the header `x-stream-offset`.
    pub fn visit_messages(
        &self,
        vhost: &str,
        queue: &str,
        mut visit: impl FnMut(SystemTime, &Envelope) -> ControlFlow<()>,
    ) -> Result<()> {
        let found = self.queues.iter().find(|(stored, _)| stored.vhost == vhost && stored.name == queue);
        let (stored, log) = found.ok_or_else(|| Error::not_found(Entity::Queue, queue))?;
        let mut from = Position::default();
        loop {
            let positions = log
                .live_from(from)
                .take(READ_BATCH_COUNT)
                .take_while(|position| position.sub_log().has_messages());
            let mut entries = log.plan_read(positions).read(READ_BATCH_BYTES)?;
            if let Some(plan) = log.plan_error_texts(&entries) {
                plan.attach_texts(&mut entries, |plan| plan.read(READ_BATCH_BYTES))?;
            }
            if stored.is_stream {
                let mut arena = EnvelopeArena::default();
                for (position, entry) in &mut entries {
                    entry.envelope = arena.copy_with_stream_offset(&entry.envelope, position.0, |_| false)?;
                }
            }
            let control_flow = entries
                .iter()
                .try_for_each(|(_, entry)| visit(entry.enqueued_at.to_system_time(), &entry.envelope));
            match entries.last() {
                Some((last, _)) if control_flow.is_continue() => from = last.next(),
                _ => return Ok(()),
            }
        }
    }
}

fn describe_queue(vhost: String, spec: QueueSpec, log: &mut Log) -> Result<StoredQueue> {
    let mut live = 0;
    log.scan_index(|summary| live += if summary.first.sub_log().has_messages() { summary.count } else { 0 })?;
    let segments = log.segments().filter(|segment| segment.first.sub_log().has_messages());
    let settled: u64 = segments.map(|segment| segment.record_count.saturating_sub(segment.live.len())).sum();
    let file_bytes = log.segments().map(|segment| segment.file_bytes).sum();
    let corruption = log.corruption.as_ref().map(Error::to_string);
    Ok(StoredQueue {
        vhost,
        is_stream: is_stream(&spec),
        name: spec.name,
        total: live + settled,
        live,
        file_bytes,
        corruption,
    })
}
