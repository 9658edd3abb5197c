//! A member's main loop: waiting for a cluster, joining it, running Raft, and rebuilding from a peer.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;

use super::{Member, Phase};
use crate::cluster::consensus::Exit;
use crate::cluster::formation::list_other_peers;
use crate::cluster::member_file::MemberFile;
use crate::cluster::membership::generate_id;
use crate::cluster::node::RaftNode;
use crate::cluster::protocol::{RefusalKind, SnapshotRequest};
use crate::cluster::snapshot::ReceivedSnapshot;
use crate::model::{Error, REMOVED_STATE, Result};

const JOIN_INTERVAL: Duration = Duration::from_millis(100);
/// The delay after a snapshot that was accepted and then failed.
const FAILED_JOIN_DELAY: Duration = Duration::from_secs(1);

impl Member {
    /// Blocks until [`Self::stop`] or a fatal error.
    pub fn run(&self) -> Result<()> {
        let result = self.run_until_stopped();
        self.sleeper.stop();
        result
    }

    fn run_until_stopped(&self) -> Result<()> {
        let directory = &self.settings.directory;
        let mut joining_id = generate_id();
        while !self.sleeper.is_stopped() {
            let formation_guard = self.formation.lock();
            let delay = match MemberFile::read(directory) {
                Ok(Some(file)) if !file.is_abandoned => {
                    drop(formation_guard);
                    self.run_node(file)?;
                    joining_id = generate_id();
                    continue;
                }
                Ok(None) if directory.has_data()? => {
                    self.set_phase(Phase::Free(
                        "holding data of its own: empty its data directory to let it join a cluster, \
                         or run `cluster init` on it while no peer is a member"
                            .into(),
                    ));
                    JOIN_INTERVAL
                }
                Ok(None) => self.try_join(
                    0,
                    joining_id,
                    Phase::Free,
                    "waiting for `cluster init`, or for a cluster to join",
                )?,
                Ok(Some(file)) => self.try_join(
                    file.cluster_id,
                    joining_id,
                    Phase::Taken,
                    "waiting to rebuild from a peer",
                )?,
                Err(Error::Damaged(_)) => self.try_join(
                    0,
                    joining_id,
                    Phase::Taken,
                    "waiting to rebuild from a peer, because cluster.member is corrupt",
                )?,
                Err(error) => return Err(error),
            };
            drop(formation_guard);
            self.sleeper.sleep(delay);
        }
        Ok(())
    }

    /// Asks the peers for a snapshot, and installs it. Returns the delay before the next step.
    fn try_join(
        &self,
        cluster_id: u64,
        node_id: u64,
        to_phase: fn(String) -> Phase,
        state: &str,
    ) -> Result<Duration> {
        let request =
            SnapshotRequest { cluster_id, node_id, join_address: Some(self.settings.address.clone()) };
        let mut last_refusal = None;
        for peer in list_other_peers(&self.settings) {
            let mut next_address = Some(peer.to_owned());
            // A follower names the leader, which may not be among the peers.
            for _ in 0..2 {
                let Some(address) = next_address.take().filter(|_| !self.sleeper.is_stopped()) else { break };
                let is_accepted = std::cell::Cell::new(false);
                let on_accepted = || {
                    self.set_phase(Phase::Taken(format!("receiving a snapshot from {address}")));
                    is_accepted.set(true);
                    !self.sleeper.is_stopped()
                };
                match self.snapshot_receiver.receive(&self.settings, &address, request.clone(), &on_accepted)
                {
                    Ok(Ok(ReceivedSnapshot { cluster_id, membership, .. })) => {
                        let file = MemberFile { cluster_id, node_id, membership, ..MemberFile::default() };
                        self.settings.directory.install_snapshot(&file.encode_to_vec())?;
                        return Ok(Duration::ZERO);
                    }
                    Ok(Err(refusal)) => {
                        if refusal.kind() == RefusalKind::JoinDenied {
                            last_refusal = Some(format!("{state} ({address} refuses: {})", refusal.reason));
                        }
                        next_address =
                            refusal.leader_address.filter(|leader_address| *leader_address != address);
                    }
                    Err(error) if is_accepted.get() => {
                        // The state is shown without a login, and the error may contain paths.
                        log::warn!("cannot receive a snapshot from {address}: {error}");
                        self.set_phase(Phase::Taken(
                            "retrying after a failed snapshot, whose cause is in its log".into(),
                        ));
                        return Ok(FAILED_JOIN_DELAY);
                    }
                    Err(error) => log::debug!("cannot ask {address} for a snapshot: {error}"),
                }
            }
        }
        self.set_phase(to_phase(last_refusal.unwrap_or_else(|| state.to_owned())));
        Ok(JOIN_INTERVAL)
    }

    /// Runs Raft and the application under the id in `file`, until the node exits.
    fn run_node(&self, file: MemberFile) -> Result<()> {
        let directory = &self.settings.directory;
        directory.discard_snapshot()?;
        if file.membership.find(file.node_id).is_none() {
            return self.wait_after_removal();
        }
        let application = Arc::clone(&self.application);
        let node = match RaftNode::start(
            &self.settings,
            file.clone(),
            Box::new(move |route| application.on_route_change(route)),
        ) {
            Err(Error::Damaged(reason)) => return self.abandon_id(&reason),
            result => result?,
        };
        self.set_phase(Phase::Running(Arc::clone(&node)));
        if self.sleeper.is_stopped() {
            node.request_exit(Exit::Stopped);
        }
        let (snapshot_sender, snapshots) = crossbeam_channel::bounded(1);
        let receiver = Arc::clone(&self.snapshot_receiver);
        node.spawn("snapshot", move |node| {
            // The channel has capacity, and its receiver outlives this thread.
            let _ = snapshot_sender.send(receiver.receive_when_needed(node));
            Ok(())
        });
        self.application.run(&node).unwrap_or_else(|error| node.fail(error));
        node.request_exit(Exit::Stopped);
        self.snapshot_receiver.cancel();
        let (exit, file) = node.join();
        self.set_phase(Phase::Taken("closing its data".into()));
        match (exit, snapshots.try_recv().ok().flatten()) {
            (Exit::Failed(error), _) => Err(error),
            (Exit::Rebuild(reason), _) => self.abandon_id(&reason),
            (Exit::Removed, _) => self.wait_after_removal(),
            (Exit::SnapshotReceived, Some(ReceivedSnapshot { membership, staged, .. })) => {
                // It may have caught up with another leader meanwhile, and must not drop what it acknowledged.
                if node.update(|consensus| consensus.has_entry(staged.committed.0, staged.committed_term)) {
                    return Ok(());
                }
                directory.install_snapshot(&MemberFile { membership, ..file }.encode_to_vec())
            }
            (Exit::SnapshotReceived | Exit::Stopped, _) => Ok(()),
        }
    }

    /// A node that may have forgotten a vote or an entry must never use its id again.
    fn abandon_id(&self, reason: &str) -> Result<()> {
        log::error!("this node must rebuild from a peer, and keeps its files until then: {reason}");
        let file = MemberFile::read(&self.settings.directory)?.unwrap_or_default();
        MemberFile { is_abandoned: true, ..file }.write(&self.settings.directory)
    }

    fn wait_after_removal(&self) -> Result<()> {
        self.set_phase(Phase::Taken(REMOVED_STATE.into()));
        while self.sleeper.sleep(Duration::from_secs(3600)) {}
        Ok(())
    }
}
