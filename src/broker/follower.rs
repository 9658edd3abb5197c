//! A cluster member that stores the leader's entries and serves no client, until it is promoted.

use std::sync::Arc;

use super::access::Authenticator;
use super::core::{Core, stop_store};
use super::settings::Settings;
use crate::memory::MemoryBudget;
use crate::model::{Error, Result};
use crate::store::{CommitLog, CommitNumber, JournalEntry, JournalFiles, Replica, Store, StoreRuntime};
use crate::threads::{Clock, Executors};

/// It must end with [`Self::promote`] or [`Self::shutdown`].
pub(crate) struct Follower {
    executors: Arc<Executors>,
    store_runtime: StoreRuntime,
    replica: Replica,
}

impl Follower {
    /// Recovers the data up to `committed`, which is fsynced in the open journal `files`.
    pub fn open(
        settings: &Settings,
        files: &Arc<JournalFiles>,
        committed: CommitNumber,
        clock: &Clock,
        memory_budget: &MemoryBudget,
    ) -> Result<Self> {
        let executors = Executors::start(settings.workers, clock.clone())?;
        let (store_runtime, recovered) =
            StoreRuntime::open_member(&settings.store, files, committed, memory_budget, &executors)
                .inspect_err(|_| executors.stop())?;
        let replica = Replica::new(&store_runtime, recovered.logs);
        store_runtime.start(&executors.threads).inspect_err(|_| stop_store(&store_runtime, &executors))?;
        Ok(Self { executors, store_runtime, replica })
    }

    pub fn store(&self) -> &Arc<Store> {
        self.store_runtime.store()
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// Calls `callback` with the first fatal error, also after a promotion.
    pub fn on_failure(&self, callback: impl FnOnce(Error) + Send + 'static) {
        self.executors.health.on_failure(callback);
    }

    /// Applies the committed `entry`, which must follow the last one.
    pub fn apply_entry(&mut self, entry: &JournalEntry) -> Result<()> {
        self.replica.apply_entry(&self.store_runtime, entry)
    }

    /// Starts a broker on the replica's logs, which appends to `commit_log` after the last applied entry.
    pub fn promote(self, settings: &Settings, commit_log: Box<dyn CommitLog>) -> Result<Arc<Core>> {
        let Self { executors, store_runtime, replica } = self;
        let recovered = replica
            .promote(&store_runtime, commit_log)
            .inspect_err(|_| stop_store(&store_runtime, &executors))?;
        Core::start(settings.clone(), executors, Arc::new(Authenticator::new()), store_runtime, recovered)
            // Every member has the rows that failed to load, so a rebuild from a peer would not help.
            .map_err(|error| if let Error::Damaged(reason) = error { Error::Storage(reason) } else { error })
    }

    /// Joins its threads.
    pub fn shutdown(self) {
        stop_store(&self.store_runtime, &self.executors);
    }
}
