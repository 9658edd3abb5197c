//! Runs a schedule: applies its events to a cluster, ends the faults, and checks the outcome.

use std::fmt::Write;

use super::disk::corrupt_files;
use super::harness::{CrashKind, Harness, Violation};
use super::history::MinorityProbe;
use super::network::{Link, NodeIndex, get_address};
use super::schedule::{DataLoss, Event, Role, Schedule};
use crate::simulation::disk_state::DiskState;

/// A crash that waits for disk operations happens after this many ticks at the latest.
const MAX_CRASH_DELAY_TICKS: u64 = 40;

/// What a run has covered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub leader_count: usize,
    pub confirmed_count: usize,
    /// Without those that formed the cluster.
    pub snapshot_count: usize,
    pub has_retention: bool,
    pub tick_count: u64,
}

struct Injector {
    harness: Harness,
    /// The node that led most recently.
    leader: NodeIndex,
    /// An earlier state of each node's disk.
    old_copies: Vec<DiskState>,
    /// The events so far, for the report of a violation.
    trace: String,
}

/// Returns the first violation, followed by the events and the nodes' states.
pub fn run_schedule(schedule: &Schedule) -> Result<Coverage, Violation> {
    let node_count = schedule.options.node_count;
    let mut harness = Harness::new(schedule.options, schedule.seed);
    if let Some((node, skew)) = schedule.clock_skew {
        harness.nodes[node].clock_skew = skew;
    }
    let mut injector = Injector { harness, leader: 0, old_copies: Vec::new(), trace: String::new() };
    let result = injector.run_events(&schedule.events);
    let Injector { mut harness, trace, .. } = injector;
    let statuses = harness.describe_nodes();
    harness.finish().and(result).map_err(|violation| {
        let Schedule { options, clock_skew, .. } = schedule;
        format!(
            "{violation}\n{options:?}, clock skew {clock_skew:?}\n{trace}at tick {}:\n{statuses}",
            harness.tick
        )
    })?;
    let (leader_count, confirmed_count) = harness.history.count_leaders_and_messages();
    let snapshot_count = harness.installed_snapshot_count - (node_count - 1);
    let has_retention = harness.history.has_retention();
    Ok(Coverage { leader_count, confirmed_count, snapshot_count, has_retention, tick_count: harness.tick })
}

impl Injector {
    fn run_events(&mut self, events: &[Event]) -> Result<(), Violation> {
        self.harness.start_cluster()?;
        self.old_copies =
            self.harness.list_processes().map(|(_, process)| process.disk.capture_image()).collect();
        for event in events.iter().chain([&Event::Heal, &Event::WaitUntilHealthy]) {
            self.update_leader();
            let line = format!("tick {}, leader {}: {event:?}", self.harness.tick, self.leader);
            log::info!("{line}");
            writeln!(self.trace, "  {line}").unwrap();
            self.apply_event(event)?;
        }
        self.harness.inspect_replicas()
    }

    fn apply_event(&mut self, event: &Event) -> Result<(), Violation> {
        let node_count = self.harness.nodes.len();
        let leader = self.leader;
        let to_node = move |role: &Role| (leader + role) % node_count;
        let to_link = |(sender, receiver): &(Role, Role)| (to_node(sender), to_node(receiver));
        let tick = self.harness.tick;
        let faults = &mut self.harness.faults;
        match event {
            Event::RunTicks(count) => return self.harness.run_ticks(*count),
            Event::RunSteps(count) => return self.harness.run_steps(*count),
            Event::Heal => self.harness.heal_faults()?,
            Event::WaitUntilHealthy => self.harness.wait_until_healthy()?,
            Event::Restart => drop(self.harness.start_stopped_nodes(None)),
            Event::Crash { roles, kind, operation_count } => {
                let nodes = Vec::from_iter(roles.iter().map(to_node));
                for (_, process) in self.harness.list_processes().filter(|(node, _)| nodes.contains(node)) {
                    process.disk.limit_operations(Some(*operation_count));
                }
                self.crash_when_blocked(&nodes, *kind)?;
            }
            Event::CrashDuringStart { kind, operation_count } => {
                let nodes = self.harness.start_stopped_nodes(Some(*operation_count));
                self.crash_when_blocked(&nodes, *kind)?;
            }
            Event::CrashDuringInstallation { kind, operation_count } => {
                let nodes = self.harness.start_stopped_nodes(None);
                for (_, process) in self.harness.list_processes().filter(|(node, _)| nodes.contains(node)) {
                    process
                        .disk
                        .with_controls(|controls| controls.installation_limit = Some(*operation_count));
                }
                self.crash_when_blocked(&nodes, *kind)?;
            }
            Event::Stop(role) => self.stop_node(to_node(role))?,
            Event::Pause(role) => _ = faults.paused_nodes.entry(to_node(role)).or_insert(tick),
            Event::Isolate(roles) => self.isolate_nodes(&Vec::from_iter(roles.iter().map(to_node))),
            Event::DropLinks(links) => faults.links.dropped.extend(links.iter().map(to_link)),
            Event::FlapLinks { role, period_ticks } => {
                let links = list_crossing_links(&[to_node(role)], node_count);
                faults.flapping_links.extend(links.into_iter().map(|link| (link, *period_ticks)));
            }
            Event::DelayLinks { links, ticks } => {
                faults.links.delay_ticks.extend(links.iter().map(|link| (to_link(link), *ticks)));
            }
            Event::ResetConnections(role) => self.harness.network.reset_connections(to_node(role)),
            Event::SlowDisk { role, operations_per_tick } => {
                faults.disk_rates.insert(to_node(role), *operations_per_tick);
            }
            Event::FillDisk { role, free_bytes } => _ = faults.free_bytes.insert(to_node(role), *free_bytes),
            Event::TransferLeadership(role) => self.harness.request_transfer(leader, to_node(role)),
            Event::MakeLeader(role) => self.make_leader(to_node(role))?,
            Event::CopyDisks => {
                for (node, process) in self.harness.list_processes() {
                    self.old_copies[node] = process.disk.capture_image();
                }
            }
            Event::LoseData(role, loss) => self.lose_data(*role, *loss)?,
            Event::RemoveWithoutMajority(role) => self.remove_without_majority(*role)?,
        }
        // So that the fault meets requests in progress.
        self.harness.permit_steps(2);
        Ok(())
    }

    fn update_leader(&mut self) {
        self.leader = self.harness.find_leader().map_or(self.leader, |leader| leader.node);
    }

    fn make_leader(&mut self, node: NodeIndex) -> Result<(), Violation> {
        self.harness.run_until("a transfer", |harness| {
            let Some(leader) = harness.find_leader() else { return false };
            harness.request_transfer(leader.node, node);
            leader.node == node
        })
    }

    /// Crashes `nodes` once all their disks have reached their limits.
    fn crash_when_blocked(&mut self, nodes: &[NodeIndex], kind: CrashKind) -> Result<(), Violation> {
        let last_tick = self.harness.tick + MAX_CRASH_DELAY_TICKS;
        self.harness.run_until("a crash", |harness| {
            harness.permit_steps(1);
            let mut processes = harness.list_processes().filter(|(node, _)| nodes.contains(node));
            harness.tick >= last_tick
                || processes.all(|(_, process)| {
                    process.disk.with_controls(|controls| controls.remaining_operations == Some(0))
                })
        })?;
        self.harness.crash_nodes(nodes, kind);
        Ok(())
    }

    fn stop_node(&mut self, node: NodeIndex) -> Result<(), Violation> {
        if let Some(member) =
            self.harness.get_member(node).filter(|_| !self.harness.faults.paused_nodes.contains_key(&node))
        {
            self.harness.run_blocking("a handover", move || {
                member.hand_over();
                member.stop();
            })?;
            self.harness.run_ticks(2)?;
        }
        self.harness.crash_nodes(&[node], CrashKind::Kill);
        Ok(())
    }

    fn isolate_nodes(&mut self, nodes: &[NodeIndex]) {
        let harness = &mut self.harness;
        harness.faults.links.dropped.extend(list_crossing_links(nodes, harness.nodes.len()));
        harness.apply_faults();
        for leader in harness.list_leaders().iter().filter(|leader| nodes.contains(&leader.node)) {
            harness.faults.minority_probes.push(MinorityProbe::start(leader));
        }
    }

    /// Heals the cluster, and returns the node that then has `role`.
    fn restore_health(&mut self, role: Role) -> Result<NodeIndex, Violation> {
        self.harness.heal_faults()?;
        self.harness.wait_until_healthy()?;
        self.update_leader();
        Ok((self.leader + role) % self.harness.nodes.len())
    }

    fn request_removal(&mut self, node: NodeIndex) -> Result<crate::model::Result<()>, Violation> {
        let member = self.harness.get_member(self.leader).expect("a healthy cluster has no stopped node");
        self.harness.run_blocking("a removal", move || member.remove_member(&get_address(node)))
    }

    fn remove_without_majority(&mut self, role: Role) -> Result<(), Violation> {
        let node = self.restore_health(role)?;
        self.isolate_nodes(&[self.leader]);
        match self.request_removal(node)? {
            Ok(()) => Err(format!("an isolated leader has removed node {node}")),
            Err(_) => Ok(()),
        }
    }

    fn lose_data(&mut self, role: Role, loss: DataLoss) -> Result<(), Violation> {
        let node = self.restore_health(role)?;
        if let DataLoss::RemoveAndWipe = loss {
            // If it is refused, the empty node replaces the member instead.
            let _ = self.request_removal(node)?;
        }
        self.harness.crash_nodes(&[node], CrashKind::Kill);
        if let DataLoss::RestoreOldCopy | DataLoss::Corrupt(_) = loss {
            self.wait_until_replicated()?;
        }
        let Harness { nodes, rng, has_corruption, .. } = &mut self.harness;
        let image = &mut nodes[node].image;
        match loss {
            DataLoss::Wipe | DataLoss::RemoveAndWipe => *image = DiskState::empty(),
            DataLoss::RestoreOldCopy => image.clone_from(&self.old_copies[node]),
            DataLoss::Corrupt(kind) => {
                *has_corruption = true;
                corrupt_files(image, kind, rng);
            }
        }
        Ok(())
    }

    /// Runs until every running node has applied a new entry. Raft requires that of a node that keeps its id but
    /// forgets entries, as it does with a copy from its last run or with a corrupt last frame.
    fn wait_until_replicated(&mut self) -> Result<(), Violation> {
        let mut barrier = None;
        self.harness.run_until("the remaining nodes to apply an entry", |harness| {
            let Some(leader) = harness.find_leader() else { return false };
            let get_store = |node: NodeIndex| harness.get_member(node)?.get_store();
            match barrier {
                Some((term, commit)) if term == leader.term => {
                    // A follower learns that an entry is committed from the next heartbeat.
                    harness
                        .list_processes()
                        .all(|(node, _)| get_store(node).is_some_and(|store| store.journal.is_synced(commit)))
                }
                _ => {
                    let commit = get_store(leader.node).and_then(|store| store.journal.request_barrier());
                    barrier = commit.map(|commit| (leader.term, commit));
                    false
                }
            }
        })
    }
}

/// Returns the links in both directions between `nodes` and the others.
fn list_crossing_links(nodes: &[NodeIndex], node_count: usize) -> Vec<Link> {
    let others = (0..node_count).filter(|node| !nodes.contains(node));
    others.flat_map(|other| nodes.iter().flat_map(move |node| [(*node, other), (other, *node)])).collect()
}
