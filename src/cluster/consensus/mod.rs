//! One member's Raft state, without threads or I/O.
//!
//! The caller passes events to the `handle_*` methods, calls [`Consensus::process_ready`], and then carries out
//! the effects: it sends `outbox`, writes what [`Consensus::start_write`] returns, and serves the fetches.

mod leader;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::mem;

use prost::Message as _;
use raft::prelude::{Entry, HardState, Message, MessageType};
use raft::{Config, INVALID_ID, RaftState, RawNode, StateRole};

use self::leader::LeaderState;
pub(crate) use self::leader::Leadership;
pub(super) use self::leader::{Proposal, create_deposed_error};
use super::log_storage::LogStorage;
use super::member_file::{MemberFile, StartStamp};
use super::membership::Membership;
use super::peer_table::PeerTable;
use super::protocol::{
    LinkFrame, LinkRequest, PeerReport, RaftMessage, Refusal, RefusalKind, to_journal_entry, to_raft_entry,
};
use super::write_queue::{Write, WriteQueue};
use crate::model::{ClusterStatus, Error, Result};
use crate::store::{CommitNumber, JournalEntry, MemberJournal};
use crate::threads::{Clock, Timestamp};

pub(super) const TICK_MILLIS: u64 = 20;
const HEARTBEAT_TICKS: usize = 3;
const REPORT_TICKS: u64 = 5;
/// A follower campaigns after a random number of ticks in this range without a message from the leader.
pub(super) const ELECTION_TICKS: std::ops::Range<usize> = 30..50;
/// The delay between the campaigns of followers that have seen the leader's connection close.
const CAMPAIGN_STAGGER_TICKS: usize = 3;
/// A write that takes this many ticks has stalled.
const STALL_TICKS: u64 = 40;
/// A follower is ready if it has applied what the leader had committed this many ticks ago.
const CAUGHT_UP_TICKS: u64 = 100;
/// The size of a message with several entries, and the number of such messages that a follower may not have
/// acknowledged.
pub(super) const MAX_APPEND_BYTES: u64 = 1024 * 1024;
const MAX_INFLIGHT_APPENDS: usize = 32;
/// The memory for entries that are on disk, but that a slow member or the own store still needs.
const MAX_CACHE_BYTES: usize = 16 * 1024 * 1024;
/// A follower ignores further entries while this many bytes wait for its disk.
const MAX_UNWRITTEN_BYTES: usize = 16 * 1024 * 1024;

/// Where clients are served.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Route {
    #[default]
    NoLeader,
    /// This node is the leader, though its broker may still be starting.
    Local,
    Remote {
        address: String,
        term: u64,
    },
}

/// Why the node cannot continue as it is.
#[derive(Clone)]
pub(super) enum Exit {
    Stopped,
    Failed(Error),
    /// It must give up its id, and rebuild from a peer, for this reason.
    Rebuild(String),
    /// A snapshot is ready to replace its data.
    SnapshotReceived,
    Removed,
}

/// The state of the node's store, which each tick passes in.
#[derive(Clone, Copy, Default)]
pub(super) struct StoreCondition {
    pub is_open: bool,
    pub is_disk_low: bool,
    pub is_corrupt: bool,
    pub first_stored_index: u64,
}

pub(super) struct Consensus {
    raft: RawNode<LogStorage>,
    pub file: MemberFile,
    /// The term and the membership's index in the file on disk.
    saved_term: u64,
    saved_membership_index: u64,
    writes: WriteQueue,
    peers: PeerTable,
    /// Nodes that joined in entries that this one lacks, each with its address and its membership's index. One of
    /// them may be the leader, or need this node's vote.
    unlisted_peers: BTreeMap<u64, (String, u64)>,
    /// Increases whenever [`Self::list_peers`] may have changed.
    pub peers_version: u64,
    leader: Option<LeaderState>,
    store: StoreCondition,
    clock: Clock,
    has_leader_time: bool,
    pub tick: u64,
    /// The last entry that the store may reflect: committed, on this node's disk, and before any membership
    /// change that the file on disk lacks.
    pub stable_index: u64,
    /// The last entry that a follower's store reflects.
    pub applied_index: u64,
    /// The first entry that some member still needs.
    pub retained_from: u64,
    /// A commit index that the leader reported, and when. It is replaced once it is applied.
    catch_up_target: Option<(u64, u64)>,
    /// The tick of the last target that was reached.
    caught_up_at: Option<u64>,
    /// The tick since which this node is a corrupt follower that the others can replace.
    replaceable_since: Option<u64>,
    /// Whether the node is about to stop, and so must not lead.
    pub is_stopping: bool,
    /// Whether the leader no longer has the entries that this node lacks.
    pub needs_snapshot: bool,
    pub exit: Option<Exit>,
    pub outbox: Vec<(u64, LinkFrame)>,
}

impl Consensus {
    /// `file` must be on disk, and include every membership change in the committed part of `journal`.
    pub fn new(
        file: MemberFile,
        journal: MemberJournal,
        first_stored_index: u64,
        clock: &Clock,
    ) -> Result<Self> {
        let committed = journal.committed.0;
        let hard_state =
            HardState { term: file.term, vote: file.vote, commit: committed, ..HardState::default() };
        let initial_state = RaftState::new(hard_state, file.membership.to_conf_state());
        let mut storage = LogStorage::new(initial_state, journal.terms, first_stored_index);
        for entry in journal.uncommitted {
            storage.append(to_raft_entry(entry));
        }
        let config = Config {
            id: file.node_id,
            applied: committed,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: ELECTION_TICKS.start,
            max_election_tick: ELECTION_TICKS.end,
            check_quorum: true,
            pre_vote: true,
            max_size_per_msg: MAX_APPEND_BYTES,
            max_inflight_msgs: MAX_INFLIGHT_APPENDS,
            // The next entry or heartbeat carries the commit index.
            skip_bcast_commit: true,
            ..Config::default()
        };
        let raft = RawNode::new(&config, storage, &slog::Logger::root(slog::Discard, slog::o!()))
            .map_err(|error| Error::Damaged(format!("the member file is invalid: {error}")))?;
        Ok(Self {
            raft,
            saved_term: file.term,
            saved_membership_index: file.membership.index,
            file,
            writes: WriteQueue::default(),
            peers: PeerTable::default(),
            unlisted_peers: BTreeMap::new(),
            peers_version: 0,
            leader: None,
            store: StoreCondition::default(),
            clock: clock.clone(),
            has_leader_time: false,
            tick: 0,
            stable_index: committed,
            applied_index: 0,
            retained_from: first_stored_index,
            catch_up_target: None,
            caught_up_at: None,
            replaceable_since: None,
            is_stopping: false,
            needs_snapshot: false,
            exit: None,
            outbox: Vec::new(),
        })
    }

    pub fn storage(&self) -> &LogStorage {
        self.raft.store()
    }

    pub fn request_exit(&mut self, exit: Exit) {
        self.exit.get_or_insert(exit);
    }

    /// Returns `INVALID_ID` if there is none.
    pub fn get_leader_id(&self) -> u64 {
        if self.exit.is_some() { INVALID_ID } else { self.raft.raft.leader_id }
    }

    pub fn get_leader_address(&self) -> Option<&str> {
        let leader_id = self.get_leader_id();
        let listed_address = self.file.membership.find(leader_id).map(|member| member.address.as_str());
        listed_address.or_else(|| Some(&self.unlisted_peers.get(&leader_id)?.0))
    }

    /// Returns the id and the address of each node that this one needs a link to.
    pub fn list_peers(&self) -> impl Iterator<Item = (u64, &str)> {
        let members = self.file.membership.members.iter().map(|member| (member.id, member.address.as_str()));
        let unlisted = self.unlisted_peers.iter().map(|(id, (address, _))| (*id, address.as_str()));
        members.filter(|(id, _)| *id != self.file.node_id).chain(unlisted)
    }

    pub fn get_route(&self) -> Route {
        match self.get_leader_address() {
            Some(_) if self.leader.is_some() => Route::Local,
            Some(address) => Route::Remote { address: address.to_owned(), term: self.file.term },
            None => Route::NoLeader,
        }
    }

    pub fn is_reachable(&self, id: u64) -> bool {
        self.peers.get_report(id, self.tick).is_some()
    }

    /// Whether the log has the entry at `index` with `term`, or has committed past it.
    pub fn has_entry(&self, index: u64, term: u64) -> bool {
        let log = &self.raft.raft.raft_log;
        index <= log.committed || index <= log.last_index() && log.match_term(index, term)
    }

    pub fn get_status(&self, address: &str) -> ClusterStatus {
        let is_voter = self.file.membership.list_voters().any(|id| id == self.file.node_id);
        let is_caught_up = self.caught_up_at.is_some_and(|tick| self.tick - tick <= CAUGHT_UP_TICKS);
        let (state, ready) = match self.get_route() {
            Route::NoLeader => ("waiting for a majority to elect a leader", false),
            Route::Local if self.get_serving_leadership().is_some() => ("leading", true),
            Route::Local => ("starting to lead", false),
            Route::Remote { .. } if self.needs_snapshot => ("receiving a snapshot from the leader", false),
            Route::Remote { .. } if is_voter && is_caught_up && self.store.is_open => {
                ("following the leader", true)
            }
            Route::Remote { .. } => ("catching up with the leader", false),
        };
        ClusterStatus {
            address: address.to_owned(),
            state: state.into(),
            ready: ready && !self.is_stopping,
            leader: self.get_leader_address().map(str::to_owned),
            term: self.file.term,
            members: self.peers.describe_members(&self.file.membership, self.tick),
        }
    }

    /// Checks a peer's request for a link, and remembers its start.
    pub fn handle_link_request(&mut self, request: &LinkRequest) -> Result<(), Refusal> {
        let LinkRequest { cluster_id, start, receiver_id, membership_index, .. } = *request;
        let membership = &self.file.membership;
        if cluster_id != self.file.cluster_id {
            return Err(Refusal::new(RefusalKind::Other, "it is a member of another cluster"));
        }
        if membership.find(start.node_id).is_none() && membership.index > membership_index {
            let is_replaced =
                membership.members.iter().any(|member| member.address == request.sender_address);
            return Err(if is_replaced {
                Refusal::new(RefusalKind::Outdated, "another member has replaced this one")
            } else {
                Refusal::new(RefusalKind::Removed, "it is no longer a member")
            });
        }
        if receiver_id != self.file.node_id {
            return Err(Refusal::new(
                RefusalKind::Other,
                format!("its id is {}, not {receiver_id}", self.file.node_id),
            ));
        }
        let StartStamp { count, nonce, .. } = self.file.get_start(start.node_id);
        if start.count < count || start.count == count && start.nonce != nonce {
            return Err(Refusal::new(RefusalKind::Outdated, "the data directory is an old copy"));
        }
        if membership.find(start.node_id).is_none() {
            self.unlisted_peers.insert(start.node_id, (request.sender_address.clone(), membership_index));
            self.peers_version += 1;
        }
        if start.count > count {
            self.file.set_start(start);
            self.writes.set_member_file(&self.file);
        }
        Ok(())
    }

    pub fn handle_frame(&mut self, from: u64, frame: LinkFrame) {
        if let Some(report) = frame.report {
            self.handle_report(from, report);
        }
        if let Some(message) = frame.raft.and_then(|message| message.into_raft(from, self.file.node_id)) {
            self.handle_message(message);
        }
    }

    fn handle_message(&mut self, message: Message) {
        let log = &self.raft.raft.raft_log;
        let is_current = message.term >= self.raft.raft.term;
        match message.msg_type {
            // A heartbeat commits only entries that this node has acknowledged. If it has lost them, `raft` would
            // panic, or commit the entries that they had superseded.
            MessageType::MsgHeartbeat
                if is_current
                    && (message.commit > log.last_index()
                        || message.commit_term != 0
                            && !self.has_entry(message.commit, message.commit_term)) =>
            {
                let reason =
                    format!("its journal has lost entry {}, which it had acknowledged", message.commit);
                return self.request_exit(Exit::Rebuild(reason));
            }
            MessageType::MsgAppend if self.writes.pending_bytes() > MAX_UNWRITTEN_BYTES => return,
            MessageType::MsgSnapshot if is_current => self.needs_snapshot |= message.index > log.committed,
            _ => {}
        }
        // This fails only for a response from a node that is not a member.
        let _ = self.raft.step(message);
    }

    fn handle_report(&mut self, from: u64, report: PeerReport) {
        let time = Timestamp(report.time_millis);
        if from == self.get_leader_id() && report.term == self.file.term {
            self.clock.set_time(time);
            self.has_leader_time = true;
            self.retained_from = self.retained_from.max(report.retained_from);
            self.catch_up_target.get_or_insert((report.committed, self.tick));
        } else if !self.has_leader_time && time < self.clock.now() {
            // Since its start, only the wall clock has told the time. If that is ahead, deadlines would pass early.
            self.clock.set_time(time);
        }
        self.peers.insert(from, report, self.tick);
    }

    /// Handles the end of a peer's control link. If it was the leader, it has probably exited, so the election
    /// need not wait for the timeout. If it has not, the other followers refuse the pre-vote.
    pub fn handle_disconnect(&mut self, id: u64) {
        self.peers.mark_disconnected(id);
        if id == self.get_leader_id() && self.raft.raft.state == StateRole::Follower {
            let rank = self
                .file
                .membership
                .list_voters()
                .filter(|voter| *voter != id && *voter < self.file.node_id)
                .count();
            let timeout = ELECTION_TICKS.start + 2 + rank * CAMPAIGN_STAGGER_TICKS;
            self.raft.raft.election_elapsed = ELECTION_TICKS.start;
            self.raft.raft.set_randomized_election_timeout(timeout.min(ELECTION_TICKS.end - 1));
        }
    }

    /// Handles the loss of entries that were sent to `id`.
    pub fn handle_unreachable(&mut self, id: u64) {
        self.raft.report_unreachable(id);
    }

    /// `elapsed_ticks` exceeds 1 if the process was paused.
    pub fn handle_tick(&mut self, elapsed_ticks: u64, store: StoreCondition) {
        self.tick += 1;
        self.store = store;
        let storage = self.raft.mut_store();
        storage.first_stored_index = storage.first_stored_index.max(store.first_stored_index);
        let can_campaign = store.is_open && !self.is_stopping;
        let is_only_voter = self.file.membership.list_voters().eq([self.file.node_id]);
        if self.leader.is_some() && elapsed_ticks > ELECTION_TICKS.end as u64 {
            // Another node may lead by now, so this one must not deliver any more.
            self.resign();
        } else if self.leader.is_some() || can_campaign && !is_only_voter {
            self.raft.tick();
        } else if can_campaign && self.writes.get_idle_ready().is_some() {
            // The only voter wins at once, and `raft` panics if a new leader has an entry that is not on disk.
            // This fails only for a proposal.
            let _ = self.raft.campaign();
        } else {
            // It does not campaign, but still ends the lease during which it ignores other candidates.
            self.raft.raft.election_elapsed = (self.raft.raft.election_elapsed + 1).min(ELECTION_TICKS.start);
        }
        if let Some((_, tick)) = self.catch_up_target.take_if(|(index, _)| *index <= self.applied_index) {
            self.caught_up_at = Some(tick);
        }
        self.process_ready();
        self.publish_report();
        if self.leader.is_some() {
            self.run_leader_tick();
        }
        self.rebuild_if_corrupt();
        let applied_index = self.raft.raft.raft_log.applied;
        let needed_index = if self.leader.is_some() { self.retained_from } else { self.applied_index + 1 };
        self.raft.mut_store().evict(needed_index, applied_index, MAX_CACHE_BYTES);
    }

    /// Leaves to rebuild once a majority of the others has reported after that became possible. A member that has
    /// just failed is still reachable by its last report, and without this node there would be no majority.
    fn rebuild_if_corrupt(&mut self) {
        if !(self.store.is_corrupt && self.leader.is_none() && self.can_be_replaced()) {
            self.replaceable_since = None;
            return;
        }
        let since = *self.replaceable_since.get_or_insert(self.tick);
        let is_alive = |id| id != self.file.node_id && self.peers.has_reported_after(id, since);
        if self.file.membership.has_majority(is_alive) {
            self.request_exit(Exit::Rebuild("its data is corrupt".into()));
        }
    }

    /// Whether the other voters can add a member while this one is absent. Corrupt nodes take turns.
    fn can_be_replaced(&self) -> bool {
        let own_id = self.file.node_id;
        let is_corrupt = |id| self.peers.get_report(id, self.tick).is_some_and(|report| report.is_corrupt);
        self.get_leader_id() != INVALID_ID
            && self.file.membership.has_majority(|id| id != own_id && self.is_reachable(id))
            && !self
                .file
                .membership
                .list_voters()
                .any(|id| id < own_id && id != self.get_leader_id() && is_corrupt(id))
    }

    fn create_report(&self) -> PeerReport {
        PeerReport {
            term: self.file.term,
            committed: self.raft.raft.raft_log.committed,
            applied: if self.leader.is_some() { self.stable_index } else { self.applied_index },
            retained_from: self.retained_from,
            time_millis: self.clock.now().0,
            is_available: self.store.is_open && !self.is_stopping && !self.needs_snapshot,
            is_disk_low: self.store.is_disk_low,
            is_disk_stalled: self.writes.get_write_age(self.tick) >= STALL_TICKS,
            is_corrupt: self.store.is_corrupt,
        }
    }

    fn publish_report(&mut self) {
        let report = self.create_report();
        if self.tick % REPORT_TICKS == 1 {
            for id in Vec::from_iter(self.list_peers().map(|(id, _)| id)) {
                self.outbox.push((id, LinkFrame { raft: None, report: Some(report.clone()) }));
            }
        }
        self.peers.insert(self.file.node_id, report, self.tick);
    }

    pub fn has_pending_write(&self) -> bool {
        self.writes.has_pending_write()
    }

    /// Call [`Self::handle_write_finished`] once the result is fsynced.
    pub fn start_write(&mut self) -> Write {
        self.writes.start_write(self.tick)
    }

    pub fn handle_write_finished(&mut self, write: &Write) {
        if let Some(file) = &write.member_file {
            self.saved_term = file.term;
            self.saved_membership_index = file.membership.index;
        }
        let ready_number = self.writes.finish_write();
        self.handle_persisted(ready_number);
    }

    /// Passes the result of the oldest fetch to `raft`. `entries` are empty if their files were freed.
    pub fn handle_fetch_finished(&mut self, entries: Vec<JournalEntry>, first_stored_index: u64) {
        let storage = self.raft.mut_store();
        let Some(fetch) = storage.fetches.get_mut().pop_front() else { return };
        storage.first_stored_index = storage.first_stored_index.max(first_stored_index);
        if !entries.is_empty() {
            storage.fetched = entries.into_iter().map(to_raft_entry).collect();
            self.raft.on_entries_fetched(fetch.context);
            self.raft.mut_store().fetched.clear();
        }
    }

    /// Turns the decisions of `raft` into effects.
    pub fn process_ready(&mut self) {
        loop {
            if let Some(ready_number) = self.writes.get_idle_ready() {
                self.handle_persisted(ready_number);
            }
            if !self.raft.has_ready() {
                break;
            }
            let mut ready = self.raft.ready();
            self.send_messages(ready.take_messages());
            let HardState { term, vote, commit, .. } = self.raft.raft.hard_state();
            if (term, vote) != (self.file.term, self.file.vote) {
                self.file.term = term;
                self.file.vote = vote;
                self.writes.set_member_file(&self.file);
            }
            for entry in ready.take_entries() {
                self.writes.push_entry(to_journal_entry(&entry));
                self.raft.mut_store().append(entry);
            }
            // A response to a heartbeat promises nothing about the log, so it need not wait behind an fsync.
            let (immediate, held) =
                ready.take_persisted_messages().into_iter().partition(|message: &Message| {
                    message.msg_type == MessageType::MsgHeartbeatResponse && message.term <= self.saved_term
                });
            self.send_messages(immediate);
            self.writes.finish_ready(ready.number(), CommitNumber(commit), held);
            let committed_entries = ready.take_committed_entries();
            self.raft.advance_append_async(ready);
            for entry in committed_entries.iter().filter(|entry| !entry.data.is_empty()) {
                self.apply_membership(entry);
            }
            self.raft.advance_apply();
            self.update_role();
        }
        if self.saved_membership_index == self.file.membership.index {
            self.stable_index = self.raft.raft.raft_log.applied;
        }
    }

    fn handle_persisted(&mut self, ready_number: u64) {
        self.raft.on_persist_ready(ready_number);
        while let Some(message) = self.writes.release_message(ready_number) {
            self.send_messages(vec![message]);
        }
    }

    fn send_messages(&mut self, messages: Vec<Message>) {
        for mut message in messages {
            if message.msg_type == MessageType::MsgHeartbeat {
                // Zero if the entry is no longer stored.
                message.commit_term = self.raft.raft.raft_log.term(message.commit).unwrap_or(0);
            }
            // A node that has just started can be elected before any periodic report has corrected its clock.
            let report =
                (message.msg_type == MessageType::MsgRequestVoteResponse).then(|| self.create_report());
            self.outbox.push((message.to, LinkFrame { raft: RaftMessage::from_raft(message), report }));
        }
    }

    fn apply_membership(&mut self, entry: &Entry) {
        let next = match decode_membership(&to_journal_entry(entry)) {
            Ok(next) if next.index > self.file.membership.index => next,
            Ok(_) => return,
            Err(error) => return self.request_exit(Exit::Failed(error)),
        };
        let previous = mem::replace(&mut self.file.membership, next);
        let membership = &self.file.membership;
        if let Some(change) = previous.find_change(membership) {
            if let Err(error) = self.raft.apply_conf_change(&change) {
                let reason = format!("cannot apply the membership change in entry {}: {error}", entry.index);
                return self.request_exit(Exit::Failed(Error::Damaged(reason)));
            }
            let (member, role) = match membership.find(change.node_id) {
                Some(member) => (Some(member), if member.is_voter { "a voter" } else { "a learner" }),
                None => (previous.find(change.node_id), "no longer a member"),
            };
            let address = member.map_or("", |member| &member.address);
            log::info!("the node at {address} with id {} is {role}", change.node_id);
        }
        self.unlisted_peers
            .retain(|id, (_, index)| *index > membership.index && membership.find(*id).is_none());
        self.peers_version += 1;
        self.peers.retain_members(membership);
        self.writes.set_member_file(&self.file);
        if membership.find(self.file.node_id).is_none() {
            self.request_exit(Exit::Removed);
        }
        self.prune_requests();
    }
}

/// Returns the membership that `entry` establishes.
pub(super) fn decode_membership(entry: &JournalEntry) -> Result<Membership> {
    let membership = Membership::decode(entry.metadata.clone()).map_err(|error| {
        Error::Damaged(format!("invalid membership in entry {}: {error}", entry.commit.0))
    })?;
    Ok(Membership { index: entry.commit.0, ..membership })
}
