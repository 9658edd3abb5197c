//! The nodes of one cluster, the clients of its leaders, and the loop that advances their time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use fastrand::Rng;
use parking_lot::Mutex;

use super::history::{History, Leader, MinorityProbe};
use super::mutation::Mutation;
use super::network::{Link, LinkFaults, NodeIndex, SimulatedNetwork, TICK, get_address};
use super::process::{ClusterOptions, Process};
use crate::cluster::Member;
use crate::model::{ClusterStatus, Error};
use crate::simulation::disk::CAPACITY_BYTES;
use crate::simulation::disk_state::DiskState;
use crate::threads::ThreadGroup;

/// A tick ends once no frame was sent for this long in real time, or after `MAX_QUIET_CHECKS` such intervals.
const QUIET_INTERVAL: Duration = Duration::from_micros(400);
const MAX_QUIET_CHECKS: usize = 20;
/// A wait slows down to real time after this many ticks, in case the machine cannot keep up.
const FAST_WAIT_TICKS: u64 = 1000;
const WAIT_TIMEOUT: Duration = Duration::from_secs(100);
/// The average number of ticks between two steps of the workload.
const TICKS_PER_STEP: u64 = 5;

/// The description of a broken guarantee.
pub type Violation = String;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CrashKind {
    Kill,
    /// A random part of the unsynced changes survives.
    PowerCut,
    /// None of them survives.
    PowerCutWithoutWriteback,
}

/// The faults that last until [`Harness::heal_faults`].
#[derive(Default)]
pub struct ActiveFaults {
    pub links: LinkFaults,
    /// Links that are dropped in every other period, each with the period in ticks.
    pub flapping_links: BTreeMap<Link, u64>,
    /// Nodes whose clock, disk and links stand still, each with the tick at which that began.
    pub paused_nodes: BTreeMap<NodeIndex, u64>,
    /// The number of operations that a node's disk completes in each tick.
    pub disk_rates: BTreeMap<NodeIndex, usize>,
    /// The free bytes on a node's disk.
    pub free_bytes: BTreeMap<NodeIndex, usize>,
    pub minority_probes: Vec<MinorityProbe>,
}

pub struct Node {
    pub process: Option<Process>,
    /// The disk that the next process starts from.
    pub image: DiskState,
    pub clock_skew: Duration,
    /// Whether the process has had a full disk, which is a valid reason to exit.
    has_had_full_disk: bool,
}

pub struct Harness {
    pub options: ClusterOptions,
    pub nodes: Vec<Node>,
    pub network: SimulatedNetwork,
    pub faults: ActiveFaults,
    pub history: Arc<History>,
    /// Whether files were corrupted, so that a request may fail for that reason.
    pub has_corruption: bool,
    pub installed_snapshot_count: usize,
    pub tick: u64,
    /// Decides what depends on the interleaving, such as the effects of a power cut.
    pub rng: Rng,
    /// `None` once the workload has ended. Each new leader is then inspected instead.
    workload_seed: Option<u64>,
    /// By term, each current leader's node and the channel that permits its client's steps.
    clients: BTreeMap<u64, (NodeIndex, Sender<()>)>,
    step_count: Arc<AtomicUsize>,
    client_errors: Arc<Mutex<Vec<Error>>>,
    panic_messages: Arc<Mutex<Vec<String>>>,
    threads: ThreadGroup,
}

impl Harness {
    /// Creates stopped nodes with empty disks.
    pub fn new(options: ClusterOptions, seed: u64) -> Self {
        let panic_messages = Arc::<Mutex<Vec<String>>>::default();
        let create_node = |_| Node {
            process: None,
            image: DiskState::empty(),
            clock_skew: Duration::ZERO,
            has_had_full_disk: false,
        };
        Self {
            options,
            nodes: (0..options.node_count).map(create_node).collect(),
            network: SimulatedNetwork::default(),
            faults: ActiveFaults::default(),
            history: Arc::default(),
            has_corruption: false,
            installed_snapshot_count: 0,
            tick: 0,
            rng: Rng::with_seed(seed),
            workload_seed: Some(seed),
            clients: BTreeMap::new(),
            step_count: Arc::default(),
            client_errors: Arc::default(),
            threads: ThreadGroup::new({
                let panic_messages = Arc::clone(&panic_messages);
                move |message| panic_messages.lock().push(message)
            }),
            panic_messages,
        }
    }

    pub fn list_processes(&self) -> impl Iterator<Item = (NodeIndex, &Process)> {
        self.nodes.iter().enumerate().filter_map(|(index, node)| Some((index, node.process.as_ref()?)))
    }

    /// Returns every node that considers itself the leader.
    pub fn list_leaders(&self) -> Vec<Leader> {
        let to_leader = |(node, process): (NodeIndex, &Process)| {
            let (term, core) = process.get_leadership()?;
            Some(Leader { node, term, core, disk: process.disk.inner().clone() })
        };
        self.list_processes().filter_map(to_leader).collect()
    }

    pub fn find_leader(&self) -> Option<Leader> {
        self.list_leaders().into_iter().max_by_key(|leader| leader.term)
    }

    pub fn get_member(&self, node: NodeIndex) -> Option<Arc<Member>> {
        self.nodes[node].process.as_ref()?.get_member()
    }

    /// Has no effect unless `leader` leads and `successor` is healthy.
    pub fn request_transfer(&self, leader: NodeIndex, successor: NodeIndex) {
        if let Some(member) = self.get_member(leader) {
            let _ = member.transfer_leadership(Some(&get_address(successor)));
        }
    }

    /// Starts the node at `index` unless it is running. Its disk blocks after `operation_limit` operations.
    fn start_node(&mut self, index: NodeIndex, operation_limit: Option<usize>) {
        let node = &mut self.nodes[index];
        if node.process.is_none() {
            let network = self.network.attach_process(index);
            let clock_offset = TICK * self.tick as u32 + node.clock_skew;
            node.has_had_full_disk = false;
            node.process = Some(Process::start(
                index,
                self.options,
                &node.image,
                network,
                clock_offset,
                operation_limit,
                &self.threads,
            ));
        }
    }

    /// Calls [`Self::start_node`] for the nodes that are down, and returns them.
    pub fn start_stopped_nodes(&mut self, operation_limit: Option<usize>) -> Vec<NodeIndex> {
        let indexes =
            Vec::from_iter((0..self.nodes.len()).filter(|index| self.nodes[*index].process.is_none()));
        for index in &indexes {
            self.start_node(*index, operation_limit);
        }
        indexes
    }

    /// Crashes those of `indexes` that are running, all at one instant.
    pub fn crash_nodes(&mut self, indexes: &[NodeIndex], kind: CrashKind) {
        let processes = Vec::from_iter(
            indexes.iter().filter_map(|index| Some((*index, self.nodes[*index].process.take()?))),
        );
        // The threads run on, but without a disk they can acknowledge nothing that the image lacks.
        for (_, process) in &processes {
            process.disk.limit_operations(Some(0));
        }
        for (index, _) in &processes {
            self.network.detach_process(*index, kind != CrashKind::Kill);
        }
        for (index, process) in processes {
            let mut image = process.disk.capture_image();
            self.installed_snapshot_count +=
                process.disk.with_controls(|controls| controls.installed_snapshot_count);
            process.stop();
            if kind == CrashKind::PowerCutWithoutWriteback {
                image.discard_unsynced_changes();
            }
            self.nodes[index].image =
                if kind == CrashKind::Kill { image } else { image.after_power_loss(&mut self.rng) };
            self.faults.paused_nodes.remove(&index);
            self.clients.retain(|_, (node, _)| *node != index);
        }
    }

    /// Ends every fault, and starts the nodes that are down.
    pub fn heal_faults(&mut self) -> Result<(), Violation> {
        self.faults.minority_probes.iter_mut().try_for_each(MinorityProbe::poll)?;
        let faults = std::mem::take(&mut self.faults);
        for (index, process) in self.list_processes() {
            process.disk.limit_operations(None);
            process.disk.inner().with_faults(|faults| faults.taken_bytes = 0);
            // The clock of a paused virtual machine may not count the pause.
            if let Some(paused_at) = faults.paused_nodes.get(&index).filter(|tick| **tick % 4 != 0) {
                process.time_source.advance(TICK * (self.tick - paused_at) as u32);
            }
        }
        self.start_stopped_nodes(None);
        Ok(())
    }

    /// Lets each leader's client run `count` more steps of the workload. Does not wait for them.
    pub fn permit_steps(&self, count: usize) {
        for (_, sender) in self.clients.values() {
            for _ in 0..count {
                // The client may be blocked or gone.
                let _ = sender.try_send(());
            }
        }
    }

    /// Blocks until the clients have started `count` more steps.
    pub fn run_steps(&mut self, count: usize) -> Result<(), Violation> {
        let target_count = self.step_count.load(SeqCst) + count;
        self.run_until("the workload to progress", |harness| {
            harness.permit_steps(4);
            harness.step_count.load(SeqCst) >= target_count
        })
    }

    pub fn run_ticks(&mut self, count: u64) -> Result<(), Violation> {
        (0..count).try_for_each(|_| {
            let step_count = usize::from(self.rng.u64(..TICKS_PER_STEP) == 0);
            self.permit_steps(step_count);
            self.run_tick()
        })
    }

    /// Runs ticks until `condition` holds. With a mutation, it fails instead of slowing down.
    pub fn run_until(
        &mut self,
        description: &str,
        mut condition: impl FnMut(&Self) -> bool,
    ) -> Result<(), Violation> {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        let last_fast_tick = self.tick + FAST_WAIT_TICKS;
        while !condition(self) {
            if self.tick > last_fast_tick {
                if Instant::now() > deadline || self.options.mutation.is_some() {
                    return Err(format!("timed out waiting for {description}"));
                }
                std::thread::sleep(TICK);
            }
            self.run_tick()?;
        }
        Ok(())
    }

    /// Calls `work` on another thread, and runs ticks until it returns.
    pub fn run_blocking<T: Send + 'static>(
        &mut self,
        description: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Violation> {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.threads.spawn("request", move || drop(sender.send(work()))).unwrap();
        self.run_until(description, |_| !receiver.is_empty())?;
        Ok(receiver.recv().unwrap())
    }

    /// Runs until every node is a ready voter, and all agree that there is no other member and no alarm.
    pub fn wait_until_healthy(&mut self) -> Result<(), Violation> {
        self.run_until("every node to be a ready voter", |harness| {
            let statuses = Vec::from_iter(harness.list_processes().map(|(_, process)| process.get_status()));
            let list_ids =
                |status: &ClusterStatus| Vec::from_iter(status.members.iter().map(|member| member.id));
            statuses.len() == harness.nodes.len()
                && statuses.iter().all(|status| {
                    status.ready
                        && status.members.len() == harness.nodes.len()
                        && status
                            .members
                            .iter()
                            .all(|member| member.voter && member.reachable && member.alarm.is_none())
                        && list_ids(status) == list_ids(&statuses[0])
                })
        })
    }

    /// Starts all nodes, forms a cluster, and waits for its first requests.
    pub fn start_cluster(&mut self) -> Result<(), Violation> {
        self.start_stopped_nodes(None);
        self.run_until("the nodes to listen", |harness| {
            harness.list_processes().all(|(_, process)| process.get_status().state.starts_with("waiting"))
        })?;
        let member = self.get_member(0).unwrap();
        let result = self.run_blocking("`init`", move || member.initialize(Duration::from_secs(3600)))?;
        result.map_err(|error| format!("`init` has failed: {error}"))?;
        self.run_steps(1)?;
        if self.options.mutation == Some(Mutation::DropJournalSyncs) {
            for (_, process) in self.list_processes() {
                process.disk.with_controls(|controls| controls.drops_journal_syncs = true);
            }
        }
        Ok(())
    }

    /// Ends the workload, and makes each node lead until the history has its replica.
    pub fn inspect_replicas(&mut self) -> Result<(), Violation> {
        self.workload_seed = None;
        let mut inspected_terms = BTreeSet::from_iter(self.clients.keys().copied());
        self.run_until("each node to lead and to confirm a message", |harness| {
            let inspected_nodes = harness.history.list_inspected_nodes();
            if let Some(leader) = harness.find_leader() {
                if inspected_nodes.contains(&leader.node) {
                    inspected_terms.insert(leader.term);
                }
                let other_nodes =
                    (1..harness.nodes.len()).map(|offset| (leader.node + offset) % harness.nodes.len());
                if inspected_terms.contains(&leader.term)
                    && inspected_nodes.len() < harness.nodes.len()
                    && let Some(successor) = other_nodes.min_by_key(|node| inspected_nodes.contains(node))
                {
                    harness.request_transfer(leader.node, successor);
                }
            }
            inspected_nodes.len() == harness.nodes.len()
        })
    }

    pub fn describe_nodes(&self) -> String {
        let describe = |node: &Node| format!("  {:?}\n", node.process.as_ref().map(Process::get_status));
        self.nodes.iter().map(describe).collect()
    }

    /// Kills every node, joins every thread, and checks the history.
    pub fn finish(&mut self) -> Result<(), Violation> {
        self.faults = ActiveFaults::default();
        self.crash_nodes(&Vec::from_iter(0..self.nodes.len()), CrashKind::Kill);
        self.threads.join_all();
        self.history.check()?;
        self.check_threads()
    }

    fn run_tick(&mut self) -> Result<(), Violation> {
        self.tick += 1;
        self.apply_faults();
        for (index, process) in self.list_processes() {
            if !self.faults.paused_nodes.contains_key(&index) {
                process.time_source.advance(TICK);
            }
        }
        let mut previous_count = self.network.count_frames_if_idle();
        for _ in 0..MAX_QUIET_CHECKS {
            std::thread::sleep(QUIET_INTERVAL);
            let frame_count = self.network.count_frames_if_idle();
            if frame_count.is_some() && frame_count == previous_count {
                break;
            }
            previous_count = frame_count;
        }
        self.update_clients();
        self.faults.minority_probes.iter_mut().try_for_each(MinorityProbe::poll)?;
        self.restart_exited_nodes()?;
        self.check_threads()
    }

    /// Passes `self.faults` to the disks and the network, whose time it advances.
    pub fn apply_faults(&mut self) {
        let ActiveFaults { links, flapping_links, paused_nodes, disk_rates, free_bytes, .. } = &self.faults;
        let mut links = links.clone();
        let flapping = flapping_links.iter().filter(|(_, period)| (self.tick / **period).is_multiple_of(2));
        links.dropped.extend(flapping.map(|(link, _)| *link));
        for paused in paused_nodes.keys() {
            links.dropped.extend((0..self.nodes.len()).flat_map(|peer| [(*paused, peer), (peer, *paused)]));
        }
        self.network.advance(links);
        for (index, node) in self.nodes.iter_mut().enumerate() {
            let Some(Process { disk, .. }) = &node.process else { continue };
            if paused_nodes.contains_key(&index) {
                disk.limit_operations(Some(0));
            } else if let Some(rate) = disk_rates.get(&index) {
                disk.limit_operations(Some(*rate));
            }
            if let Some(free_bytes) = free_bytes.get(&index) {
                let taken_bytes = CAPACITY_BYTES.saturating_sub(disk.inner().used_bytes() + free_bytes);
                disk.inner().with_faults(|faults| faults.taken_bytes = taken_bytes);
                node.has_had_full_disk = true;
            }
        }
    }

    /// Starts a client for each new leader, and ends those of former leaders.
    fn update_clients(&mut self) {
        let leaders = self.list_leaders();
        self.clients.retain(|term, _| leaders.iter().any(|leader| leader.term == *term));
        for leader in leaders {
            if self.clients.contains_key(&leader.term) {
                continue;
            }
            let (sender, receiver) = crossbeam_channel::bounded(8);
            self.clients.insert(leader.term, (leader.node, sender));
            let rng = self.workload_seed.map(|seed| Rng::with_seed(seed << 16 | leader.term));
            let history = Arc::clone(&self.history);
            let step_count = Arc::clone(&self.step_count);
            let errors = Arc::clone(&self.client_errors);
            let run = move || {
                let wait_for_step =
                    || receiver.recv().inspect(|()| _ = step_count.fetch_add(1, SeqCst)).is_ok();
                let result = match rng {
                    Some(rng) => history.run_workload(&leader, rng, wait_for_step),
                    None => history.inspect_replica(&leader),
                };
                errors.lock().extend(result.err());
            };
            self.threads.spawn("client", run).unwrap();
        }
    }

    /// Fails if a node has exited with an error for which it had no reason.
    fn restart_exited_nodes(&mut self) -> Result<(), Violation> {
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            let Some(Err(error)) = node.process.as_ref().and_then(Process::get_exit_result) else { continue };
            if !node.has_had_full_disk || !matches!(error, Error::Storage(_)) {
                return Err(format!("node {index} has exited: {error:?}"));
            }
            self.crash_nodes(&[index], CrashKind::Kill);
            if !self.faults.free_bytes.contains_key(&index) {
                self.start_node(index, None);
            }
        }
        Ok(())
    }

    /// Fails after a panic, or after a request has failed for an unexpected reason.
    fn check_threads(&self) -> Result<(), Violation> {
        if let Some(message) = self.panic_messages.lock().first() {
            return Err(message.clone());
        }
        let is_expected = |error: &Error| match error {
            Error::Closed(reason) => !reason.contains("panicked"),
            Error::Damaged(_) => self.has_corruption,
            _ => false,
        };
        let unexpected = self.client_errors.lock().drain(..).find(|error| !is_expected(error));
        unexpected.map_or(Ok(()), |error| Err(format!("a request has failed: {error:?}")))
    }
}
