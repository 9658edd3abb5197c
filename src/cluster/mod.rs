//! Replication with Raft. `docs/cluster.md` describes the design.
//!
//! ```text
//! Member ──▶ RaftNode ──▶ Consensus ──▶ raft::RawNode
//! (joining,   (threads,    (no I/O)
//!  rebuilding) links, disk)
//! ```
//!
//! The Raft log is the store's journal. An [`Application`] applies it as a follower, and appends to it as the
//! leader.

mod consensus;
mod formation;
mod link;
mod log_storage;
mod member;
mod member_file;
mod membership;
mod network;
mod node;
mod peer_table;
mod protocol;
mod settings;
mod sleeper;
mod snapshot;
mod tcp;
mod write_queue;

pub(crate) use self::consensus::{Leadership, Route};
#[cfg(feature = "cli")]
pub(crate) use self::formation::{request_init, request_status};
pub(crate) use self::member::{Application, Member};
pub(crate) use self::network::PeerConnection;
#[cfg(test)]
pub(crate) use self::network::{Closer, Network};
pub(crate) use self::node::{FollowerEvent, RaftNode};
pub(crate) use self::protocol::{ProxyRequest, Reply, Request};
pub(crate) use self::settings::ClusterSettings;
pub(crate) use self::tcp::{TcpConnection, TcpNetwork};
