//! What only the leader does: proposing entries, changing the membership, and handing over.

use bytes::Bytes;
use prost::Message as _;
use raft::prelude::{Message, MessageType};
use raft::{INVALID_ID, ProgressState, SnapshotStatus, StateRole};

use super::Consensus;
use crate::cluster::membership::{MemberInfo, Membership};
use crate::cluster::protocol::to_raft_entry;
use crate::model::{Error, Result};
use crate::store::{CommitNumber, JournalEntry};

/// How often a follower is told again that it needs a snapshot.
const SNAPSHOT_NOTICE_TICKS: u64 = 25;
/// A learner has caught up once it has applied what was committed this many ticks ago.
const PROMOTION_TICKS: u64 = 25;

/// One term in which this node leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leadership {
    pub term: u64,
    /// The empty entry that starts the term. Once it is applied, so is everything that was ever committed.
    pub first_commit: CommitNumber,
}

pub(super) struct LeaderState {
    pub leadership: Leadership,
    /// Whether its broker is running.
    pub is_serving: bool,
    joins: Vec<MemberInfo>,
    removals: Vec<u64>,
    /// The commit index up to `PROMOTION_TICKS` ago.
    promotion_index: u64,
    /// Whether the next entry should change the membership.
    has_planned_change: bool,
}

/// The outcome of a proposal.
#[derive(PartialEq, Eq)]
pub(in crate::cluster) enum Proposal {
    Appended,
    /// A transfer of leadership is in progress. If it fails, the entry can be proposed again.
    Deferred,
}

impl Consensus {
    pub fn get_leadership(&self) -> Option<Leadership> {
        self.leader.as_ref().filter(|_| self.exit.is_none()).map(|leader| leader.leadership)
    }

    /// Like [`Self::get_leadership`], once its broker is running.
    pub fn get_serving_leadership(&self) -> Option<Leadership> {
        self.get_leadership().filter(|_| self.leader.as_ref().is_some_and(|leader| leader.is_serving))
    }

    pub fn mark_serving(&mut self, leadership: Leadership) {
        if let Some(leader) = self.leader.as_mut().filter(|leader| leader.leadership == leadership) {
            leader.is_serving = true;
        }
    }

    /// Whether an entry must be proposed, even an empty one, to change the membership.
    pub fn needs_entry(&self) -> bool {
        self.leader.as_ref().is_some_and(|leader| leader.is_serving && leader.has_planned_change)
    }

    /// Whether this node leads, and every reachable majority includes a voter that is low on disk.
    pub fn depends_on_low_disk(&self) -> bool {
        let membership = &self.file.membership;
        let has_space = |id| self.peers.get_report(id, self.tick).is_some_and(|report| !report.is_disk_low);
        self.leader.is_some()
            && membership.has_majority(|id| self.is_reachable(id))
            && !membership.has_majority(has_space)
    }

    /// Whether another voter could lead.
    pub fn has_successor(&self) -> bool {
        self.file
            .membership
            .list_voters()
            .any(|id| id != self.file.node_id && self.peers.is_healthy(id, self.tick))
    }

    /// Appends `records` as the entry `commit`. An error means that `leadership` has ended.
    pub fn propose(
        &mut self,
        leadership: Leadership,
        commit: CommitNumber,
        records: &Bytes,
    ) -> Result<Proposal> {
        // A follower would forward the proposal to the leader.
        if self.get_leadership() != Some(leadership) {
            return Err(create_deposed_error());
        }
        if self.raft.raft.lead_transferee.is_some() {
            return Ok(Proposal::Deferred);
        }
        let is_change_due =
            self.leader.as_mut().is_some_and(|leader| std::mem::take(&mut leader.has_planned_change));
        let membership = is_change_due.then(|| self.plan_membership_change()).flatten();
        let metadata = membership.map(|membership| membership.encode_to_vec().into()).unwrap_or_default();
        let entry =
            to_raft_entry(JournalEntry { records: records.clone(), metadata, ..JournalEntry::default() });
        let message = Message {
            msg_type: MessageType::MsgPropose,
            from: self.file.node_id,
            entries: vec![entry].into(),
            ..Message::default()
        };
        // The broker's memory already reflects the records, so it cannot continue without them.
        if self.raft.raft.raft_log.last_index() != commit.previous().0 || self.raft.step(message).is_err() {
            self.resign();
            return Err(create_deposed_error());
        }
        Ok(Proposal::Appended)
    }

    /// Stops leading, without naming a successor.
    pub fn resign(&mut self) {
        if self.leader.take().is_some() {
            self.raft.raft.become_follower(self.file.term, INVALID_ID);
        }
    }

    /// Starts to hand leadership to the voter at `address`, or to the most up-to-date healthy one.
    pub fn start_transfer(&mut self, address: Option<&str>) -> Result<()> {
        self.get_leader_state()?;
        if address.is_some() && address == self.get_leader_address() {
            return Ok(());
        }
        let successor = self.find_successor(address).ok_or_else(|| {
            Error::Invalid(match address {
                Some(address)
                    if self.file.membership.members.iter().all(|member| member.address != address) =>
                {
                    format!("the cluster has no member at {address:?}")
                }
                Some(address) => {
                    format!("the member at {address:?} is not a reachable voter without an alarm")
                }
                None => "no other voter is reachable and without an alarm".into(),
            })
        })?;
        self.raft.transfer_leader(successor);
        Ok(())
    }

    /// Schedules the addition of a learner.
    pub fn request_join(&mut self, id: u64, address: &str) -> Result<()> {
        if self.get_leader_address() == Some(address) {
            return Err(Error::Invalid(format!("the address {address} is the leader's own")));
        }
        self.get_leader_state()?.joins.push(MemberInfo { id, address: address.to_owned(), is_voter: false });
        Ok(())
    }

    /// Schedules the removal of the member at `address`, and returns its id. Of several, it takes an unreachable one.
    pub fn request_removal(&mut self, address: &str) -> Result<u64> {
        self.get_leader_state()?;
        let membership = &self.file.membership;
        let candidates = membership.members.iter().filter(|member| member.address == address);
        let id = candidates
            .map(|member| member.id)
            .max_by_key(|id| !self.is_reachable(*id))
            .ok_or_else(|| Error::Invalid(format!("the cluster has no member at {address:?}")))?;
        if id == self.file.node_id {
            return Err(Error::Invalid(format!("{address} is the leader; transfer the leadership first")));
        }
        if !membership.without_member(id).has_majority(|voter| self.is_reachable(voter)) {
            return Err(Error::Invalid(format!(
                "without {address}, no majority of the voters would be reachable"
            )));
        }
        self.get_leader_state()?.removals.push(id);
        Ok(id)
    }

    /// Follows a change of the role in `raft`.
    pub(super) fn update_role(&mut self) {
        let raft = &self.raft.raft;
        self.leader.take_if(|leader| raft.state != StateRole::Leader || leader.leadership.term != raft.term);
        if raft.state == StateRole::Leader && self.leader.is_none() {
            self.has_leader_time = true;
            self.needs_snapshot = false;
            self.leader = Some(LeaderState {
                leadership: Leadership {
                    term: raft.term,
                    first_commit: CommitNumber(raft.raft_log.last_index()),
                },
                is_serving: false,
                joins: Vec::new(),
                removals: Vec::new(),
                promotion_index: raft.raft_log.committed,
                has_planned_change: false,
            });
        }
    }

    /// Whether this node's broker is running, and no entry can be committed before a voter has received a snapshot.
    fn is_waiting_for_snapshot(&self) -> bool {
        let needs_snapshot = |id| {
            self.raft.raft.prs().get(id).is_some_and(|progress| progress.state == ProgressState::Snapshot)
        };
        let membership = &self.file.membership;
        self.get_serving_leadership().is_some()
            && membership.has_majority(|id| self.is_reachable(id))
            && !membership.has_majority(|id| self.is_reachable(id) && !needs_snapshot(id))
    }

    pub(super) fn run_leader_tick(&mut self) {
        // A snapshot of a running broker waits for a commit. After the next election, this node has only
        // committed data in memory, and can send that.
        if self.is_waiting_for_snapshot() {
            return self.resign();
        }
        let progress = self.raft.raft.prs();
        let min_matched = progress.iter().map(|(_, progress)| progress.matched).min().unwrap_or(0);
        self.retained_from = self.retained_from.max(min_matched + 1);
        if self.tick.is_multiple_of(SNAPSHOT_NOTICE_TICKS) {
            let waiting = progress.iter().filter(|(_, progress)| progress.state == ProgressState::Snapshot);
            for id in Vec::from_iter(waiting.map(|(id, _)| *id)) {
                self.raft.report_snapshot(id, SnapshotStatus::Failure);
            }
        }
        let has_planned_change = self.plan_membership_change().is_some();
        let own_report = self.peers.get_report(self.file.node_id, self.tick);
        if let Some(leader) = &mut self.leader {
            leader.has_planned_change = has_planned_change;
            if self.tick.is_multiple_of(PROMOTION_TICKS) {
                leader.promotion_index = self.raft.raft.raft_log.committed;
            }
        }
        let reason =
            own_report.and_then(|report| report.get_alarm()).or(self.is_stopping.then_some("it is stopping"));
        if let Some(reason) = reason
            && self.raft.raft.lead_transferee.is_none()
            && let Some(successor) = self.find_successor(None)
        {
            log::info!("this node is handing over the leadership: {reason}");
            self.raft.transfer_leader(successor);
        }
    }

    /// If this node's disk has stalled, a successor must have written every entry. So a stall of a disk that they
    /// share moves nothing.
    fn find_successor(&self, address: Option<&str>) -> Option<u64> {
        let get_matched = |id| self.raft.raft.prs().get(id).map_or(0, |progress| progress.matched);
        let is_stalled =
            self.peers.get_report(self.file.node_id, self.tick).is_some_and(|report| report.is_disk_stalled);
        let candidates = self.file.membership.members.iter().filter(|member| {
            member.is_voter
                && member.id != self.file.node_id
                && address.is_none_or(|address| address == member.address)
                && self.peers.is_healthy(member.id, self.tick)
                && (!is_stalled || get_matched(member.id) >= self.raft.raft.raft_log.last_index())
        });
        candidates.map(|member| member.id).max_by_key(|id| get_matched(*id))
    }

    /// Whether this node leads, and the member `id` receives its entries and has applied all but the latest.
    pub fn is_caught_up(&self, id: u64) -> bool {
        let Some((leader, report)) = self.leader.as_ref().zip(self.peers.get_report(id, self.tick)) else {
            return false;
        };
        report.is_available
            && report.applied >= leader.promotion_index
            && self.raft.raft.prs().get(id).is_some_and(|progress| {
                // After a snapshot, `raft` resumes replication only at the next entry, and an idle cluster has none.
                progress.state == ProgressState::Replicate
                    || progress.matched == self.raft.raft.raft_log.last_index()
            })
    }

    /// Returns the next membership, if one is due. Members change one at a time.
    fn plan_membership_change(&self) -> Option<Membership> {
        // `raft` would replace a second change by an empty entry, and so drop its records.
        let leader = self.leader.as_ref().filter(|_| !self.raft.raft.has_pending_conf())?;
        let membership = &self.file.membership;
        let replaced =
            membership.find_replaced().map(|member| member.id).filter(|id| *id != self.file.node_id);
        if let Some(id) =
            leader.removals.iter().copied().find(|id| membership.find(*id).is_some()).or(replaced)
        {
            return Some(membership.without_member(id));
        }
        let learner =
            membership.members.iter().find(|member| !member.is_voter && self.is_caught_up(member.id));
        let promoted = learner.map(|learner| MemberInfo { is_voter: true, ..learner.clone() });
        promoted.or_else(|| leader.joins.first().cloned()).map(|member| membership.with_member(member))
    }

    /// Forgets the requests that the membership now satisfies.
    pub(super) fn prune_requests(&mut self) {
        if let Some(leader) = &mut self.leader {
            leader.joins.retain(|member| self.file.membership.find(member.id).is_none());
            leader.removals.retain(|id| self.file.membership.find(*id).is_some());
        }
    }

    fn get_leader_state(&mut self) -> Result<&mut LeaderState> {
        self.leader.as_mut().ok_or_else(create_deposed_error)
    }
}

pub(in crate::cluster) fn create_deposed_error() -> Error {
    Error::Closed("this node is not the cluster's leader".into())
}
