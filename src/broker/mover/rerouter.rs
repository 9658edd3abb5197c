//! Routes held dead letters again after the topology has changed.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::wait_graph::WaitGraph;
use crate::queue::Queue;
use crate::store::QueueId;
use crate::threads::{BackgroundTask, Executors, Timer, Timestamp};

/// A pass is followed by a pause of this many times its duration, so that a stream of
/// declarations costs at most 5% of a core however many dead letters are held.
const PAUSE_FACTOR: u32 = 20;
/// The delay before another pass after a read error.
const RETRY_MILLIS: u64 = 1000;

pub(in crate::broker) struct Rerouter {
    pub(super) wait_graph: Arc<WaitGraph>,
    /// By vhost name. Each vhost has its own task, because a pass waits for the vhost's lock.
    by_vhost: Mutex<HashMap<String, Arc<VhostRerouter>>>,
    executors: Arc<Executors>,
}

struct VhostRerouter {
    wait_graph: Arc<WaitGraph>,
    state: Mutex<RerouterState>,
    task: BackgroundTask,
    timer: Timer,
}

#[derive(Default)]
struct RerouterState {
    /// The queues that hold dead letters.
    sources: HashMap<QueueId, Weak<Queue>>,
    is_running: bool,
    paused_until: Timestamp,
}

impl Rerouter {
    pub fn new(executors: &Arc<Executors>) -> Arc<Self> {
        Arc::new(Self {
            wait_graph: Arc::default(),
            by_vhost: Mutex::default(),
            executors: Arc::clone(executors),
        })
    }

    /// Must be called under the topology lock under which `source`'s dead letters were routed.
    pub fn add_source(&self, source: &Arc<Queue>) {
        let mut by_vhost = self.by_vhost.lock();
        let create_rerouter = || VhostRerouter::new(&source.vhost, &self.wait_graph, &self.executors);
        by_vhost.entry(source.vhost.clone()).or_insert_with(create_rerouter).add_source(source);
    }

    pub fn on_topology_change(&self) {
        let mut by_vhost = self.by_vhost.lock();
        by_vhost.retain(|_, rerouter| rerouter.has_sources());
        for rerouter in by_vhost.values() {
            rerouter.request_pass();
        }
    }
}

impl VhostRerouter {
    fn new(vhost: &str, wait_graph: &Arc<WaitGraph>, executors: &Executors) -> Arc<Self> {
        let rerouter = Arc::new(Self {
            wait_graph: Arc::clone(wait_graph),
            state: Mutex::default(),
            task: BackgroundTask::unbound(&executors.timer, &executors.get_maintenance_pool(vhost)),
            timer: executors.timer.clone(),
        });
        rerouter.task.bind(&rerouter, |rerouter| rerouter.run_pass());
        rerouter
    }

    fn add_source(&self, source: &Arc<Queue>) {
        self.state.lock().sources.insert(source.id, Arc::downgrade(source));
    }

    /// A running pass has taken its sources out of the state.
    fn has_sources(&self) -> bool {
        let state = self.state.lock();
        state.is_running || !state.sources.is_empty()
    }

    fn request_pass(&self) {
        self.task.request_at(self.state.lock().paused_until);
    }

    fn run_pass(&self) {
        let mut state = self.state.lock();
        if self.timer.now() < state.paused_until {
            self.task.request_at(state.paused_until);
            return;
        }
        state.is_running = true;
        let sources = std::mem::take(&mut state.sources);
        drop(state);

        let started_at = self.timer.clock().uptime();
        for (id, source) in sources {
            let Some(source) = source.upgrade() else {
                self.wait_graph.set_edges(id, Default::default());
                continue;
            };
            let remaining = source.reroute_dead_letters();
            if remaining.is_err() {
                self.task.request_in(RETRY_MILLIS);
            }
            if !matches!(remaining, Ok(0)) {
                self.add_source(&source);
            } else {
                source.inspect(|state| {
                    let targets = state.dead_letters().awaited_targets().filter(|_| !state.is_closed());
                    self.wait_graph.set_edges(id, targets.collect());
                });
            }
        }
        let duration = self.timer.clock().uptime() - started_at;
        let mut state = self.state.lock();
        state.is_running = false;
        state.paused_until = self.timer.now().plus((duration * PAUSE_FACTOR).as_millis() as u64);
    }
}
