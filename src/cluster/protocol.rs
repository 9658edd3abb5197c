//! The messages between nodes. A connection starts with a [`Hello`], which the other side answers with a
//! [`Reply`]. What follows depends on the request.
//!
//! These are prost's types, so that the protobuf parser that `raft` links never sees bytes from the network.

use bytes::Bytes;
use prost::{Enumeration, Message, Oneof};
use raft::prelude::{Entry, EntryType, MessageType};

use super::member_file::StartStamp;
use super::membership::Membership;
use crate::model::{ClusterMember, ClusterStatus, NodeResources};
use crate::store::{CommitNumber, JournalEntry};

/// The only version that this release speaks.
pub(super) const PROTOCOL_VERSION: u32 = 1;

/// The Raft messages that peers may send, by their number on the wire. Proposals are not among them.
const MESSAGE_TYPES: [MessageType; 10] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgSnapshot,
    MessageType::MsgTimeoutNow,
];

#[derive(Message)]
pub(super) struct Hello {
    #[prost(uint32, tag = 1)]
    pub min_version: u32,
    #[prost(uint32, tag = 2)]
    pub max_version: u32,
    /// The Raft group. There is one, numbered 0.
    #[prost(uint64, tag = 3)]
    pub group_id: u64,
    #[prost(oneof = "Request", tags = "4, 5, 6, 7, 8, 9")]
    pub request: Option<Request>,
}

#[derive(Oneof)]
pub(crate) enum Request {
    /// [`LinkFrame`]s follow, in this direction only.
    #[prost(message, tag = 4)]
    Link(LinkRequest),
    /// The reply has a status.
    #[prost(message, tag = 5)]
    Status(()),
    /// Forms a cluster, and waits for this many milliseconds for every peer to be a voter.
    #[prost(uint64, tag = 6)]
    Init(u64),
    /// The reply has a membership. The parts of a backup follow, and then the receiver's verdict as a [`Reply`].
    #[prost(message, tag = 7)]
    Snapshot(SnapshotRequest),
    /// A client's bytes follow, in both directions.
    #[prost(message, tag = 8)]
    Proxy(ProxyRequest),
    /// The reply has resources.
    #[prost(message, tag = 9)]
    Resources(()),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enumeration)]
pub(crate) enum Lane {
    /// Everything except entries, so that a heartbeat never waits behind a large one.
    Control = 0,
    Entries = 1,
}

#[derive(Message)]
pub(crate) struct LinkRequest {
    #[prost(uint64, tag = 1)]
    pub cluster_id: u64,
    /// Identifies the sender.
    #[prost(message, required, tag = 2)]
    pub start: StartStamp,
    #[prost(string, tag = 3)]
    pub sender_address: String,
    #[prost(uint64, tag = 4)]
    pub receiver_id: u64,
    #[prost(uint64, tag = 5)]
    pub membership_index: u64,
    #[prost(enumeration = "Lane", tag = 6)]
    pub lane: i32,
}

#[derive(Clone, Message)]
pub(crate) struct SnapshotRequest {
    /// Zero if the sender belongs to no cluster.
    #[prost(uint64, tag = 1)]
    pub cluster_id: u64,
    #[prost(uint64, tag = 2)]
    pub node_id: u64,
    /// The address under which to add the sender as a learner, unless it is a member already.
    #[prost(string, optional, tag = 3)]
    pub join_address: Option<String>,
}

/// A client's connection to a follower.
#[derive(Clone, Message)]
pub(crate) struct ProxyRequest {
    /// The name of the listener that accepted it.
    #[prost(string, tag = 1)]
    pub listener: String,
    #[prost(string, tag = 2)]
    pub client_address: String,
    #[prost(string, tag = 3)]
    pub local_address: String,
}

#[derive(Message)]
pub(crate) struct Reply {
    /// `None` accepts the request.
    #[prost(message, optional, tag = 1)]
    pub refusal: Option<Refusal>,
    #[prost(message, optional, tag = 2)]
    pub status: Option<StatusReport>,
    #[prost(message, optional, tag = 3)]
    pub membership: Option<Membership>,
    #[prost(uint64, tag = 4)]
    pub cluster_id: u64,
    #[prost(message, optional, tag = 5)]
    pub resources: Option<NodeResources>,
    /// Identifies the node that accepts a link.
    #[prost(message, optional, tag = 6)]
    pub start: Option<StartStamp>,
}

#[derive(Clone, Message)]
pub(crate) struct Refusal {
    #[prost(enumeration = "RefusalKind", tag = 1)]
    pub kind: i32,
    #[prost(string, tag = 2)]
    pub reason: String,
    /// Where to ask instead.
    #[prost(string, optional, tag = 3)]
    pub leader_address: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(crate) enum RefusalKind {
    Other = 0,
    /// The requester's directory is an old copy, or another node has replaced it. It must rebuild.
    Outdated = 1,
    /// The requester is no longer a member.
    Removed = 2,
    /// The snapshot fails verification.
    Corrupt = 3,
    /// The leader will not add the requester, however often it asks.
    JoinDenied = 4,
}

impl Refusal {
    pub fn new(kind: RefusalKind, reason: impl ToString) -> Self {
        Self { kind: kind.into(), reason: reason.to_string(), leader_address: None }
    }
}

impl Reply {
    pub fn refuse(reason: impl ToString) -> Self {
        Refusal::new(RefusalKind::Other, reason).into()
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::default() }
    }
}

/// A [`ClusterStatus`], and what `init` needs to know.
#[derive(Message)]
pub(crate) struct StatusReport {
    /// Identifies the process, whichever address it was reached at.
    #[prost(uint64, tag = 1)]
    pub instance_id: u64,
    /// Whether it is a member, or is becoming one.
    #[prost(bool, tag = 2)]
    pub is_taken: bool,
    #[prost(string, tag = 3)]
    pub address: String,
    #[prost(string, tag = 4)]
    pub state: String,
    #[prost(bool, tag = 5)]
    pub ready: bool,
    #[prost(string, optional, tag = 6)]
    pub leader: Option<String>,
    #[prost(uint64, tag = 7)]
    pub term: u64,
    #[prost(message, repeated, tag = 8)]
    pub members: Vec<MemberReport>,
}

#[derive(Message)]
pub(crate) struct MemberReport {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(string, tag = 2)]
    address: String,
    #[prost(bool, tag = 3)]
    voter: bool,
    #[prost(bool, tag = 4)]
    reachable: bool,
    #[prost(uint64, optional, tag = 5)]
    lag: Option<u64>,
    #[prost(string, optional, tag = 6)]
    alarm: Option<String>,
}

impl StatusReport {
    pub fn new(status: ClusterStatus, instance_id: u64, is_taken: bool) -> Self {
        let ClusterStatus { address, state, ready, leader, term, members } = status;
        let to_report = |ClusterMember { id, address, voter, reachable, lag, alarm }| MemberReport {
            id,
            address,
            voter,
            reachable,
            lag,
            alarm,
        };
        let members = members.into_iter().map(to_report).collect();
        Self { instance_id, is_taken, address, state, ready, leader, term, members }
    }
}

impl From<StatusReport> for ClusterStatus {
    fn from(StatusReport { address, state, ready, leader, term, members, .. }: StatusReport) -> Self {
        let to_member = |MemberReport { id, address, voter, reachable, lag, alarm }| ClusterMember {
            id,
            address,
            voter,
            reachable,
            lag,
            alarm,
        };
        Self { address, state, ready, leader, term, members: members.into_iter().map(to_member).collect() }
    }
}

/// A vote has both fields, and any other frame has one.
#[derive(Message)]
pub(super) struct LinkFrame {
    #[prost(message, optional, tag = 1)]
    pub raft: Option<RaftMessage>,
    #[prost(message, optional, tag = 2)]
    pub report: Option<PeerReport>,
}

impl LinkFrame {
    pub fn is_append(&self) -> bool {
        self.raft
            .as_ref()
            .is_some_and(|message| MESSAGE_TYPES.get(message.kind as usize) == Some(&MessageType::MsgAppend))
    }
}

/// What each member tells all others several times a second.
#[derive(Clone, PartialEq, Message)]
pub(super) struct PeerReport {
    #[prost(uint64, tag = 1)]
    pub term: u64,
    #[prost(uint64, tag = 2)]
    pub committed: u64,
    /// The last entry that its store reflects.
    #[prost(uint64, tag = 3)]
    pub applied: u64,
    /// The first entry that some member still needs.
    #[prost(uint64, tag = 4)]
    pub retained_from: u64,
    #[prost(uint64, tag = 5)]
    pub time_millis: u64,
    /// Whether its store is open and it is not stopping.
    #[prost(bool, tag = 6)]
    pub is_available: bool,
    #[prost(bool, tag = 7)]
    pub is_disk_low: bool,
    #[prost(bool, tag = 8)]
    pub is_disk_stalled: bool,
    #[prost(bool, tag = 9)]
    pub is_corrupt: bool,
}

impl PeerReport {
    /// Returns why the member should not lead.
    pub fn get_alarm(&self) -> Option<&'static str> {
        let alarms = [
            (self.is_corrupt, "its data is corrupt"),
            (self.is_disk_low, "low on disk"),
            (self.is_disk_stalled, "the disk has stalled"),
        ];
        alarms.into_iter().find_map(|(is_raised, text)| is_raised.then_some(text))
    }
}

/// A message of `raft`. The link identifies its sender and its receiver.
#[derive(Message)]
pub(super) struct RaftMessage {
    /// An index into `MESSAGE_TYPES`.
    #[prost(uint32, tag = 1)]
    kind: u32,
    #[prost(uint64, tag = 2)]
    pub term: u64,
    /// For a snapshot, the entry before the first that the leader still has.
    #[prost(uint64, tag = 3)]
    pub index: u64,
    #[prost(uint64, tag = 4)]
    log_term: u64,
    /// Those after `index`.
    #[prost(message, repeated, tag = 5)]
    pub entries: Vec<EntryMessage>,
    #[prost(uint64, tag = 6)]
    commit: u64,
    #[prost(uint64, tag = 7)]
    commit_term: u64,
    #[prost(bool, tag = 8)]
    reject: bool,
    #[prost(uint64, tag = 9)]
    reject_hint: u64,
    #[prost(bytes = "bytes", tag = 10)]
    context: Bytes,
}

#[derive(Message)]
pub(super) struct EntryMessage {
    #[prost(uint64, tag = 1)]
    term: u64,
    #[prost(bytes = "bytes", tag = 2)]
    records: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    metadata: Bytes,
}

impl RaftMessage {
    /// Returns `None` for a type that peers do not exchange.
    pub fn from_raft(mut message: raft::prelude::Message) -> Option<Self> {
        let kind = MESSAGE_TYPES.iter().position(|kind| *kind == message.msg_type)? as u32;
        let to_message =
            |entry: Entry| EntryMessage { term: entry.term, records: entry.context, metadata: entry.data };
        let entries = message.take_entries().into_iter().map(to_message).collect();
        let index =
            if message.has_snapshot() { message.get_snapshot().get_metadata().index } else { message.index };
        let raft::prelude::Message {
            term, log_term, commit, commit_term, reject, reject_hint, context, ..
        } = message;
        Some(Self { kind, term, index, log_term, entries, commit, commit_term, reject, reject_hint, context })
    }

    /// Returns `None` for an unknown type. A snapshot has no members, so `raft` never restores it: it only
    /// answers with the commit index.
    pub fn into_raft(self, from: u64, to: u64) -> Option<raft::prelude::Message> {
        let Self { kind, term, index, log_term, entries, commit, commit_term, reject, reject_hint, context } =
            self;
        let to_entry = |(offset, EntryMessage { term, records, metadata })| {
            to_raft_entry(JournalEntry {
                commit: CommitNumber(index.saturating_add(offset)),
                term,
                records,
                metadata,
            })
        };
        let msg_type = *MESSAGE_TYPES.get(kind as usize)?;
        let entries = (1..).zip(entries).map(to_entry).collect();
        Some(raft::prelude::Message {
            msg_type,
            from,
            to,
            term,
            index,
            log_term,
            entries,
            commit,
            commit_term,
            reject,
            reject_hint,
            context,
            ..Default::default()
        })
    }
}

/// The records are the context, because `raft` parses the data of a membership change.
pub(super) fn to_raft_entry(JournalEntry { commit, term, records, metadata }: JournalEntry) -> Entry {
    let entry_type = if metadata.is_empty() { EntryType::EntryNormal } else { EntryType::EntryConfChange };
    Entry { entry_type, index: commit.0, term, context: records, data: metadata, ..Entry::default() }
}

pub(super) fn to_journal_entry(entry: &Entry) -> JournalEntry {
    let commit = CommitNumber(entry.index);
    JournalEntry { commit, term: entry.term, records: entry.context.clone(), metadata: entry.data.clone() }
}
