//! Copies the leader's data to a node that is new, or too far behind for the journal. The receiver asks for it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::consensus::{Exit, create_deposed_error};
use super::membership::Membership;
use super::network::{Closer, PeerConnection};
use super::node::RaftNode;
use super::protocol::{Refusal, RefusalKind, Reply, Request, SnapshotRequest};
use super::settings::ClusterSettings;
use crate::model::{Error, Result};
use crate::store::{CommitNumber, StagedSnapshot, verify_segments};

/// How long the leader tries to add a learner.
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);
const JOIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long the sender may be silent, such as while it waits for a checkpoint.
const PART_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(super) struct ReceivedSnapshot {
    pub cluster_id: u64,
    pub membership: Membership,
    pub staged: StagedSnapshot,
}

/// Requests snapshots, one at a time.
#[derive(Default)]
pub(super) struct SnapshotReceiver {
    /// Closes the connection of the current request.
    closer: Mutex<Option<Closer>>,
}

impl SnapshotReceiver {
    /// Asks the node at `address` for a snapshot, and stores and verifies it. `on_accepted` is called before the
    /// data arrives, and returns whether to continue.
    pub fn receive(
        &self,
        settings: &ClusterSettings,
        address: &str,
        request: SnapshotRequest,
        on_accepted: &dyn Fn() -> bool,
    ) -> Result<Result<ReceivedSnapshot, Refusal>> {
        let mut connection = settings.network.connect(address)?;
        *self.closer.lock() = Some(connection.create_closer());
        let result =
            connection.call(Request::Snapshot(request), 2 * JOIN_TIMEOUT).and_then(|reply| match reply {
                Reply { refusal: None, membership: Some(membership), cluster_id, .. } if on_accepted() => {
                    let staged = store_parts(settings, &mut *connection, CommitNumber(membership.index));
                    let staged = staged.inspect_err(|_| _ = settings.directory.discard_snapshot())?;
                    Ok(Ok(ReceivedSnapshot { cluster_id, membership, staged }))
                }
                reply => {
                    reply.refusal.map(Err).ok_or_else(|| Error::Closed("the snapshot was cancelled".into()))
                }
            });
        *self.closer.lock() = None;
        result
    }

    /// Ends the current request.
    pub fn cancel(&self) {
        if let Some(close) = self.closer.lock().take() {
            close();
        }
    }

    /// Whenever `node` needs a snapshot, requests one from its leader. Once it has one, it ends `node` and
    /// returns it. Returns `None` if `node` ends for another reason.
    pub fn receive_when_needed(&self, node: &RaftNode) -> Option<ReceivedSnapshot> {
        while node.wait_until_snapshot_needed() {
            let (leader_address, request) = node.update(|consensus| {
                let file = &consensus.file;
                let request = SnapshotRequest {
                    cluster_id: file.cluster_id,
                    node_id: file.node_id,
                    join_address: None,
                };
                (consensus.get_leader_address().map(str::to_owned), request)
            });
            if let Some(address) = leader_address {
                log::info!("this node is too far behind; requesting a snapshot from {address}");
                let result = self.receive(&node.settings, &address, request, &|| !node.sleeper.is_stopped());
                match result.and_then(|reply| reply.map_err(|refusal| Error::Io(refusal.reason))) {
                    Ok(snapshot) => {
                        node.request_exit(Exit::SnapshotReceived);
                        return Some(snapshot);
                    }
                    Err(error) => log::warn!("cannot receive a snapshot from {address}: {error}"),
                }
            }
            node.sleeper.sleep(RETRY_DELAY);
            // The leader repeats its notice if that is still necessary.
            node.update(|consensus| consensus.needs_snapshot = false);
        }
        None
    }
}

/// Receives and verifies the parts, and tells the sender the result.
fn store_parts(
    settings: &ClusterSettings,
    connection: &mut (dyn PeerConnection + 'static),
    known_commit: CommitNumber,
) -> Result<StagedSnapshot> {
    let mut receiver = settings.directory.begin_snapshot()?;
    while !receiver.is_complete() {
        receiver.write_part(connection.receive(Some(PART_TIMEOUT))?)?;
    }
    let result = settings.directory.verify_snapshot(known_commit);
    let verdict = match &result {
        Err(Error::Damaged(reason)) => Refusal::new(RefusalKind::Corrupt, reason).into(),
        Err(error) => Reply::refuse(error),
        Ok(_) => Reply::default(),
    };
    // The snapshot is usable even if its sender is gone.
    let _ = connection.send(&verdict);
    result
}

/// Serves a request for a snapshot. Blocks until the receiver has verified it.
pub(super) fn send_snapshot(
    node: &Arc<RaftNode>,
    request: &SnapshotRequest,
    connection: &mut (dyn PeerConnection + 'static),
) -> Result<()> {
    let admitted = admit_receiver(node, request)
        .and_then(|reply| Ok((reply, node.get_store().ok_or_else(create_deposed_error)?)));
    let (reply, store) = match admitted {
        Ok(admitted) => admitted,
        Err(error) => {
            let kind =
                if matches!(error, Error::Invalid(_)) { RefusalKind::JoinDenied } else { RefusalKind::Other };
            let leader_address = node.update(|consensus| consensus.get_leader_address().map(str::to_owned));
            return connection.send(&Reply::from(Refusal { leader_address, ..Refusal::new(kind, error) }));
        }
    };
    connection.send(&reply)?;
    let started_at = node.sleeper.now();
    let mut is_first_part = true;
    let streamed = store.stream_backup(|part| {
        // The backup's journal might start after a later change, which the receiver would then never apply.
        if std::mem::take(&mut is_first_part)
            && node.update(|consensus| reply.membership.as_ref() != Some(&consensus.file.membership))
        {
            return Err(Error::Closed("the membership has changed".into()));
        }
        connection.send(&part)
    });
    // The verification reads what was sent. Without a timeout, a frozen receiver would pin the journal until the
    // disk is full.
    let verdict_timeout = PART_TIMEOUT + (node.sleeper.now() - started_at);
    let result = streamed.and_then(|pin| match connection.receive::<Reply>(Some(verdict_timeout))?.refusal {
        None => {
            node.hold_snapshot_pin(request.node_id, pin);
            Ok(())
        }
        Some(refusal) if refusal.kind() == RefusalKind::Corrupt => Err(Error::Damaged(refusal.reason)),
        Some(refusal) => Err(Error::Io(refusal.reason)),
    });
    // The receiver's disk may be the faulty one.
    if let Err(Error::Damaged(_)) = &result
        && node.get_store().is_some_and(|current| Arc::ptr_eq(&current, &store))
        && let Err(error) = verify_segments(&store).and_then(|()| node.verify_journal())
        && node.get_store().is_some_and(|current| Arc::ptr_eq(&current, &store))
    {
        node.report_read_error(&error);
    }
    result
}

/// Adds the receiver as a learner if it asks for that. Returns the reply that accepts its request.
fn admit_receiver(node: &RaftNode, request: &SnapshotRequest) -> Result<Reply> {
    let leadership = node.update(|consensus| {
        // A leader whose broker has not started yet may need this receiver to commit its first entry.
        let leadership = consensus.get_leadership().ok_or_else(create_deposed_error)?;
        if ![0, consensus.file.cluster_id].contains(&request.cluster_id) {
            return Err(Error::Invalid("it is a member of another cluster".into()));
        }
        match (consensus.file.membership.find(request.node_id), &request.join_address) {
            (Some(_), _) => {}
            (None, Some(address)) => consensus.request_join(request.node_id, address)?,
            (None, None) => return Err(Error::Invalid(format!("node {} is not a member", request.node_id))),
        }
        Ok(leadership)
    })?;
    let result = node.sleeper.poll_until(JOIN_TIMEOUT, JOIN_POLL_INTERVAL, || {
        node.update(|consensus| {
            let file = &consensus.file;
            if consensus.get_leadership() != Some(leadership) {
                return Some(Err(create_deposed_error()));
            }
            let is_admitted = file.membership.find(request.node_id).is_some()
                && file.membership.index <= consensus.stable_index;
            is_admitted.then(|| {
                Ok(Reply {
                    membership: Some(file.membership.clone()),
                    cluster_id: file.cluster_id,
                    ..Reply::default()
                })
            })
        })
    });
    result.unwrap_or_else(|| Err(Error::Timeout("adding a learner".into())))
}
