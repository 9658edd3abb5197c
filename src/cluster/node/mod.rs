//! Runs one [`Consensus`] with threads: for ticks, for the disk, for fetches, and for each link.
//!
//! Whichever thread has an event locks the state and handles it, so no hand-off lies between a proposal or a
//! peer's message and `raft`. No I/O is done under that lock.

mod disk;
mod links;
mod roles;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

pub(crate) use self::roles::FollowerEvent;
use super::consensus::{Consensus, Exit, Route, StoreCondition, TICK_MILLIS, decode_membership};
use super::link::PeerLink;
use super::member_file::{MemberFile, StartStamp};
use super::membership::generate_id;
use super::network::Closer;
use super::protocol::Lane;
use super::settings::ClusterSettings;
use super::sleeper::Sleeper;
use crate::model::{Error, Result};
use crate::store::{CommitNumber, JournalFiles, JournalPin, Store};
use crate::threads::ThreadGroup;

const TICK: Duration = Duration::from_millis(TICK_MILLIS);
/// The journal that is kept for a member that is behind, as a multiple of `journal_bytes`.
const RETENTION_FACTOR: u64 = 16;
/// How long the journal since a snapshot is kept for its receiver, whatever its size.
const SNAPSHOT_PIN_TICKS: u64 = 60_000 / TICK_MILLIS;

/// Called under the node's lock, so it must not block.
pub(super) type RouteListener = Box<dyn Fn(&Route) + Send + Sync>;

pub(crate) struct RaftNode {
    pub(super) settings: ClusterSettings,
    pub(super) sleeper: Arc<Sleeper>,
    files: Arc<JournalFiles>,
    threads: ThreadGroup,
    state: Mutex<NodeState>,
    /// Notified when the stable index or the view changes, and at each tick of a leader.
    progressed: Condvar,
    /// Notified when the term, the leader, the exit or the need for a snapshot changes.
    view_changed: Condvar,
    has_write: Condvar,
    has_fetch: Condvar,
    on_route_change: RouteListener,
    weak_self: Weak<Self>,
}

struct NodeState {
    consensus: Consensus,
    store: Option<Arc<Store>>,
    links: BTreeMap<u64, PeerLink>,
    /// The version of the peers that `links` reflects.
    links_version: Option<u64>,
    /// The current connection from each peer and lane, with a random id.
    incoming: BTreeMap<(u64, Lane), (u64, Closer)>,
    /// By the id of the snapshot's receiver, each with the tick at which it is dropped at the latest.
    snapshot_pins: BTreeMap<u64, (JournalPin, u64)>,
    view: View,
    stable_index: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct View {
    term: u64,
    leader_id: u64,
    needs_snapshot: bool,
    has_exited: bool,
}

impl RaftNode {
    /// Opens the journal, and starts taking part in the cluster that `file` describes.
    pub(super) fn start(
        settings: &ClusterSettings,
        mut file: MemberFile,
        on_route_change: RouteListener,
    ) -> Result<Arc<Self>> {
        let directory = &settings.directory;
        let (journal, frame_writer) =
            directory.open_journal(CommitNumber(file.membership.index), settings.journal_bytes)?;
        if let Some(entry) =
            journal.last_with_metadata.as_ref().filter(|entry| entry.commit.0 > file.membership.index)
        {
            file.membership = decode_membership(entry)?;
        }
        if journal.terms.get_last_term() > file.term {
            file.term = journal.terms.get_last_term();
            file.vote = raft::INVALID_ID;
        }
        let start = file.get_start(file.node_id);
        file.set_start(StartStamp { count: start.count + 1, nonce: generate_id(), ..start });
        file.write(directory)?;

        let files = Arc::clone(frame_writer.files());
        let consensus = Consensus::new(file, journal, files.get_first_commit().0, &settings.clock)?;
        let state = NodeState {
            stable_index: consensus.stable_index,
            consensus,
            store: None,
            links: BTreeMap::new(),
            links_version: None,
            incoming: BTreeMap::new(),
            snapshot_pins: BTreeMap::new(),
            view: View::default(),
        };
        let node = Arc::new_cyclic(|weak_self: &Weak<Self>| Self {
            settings: settings.clone(),
            sleeper: Sleeper::new(&settings.time_source),
            files,
            threads: ThreadGroup::new({
                let node = Weak::clone(weak_self);
                move |panic_message| _ = node.upgrade().map(|node| node.fail(Error::Closed(panic_message)))
            }),
            state: Mutex::new(state),
            progressed: Condvar::new(),
            view_changed: Condvar::new(),
            has_write: Condvar::new(),
            has_fetch: Condvar::new(),
            on_route_change,
            weak_self: Weak::clone(weak_self),
        });
        node.spawn("raft-tick", Self::run_ticks);
        node.spawn("raft-write", move |node| node.run_writes(frame_writer));
        node.spawn("raft-fetch", Self::run_fetches);
        Ok(node)
    }

    /// Runs `work` on a new thread, which [`Self::join`] joins. An error ends the node.
    pub(super) fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) {
        let node = Arc::clone(self);
        let result = self.threads.spawn(name, move || work(&node).unwrap_or_else(|error| node.fail(error)));
        result.unwrap_or_else(|error| self.fail(error));
    }

    /// Waits for the threads, after an exit was requested. Returns the exit and the final state of the file.
    pub(super) fn join(&self) -> (Exit, MemberFile) {
        self.threads.join_all();
        self.update(|consensus| (consensus.exit.clone().unwrap_or(Exit::Stopped), consensus.file.clone()))
    }

    /// Ends the node. After corruption it rebuilds from a peer, and any other error stops the broker.
    pub fn fail(&self, error: Error) {
        self.request_exit(match error {
            Error::Damaged(reason) => Exit::Rebuild(reason),
            _ => Exit::Failed(error),
        });
    }

    pub(super) fn request_exit(&self, exit: Exit) {
        self.update(|consensus| consensus.request_exit(exit));
    }

    /// Blocks until the node needs a snapshot. Returns `false` after an exit.
    pub(super) fn wait_until_snapshot_needed(&self) -> bool {
        let mut state = self.state.lock();
        self.view_changed
            .wait_while(&mut state, |state| !state.consensus.needs_snapshot && !state.view.has_exited);
        !state.view.has_exited
    }

    /// Keeps the journal that `pin` covers until a snapshot's receiver has caught up, or has had the time to.
    pub(super) fn hold_snapshot_pin(&self, receiver_id: u64, pin: JournalPin) {
        let mut state = self.state.lock();
        let deadline = state.consensus.tick + SNAPSHOT_PIN_TICKS;
        state.snapshot_pins.insert(receiver_id, (pin, deadline));
    }

    /// Calls `update` under the lock, and carries out the effects.
    pub(super) fn update<T>(&self, update: impl FnOnce(&mut Consensus) -> T) -> T {
        let mut state = self.state.lock();
        let result = update(&mut state.consensus);
        self.apply_effects(&mut state);
        result
    }

    fn apply_effects(&self, state: &mut NodeState) {
        if state.consensus.exit.is_none() {
            state.consensus.process_ready();
        }
        if let Err(error) = self.update_links(state) {
            state.consensus.request_exit(Exit::Failed(error));
        }
        let consensus = &mut state.consensus;
        for (peer_id, frame) in consensus.outbox.drain(..) {
            if let Some(link) = state.links.get(&peer_id) {
                link.send(frame);
            }
        }
        let view = View {
            term: consensus.file.term,
            leader_id: consensus.get_leader_id(),
            needs_snapshot: consensus.needs_snapshot,
            has_exited: consensus.exit.is_some(),
        };
        if consensus.has_pending_write() || view.has_exited {
            self.has_write.notify_one();
        }
        if !consensus.storage().fetches.borrow().is_empty() || view.has_exited {
            self.has_fetch.notify_one();
        }
        let previous_index = std::mem::replace(&mut state.stable_index, consensus.stable_index);
        let previous_view = std::mem::replace(&mut state.view, view);
        if view != previous_view || state.stable_index != previous_index {
            self.progressed.notify_all();
        }
        if view != previous_view {
            self.view_changed.notify_all();
            (self.on_route_change)(&consensus.get_route());
        }
        if view.has_exited {
            self.sleeper.stop();
        }
    }

    fn run_ticks(&self) -> Result<()> {
        let mut last_tick_at = self.sleeper.now();
        while self.sleeper.sleep(TICK) {
            let now = self.sleeper.now();
            let elapsed = now - std::mem::replace(&mut last_tick_at, now);
            self.run_tick((elapsed.as_millis() / TICK.as_millis()) as u64);
        }
        Ok(())
    }

    fn run_tick(&self, elapsed_ticks: u64) {
        let store = self.get_store();
        let condition = StoreCondition {
            is_open: store.is_some(),
            is_disk_low: store.as_ref().is_some_and(|store| store.flow_control.has_disk_alarm()),
            is_corrupt: store.as_ref().is_some_and(|store| store.get_corruption().is_some()),
            first_stored_index: self.files.get_first_commit().0,
        };
        let mut guard = self.state.lock();
        let state = &mut *guard;
        state.consensus.handle_tick(elapsed_ticks, condition);
        self.apply_effects(state);
        let consensus = &state.consensus;
        for (peer_id, link) in &mut state.links {
            link.handle_tick(consensus.is_reachable(*peer_id));
        }
        state.snapshot_pins.retain(|id, (_, deadline)| {
            consensus.tick < *deadline && !consensus.is_caught_up(*id) && !condition.is_disk_low
        });
        if consensus.get_leadership().is_some() {
            // A proposal may be waiting for a transfer that has timed out.
            self.progressed.notify_all();
        }
        let retained_from = CommitNumber(consensus.retained_from);
        let needs_entry = consensus.needs_entry();
        let depends_on_low_disk = consensus.depends_on_low_disk();
        drop(guard);

        let max_bytes =
            if condition.is_disk_low { 0 } else { RETENTION_FACTOR * self.settings.journal_bytes };
        let can_release = self.files.set_retention(retained_from, max_bytes);
        let Some(store) = store else { return };
        store.flow_control.set_peer_disk_alarm(depends_on_low_disk);
        if can_release {
            store.schedule_journal_release();
        }
        if needs_entry {
            store.journal.request_barrier();
        }
    }
}
