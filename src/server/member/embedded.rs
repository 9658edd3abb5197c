//! The connections that `Broker::connect` opens on a cluster member.
//!
//! Each is a native connection to the leader's cluster listener, also on the leader itself, so the client's
//! reconnection follows the leadership. The leader grants all permissions, because the peer has proved the secret.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::roles::Roles;
use super::upstream::{self, Upstream};
use crate::client::{AfterDisconnect, ConnectOptions, Connection, ConnectionInner, Connector, Dialer};
use crate::cluster::{Member, ProxyRequest, TcpNetwork};
use crate::model::{Error, Result};
use crate::net::SocketConnection;
use crate::threads::ThreadGroup;

/// The listener in the `ProxyRequest` of an embedded connection. No `Endpoint` has this name.
pub(super) const EMBEDDED_LISTENER: &str = "embedded";

pub(super) struct EmbeddedConnections {
    dialer: LeaderDialer,
    connections: Mutex<Vec<Weak<ConnectionInner>>>,
}

impl EmbeddedConnections {
    pub fn new(member: &Arc<Member>, roles: &Arc<Roles>, network: &Arc<TcpNetwork>) -> Self {
        let dialer = LeaderDialer {
            member: Arc::clone(member),
            roles: Arc::clone(roles),
            network: Arc::clone(network),
        };
        Self { dialer, connections: Mutex::default() }
    }

    /// Opens a connection. Blocks while there is no leader, for at most the timeout of `options`.
    pub fn open(&self, options: ConnectOptions) -> Result<Connection> {
        let connector = Connector::for_member(Box::new(self.dialer.clone()), options)?;
        let mut connections = self.connections.lock();
        connections.retain(|connection| connection.strong_count() > 0);
        connections.push(Arc::downgrade(&connector.connection));
        drop(connections);
        Connection::start(connector)
    }

    /// Closes every connection permanently, which ends its reader thread. Does not block.
    pub fn close_all(&self) {
        let connections = std::mem::take(&mut *self.connections.lock());
        for connection in connections.iter().filter_map(Weak::upgrade) {
            connection
                .handle_disconnect(&Error::Closed("the broker has stopped".into()), AfterDisconnect::Close);
        }
    }
}

#[derive(Clone)]
struct LeaderDialer {
    member: Arc<Member>,
    roles: Arc<Roles>,
    network: Arc<TcpNetwork>,
}

impl Dialer for LeaderDialer {
    /// The socket's writer threads belong to the node, which joins them at shutdown.
    fn dial(&self, deadline: Instant, _: &ThreadGroup) -> Result<SocketConnection> {
        let Self { member, roles, network } = self;
        let request = ProxyRequest { listener: EMBEDDED_LISTENER.into(), ..ProxyRequest::default() };
        let get_timeout = || deadline.saturating_duration_since(Instant::now());
        let connector = upstream::Connector { member, router: &roles.router, network };
        match connector.find_upstream(&request, None, get_timeout()) {
            // The connection's heartbeats detect a frozen leader, so it needs no registration.
            Ok(Upstream::Leader(socket, _registration)) => Ok(*socket),
            Ok(Upstream::Local(_)) => {
                network.open_proxy(&member.get_status().address, request, get_timeout())
            }
            Err(error) if member.is_free() => Err(error),
            Err(error) => Err(Error::Timeout(format!("waiting for {self}: {error}"))),
        }
    }
}

impl fmt::Display for LeaderDialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the cluster's leader")
    }
}
