//! The latest report of each member, and what follows from the reports.

use std::collections::BTreeMap;

use super::membership::Membership;
use super::protocol::PeerReport;
use crate::model::ClusterMember;

/// A member is unreachable once its last report is this many ticks old.
const REACHABLE_TICKS: u64 = 50;

/// Includes this node's own report.
#[derive(Default)]
pub(super) struct PeerTable {
    /// Each report with the tick at which it arrived, or `None` if its connection has closed since.
    reports: BTreeMap<u64, (PeerReport, Option<u64>)>,
}

impl PeerTable {
    pub fn insert(&mut self, id: u64, report: PeerReport, tick: u64) {
        self.reports.insert(id, (report, Some(tick)));
    }

    pub fn mark_disconnected(&mut self, id: u64) {
        if let Some((_, received_at)) = self.reports.get_mut(&id) {
            *received_at = None;
        }
    }

    pub fn retain_members(&mut self, membership: &Membership) {
        self.reports.retain(|id, _| membership.find(*id).is_some());
    }

    /// Returns `None` if the member is unreachable.
    pub fn get_report(&self, id: u64, tick: u64) -> Option<&PeerReport> {
        let (report, received_at) = self.reports.get(&id)?;
        (tick - (*received_at)? < REACHABLE_TICKS).then_some(report)
    }

    pub fn has_reported_after(&self, id: u64, tick: u64) -> bool {
        self.reports.get(&id).is_some_and(|(_, received_at)| *received_at > Some(tick))
    }

    /// Whether the member could lead at once and has no alarm.
    pub fn is_healthy(&self, id: u64, tick: u64) -> bool {
        self.get_report(id, tick).is_some_and(|report| report.is_available && report.get_alarm().is_none())
    }

    pub fn describe_members(&self, membership: &Membership, tick: u64) -> Vec<ClusterMember> {
        let committed = self.reports.values().map(|(report, _)| report.committed).max().unwrap_or(0);
        let members = membership.members.iter().map(|member| {
            let recent_report = self.get_report(member.id, tick);
            ClusterMember {
                id: member.id,
                address: member.address.clone(),
                voter: member.is_voter,
                reachable: recent_report.is_some(),
                lag: self.reports.get(&member.id).map(|(report, _)| committed.saturating_sub(report.applied)),
                alarm: recent_report.and_then(PeerReport::get_alarm).map(str::to_owned),
            }
        });
        members.collect()
    }
}
