//! Deliberate bugs, which prove that the simulation detects a broken guarantee.

use std::sync::Arc;

use crossbeam_channel::Sender;

use crate::cluster::{Application, RaftNode, Route};
use crate::model::Result;
use crate::server::Roles;
use crate::store::{CommitLog, CommitNumber};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mutation {
    /// Once the cluster is formed, an fsync of the journal has no effect.
    DropJournalSyncs,
    /// A leader confirms an entry without waiting for the commit index to reach it.
    SkipCommitWait,
}

/// The broker with [`Mutation::SkipCommitWait`].
pub struct EarlyConfirmingRoles(pub Arc<Roles>);

/// Returns at once, and leaves the wait to a thread.
struct AsyncCommitLog(Sender<(CommitNumber, Vec<u8>)>);

impl Application for EarlyConfirmingRoles {
    fn initialize_data(&self) -> Result<()> {
        self.0.initialize_data()
    }

    fn run(&self, node: &Arc<RaftNode>) -> Result<()> {
        self.0.run_roles(node, |leadership| {
            let mut commit_log = node.create_commit_log(leadership);
            let (sender, receiver) = crossbeam_channel::unbounded::<(CommitNumber, Vec<u8>)>();
            std::thread::spawn(move || {
                receiver.iter().try_for_each(|(commit, records)| commit_log.commit_records(commit, &records))
            });
            Box::new(AsyncCommitLog(sender))
        })
    }

    fn on_route_change(&self, route: &Route) {
        self.0.on_route_change(route);
    }
}

impl CommitLog for AsyncCommitLog {
    fn commit_records(&mut self, commit: CommitNumber, records: &[u8]) -> Result<()> {
        let result = self.0.send((commit, records.to_vec()));
        result.map_err(|_| crate::model::Error::Closed("the leadership has ended".into()))
    }
}
