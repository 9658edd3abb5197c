//! A real store for state machines that have no dispatcher or maintenance task.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::QueueSpec;
use crate::queue::QueueSettings;
use crate::queue::state::{IndexShare, QueueState};
use crate::store::{
    Durability, Edit, Log, LogOwner, OsDisk, QueueFiles, QueueId, QueueRow, RecoveredState, Row, Store,
    StoreOptions, StoreRuntime,
};
use crate::threads::{Clock, ClockReading, Executors, Timestamp};

pub(super) struct StoreFixture {
    /// For the queues that are opened next.
    pub index_share: IndexShare,
    store: Arc<Store>,
    recovered: RecoveredState,
    runtime: StoreRuntime,
    executors: Arc<Executors>,
}

pub(super) struct TestQueue {
    pub state: Mutex<QueueState>,
    files: QueueFiles,
}

impl StoreFixture {
    pub fn open(data_dir: &Path) -> Self {
        let executors = Executors::start(1, Clock::start(ClockReading::default())).unwrap();
        let options = StoreOptions {
            data_dir: data_dir.to_owned(),
            memory_limit_bytes: 1 << 30,
            disk_free_limit_bytes: 0,
            segment_bytes: 2048,
            journal_bytes: 1 << 20,
            compact_min_records: 2000,
            compact_live_percent: 50,
        };
        let (runtime, recovered) =
            StoreRuntime::open(&options, Arc::new(OsDisk), &executors, || Ok(Vec::new())).unwrap();
        runtime.start(&executors.threads).unwrap();
        Self {
            index_share: IndexShare::new(0, 1 << 30),
            store: Arc::clone(runtime.store()),
            recovered,
            runtime,
            executors,
        }
    }

    /// Reopens the queue with `id` after a restart. If `id` is `None`, declares a new queue.
    pub fn open_queue(
        &mut self,
        id: Option<QueueId>,
        settings: &QueueSettings,
        now: Timestamp,
    ) -> Arc<TestQueue> {
        let log = match id {
            Some(id) => self.recovered.logs.remove(&id).expect("the queue was recovered"),
            None => self.declare_queue(),
        };
        let id = log.id();
        let state = Mutex::new(QueueState::new(log, settings.clone(), self.index_share, now).unwrap());
        let queue = Arc::new(TestQueue { state, files: QueueFiles::default() });
        self.store.register_queue(id, true, Arc::clone(&queue) as Arc<dyn LogOwner>);
        queue
    }

    /// Moves all of a queue's entries to segments.
    pub fn spill(&self, queue: &Arc<TestQueue>) {
        self.store.schedule_spill(Arc::clone(queue) as Arc<dyn LogOwner>);
        let started_at = Instant::now();
        while queue.state.lock().log.tail_bytes() > 0 {
            assert!(started_at.elapsed() < Duration::from_secs(60), "the spill did not finish within 60 s");
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    pub fn close(self) {
        self.executors.timer.stop();
        self.runtime.stop();
        self.executors.stop();
        self.runtime.close();
        self.executors.health.check().unwrap();
    }

    fn declare_queue(&self) -> Log {
        let log = self.store.create_log(Durability::Durable);
        let row = QueueRow::new(log.id(), "/", QueueSpec::new(log.id().to_string()));
        self.store.submit_edits(&[Edit::Put(Row::Queue(row))], &[]);
        log
    }
}

impl LogOwner for TestQueue {
    fn lock_log(&self, work: &mut dyn FnMut(&mut Log)) {
        work(&mut self.state.lock().log);
    }

    fn files(&self) -> &QueueFiles {
        &self.files
    }
}
