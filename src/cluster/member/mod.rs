//! A node that has cluster settings, and the requests that it serves whether or not it has joined a cluster.

mod lifecycle;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::consensus::{Consensus, Exit, Route, create_deposed_error};
use super::formation::{check_peers_are_free, request_resources, wait_for_voters};
use super::member_file::MemberFile;
use super::membership::{MemberInfo, Membership, generate_id};
use super::network::PeerConnection;
use super::node::RaftNode;
use super::protocol::{Reply, Request, StatusReport};
use super::settings::ClusterSettings;
use super::sleeper::Sleeper;
use super::snapshot::{SnapshotReceiver, send_snapshot};
use crate::model::{ClusterStatus, Error, NodeResources, Result};
use crate::store::{CommitNumber, DirectoryLock, Store};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The broker that a member runs.
pub(crate) trait Application: Send + Sync {
    /// Opens the directory as a standalone broker would, creating its data if there is none, and closes it.
    fn initialize_data(&self) -> Result<()>;
    /// Applies the journal as a follower and serves clients as the leader, until `node` exits.
    fn run(&self, node: &Arc<RaftNode>) -> Result<()>;
    /// Must not block.
    fn on_route_change(&self, route: &Route);
}

pub(crate) struct Member {
    settings: ClusterSettings,
    application: Arc<dyn Application>,
    instance_id: u64,
    sleeper: Arc<Sleeper>,
    snapshot_receiver: Arc<SnapshotReceiver>,
    /// Held while the node joins or forms a cluster. The directory's lock is `None` once it has stopped.
    formation: Mutex<Option<DirectoryLock>>,
    phase: Mutex<Phase>,
}

#[derive(Clone)]
enum Phase {
    /// It belongs to no cluster. The text says what it is doing.
    Free(String),
    /// It belongs to a cluster or is about to, but does not take part in Raft.
    Taken(String),
    Running(Arc<RaftNode>),
}

impl Member {
    /// Locks the data directory. Call [`Self::run`] next.
    pub fn open(settings: ClusterSettings, application: Arc<dyn Application>) -> Result<Arc<Self>> {
        let directory_lock = settings.directory.lock()?;
        let phase = match MemberFile::read(&settings.directory) {
            Ok(None) => Phase::Free("starting".into()),
            Ok(Some(file)) if !file.is_abandoned => {
                let own = file.membership.find(file.node_id).filter(|own| own.address != settings.address);
                if let Some(MemberInfo { address, .. }) = own {
                    return Err(Error::Config(format!(
                        "this node's address in its cluster is {address}, not {}; set cluster_advertise to it, or \
                         remove that member and start with an empty data directory",
                        settings.address
                    )));
                }
                Phase::Taken("starting".into())
            }
            _ => Phase::Taken("starting".into()),
        };
        Ok(Arc::new(Self {
            sleeper: Sleeper::new(&settings.time_source),
            settings,
            application,
            instance_id: generate_id(),
            snapshot_receiver: Arc::default(),
            formation: Mutex::new(Some(directory_lock)),
            phase: Mutex::new(phase),
        }))
    }

    /// [`Self::run`] must not be running.
    pub fn unlock_directory(&self) {
        *self.formation.lock() = None;
    }

    fn set_phase(&self, phase: Phase) {
        let previous = std::mem::replace(&mut *self.phase.lock(), phase.clone());
        if let Phase::Free(state) | Phase::Taken(state) = &phase
            && !self.sleeper.is_stopped()
            && !matches!(&previous, Phase::Free(previous) | Phase::Taken(previous) if previous == state)
        {
            log::info!("this node is {state}");
        }
    }

    fn get_node(&self) -> Result<Arc<RaftNode>> {
        match &*self.phase.lock() {
            Phase::Running(node) => Ok(Arc::clone(node)),
            Phase::Free(state) | Phase::Taken(state) => Err(Error::Io(format!("the node is {state}"))),
        }
    }

    /// Whether the node belongs to no cluster, and is not about to.
    pub fn is_free(&self) -> bool {
        matches!(*self.phase.lock(), Phase::Free(_))
    }

    /// Returns the store, unless the node is not a member or is changing its role.
    pub fn get_store(&self) -> Option<Arc<Store>> {
        self.get_node().ok()?.get_store()
    }

    pub fn get_status(&self) -> ClusterStatus {
        let address = self.settings.address.clone();
        let phase = self.phase.lock().clone();
        match phase {
            Phase::Running(node) => node.update(|consensus| consensus.get_status(&address)),
            Phase::Free(state) | Phase::Taken(state) => {
                ClusterStatus { address, state, ..ClusterStatus::default() }
            }
        }
    }

    /// Asks the member at `address` for its resource usage. Blocks.
    pub fn fetch_resources(&self, address: &str) -> Result<NodeResources> {
        request_resources(&*self.settings.network, address)
    }

    /// Makes this node's data the data of a new cluster. Blocks until every peer is a voter, or `timeout` elapses.
    pub fn initialize(&self, timeout: Duration) -> Result<()> {
        let refuse = || Error::Invalid(format!("{} is already a member of a cluster", self.settings.address));
        // Also before the lock, which is held while a snapshot arrives.
        if !self.is_free() {
            return Err(refuse());
        }
        let mut directory_lock = self.formation.lock();
        let previous_phase = self.phase.lock().clone();
        if !matches!(previous_phase, Phase::Free(_)) || directory_lock.is_none() {
            return Err(refuse());
        }
        self.set_phase(Phase::Taken("forming a cluster".into()));
        let result = check_peers_are_free(&self.settings, self.instance_id)
            .and_then(|()| self.create_cluster(&mut directory_lock));
        result.inspect_err(|_| self.set_phase(previous_phase))?;
        drop(directory_lock);
        wait_for_voters(&self.settings, &self.sleeper, timeout, || self.get_status())
    }

    fn create_cluster(&self, directory_lock: &mut Option<DirectoryLock>) -> Result<()> {
        let directory = &self.settings.directory;
        *directory_lock = None;
        let result = self.application.initialize_data();
        *directory_lock = Some(directory.lock().inspect_err(|_| self.sleeper.stop())?);
        result?;
        let (journal, _) = directory.open_journal(CommitNumber::default(), self.settings.journal_bytes)?;
        let node_id = generate_id();
        let members =
            vec![MemberInfo { id: node_id, address: self.settings.address.clone(), is_voter: true }];
        // The index supersedes the members of a cluster whose data this once was.
        let membership =
            Membership { index: journal.committed.0 + journal.uncommitted.len() as u64, members };
        MemberFile { cluster_id: generate_id(), node_id, membership, ..MemberFile::default() }
            .write(directory)
    }

    /// Starts to hand this node's leadership to the voter at `address`, or to the best one.
    pub fn transfer_leadership(&self, address: Option<&str>) -> Result<()> {
        self.get_node()?.update(|consensus| consensus.start_transfer(address))
    }

    /// Removes the member at `address`, which must not be this node, the leader. Blocks until that is committed.
    pub fn remove_member(&self, address: &str) -> Result<()> {
        let node = self.get_node()?;
        let store = node.get_store().ok_or_else(create_deposed_error)?;
        let leadership =
            node.update(|consensus| consensus.get_serving_leadership()).ok_or_else(create_deposed_error)?;
        // Otherwise an isolated leader would keep the change in its journal, and might commit it much later.
        store.journal.wait_until_synced(store.journal.request_barrier().unwrap_or_default())?;
        let id = node.update(|consensus| consensus.request_removal(address))?;
        let result = node.sleeper.poll_until(REMOVAL_TIMEOUT, POLL_INTERVAL, || {
            node.update(|consensus| match consensus.file.membership.find(id) {
                None => Some(Ok(())),
                Some(_) => {
                    (consensus.get_leadership() != Some(leadership)).then(|| Err(create_deposed_error()))
                }
            })
        });
        result.unwrap_or_else(|| Err(Error::Timeout(format!("removing the member at {address}"))))
    }

    /// Serves a `request` from a node or a command that knows the secret. Blocks until its connection ends.
    pub fn serve_request(
        &self,
        request: Request,
        connection: &mut (dyn PeerConnection + 'static),
    ) -> Result<()> {
        let create_status_reply = || Reply {
            status: Some(StatusReport::new(self.get_status(), self.instance_id, !self.is_free())),
            ..Reply::default()
        };
        let reply = match (request, self.get_node()) {
            (Request::Status(()), _) => create_status_reply(),
            (Request::Init(timeout_millis), _) => self
                .initialize(Duration::from_millis(timeout_millis))
                .map_or_else(Reply::refuse, |()| create_status_reply()),
            (Request::Link(request), Ok(node)) => return node.serve_link(&request, connection),
            (Request::Snapshot(request), Ok(node)) => {
                return send_snapshot(&node, &request, connection).inspect_err(|error| {
                    log::warn!("cannot send a snapshot to node {}: {error}", request.node_id)
                });
            }
            (Request::Proxy(_) | Request::Resources(()), Ok(_)) => Reply::refuse(create_deposed_error()),
            (_, Err(error)) => Reply::refuse(error),
        };
        connection.send(&reply)
    }

    /// Keeps this node from leading. If it does lead, blocks until a successor has taken over, if there is one.
    pub fn hand_over(&self) {
        let Ok(node) = self.get_node() else { return };
        let is_transferring = node.update(|consensus| {
            consensus.is_stopping = true;
            consensus.start_transfer(None).is_ok()
        });
        if is_transferring {
            let is_finished = |consensus: &mut Consensus| {
                matches!(consensus.get_route(), Route::Remote { .. }) || !consensus.has_successor()
            };
            node.sleeper
                .poll_until(HANDOVER_TIMEOUT, POLL_INTERVAL, || node.update(is_finished).then_some(()));
        }
    }

    /// Makes [`Self::run`] return.
    pub fn stop(&self) {
        self.sleeper.stop();
        if let Ok(node) = self.get_node() {
            node.request_exit(Exit::Stopped);
        }
        self.snapshot_receiver.cancel();
    }
}
