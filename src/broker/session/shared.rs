//! The view of a session that the registry and the admin requests have.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::SystemTime;

use crate::broker::channel::ChannelTable;
use crate::broker::session_context::{SessionContext, SessionServices};
use crate::broker::sink::Sink;
use crate::broker::topology::SessionId;
use crate::broker::vhost::Vhost;
use crate::model::{ConnectionInfo, Table};

/// What a front end reports about its client.
pub(crate) struct ClientInfo {
    pub protocol: &'static str,
    pub peer: Option<SocketAddr>,
    pub local: Option<SocketAddr>,
    pub tls: bool,
    pub properties: Table,
}

pub(in crate::broker) struct SessionShared {
    pub vhost: Vhost,
    pub channels: Arc<ChannelTable>,
    pub(super) id: SessionId,
    pub(super) context: Arc<SessionContext>,
    client: ClientInfo,
    connected_at: SystemTime,
}

impl SessionShared {
    pub(super) fn new(
        id: SessionId,
        vhost: Vhost,
        client: ClientInfo,
        sink: Arc<dyn Sink>,
        services: &Arc<SessionServices>,
    ) -> Arc<Self> {
        let name = match (client.peer, client.local) {
            (Some(peer), Some(local)) => format!("{peer} -> {local}"),
            _ => format!("embedded {}", id.0),
        };
        let context = Arc::new(SessionContext::new(name, vhost.clone(), sink, services));
        Arc::new(Self {
            vhost,
            channels: Arc::default(),
            id,
            context,
            client,
            connected_at: SystemTime::now(),
        })
    }

    pub fn name(&self) -> &str {
        &self.context.name
    }

    pub fn get_info(&self) -> ConnectionInfo {
        ConnectionInfo {
            name: self.name().into(),
            protocol: self.client.protocol.into(),
            user: self.vhost.principal.name().into(),
            vhost: self.vhost.name().into(),
            peer: self.client.peer,
            local: self.client.local,
            tls: self.client.tls,
            connected_at: self.connected_at,
            client_properties: self.client.properties.clone(),
            channels: self.channels.lock().len() as u32,
            blocked: self.context.publish_flow.is_blocked(),
        }
    }
}
