//! The member file: what a member must remember besides its journal.

use prost::Message;

use super::membership::Membership;
use crate::model::{Error, Result};
use crate::store::MemberDirectory;

#[derive(Clone, PartialEq, Message)]
pub(super) struct MemberFile {
    #[prost(uint64, tag = 1)]
    pub cluster_id: u64,
    #[prost(uint64, tag = 2)]
    pub node_id: u64,
    #[prost(uint64, tag = 3)]
    pub term: u64,
    #[prost(uint64, tag = 4)]
    pub vote: u64,
    /// Committed. No checkpoint passes a later change before it is stored here.
    #[prost(message, required, tag = 5)]
    pub membership: Membership,
    /// The latest start of each member that this node knows of, including itself.
    #[prost(message, repeated, tag = 6)]
    pub starts: Vec<StartStamp>,
    /// Whether the node has given up `node_id`, and must rebuild from a peer.
    #[prost(bool, tag = 7)]
    pub is_abandoned: bool,
}

/// Identifies one start of a node. A directory that was restored from a copy repeats an earlier `count`.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct StartStamp {
    #[prost(uint64, tag = 1)]
    pub node_id: u64,
    #[prost(uint64, tag = 2)]
    pub count: u64,
    #[prost(uint64, tag = 3)]
    pub nonce: u64,
}

impl MemberFile {
    pub fn read(directory: &MemberDirectory) -> Result<Option<Self>> {
        let decode = |bytes: Vec<u8>| {
            Self::decode(&bytes[..])
                .map_err(|error| Error::Damaged(format!("the member file is invalid: {error}")))
        };
        directory.read_member_file()?.map(decode).transpose()
    }

    /// Blocks until it is fsynced. Fails if the disk is full.
    pub fn write(&self, directory: &MemberDirectory) -> Result<()> {
        directory.write_member_file(&self.encode_to_vec(), &mut || false)
    }

    pub fn get_start(&self, node_id: u64) -> StartStamp {
        let known = self.starts.iter().find(|stamp| stamp.node_id == node_id);
        known.copied().unwrap_or(StartStamp { node_id, count: 0, nonce: 0 })
    }

    /// Stores `stamp`, and drops those of former members.
    pub fn set_start(&mut self, stamp: StartStamp) {
        self.starts
            .retain(|known| known.node_id != stamp.node_id && self.membership.find(known.node_id).is_some());
        self.starts.push(stamp);
    }
}
