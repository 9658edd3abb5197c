//! Starts and stops the broker as this node's role changes.

use std::sync::Arc;

use super::router::Router;
use crate::broker::{Core, Follower, Settings};
use crate::cluster::{Application, FollowerEvent, Leadership, RaftNode, Route};
use crate::memory::MemoryBudget;
use crate::model::Result;
use crate::server::definitions::DefinitionsFile;
use crate::shovel::ShovelSupervisor;
use crate::store::{CommitLog, Disk, HistoryReader};
use crate::threads::Clock;

pub(crate) struct Roles {
    pub settings: Settings,
    pub disk: Arc<dyn Disk>,
    /// Imported only when the cluster is formed. Otherwise a failover would bring back what was deleted.
    pub definitions: Option<DefinitionsFile>,
    pub clock: Clock,
    pub memory_budget: MemoryBudget,
    pub router: Router,
}

impl Application for Roles {
    fn initialize_data(&self) -> Result<()> {
        let core = Core::open(self.settings.clone(), Arc::clone(&self.disk))?;
        let imported = self.definitions.clone().map_or(Ok(()), |definitions| definitions.import(&core));
        core.shutdown().and(imported)
    }

    fn run(&self, node: &Arc<RaftNode>) -> Result<()> {
        self.run_roles(node, |leadership| node.create_commit_log(leadership))
    }

    fn on_route_change(&self, route: &Route) {
        self.router.set_route(route);
    }
}

impl Roles {
    /// Follows and leads until `node` exits. Each leader's broker appends to a log from `create_commit_log`.
    pub fn run_roles(
        &self,
        node: &Arc<RaftNode>,
        create_commit_log: impl Fn(Leadership) -> Box<dyn CommitLog>,
    ) -> Result<()> {
        // A former leader's memory may reflect uncommitted entries, so each iteration recovers from the disk.
        while let Some((files, committed)) = node.get_journal() {
            let mut follower =
                Follower::open(&self.settings, files, committed, &self.clock, &self.memory_budget)?;
            let failed_node = Arc::downgrade(node);
            follower.on_failure(move |error| _ = failed_node.upgrade().map(|node| node.fail(error)));
            node.set_store(Some(follower.store()));
            match follow(node, &mut follower, HistoryReader::new(files)) {
                Ok(Some(leadership)) => {
                    self.lead(node, follower, leadership, create_commit_log(leadership))?
                }
                result => {
                    node.set_store(None);
                    follower.shutdown();
                    result?;
                }
            }
        }
        Ok(())
    }

    fn lead(
        &self,
        node: &Arc<RaftNode>,
        follower: Follower,
        leadership: Leadership,
        commit_log: Box<dyn CommitLog>,
    ) -> Result<()> {
        let core = follower.promote(&self.settings, commit_log)?;
        log::info!("this node is the leader in term {}", leadership.term);
        self.router.set_core(Some(&core));
        let shovels = ShovelSupervisor::start(&core).inspect_err(|error| node.fail(error.clone()));
        node.serve_until_deposed(leadership);
        // Without waiting for their confirms, which this node can no longer commit.
        drop(shovels);
        self.router.set_core(None);
        node.set_store(None);
        log::info!("this node is no longer the leader");
        core.close_sessions("the cluster's leader has changed");
        core.shutdown()
    }
}

/// Applies committed entries until this node is elected. Returns `None` if it exits instead.
fn follow(
    node: &RaftNode,
    follower: &mut Follower,
    mut history: HistoryReader,
) -> Result<Option<Leadership>> {
    loop {
        match node.wait_for_event(follower.replica().get_applied(), &mut history)? {
            FollowerEvent::Entries(entries) => {
                for entry in &entries {
                    follower.apply_entry(entry)?;
                }
                while follower.replica().is_overloaded() && node.wait_for_tick() {}
            }
            FollowerEvent::Elected(leadership) => return Ok(Some(leadership)),
            FollowerEvent::Exit => return Ok(None),
        }
    }
}
