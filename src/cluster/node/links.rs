//! Connects the node to its peers: it serves their links, and starts and stops its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{NodeState, RaftNode};
use crate::cluster::consensus::Exit;
use crate::cluster::link::{LinkOwner, PeerLink};
use crate::cluster::membership::generate_id;
use crate::cluster::network::PeerConnection;
use crate::cluster::protocol::{Lane, LinkRequest, Refusal, RefusalKind, Reply};
use crate::model::Result;

impl RaftNode {
    /// Handles a peer's frames until its connection ends.
    pub(in crate::cluster) fn serve_link(
        &self,
        request: &LinkRequest,
        connection: &mut (dyn PeerConnection + 'static),
    ) -> Result<()> {
        let peer_id = request.start.node_id;
        let key = (peer_id, request.lane());
        let connection_id = generate_id();
        let mut state = self.state.lock();
        let has_restarted = state.consensus.file.get_start(peer_id) != request.start;
        let checked = state.consensus.handle_link_request(request);
        if checked.is_ok() {
            if let Some((_, close)) = state.incoming.insert(key, (connection_id, connection.create_closer()))
            {
                close();
            }
            if let Some(link) = state.links.get(&peer_id).filter(|_| has_restarted) {
                link.handle_peer_restart(request.start);
            }
        }
        self.apply_effects(&mut state);
        let start = Some(state.consensus.file.get_start(state.consensus.file.node_id));
        drop(state);
        if let Err(refusal) = checked {
            return connection.send(&Reply::from(refusal));
        }
        let mut receive_frames = || -> Result<()> {
            connection.send(&Reply { start, ..Reply::default() })?;
            loop {
                let frame = connection.receive(None)?;
                self.update(|consensus| consensus.handle_frame(peer_id, frame));
            }
        };
        let result = receive_frames();
        let mut state = self.state.lock();
        if state.incoming.get(&key).is_some_and(|(id, _)| *id == connection_id) {
            state.incoming.remove(&key);
            if key.1 == Lane::Control {
                state.consensus.handle_disconnect(peer_id);
            }
        }
        result
    }

    /// Starts and stops links as members come and go. After an exit there are none.
    pub(super) fn update_links(&self, state: &mut NodeState) -> Result<()> {
        let version = state.consensus.peers_version;
        let has_exited = state.consensus.exit.is_some();
        if state.links_version.replace(version) == Some(version) && !has_exited {
            return Ok(());
        }
        let peers = BTreeMap::from_iter(state.consensus.list_peers());
        let is_former = |id: u64| has_exited || !peers.contains_key(&id);
        state.links.retain(|id, _| !is_former(*id));
        for (_, (_, close)) in state.incoming.extract_if(.., |(id, _), _| is_former(*id)) {
            close();
        }
        let Some(owner) = self.weak_self.upgrade().filter(|_| !has_exited) else { return Ok(()) };
        let owner: Arc<dyn LinkOwner> = owner;
        for (id, address) in peers {
            if let std::collections::btree_map::Entry::Vacant(entry) = state.links.entry(id) {
                entry.insert(PeerLink::start(id, address, &owner, &self.settings.network, &self.threads)?);
            }
        }
        Ok(())
    }
}

impl LinkOwner for RaftNode {
    fn create_link_request(&self, peer_id: u64, lane: Lane) -> LinkRequest {
        let file = &self.state.lock().consensus.file;
        LinkRequest {
            cluster_id: file.cluster_id,
            start: file.get_start(file.node_id),
            sender_address: self.settings.address.clone(),
            receiver_id: peer_id,
            membership_index: file.membership.index,
            lane: lane.into(),
        }
    }

    fn on_unreachable(&self, peer_id: u64) {
        self.update(|consensus| consensus.handle_unreachable(peer_id));
    }

    fn on_refused(&self, refusal: &Refusal) {
        match refusal.kind() {
            RefusalKind::Outdated => self.request_exit(Exit::Rebuild(refusal.reason.clone())),
            RefusalKind::Removed => self.request_exit(Exit::Removed),
            RefusalKind::Other | RefusalKind::Corrupt | RefusalKind::JoinDenied => {}
        }
    }
}
