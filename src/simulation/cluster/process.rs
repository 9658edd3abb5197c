//! One run of a cluster member, from its start to its exit or crash.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::disk::{DiskControls, NodeDisk};
use super::mutation::{EarlyConfirmingRoles, Mutation};
use super::network::{NetworkInterface, NodeIndex, get_address};
use crate::broker::{Core, Settings};
use crate::cluster::{Application, ClusterSettings, Member, PeerConnection};
use crate::memory::MemoryBudget;
use crate::model::{ClusterStatus, Result};
use crate::server::{Roles, Router};
use crate::simulation::client::create_settings;
use crate::simulation::disk_state::DiskState;
use crate::store::{Disk, MemberDirectory, load_clock};
use crate::threads::{Clock, ManualTimeSource, ThreadGroup};

/// The settings that all nodes share.
#[derive(Clone, Copy, Debug)]
pub struct ClusterOptions {
    pub node_count: usize,
    pub journal_bytes: u64,
    pub mutation: Option<Mutation>,
}

pub struct Process {
    pub disk: NodeDisk,
    pub time_source: Arc<ManualTimeSource>,
    roles: Arc<Roles>,
    state: Arc<Mutex<ProcessState>>,
}

#[derive(Default)]
struct ProcessState {
    /// `None` until the directory is locked.
    member: Option<Arc<Member>>,
    is_stopped: bool,
    exit_result: Option<Result<()>>,
}

impl Process {
    /// Starts `node` from `image`, with threads in `threads`. Its clock is `clock_offset` after the real one, and
    /// its disk blocks after `operation_limit` operations.
    pub fn start(
        node: NodeIndex,
        options: ClusterOptions,
        image: &DiskState,
        network: NetworkInterface,
        clock_offset: Duration,
        operation_limit: Option<usize>,
        threads: &ThreadGroup,
    ) -> Self {
        let node_disk = NodeDisk::new(image);
        node_disk.limit_operations(operation_limit);
        let disk: Arc<dyn Disk> = Arc::new(node_disk.clone());
        let time_source = Arc::new(ManualTimeSource::new());
        time_source.advance(clock_offset);
        let mut settings = Settings {
            time_source: Arc::clone(&time_source) as _,
            creates_guest: false,
            ..create_settings(node_disk.inner())
        };
        settings.store.journal_bytes = options.journal_bytes;
        let data_dir = &settings.store.data_dir;
        let clock = Clock::with_source(Arc::clone(&settings.time_source), load_clock(&disk, data_dir));
        let cluster_settings = ClusterSettings {
            address: get_address(node),
            peers: (0..options.node_count).map(get_address).collect(),
            directory: MemberDirectory::new(Arc::clone(&disk), data_dir),
            journal_bytes: options.journal_bytes,
            network: Arc::new(network.clone()),
            time_source: Arc::clone(&settings.time_source),
            clock: clock.clone(),
        };
        let memory_budget = MemoryBudget::new(settings.store.memory_limit_bytes);
        let roles = Arc::new(Roles {
            settings,
            disk,
            definitions: None,
            clock,
            memory_budget,
            router: Router::default(),
        });
        let application: Arc<dyn Application> = match options.mutation {
            Some(Mutation::SkipCommitWait) => Arc::new(EarlyConfirmingRoles(Arc::clone(&roles))),
            _ => Arc::clone(&roles) as _,
        };
        let state = Arc::<Mutex<ProcessState>>::default();
        let run = {
            let state = Arc::clone(&state);
            let threads = threads.clone();
            move || {
                let result = Member::open(cluster_settings, application)
                    .and_then(|member| run_member(&member, &network, &state, threads));
                state.lock().exit_result = Some(result);
            }
        };
        threads.spawn("member", run).unwrap();
        Self { disk: node_disk, time_source, roles, state }
    }

    pub fn get_member(&self) -> Option<Arc<Member>> {
        self.state.lock().member.clone()
    }

    pub fn get_status(&self) -> ClusterStatus {
        self.get_member().map(|member| member.get_status()).unwrap_or_default()
    }

    /// Returns the term and the broker, if this node considers itself the leader and serves clients.
    pub fn get_leadership(&self) -> Option<(u64, Arc<Core>)> {
        self.roles.router.get_core()?;
        let ClusterStatus { term, ready, leader, address, .. } = self.get_status();
        let core = self.roles.router.get_core()?;
        (ready && leader == Some(address) && self.get_status().term == term).then_some((term, core))
    }

    pub fn get_exit_result(&self) -> Option<Result<()>> {
        self.state.lock().exit_result.clone()
    }

    /// Makes its threads exit. It commits nothing after this call.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        if let Some(member) = &state.member {
            member.stop();
        }
        self.disk.with_controls(|controls| *controls = DiskControls::default());
    }
}

fn run_member(
    member: &Arc<Member>,
    network: &NetworkInterface,
    state: &Mutex<ProcessState>,
    threads: ThreadGroup,
) -> Result<()> {
    let mut state = state.lock();
    if state.is_stopped {
        return Ok(());
    }
    state.member = Some(Arc::clone(member));
    drop(state);
    let server = Arc::clone(member);
    network.listen(Arc::new(move |mut connection: Box<dyn PeerConnection>| {
        let member = Arc::clone(&server);
        // An error only ends the connection.
        let serve = move || {
            _ = connection
                .receive_request()
                .and_then(|request| member.serve_request(request, &mut *connection))
        };
        threads.spawn("peer", serve).unwrap();
    }));
    member.run()
}
