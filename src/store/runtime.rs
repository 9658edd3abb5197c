//! Opens the store, connects its components, and starts and stops its threads.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::backup::BackupWriter;
use super::catalog::{Catalog, Database, Row};
use super::checkpoint::{CheckpointContext, Checkpointer};
use super::clock::ClockSaver;
use super::dir::{DataDir, DataFormat, DirectoryLock};
use super::disk::Disk;
use super::disk_monitor::DiskMonitor;
use super::entry::QueueId;
use super::error::StoreError;
use super::error_handler::ErrorHandler;
use super::flow_control::FlowControl;
use super::handle::Store;
use super::journal::{
    CommitNumber, CommitReporter, Destination, FrameWriter, Journal, JournalFiles, JournalWriter,
    Preallocator, ReplayLimit, Replication, WriterContext,
};
use super::latency::LatencyRecorder;
use super::log::{Log, ShutdownKind};
use super::manifest::Manifest;
use super::migration;
use super::options::StoreOptions;
use super::recovery::{self, Recovery};
use super::registry::LogRegistry;
use super::segment_writer::SegmentWriter;
use super::snapshot::Snapshotter;
use super::spill::Spiller;
use crate::memory::MemoryBudget;
use crate::model::{Error, Result};
use crate::threads::{Executors, ThreadGroup, ThreadPool};

/// One thread each for preallocation, checkpoints, spills, and the disk space and clock checks.
/// These tasks wait for one another, so none may have to wait for a thread.
const POOL_THREADS: usize = 4;

/// The contents of a data directory when it was opened.
pub(crate) struct RecoveredState {
    pub rows: Vec<Row>,
    /// The log of each queue in `rows`.
    pub logs: HashMap<QueueId, Log>,
}

/// Owns the store's background components and, through them, the registered queues. No queue may own it.
///
/// Call order: [`open`](Self::open), [`Store::register_queue`] for every recovered log,
/// [`start`](Self::start), [`stop`](Self::stop), join all threads, [`close`](Self::close).
pub(crate) struct StoreRuntime {
    store: Arc<Store>,
    checkpointer: Arc<Checkpointer>,
    clock_saver: Arc<ClockSaver>,
    // Used only through `store`'s weak references.
    _spiller: Arc<Spiller>,
    _backup_writer: Arc<BackupWriter>,
    error_handler: ErrorHandler,
    pool: ThreadPool,
    writer_context: WriterContext,
    /// `start` moves it to the journal's thread. A follower has none.
    destination: Mutex<Option<Destination>>,
    /// `None` for a cluster member, which holds the lock for longer.
    directory_lock: Mutex<Option<DirectoryLock>>,
}

impl StoreRuntime {
    /// Locks and recovers the data directory. A new one is initialized with the rows that `seed` returns.
    pub fn open(
        options: &StoreOptions,
        disk: Arc<dyn Disk>,
        executors: &Executors,
        seed: impl FnOnce() -> Result<Vec<Row>>,
    ) -> Result<(Self, RecoveredState)> {
        let dir = DataDir::new(disk, &options.data_dir);
        dir.create()?;
        let directory_lock = dir.lock()?;
        dir.check_standalone()?;
        let memory_budget = MemoryBudget::new(options.memory_limit_bytes);
        StoreOpener::run(options, &dir, memory_budget, executors, |opener| {
            let add_hint = |error| add_repair_hint(error, &dir);
            let existing_database = Database::open(&dir.catalog_path()).map_err(add_hint)?;
            let is_new = existing_database.is_none();
            let mut database = match existing_database {
                Some(opened) => opened,
                None => recovery::initialize(&dir, seed()?).map_err(add_hint)?,
            };
            let mut recovery = opener.replay(&database, None).map_err(add_hint)?;
            if is_new {
                log::info!("created the data directory {:?}", dir.root);
            } else {
                opener.log_recovery(
                    &recovery,
                    match recovery.last_shutdown {
                        ShutdownKind::Clean => "after a clean shutdown",
                        ShutdownKind::Crash => "after an unclean shutdown",
                    },
                );
            }
            if database.format == DataFormat::V1 {
                migration::migrate_directory(
                    &dir,
                    &mut database,
                    recovery,
                    options.segment_bytes,
                    &opener.disk_monitor,
                )?;
                recovery = opener.replay(&database, None).map_err(add_hint)?;
            }
            let frame_writer =
                FrameWriter::open(&dir, database.salt, &recovery.journal_end, options.journal_bytes)?;
            let was_clean = recovery.manifest.is_clean_shutdown;
            let committed = recovery.journal_end.next.commit.previous();
            let (runtime, recovered) = opener.assemble(
                database,
                recovery,
                frame_writer.files(),
                committed,
                Replication::Standalone,
            )?;
            *runtime.destination.lock() = Some(Destination::Local(frame_writer));
            *runtime.directory_lock.lock() = Some(directory_lock);
            if was_clean {
                // A commit after the manifest shows that the broker has run since that shutdown.
                let mut append_guard = runtime.store.journal.begin_append();
                append_guard.append_marker();
                append_guard.request_sync();
            }
            Ok((runtime, recovered))
        })
    }

    /// Recovers a cluster member's data up to `committed`, which is fsynced in its open journal `files`.
    #[cfg(feature = "cluster")]
    pub fn open_member(
        options: &StoreOptions,
        files: &Arc<JournalFiles>,
        committed: CommitNumber,
        memory_budget: &MemoryBudget,
        executors: &Executors,
    ) -> Result<(Self, RecoveredState)> {
        // A leader that finds corruption steps down, and must still know of it as a follower.
        let dir = files.dir.reopen(Arc::clone(&files.dir.corruption));
        StoreOpener::run(options, &dir, memory_budget.renew_queue_accounts(), executors, |opener| {
            let database = Database::open_existing(&dir.catalog_path())?;
            let recovery = opener
                .replay(&database, Some(ReplayLimit { committed, end_frame: files.end().frame }))
                .map_err(StoreError::into_member_error)?;
            opener.log_recovery(&recovery, &format!("up to commit {}", committed.0));
            opener.assemble(database, recovery, files, committed, Replication::Cluster)
        })
    }

    /// Records that a follower has applied `commit`.
    #[cfg(feature = "cluster")]
    pub(super) fn report_commit(&self, commit: CommitNumber) {
        self.writer_context.reporter.report_commit(commit);
    }

    /// Suspends a follower's checkpoints until the next [`start`](Self::start), which appends to `commit_log`.
    #[cfg(feature = "cluster")]
    pub(super) fn prepare_to_lead(&self, commit_log: Box<dyn super::CommitLog>) {
        self.checkpointer.stop();
        drop(self.checkpointer.pause());
        *self.destination.lock() = Some(Destination::Replicated(commit_log));
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Starts the journal thread, checkpoints and clock checks.
    pub fn start(&self, threads: &ThreadGroup) -> Result<()> {
        let store = Arc::downgrade(&self.store);
        self.error_handler.health.on_failure(move |error| {
            if let Some(store) = store.upgrade() {
                store.journal.terminate(&error);
                store.flow_control.notify_failure();
            }
        });
        let destination = self.destination.lock().take();
        if let Some(destination) = destination {
            let journal_writer = JournalWriter::new(self.writer_context.clone(), destination);
            threads.spawn("journal", move || journal_writer.run())?;
        }
        self.clock_saver.start();
        self.checkpointer.start();
        Ok(())
    }

    /// Signals the store's threads to flush and exit.
    pub fn stop(&self) {
        self.checkpointer.stop();
        self.store.journal.stop();
        self.pool.stop();
    }

    /// Writes the final checkpoint unless the broker has failed or is a cluster member, closes all files, and unlocks the
    /// directory. All threads must have exited.
    pub fn close(&self) {
        let catalog = &self.store.catalog;
        let was_started = self.destination.lock().is_none();
        // A cluster member's memory may reflect entries that will never be committed.
        if was_started
            && self.store.journal.replication == Replication::Standalone
            && !self.error_handler.has_failed()
            && self.store.journal.is_synced(catalog.get_last_edit())
        {
            self.error_handler.handle_result(self.checkpointer.write_final_checkpoint());
            self.error_handler.handle_result(self.clock_saver.save());
        }
        catalog.close();
        self.store.dir.close_all_segments();
        *self.directory_lock.lock() = None;
    }
}

/// What recovery needs, and the other components are then built on.
struct StoreOpener<'a> {
    options: &'a StoreOptions,
    dir: &'a Arc<DataDir>,
    executors: &'a Executors,
    pool: ThreadPool,
    flow_control: Arc<FlowControl>,
    disk_monitor: Arc<DiskMonitor>,
    started_at: Instant,
}

impl<'a> StoreOpener<'a> {
    /// Calls `open`, and stops the store's pool if that fails.
    fn run<T>(
        options: &'a StoreOptions,
        dir: &'a Arc<DataDir>,
        memory_budget: MemoryBudget,
        executors: &'a Executors,
        open: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let Executors { timer, workers, threads, .. } = executors;
        let pool = ThreadPool::fixed_for_io("store", threads, POOL_THREADS)?;
        let flow_control =
            FlowControl::new(options.memory_limit_bytes, memory_budget, &dir.large_envelopes, timer, workers);
        let disk_monitor = DiskMonitor::new(dir, &flow_control, options.disk_free_limit_bytes, timer, &pool);
        let opener =
            Self { options, dir, executors, pool, flow_control, disk_monitor, started_at: Instant::now() };
        open(&opener).inspect_err(|_| opener.pool.stop())
    }

    fn replay(&self, database: &Database, limit: Option<ReplayLimit>) -> Result<Recovery, StoreError> {
        let mut recovery = Recovery::read(self.dir, database, self.flow_control.cache_bytes(), limit)?;
        self.disk_monitor.check_free_space();
        database.prepare_to_write()?;
        recovery.remove_stale_data(self.dir)?;
        recovery.complete_replay(self.options.segment_bytes, &self.disk_monitor)?;
        Ok(recovery)
    }

    fn log_recovery(&self, recovery: &Recovery, circumstance: &str) {
        let replayed_commits = recovery.count_replayed_commits();
        let duration_ms = self.started_at.elapsed().as_millis();
        log::info!(
            replayed_commits, duration_ms;
            "recovered {:?} {circumstance}: replayed_commits={replayed_commits} duration_ms={duration_ms}",
            self.dir.root
        );
    }

    /// `committed` is the last commit that `recovery` includes.
    fn assemble(
        &self,
        database: Database,
        recovery: Recovery,
        files: &Arc<JournalFiles>,
        committed: CommitNumber,
        replication: Replication,
    ) -> Result<(StoreRuntime, RecoveredState)> {
        let Self { options, pool, .. } = self;
        let Executors { timer, health, .. } = self.executors;
        let dir = Arc::clone(self.dir);
        let flow_control = Arc::clone(&self.flow_control);
        let disk_monitor = Arc::clone(&self.disk_monitor);
        let Recovery { manifest, catalog: contents, logs, .. } = recovery;
        let catalog = Arc::new(Catalog::new(database, logs.unapplied_edits));
        let journal =
            Arc::new(Journal::new(files, committed, options.journal_bytes, replication, &flow_control));
        let registry = Arc::new(LogRegistry::default());
        let sync_latency = Arc::new(LatencyRecorder::new());
        let error_handler =
            ErrorHandler { disk_monitor: Arc::clone(&disk_monitor), health: Arc::clone(health) };
        let segment_writer = SegmentWriter::new(options, &disk_monitor, &flow_control);
        let snapshotter = Snapshotter::new(manifest.salt, &registry, &journal, &catalog, &disk_monitor);
        let clock_saver = ClockSaver::new(&dir, &error_handler, timer, pool);
        let spiller = Spiller::new(&registry, &flow_control, &segment_writer, &error_handler, timer, pool);
        let context = CheckpointContext {
            dir: Arc::clone(&dir),
            registry: Arc::clone(&registry),
            journal: Arc::clone(&journal),
            catalog: Arc::clone(&catalog),
            flow_control: Arc::clone(&flow_control),
            snapshotter: snapshotter.clone(),
            segment_writer,
            error_handler: error_handler.clone(),
            timer: timer.clone(),
        };
        let checkpointer = Checkpointer::new(context, Manifest::read_file_size(&dir)?, pool);
        let backup_writer = Arc::new(BackupWriter {
            dir: Arc::clone(&dir),
            journal: Arc::clone(&journal),
            catalog: Arc::clone(&catalog),
            checkpointer: Arc::clone(&checkpointer),
            snapshotter,
            timer: timer.clone(),
            pool: pool.clone(),
        });
        let reporter = CommitReporter {
            journal: Arc::clone(&journal),
            checkpoint_listener: Arc::clone(&checkpointer) as _,
            preallocator: Preallocator::new(&journal.files, &flow_control, &error_handler, timer, pool),
            disk_monitor: Arc::clone(&disk_monitor),
        };
        let writer_context = WriterContext {
            reporter: Arc::new(reporter),
            clock_saver: Arc::clone(&clock_saver),
            sync_latency: Arc::clone(&sync_latency),
            health: Arc::clone(health),
        };

        let store = Arc::new(Store {
            catalog,
            error_handler: error_handler.clone(),
            journal,
            flow_control,
            disk_monitor,
            sync_latency,
            dir,
            last_queue_id: AtomicU64::new(contents.last_queue_id.0),
            registry: Arc::downgrade(&registry),
            checkpointer: Arc::downgrade(&checkpointer),
            spiller: Arc::downgrade(&spiller),
            backup_writer: Arc::downgrade(&backup_writer),
        });
        let runtime = StoreRuntime {
            store,
            checkpointer,
            clock_saver,
            _spiller: spiller,
            _backup_writer: backup_writer,
            error_handler,
            pool: pool.clone(),
            writer_context,
            destination: Mutex::default(),
            directory_lock: Mutex::default(),
        };
        Ok((runtime, RecoveredState { rows: contents.rows, logs: logs.by_id }))
    }
}

fn add_repair_hint(error: StoreError, dir: &DataDir) -> Error {
    if !error.is_corruption() {
        return error.into();
    }
    Error::Damaged(format!(
        "{error}; restore a backup, or salvage what is intact with `hutchmq check --repair --data-dir {}`",
        dir.root.display()
    ))
}
