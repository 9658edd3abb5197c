//! Starts and stops the workers as the stored shovels change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded, select};

use super::control::WorkerControl;
use super::stream_position::{StreamPosition, build_position_name};
use super::transfer::DRAIN_TIMEOUT;
use super::worker::Worker;
use crate::broker::{Core, Shovel};
use crate::model::{DeleteAfter, Result, ShovelState};

/// How long a worker has to drain and close before it is interrupted.
const STOP_TIMEOUT: Duration = DRAIN_TIMEOUT.saturating_mul(2);

/// Runs the shovels of one broker, which in a cluster is the leader's. Dropping it asks them to stop. Their threads
/// belong to the broker, whose shutdown joins them.
pub(crate) struct ShovelSupervisor {
    /// Disconnects to request the stop.
    stop_sender: Sender<()>,
    /// Disconnects once the workers have stopped or have been interrupted.
    stopped: Receiver<()>,
}

impl ShovelSupervisor {
    pub fn start(core: &Arc<Core>) -> Result<Self> {
        let (stop_sender, stop_requests) = bounded(0);
        let (stopped_sender, stopped) = bounded::<()>(0);
        let table = WorkerTable {
            core: Arc::clone(core),
            workers: BTreeMap::new(),
            stopping: Vec::new(),
            positions: BTreeMap::new(),
        };
        core.threads().spawn("shovels", move || {
            table.run(&stop_requests);
            drop(stopped_sender);
        })?;
        Ok(Self { stop_sender, stopped })
    }

    /// Blocks while the shovels ack what is confirmed, so that the next start duplicates nothing.
    pub fn stop(self) {
        drop(self.stop_sender);
        let _ = self.stopped.recv();
    }
}

/// A vhost's name and a shovel's.
type ShovelKey = (String, String);

#[derive(Clone)]
struct WorkerHandle {
    shovel: Arc<Shovel>,
    control: Arc<WorkerControl>,
    /// Disconnects when the thread ends.
    finished: Receiver<()>,
}

impl WorkerHandle {
    fn is_finished(&self) -> bool {
        self.finished.try_recv().is_err_and(|error| error.is_disconnected())
    }

    fn interrupt_at(&self, deadline: Instant) {
        let _ = self.finished.recv_deadline(deadline);
        self.control.interrupter.interrupt();
    }
}

struct WorkerTable {
    core: Arc<Core>,
    workers: BTreeMap<ShovelKey, WorkerHandle>,
    /// The workers that were asked to stop, and may not have finished.
    stopping: Vec<(ShovelKey, WorkerHandle)>,
    /// By position name. A paused shovel keeps its position.
    positions: BTreeMap<String, Arc<StreamPosition>>,
}

impl WorkerTable {
    fn run(mut self, stop_requests: &Receiver<()>) {
        let changes = self.core.shovels().watch_changes();
        loop {
            self.reconcile_workers();
            select! {
                recv(stop_requests) -> _ => break,
                recv(changes) -> _ => {}
            }
        }
        self.stop_workers(|_, _| true);
        let deadline = Instant::now() + STOP_TIMEOUT;
        for (_, worker) in &self.stopping {
            worker.interrupt_at(deadline);
        }
    }

    fn reconcile_workers(&mut self) {
        let shovels = self.core.shovels().list_shovels();
        let names =
            BTreeSet::from_iter(shovels.iter().map(|(vhost, shovel)| build_position_name(vhost, shovel)));
        self.positions.retain(|name, _| names.contains(name));
        let shovels = shovels.into_iter().filter(|(_, shovel)| !shovel.spec.paused);
        let shovels =
            BTreeMap::from_iter(shovels.map(|(vhost, shovel)| ((vhost, shovel.spec.name.clone()), shovel)));
        self.stop_workers(|key, running| {
            !shovels.get(key).is_some_and(|stored| Arc::ptr_eq(stored, running))
        });
        self.stopping.retain(|(_, worker)| !worker.is_finished());
        for (key, shovel) in shovels {
            if !self.workers.contains_key(&key)
                && let Err(error) = self.start_worker(key, &shovel)
            {
                shovel.set_state(ShovelState::Terminated, Some(&error.to_string()));
            }
        }
    }

    fn stop_workers(&mut self, should_stop: impl Fn(&ShovelKey, &Arc<Shovel>) -> bool) {
        for (key, worker) in self.workers.extract_if(.., |key, worker| should_stop(key, &worker.shovel)) {
            worker.control.request_stop();
            self.stopping.push((key, worker));
        }
    }

    fn start_worker(&mut self, key: ShovelKey, shovel: &Arc<Shovel>) -> Result<()> {
        let (finished_sender, finished) = bounded::<()>(0);
        let control = Arc::new(WorkerControl::new()?);
        let predecessors = self.stopping.iter().filter(|(stopping_key, _)| *stopping_key == key);
        let predecessors = Vec::from_iter(predecessors.map(|(_, worker)| worker.clone()));
        let position = match shovel.config.source.delete_after {
            DeleteAfter::Never => {
                Arc::clone(self.positions.entry(build_position_name(&key.0, shovel)).or_default())
            }
            // The count starts again with each worker, so the position must too.
            DeleteAfter::QueueLength | DeleteAfter::Count(_) => Arc::default(),
        };
        let worker = Worker {
            core: Arc::clone(&self.core),
            vhost: key.0.clone(),
            shovel: Arc::clone(shovel),
            control: Arc::clone(&control),
            position,
        };
        self.core.threads().spawn("shovel", move || {
            // Two consumers of the source would reorder its messages.
            let deadline = Instant::now() + STOP_TIMEOUT;
            for predecessor in predecessors {
                predecessor.interrupt_at(deadline);
            }
            worker.run();
            drop(finished_sender);
        })?;
        self.workers.insert(key, WorkerHandle { shovel: Arc::clone(shovel), control, finished });
        Ok(())
    }
}
