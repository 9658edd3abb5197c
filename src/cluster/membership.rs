//! The list of a cluster's members.

use prost::Message;
use raft::prelude::{ConfChange, ConfChangeType, ConfState};

/// An entry that changes the membership has the new one as its metadata. `raft` parses that as a `ConfChange`
/// when it is proposed, so the tags must differ from that message's.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Membership {
    /// The entry that established it.
    #[prost(uint64, tag = 10)]
    pub index: u64,
    /// In the order in which they joined.
    #[prost(message, repeated, tag = 11)]
    pub members: Vec<MemberInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct MemberInfo {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(string, tag = 2)]
    pub address: String,
    #[prost(bool, tag = 3)]
    pub is_voter: bool,
}

impl Membership {
    pub fn find(&self, id: u64) -> Option<&MemberInfo> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn list_voters(&self) -> impl Iterator<Item = u64> {
        self.members.iter().filter(|member| member.is_voter).map(|member| member.id)
    }

    /// Whether the voters that satisfy `predicate` are a majority.
    pub fn has_majority(&self, predicate: impl Fn(u64) -> bool) -> bool {
        2 * self.list_voters().filter(|id| predicate(*id)).count() > self.list_voters().count()
    }

    /// Returns a copy in which `member` is added, or replaces the one with its id.
    pub fn with_member(&self, member: MemberInfo) -> Self {
        let mut result = self.clone();
        match result.members.iter_mut().find(|existing| existing.id == member.id) {
            Some(existing) => *existing = member,
            None => result.members.push(member),
        }
        result
    }

    pub fn without_member(&self, id: u64) -> Self {
        let mut result = self.clone();
        result.members.retain(|member| member.id != id);
        result
    }

    /// Returns a member that a later one with the same address has replaced. A voter is replaced only by a voter.
    pub fn find_replaced(&self) -> Option<&MemberInfo> {
        self.members.iter().enumerate().find_map(|(index, member)| {
            let replaces =
                |later: &MemberInfo| later.address == member.address && later.is_voter >= member.is_voter;
            self.members[index + 1..].iter().any(replaces).then_some(member)
        })
    }

    pub fn to_conf_state(&self) -> ConfState {
        let learners = self.members.iter().filter(|member| !member.is_voter).map(|member| member.id);
        ConfState::from((self.list_voters(), learners))
    }

    /// Returns the change that leads to `next`, which differs in at most one member.
    pub fn find_change(&self, next: &Self) -> Option<ConfChange> {
        let added = next.members.iter().find(|member| self.find(member.id) != Some(member)).map(|member| {
            (
                member.id,
                if member.is_voter { ConfChangeType::AddNode } else { ConfChangeType::AddLearnerNode },
            )
        });
        let removed = self.members.iter().find(|member| next.find(member.id).is_none());
        let (node_id, change_type) =
            added.or(removed.map(|member| (member.id, ConfChangeType::RemoveNode)))?;
        Some(ConfChange { node_id, change_type, ..ConfChange::default() })
    }
}

/// Returns a random id that is not zero, and that JavaScript represents exactly.
pub(super) fn generate_id() -> u64 {
    (uuid::Uuid::new_v4().as_u64_pair().1 % (1 << 53)).max(1)
}
