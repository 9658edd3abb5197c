//! A session: an authenticated client in one virtual host, with its channels and exclusive queues.
//!
//! A [`Connection`](super::Connection) owns one session from its login until it closes.

mod registry;
mod shared;

use std::sync::{Arc, Weak};

pub(super) use self::registry::SessionRegistry;
pub(crate) use self::shared::ClientInfo;
pub(super) use self::shared::SessionShared;
use super::access::Principal;
use super::channel::Channel;
use super::error::{BrokerError, Result};
use super::session_context::{SessionContext, SessionServices, UsagePermit};
use super::settings::check_count_limit;
use super::sink::Sink;
use super::topology::SessionId;
use super::vhost::Vhost;
use crate::model::LimitKind;
use crate::threads::Pending;

/// Dropping it deletes its exclusive queues. None of its methods blocks.
pub(crate) struct Session {
    shared: Arc<SessionShared>,
    registry: SessionRegistry,
    /// Count it toward the `max-connections` of its vhost and of its user.
    _permits: [Option<UsagePermit>; 2],
}

impl Session {
    /// Authorizes `principal`, and registers a session with the handle from `create_vhost`.
    pub(super) fn open(
        registry: &SessionRegistry,
        services: &Arc<SessionServices>,
        principal: &Principal,
        client: ClientInfo,
        sink: Arc<dyn Sink>,
        create_vhost: impl FnOnce(SessionId) -> Vhost,
    ) -> Result<Self> {
        // Locked until the session is registered, so that deleting its user or vhost finds it.
        let topology = services.topology.read();
        let mut permits = [None, None];
        let shared = registry.register_session(|session_count| {
            if services.executors.health.is_stopping() {
                return Err(BrokerError::ShuttingDown);
            }
            let vhost = topology.get_vhost()?;
            let authorizer = vhost.create_authorizer(principal);
            if !authorizer.can_access_vhost() {
                return Err(authorizer.vhost_access_error().into());
            }
            check_count_limit("connections", session_count + 1, services.limits.connections)?;
            let vhost_limits = Some(&vhost.restrictions.limits);
            permits = [
                Some(registry.usage().acquire_permit(
                    LimitKind::VhostConnections,
                    &vhost.name,
                    principal,
                    vhost_limits,
                )?),
                acquire_user_permit(registry, services, principal, LimitKind::UserConnections)?,
            ];
            let id = SessionId(services.metrics.connections_opened.add(1));
            Ok(SessionShared::new(id, create_vhost(id), client, sink, services))
        })?;
        Ok(Self { shared, registry: registry.clone(), _permits: permits })
    }

    pub fn vhost(&self) -> &Vhost {
        &self.shared.vhost
    }

    pub fn sink(&self) -> &Arc<dyn Sink> {
        &self.shared.context.sink
    }

    pub fn create_drain_notifier(&self) -> DrainNotifier {
        DrainNotifier(Arc::downgrade(&self.shared.context))
    }

    pub fn open_channel(&self, number: u32) -> Result<Channel> {
        let SessionShared { vhost, context, channels, .. } = &*self.shared;
        let permit = acquire_user_permit(
            &self.registry,
            &context.services,
            &vhost.principal,
            LimitKind::UserChannels,
        )?;
        Channel::open(context, channels, number, permit)
    }

    /// Whether the session may publish now. After `false`, defer the batch until
    /// [`Sink::resume_publishing`].
    pub fn poll_publish(&self) -> bool {
        self.shared.context.publish_flow.poll_publish()
    }

    /// Call it after discarding the last deferred batch.
    pub(super) fn cancel_publish_waits(&self) {
        self.shared.context.publish_flow.cancel_waits();
    }

    /// A clean close, after that of its channels. Ready once the session's writes are fsynced.
    pub fn close(self) -> Pending<()> {
        self.shared.context.sync_writes()
    }
}

/// Returns `None` unless `principal` is a user.
fn acquire_user_permit(
    registry: &SessionRegistry,
    services: &SessionServices,
    principal: &Principal,
    kind: LimitKind,
) -> Result<Option<UsagePermit>> {
    let Some(user) = principal.user_name() else { return Ok(None) };
    let users = services.topology_manager.get_users();
    Ok(Some(registry.usage().acquire_permit(kind, user, principal, users.get_limits(user))?))
}

impl Drop for Session {
    fn drop(&mut self) {
        let SessionShared { id, vhost, context, .. } = &*self.shared;
        let topology = context.services.topology.read();
        let queues = topology.get_vhost().map(|vhost| vhost.list_exclusive_queues(*id));
        let queues = queues.unwrap_or_default();
        drop(topology);
        if !queues.is_empty() {
            context.services.queue_deleter.delete_exclusive_queues(vhost.name(), queues);
        }
        self.registry.unregister_session(*id);
    }
}

/// Lets a front end report that its write buffer has drained.
pub(crate) struct DrainNotifier(Weak<SessionContext>);

impl DrainNotifier {
    /// Resumes the session's blocked consumers. Hold no lock but the topology's.
    pub fn notify(&self) {
        if let Some(context) = self.0.upgrade() {
            context.resume_consumers();
        }
    }
}
