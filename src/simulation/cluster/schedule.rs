//! Generates the faults of a run from its seed.

use std::time::Duration;

use fastrand::Rng;

use super::disk::FileKind;
use super::harness::CrashKind;
use super::network::NodeIndex;
use super::process::ClusterOptions;

/// More than the workload's deduplication window, so that a clock that is trusted too much causes duplicates.
const CLOCK_SKEW: Duration = Duration::from_secs(2 * 3600);

/// A node, by its distance from the one that leads when the fault is injected. That one is 0.
pub type Role = usize;

#[derive(Clone, Debug)]
pub struct Schedule {
    pub seed: u64,
    pub options: ClusterOptions,
    /// A node whose clock is ahead, and by how much.
    pub clock_skew: Option<(NodeIndex, Duration)>,
    pub events: Vec<Event>,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Lets the workload run for this many ticks.
    RunTicks(u64),
    /// Waits for this many steps of the workload, which needs a majority.
    RunSteps(usize),
    /// Ends every fault, and starts the nodes that are down.
    Heal,
    /// Waits until every node is a ready voter.
    WaitUntilHealthy,
    /// Starts the nodes that are down, while the other faults continue.
    Restart,
    /// Crashes the nodes together, once their disks have done `operation_count` more operations.
    Crash {
        roles: Vec<Role>,
        kind: CrashKind,
        operation_count: usize,
    },
    /// Starts the nodes that are down, and crashes them after `operation_count` disk operations.
    CrashDuringStart {
        kind: CrashKind,
        operation_count: usize,
    },
    /// The same, counting from the start of a snapshot's installation.
    CrashDuringInstallation {
        kind: CrashKind,
        operation_count: usize,
    },
    /// Stops a node as SIGTERM does.
    Stop(Role),
    Pause(Role),
    /// Cuts a minority off, and checks that it confirms nothing.
    Isolate(Vec<Role>),
    /// Drops the packets from the first node of each pair to the second.
    DropLinks(Vec<(Role, Role)>),
    FlapLinks {
        role: Role,
        period_ticks: u64,
    },
    DelayLinks {
        links: Vec<(Role, Role)>,
        ticks: u64,
    },
    ResetConnections(Role),
    /// A rate of 0 stalls the disk.
    SlowDisk {
        role: Role,
        operations_per_tick: usize,
    },
    FillDisk {
        role: Role,
        free_bytes: usize,
    },
    TransferLeadership(Role),
    /// Repeats a transfer until it has succeeded, which needs a majority.
    MakeLeader(Role),
    /// Replaces the old copies of the members' disks.
    CopyDisks,
    /// Waits for a healthy cluster, and then stops a node and damages its data. So no majority ever loses data.
    LoseData(Role, DataLoss),
    /// Asks an isolated leader to remove a member, which must fail.
    RemoveWithoutMajority(Role),
}

#[derive(Clone, Copy, Debug)]
pub enum DataLoss {
    Wipe,
    /// The member is removed first, and so joins as a new one.
    RemoveAndWipe,
    /// Restores a copy from the start of the run, or from the last [`Event::CopyDisks`].
    RestoreOldCopy,
    Corrupt(FileKind),
}

impl Schedule {
    pub fn generate(seed: u64, fault_count: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let node_count = if seed.is_multiple_of(4) { 5 } else { 3 };
        let options =
            ClusterOptions { node_count, journal_bytes: rng.u64(1..=4) * 16 * 1024, mutation: None };
        let clock_skew = (rng.u8(..3) == 0).then(|| (rng.usize(..node_count), CLOCK_SKEW));
        let mut generator = Generator { rng, node_count, has_corruption: false, events: Vec::new() };
        generator.events.push(Event::RunSteps(generator.rng.usize(1..20)));
        for _ in 0..fault_count {
            generator.push_fault();
        }
        Self { seed, options, clock_skew, events: generator.events }
    }
}

struct Generator {
    rng: Rng,
    node_count: usize,
    /// Corruption may stay undetected until the end, so no other node may lose data after it.
    has_corruption: bool,
    events: Vec<Event>,
}

impl Generator {
    fn push_fault(&mut self) {
        let role = self.pick_role();
        let follower = self.rng.usize(1..self.node_count);
        let fault = match self.rng.u8(..100) {
            0..12 => self.create_crash(vec![role]),
            12..22 => self.create_crash(Vec::from_iter(0..self.node_count)),
            22..28 => {
                let roles = (0..self.node_count).filter(|_| self.rng.bool()).collect();
                self.create_crash(roles)
            }
            28..32 => Event::Stop(role),
            32..39 => Event::Pause(role),
            39..50 => Event::Isolate([role, follower][..self.node_count / 2].to_vec()),
            50..57 => Event::DropLinks(self.pick_links()),
            57..61 => Event::FlapLinks { role, period_ticks: self.rng.u64(2..40) },
            61..65 => Event::DelayLinks { links: self.pick_links(), ticks: self.rng.u64(1..25) },
            65..67 => Event::ResetConnections(role),
            67..73 => Event::SlowDisk { role, operations_per_tick: self.rng.usize(..3) },
            73..78 => Event::FillDisk { role, free_bytes: self.pick(&[0, 4 * 1024 * 1024]) },
            78..82 => Event::TransferLeadership(follower),
            82..83 => Event::RemoveWithoutMajority(follower),
            83..87 => return self.push_lagging_follower(follower),
            _ if self.has_corruption => Event::Pause(role),
            _ => Event::LoseData(role, self.pick_data_loss()),
        };
        let needs_snapshot = matches!(fault, Event::LoseData(..));
        let stops_nodes = matches!(fault, Event::Crash { .. } | Event::LoseData(..));
        self.events.extend([fault, Event::RunTicks(self.rng.u64(1..80))]);
        if !self.has_corruption && self.rng.u8(..4) == 0 {
            self.events.push(Event::CopyDisks);
        }
        if needs_snapshot {
            self.push_interrupted_installation();
        }
        if stops_nodes {
            self.push_restart();
        }
        if self.rng.bool() {
            self.events.extend([Event::Heal, Event::RunSteps(self.rng.usize(..8))]);
        }
    }

    /// Keeps a follower down until the others have, most likely, freed the journal that it needs.
    fn push_lagging_follower(&mut self, follower: Role) {
        let crash = self.create_crash(vec![follower]);
        self.events.extend([Event::Heal, Event::WaitUntilHealthy, crash]);
        for _ in 0..3 {
            self.events.extend([Event::RunTicks(10), Event::RunSteps(30)]);
        }
        self.push_interrupted_installation();
        self.push_restart();
    }

    fn push_interrupted_installation(&mut self) {
        if self.rng.bool() {
            let kind = self.pick_crash_kind();
            self.events.push(Event::CrashDuringInstallation { kind, operation_count: self.rng.usize(..15) });
        }
    }

    fn push_restart(&mut self) {
        if self.rng.u8(..3) == 0 {
            let kind = self.pick_crash_kind();
            self.events.push(Event::CrashDuringStart { kind, operation_count: self.rng.usize(..90) });
        }
        if self.rng.bool() {
            self.events.push(Event::Restart);
        }
    }

    fn create_crash(&mut self, roles: Vec<Role>) -> Event {
        Event::Crash { roles, kind: self.pick_crash_kind(), operation_count: self.rng.usize(..12) }
    }

    fn pick_crash_kind(&mut self) -> CrashKind {
        self.pick(&[CrashKind::Kill, CrashKind::PowerCut, CrashKind::PowerCutWithoutWriteback])
    }

    fn pick_data_loss(&mut self) -> DataLoss {
        use FileKind::*;
        let corruption = DataLoss::Corrupt(
            self.pick(&[Journal, Journal, Segment, Segment, Manifest, Catalog, MemberFile]),
        );
        let loss = self.pick(&[
            DataLoss::Wipe,
            DataLoss::RemoveAndWipe,
            DataLoss::RestoreOldCopy,
            corruption,
            corruption,
        ]);
        self.has_corruption = matches!(loss, DataLoss::Corrupt(_));
        loss
    }

    /// Returns the leader half of the time.
    fn pick_role(&mut self) -> Role {
        if self.rng.bool() { 0 } else { self.rng.usize(1..self.node_count) }
    }

    fn pick_links(&mut self) -> Vec<(Role, Role)> {
        let roles = 0..self.node_count;
        let links = roles.clone().flat_map(|sender| roles.clone().map(move |receiver| (sender, receiver)));
        links.filter(|(sender, receiver)| sender != receiver && self.rng.u8(..5) < 2).collect()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }
}
