//! A follower's copy of the durable queues' logs. It applies committed journal entries, and the store spills,
//! checkpoints and compacts those logs as it does a leader's.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use prost::Message;

use crate::model::{Error, Result};
use crate::store::catalog::{EditBatch, JournalledEdits};
use crate::store::dir::Durability;
use crate::store::entry::QueueId;
use crate::store::error::RecordError;
use crate::store::flow_control::{FlowStatus, MemoryUsage, PublisherKind};
use crate::store::handle::Store;
use crate::store::journal::{CommitLog, CommitNumber, JournalEntry, Record, decode_records};
use crate::store::log::{Log, ShutdownKind};
use crate::store::owner::{FilesState, LogOwner, QueueFiles};
use crate::store::runtime::{RecoveredState, StoreRuntime};

pub(crate) struct Replica {
    store: Arc<Store>,
    logs: HashMap<QueueId, Arc<ReplicaLog>>,
    applied: CommitNumber,
}

struct ReplicaLog {
    /// The log, and the memory that was last reported for it.
    state: Mutex<(Log, MemoryUsage)>,
    files: QueueFiles,
    store: Arc<Store>,
    weak_self: Weak<Self>,
}

impl Replica {
    /// Registers the recovered `logs` with the store of `runtime`, which must not be started yet.
    pub fn new(runtime: &StoreRuntime, logs: HashMap<QueueId, Log>) -> Self {
        let store = Arc::clone(runtime.store());
        let mut replica = Self { applied: store.journal.get_committed(), store, logs: HashMap::default() };
        for log in logs.into_values() {
            replica.insert_log(log);
        }
        replica
    }

    /// The last entry that it reflects.
    pub fn get_applied(&self) -> CommitNumber {
        self.applied
    }

    /// Whether spills lag so far that no further entry must be applied yet.
    pub fn is_overloaded(&self) -> bool {
        self.store.flow_control.poll_publish(PublisherKind::Mover) != FlowStatus::Ready
    }

    /// Applies the committed `entry`, which must follow the last one. After an error, the replica is unusable.
    pub fn apply_entry(&mut self, runtime: &StoreRuntime, entry: &JournalEntry) -> Result<()> {
        let commit = entry.commit;
        self.store.journal.begin_replicated_commit(commit);
        let mut changed_logs = HashMap::default();
        let mut copy_bytes = 0;
        let result = decode_records(&entry.records, |record| {
            match record {
                Record::Enqueue(queue_id, position, entry) => {
                    copy_bytes += (entry.envelope.as_bytes().len() + size_of_val(entry)) as u64;
                    let is_new =
                        self.update_log(queue_id, &mut changed_logs, |log| log.replay_entry(position, entry));
                    if is_new == Some(false) {
                        return Err(RecordError::PositionReused {
                            queue_id: queue_id.0,
                            position: position.0,
                        });
                    }
                }
                Record::Change(queue_id, change) => {
                    self.update_log(queue_id, &mut changed_logs, |log| log.replay_change(change));
                }
                Record::Catalog(encoded) => self.apply_edits(commit, encoded)?,
            }
            Ok(())
        });
        result
            // Not `Damaged`, for the reason that `StoreError::into_member_error` gives.
            .map_err(|error| Error::Storage(format!("cannot apply commit {}: {error}", commit.0)))
            // A checkpoint may be waiting for `commit`, and would block the shutdown.
            .inspect_err(|error| self.store.journal.terminate(error))?;
        for log in changed_logs.into_values() {
            log.lock_log(&mut |_| ());
        }
        self.store.journal.add_copy_bytes(copy_bytes);
        runtime.report_commit(commit);
        self.applied = commit;
        Ok(())
    }

    /// Gives up the logs, for the queues of a leader that appends to `commit_log`. They must be registered
    /// before `runtime` is started again.
    pub fn promote(self, runtime: &StoreRuntime, commit_log: Box<dyn CommitLog>) -> Result<RecoveredState> {
        runtime.prepare_to_lead(commit_log);
        let contents = self.store.catalog.read_contents()?;
        self.store.last_queue_id.store(contents.last_queue_id.0, SeqCst);
        let logs = self.logs.into_iter().map(|(id, replica_log)| (id, replica_log.take_log())).collect();
        Ok(RecoveredState { rows: contents.rows, logs })
    }

    /// Returns `None` for a deleted queue. The caller applies the effects of `changed_logs`.
    fn update_log<T>(
        &self,
        id: QueueId,
        changed_logs: &mut HashMap<QueueId, Arc<ReplicaLog>>,
        update: impl FnOnce(&mut Log) -> T,
    ) -> Option<T> {
        let replica_log = self.logs.get(&id)?;
        changed_logs.entry(id).or_insert_with(|| Arc::clone(replica_log));
        Some(update(&mut replica_log.state.lock().0))
    }

    fn apply_edits(&mut self, commit: CommitNumber, encoded: &[u8]) -> Result<(), RecordError> {
        let batch = EditBatch::decode(encoded)?;
        for id in batch.list_stored_queues() {
            if !self.logs.contains_key(&id) {
                self.insert_log(Log::new(&self.store.dir, id, Durability::Durable));
            }
        }
        let deleted_queues = Vec::from_iter(batch.list_deleted_queues());
        for id in &deleted_queues {
            self.logs.remove(id);
        }
        let edits = JournalledEdits { commit, encoded: encoded.to_vec() };
        self.store.record_edits(None, Some(edits), &deleted_queues);
        Ok(())
    }

    fn insert_log(&mut self, log: Log) {
        let id = log.id();
        let replica_log = Arc::new_cyclic(|weak_self| ReplicaLog {
            state: Mutex::new((log, MemoryUsage::default())),
            files: QueueFiles::default(),
            store: Arc::clone(&self.store),
            weak_self: Weak::clone(weak_self),
        });
        self.store.register_queue(id, true, Arc::clone(&replica_log) as Arc<dyn LogOwner>);
        replica_log.lock_log(&mut |_| ());
        self.logs.insert(id, replica_log);
    }
}

impl ReplicaLog {
    /// Waits for a spill that is in progress, and leaves an empty log behind.
    fn take_log(&self) -> Log {
        *self.files.write_lock.lock() = FilesState::Deleted;
        let (log, usage) = &mut *self.state.lock();
        self.store.flow_control.update_memory_usage(std::mem::take(usage), MemoryUsage::default());
        let mut log = std::mem::replace(log, Log::new(&self.store.dir, log.id(), Durability::Durable));
        // The journal does not say which entries the previous leader delivered.
        log.end_replay(ShutdownKind::Crash);
        log
    }
}

impl LogOwner for ReplicaLog {
    fn lock_log(&self, operation: &mut dyn FnMut(&mut Log)) {
        let (log, usage) = &mut *self.state.lock();
        operation(log);
        let current_usage = MemoryUsage { tail_bytes: log.tail_bytes(), ..MemoryUsage::default() };
        self.store.flow_control.update_memory_usage(std::mem::replace(usage, current_usage), current_usage);
        self.store.spill_if_needed();
        if log.take_needs_sweep()
            && let Some(owner) = self.weak_self.upgrade()
        {
            self.store.schedule_sweep(log.id(), owner);
        }
    }

    fn files(&self) -> &QueueFiles {
        &self.files
    }
}
