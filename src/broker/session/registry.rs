//! The open sessions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::shared::SessionShared;
use crate::broker::error::Result;
use crate::broker::session_context::UsageCounters;
use crate::broker::topology::SessionId;

/// Clones share the same sessions.
#[derive(Clone, Default)]
pub(in crate::broker) struct SessionRegistry(Arc<RegistryState>);

#[derive(Default)]
struct RegistryState {
    sessions: Mutex<BTreeMap<SessionId, Arc<SessionShared>>>,
    session_closed: Condvar,
    usage: UsageCounters,
}

impl SessionRegistry {
    pub fn list_sessions(&self) -> Vec<Arc<SessionShared>> {
        self.0.sessions.lock().values().cloned().collect()
    }

    /// Asks the sessions that satisfy `predicate` to close, and returns them.
    pub fn close_matching(
        &self,
        predicate: impl Fn(&SessionShared) -> bool,
        reason: &str,
    ) -> Vec<Arc<SessionShared>> {
        let mut sessions = self.list_sessions();
        sessions.retain(|session| predicate(session));
        for session in &sessions {
            session.context.sink.close(reason);
            session.context.sink.flush();
        }
        sessions
    }

    pub fn wait_until_empty(&self, timeout: Duration) {
        self.0.session_closed.wait_while_for(
            &mut self.0.sessions.lock(),
            |sessions| !sessions.is_empty(),
            timeout,
        );
    }

    /// Calls `create_session` with the number of open sessions. It runs under the registry's lock, so
    /// a shutdown either precedes it or finds the new session.
    pub(super) fn register_session(
        &self,
        create_session: impl FnOnce(usize) -> Result<Arc<SessionShared>>,
    ) -> Result<Arc<SessionShared>> {
        let mut sessions = self.0.sessions.lock();
        let session = create_session(sessions.len())?;
        sessions.insert(session.id, Arc::clone(&session));
        Ok(session)
    }

    pub(super) fn usage(&self) -> &UsageCounters {
        &self.0.usage
    }

    pub(super) fn unregister_session(&self, id: SessionId) {
        self.0.sessions.lock().remove(&id);
        self.0.session_closed.notify_all();
    }
}
