//! Listing connections, channels and consumers, and closing connections.
//!
//! With the monitoring role all connections are visible, and otherwise only the principal's own.

use std::cell::LazyCell;
use std::sync::Arc;

use super::Admin;
use crate::broker::access::{AuditRecord, Role};
use crate::broker::channel::ChannelShared;
use crate::broker::error::{BrokerError, Result};
use crate::broker::session::SessionShared;
use crate::model::{ChannelInfo, ConnectionInfo, ConsumerInfo, Entity, Error, Table};
use crate::queue::DeliverySink;

impl Admin {
    pub fn list_connections(&self) -> Vec<ConnectionInfo> {
        self.list_visible_sessions().iter().map(|session| session.get_info()).collect()
    }

    /// The connections that satisfy `predicate`, each with its unacked message counts by queue name.
    #[cfg(feature = "http")]
    pub fn list_connections_with_unacked(
        &self,
        predicate: impl Fn(&ConnectionInfo) -> bool,
    ) -> Vec<(ConnectionInfo, Vec<(String, u64)>)> {
        let mut connections = Vec::new();
        for session in self.list_visible_sessions() {
            let info = session.get_info();
            if predicate(&info) {
                let mut counts = std::collections::BTreeMap::new();
                for channel in list_session_channels(&session) {
                    channel.add_unacked_counts(&mut counts);
                }
                connections.push((info, counts.into_iter().collect()));
            }
        }
        connections
    }

    pub fn list_channels(&self) -> Vec<ChannelInfo> {
        let mut infos = Vec::new();
        for session in self.list_visible_sessions() {
            let connection = get_connection_summary(&session);
            infos.extend(list_session_channels(&session).iter().map(|channel| channel.get_info(&connection)));
        }
        infos
    }

    pub fn list_consumers(&self) -> Vec<ConsumerInfo> {
        self.list_consumers_where(|_, _| true)
    }

    /// The consumers whose vhost name and queue name satisfy `predicate`.
    pub fn list_consumers_where(&self, predicate: impl Fn(&str, &str) -> bool) -> Vec<ConsumerInfo> {
        let mut infos = Vec::new();
        for session in self.list_visible_sessions() {
            let connection = LazyCell::new(|| get_connection_summary(&session));
            for channel in list_session_channels(&session) {
                let mut consumers = channel.list_consumers();
                consumers.retain(|consumer| predicate(session.vhost.name(), &consumer.spec.queue));
                consumers.sort_unstable_by(|left, right| {
                    (&left.spec.queue, &left.spec.tag).cmp(&(&right.spec.queue, &right.spec.tag))
                });
                infos.extend(consumers.iter().map(|consumer| consumer.get_info(&connection)));
            }
        }
        infos
    }

    /// Closes the connection `name`. Only an administrator may close another user's.
    pub fn close_connection(&self, name: &str, reason: &str) -> Result<()> {
        let is_administrator = self.has_role(Role::Administrator);
        let is_match = |session: &SessionShared| {
            (is_administrator || session.vhost.principal == self.principal) && session.name() == name
        };
        let closed = self.services.sessions.close_matching(is_match, reason);
        let session = closed.first().ok_or_else(|| Error::not_found(Entity::Connection, name))?;
        AuditRecord::new("close_connection")
            .with("vhost", session.vhost.name())
            .with("target_user", session.vhost.principal.name())
            .with("connection", name)
            .with("reason", reason)
            .log(&self.principal);
        Ok(())
    }

    /// Closes all connections of `user`. Only an administrator may close another user's.
    pub fn close_user_connections(&self, user: &str, reason: &str) -> Result<()> {
        if self.principal.user_name() != Some(user) {
            self.check_administrator()?;
        }
        let is_match = |session: &SessionShared| session.vhost.principal.user_name() == Some(user);
        let closed = self.services.sessions.close_matching(is_match, reason);
        AuditRecord::new("close_user_connections")
            .with("target_user", user)
            .with("connections", closed.len())
            .with("reason", reason)
            .log(&self.principal);
        Ok(())
    }

    pub(super) fn list_visible_sessions(&self) -> Vec<Arc<SessionShared>> {
        let is_monitor = self.has_role(Role::Monitoring);
        let mut sessions = self.services.sessions.list_sessions();
        sessions.retain(|session| is_monitor || session.vhost.principal == self.principal);
        sessions
    }

    /// Cancels the consumers whose user satisfies `is_affected` and may no longer read their queue. No
    /// lock may be held.
    ///
    /// A consumer starts under its vhost's lock, so it either saw the new permission or is found here.
    pub(super) fn cancel_unauthorized_consumers(&self, is_affected: impl Fn(&str) -> bool) {
        for session in self.services.sessions.list_sessions() {
            if !session.vhost.principal.user_name().is_some_and(&is_affected) {
                continue;
            }
            for consumer in
                list_session_channels(&session).iter().flat_map(|channel| channel.list_consumers())
            {
                let error = session
                    .vhost
                    .find_readable_queue(&session.vhost.topology().read(), &consumer.spec.queue)
                    .err();
                if let Some(BrokerError::Access(denial)) = error {
                    consumer.cancel(&denial.to_string());
                    // No client requested this cancellation, so it does not trigger auto-delete.
                    consumer.detach();
                }
            }
        }
    }
}

fn list_session_channels(session: &SessionShared) -> Vec<Arc<ChannelShared>> {
    session.channels.lock().values().cloned().collect()
}

/// Omits `client_properties`, which may be large, since each channel or consumer gets a copy.
fn get_connection_summary(session: &SessionShared) -> ConnectionInfo {
    ConnectionInfo { client_properties: Table::new(), ..session.get_info() }
}
