//! The state that a session shares with its channels. It refers to neither.

mod publish_flow;
mod services;
mod usage;
mod wait_list;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use self::publish_flow::PublishFlow;
pub(super) use self::services::SessionServices;
pub(super) use self::usage::{UsageCounters, UsagePermit};
pub(super) use self::wait_list::WaitList;
use super::sink::Sink;
use super::vhost::Vhost;
use crate::threads::Pending;

pub(super) struct SessionContext {
    /// The connection's name in logs and listings.
    pub name: String,
    pub vhost: Vhost,
    pub sink: Arc<dyn Sink>,
    pub services: Arc<SessionServices>,
    pub publish_flow: Arc<PublishFlow>,
    /// Consumers that are paused until the sink has capacity.
    pub blocked_consumers: WaitList,
    /// Whether the session has published or settled anything, which a clean close then waits for.
    has_written: AtomicBool,
}

impl SessionContext {
    pub fn new(name: String, vhost: Vhost, sink: Arc<dyn Sink>, services: &Arc<SessionServices>) -> Self {
        Self {
            name,
            vhost,
            publish_flow: Arc::new(PublishFlow::new(&sink, services)),
            sink,
            services: Arc::clone(services),
            blocked_consumers: WaitList::default(),
            has_written: AtomicBool::new(false),
        }
    }

    #[inline]
    pub fn record_write(&self) {
        self.has_written.store(true, Relaxed);
    }

    /// Ready once the session's publishes and settlements are fsynced.
    pub fn sync_writes(&self) -> Pending<()> {
        let commit = self.has_written.load(Relaxed).then(|| self.services.store.journal.latest_commit());
        self.services.store.after_sync(commit, ())
    }

    /// Resumes the blocked consumers. It locks their queues, so hold no lock but the topology's.
    pub fn resume_consumers(&self) {
        self.blocked_consumers.resume_all();
    }
}
