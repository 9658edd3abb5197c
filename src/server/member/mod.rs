//! A broker that is a member of a cluster. Its listeners outlive the brokers that it runs while it leads.

mod config;
mod control;
mod embedded;
mod http;
mod proxy;
mod roles;
mod router;
#[cfg(test)]
mod tests;
mod upstream;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(super) use self::config::MemberConfig;
#[cfg(feature = "cli")]
pub(crate) use self::config::read_secret;
use self::embedded::{EMBEDDED_LISTENER, EmbeddedConnections};
use self::http::HttpMember;
pub(crate) use self::roles::Roles;
pub(crate) use self::router::Router;
use self::router::Target;
use self::upstream::{Connector, Upstream};
use super::config::Config;
use super::definitions::DefinitionsFile;
use super::endpoint::Endpoint;
use super::front_ends::{get_rejection_encoder, serve_client};
use crate::broker::{Core, Settings, Standby};
use crate::client::ConnectOptions;
use crate::client::Connection;
use crate::cluster::{
    ClusterSettings, Member, PeerConnection, ProxyRequest, Reply, Request, TcpConnection, TcpNetwork,
};
use crate::memory::MemoryBudget;
use crate::model::{Error, Result};
use crate::net::{LOGIN_TIMEOUT, ListenerInfo, ServerTls, SocketConnection};
use crate::store::{Disk, MemberDirectory, OsDisk, load_clock};
use crate::threads::{Clock, Health, SystemTimeSource, ThreadGroup};

/// How long a new leader keeps a proxied connection waiting for its broker to start, before the follower retries.
const LEADER_START_TIMEOUT: Duration = Duration::from_millis(300);

pub(super) struct ClusterNode {
    pub member: Arc<Member>,
    roles: Arc<Roles>,
    network: Arc<TcpNetwork>,
    /// The configuration of the cluster listener.
    server_tls: ServerTls,
    standby: Standby,
    embedded_connections: EmbeddedConnections,
    pub threads: ThreadGroup,
    pub health: Arc<Health>,
}

impl ClusterNode {
    /// Locks the data directory. Call [`Self::start`] once the listeners are bound.
    pub fn open(
        settings: Settings,
        config: MemberConfig,
        definitions: Option<DefinitionsFile>,
    ) -> Result<Arc<Self>> {
        let disk: Arc<dyn Disk> = Arc::new(OsDisk);
        let data_dir = &settings.store.data_dir;
        let clock = Clock::with_source(Arc::clone(&settings.time_source), load_clock(&disk, data_dir));
        let health = Arc::new(Health::default());
        let threads = ThreadGroup::new({
            let health = Arc::clone(&health);
            move |panic_message| health.fail(Error::Closed(panic_message))
        });
        let network = Arc::new(TcpNetwork { tls: config.client_tls, threads: threads.clone() });
        let cluster_settings = ClusterSettings {
            address: config.address,
            peers: config.peers,
            directory: MemberDirectory::new(Arc::clone(&disk), data_dir),
            journal_bytes: settings.store.journal_bytes,
            network: Arc::clone(&network) as _,
            // Not the broker's: advancing a manual clock must not time out an election.
            time_source: Arc::new(SystemTimeSource::default()),
            clock: clock.clone(),
        };
        let memory_budget = MemoryBudget::new(settings.store.memory_limit_bytes);
        let standby = Standby::new(&settings, &clock);
        let roles =
            Arc::new(Roles { settings, disk, definitions, clock, memory_budget, router: Router::default() });
        let member = Member::open(cluster_settings, Arc::clone(&roles) as _)?;
        roles.settings.cluster.attach(Arc::downgrade(&member) as _);
        let embedded_connections = EmbeddedConnections::new(&member, &roles, &network);
        Ok(Arc::new(Self {
            member,
            roles,
            network,
            server_tls: config.server_tls,
            standby,
            embedded_connections,
            threads,
            health,
        }))
    }

    pub fn start(&self) -> Result<()> {
        let member = Arc::clone(&self.member);
        let health = Arc::clone(&self.health);
        self.threads.spawn("member", move || member.run().unwrap_or_else(|error| health.fail(error)))
    }

    /// Reads the secrets of `config` for later connections. After an error, nothing has changed.
    pub fn reload_secrets(&self, config: &Config) -> Result<()> {
        let (server_tls, client_tls) = config::load_cluster_tls(config)?;
        self.server_tls.replace(&server_tls);
        self.network.tls.replace(&client_tls);
        log::info!("reloaded the cluster's secrets");
        Ok(())
    }

    pub fn memory_budget(&self) -> &MemoryBudget {
        &self.roles.memory_budget
    }

    /// Opens a connection to `vhost` that has all permissions, and follows the leadership until this node stops.
    pub fn connect(&self, options: ConnectOptions) -> Result<Connection> {
        self.health.check()?;
        self.embedded_connections.open(options)
    }

    /// Serves a connection to one of this node's listeners, on its reader thread.
    pub fn serve_connection(
        &self,
        endpoint: Endpoint,
        listeners: &[ListenerInfo],
        mut connection: SocketConnection,
    ) {
        if endpoint == Endpoint::Cluster {
            let peer_address = connection.peer_address;
            if let Err(error) = self.serve_peer(listeners, connection) {
                log::debug!("cluster connection from {peer_address} ended: {error}");
            }
            return;
        }
        let request = ProxyRequest {
            listener: endpoint.name().into(),
            client_address: connection.peer_address.to_string(),
            local_address: connection.local_address.to_string(),
        };
        if matches!(endpoint, Endpoint::Http | Endpoint::HttpTls | Endpoint::Metrics) {
            let node = self.create_http_member(request);
            return match endpoint {
                Endpoint::Metrics => crate::http::serve_metrics(&node, connection),
                _ => crate::http::serve(&node, listeners, connection),
            };
        }
        match self.create_connector().find_upstream(&request, Some(&connection.writer), LOGIN_TIMEOUT) {
            Ok(Upstream::Local(core)) => {
                connection.reader.set_deadline(Some(Instant::now() + LOGIN_TIMEOUT));
                serve_client(&core, endpoint, listeners, connection);
            }
            Ok(Upstream::Leader(leader, _registration)) => {
                proxy::copy_in_both_directions(connection, *leader)
            }
            Err(error) => {
                log::debug!(
                    "rejecting the {} connection from {}: {error}",
                    request.listener,
                    request.client_address
                );
                let rejection = get_rejection_encoder(endpoint).map(|encode| encode(&error));
                connection.writer.append(|output| output.extend(rejection.unwrap_or_default()));
            }
        }
    }

    fn create_connector(&self) -> Connector<'_> {
        Connector { member: &self.member, router: &self.roles.router, network: &self.network }
    }

    fn create_http_member(&self, proxy_request: ProxyRequest) -> HttpMember<'_> {
        HttpMember {
            connector: self.create_connector(),
            standby: &self.standby,
            health: &self.health,
            proxy_request,
        }
    }

    /// Serves a connection whose peer has proved that it knows the secret.
    fn serve_peer(&self, listeners: &[ListenerInfo], socket: SocketConnection) -> Result<()> {
        let mut tcp_connection = TcpConnection::new(socket);
        let connection: &mut dyn PeerConnection = &mut tcp_connection;
        let request = match connection.receive_request()? {
            Request::Proxy(request) => request,
            Request::Resources(()) => {
                let resources =
                    crate::http::measure_resources(&self.create_http_member(ProxyRequest::default()));
                return connection.send(&Reply { resources: Some(resources), ..Reply::default() });
            }
            request => return self.member.serve_request(request, connection),
        };
        if request.listener == EMBEDDED_LISTENER {
            if let Some((core, socket)) = self.accept_proxy(tcp_connection)? {
                crate::native::serve_embedded(&core, socket);
            }
            return Ok(());
        }
        let client = Endpoint::from_name(&request.listener)
            .zip(request.client_address.parse().ok())
            .zip(request.local_address.parse().ok());
        let Some(((endpoint, peer_address), local_address)) = client else {
            return connection
                .send(&Reply::refuse(format!("invalid proxy request for listener {:?}", request.listener)));
        };
        let Some((core, socket)) = self.accept_proxy(tcp_connection)? else { return Ok(()) };
        let socket = SocketConnection { peer_address, local_address, is_tls: endpoint.uses_tls(), ..socket };
        match endpoint {
            Endpoint::Http | Endpoint::HttpTls => crate::http::serve_forwarded(&core, listeners, socket),
            _ => serve_client(&core, endpoint, listeners, socket),
        }
        Ok(())
    }

    /// Replies to a proxy request. Returns the broker and the client's socket, or `None` if this node does not lead.
    fn accept_proxy(
        &self,
        mut tcp_connection: TcpConnection,
    ) -> Result<Option<(Arc<Core>, SocketConnection)>> {
        let connection: &mut dyn PeerConnection = &mut tcp_connection;
        let Some(Target::Local(core)) =
            self.roles.router.wait_for_target(Instant::now() + LEADER_START_TIMEOUT)
        else {
            connection.send(&Reply::refuse(format!("it is {}", self.member.get_status().state)))?;
            return Ok(None);
        };
        connection.send(&Reply::default())?;
        let mut socket = tcp_connection.into_socket();
        socket.reader.set_deadline(Some(Instant::now() + LOGIN_TIMEOUT));
        Ok(Some((core, socket)))
    }

    /// Hands over the leadership, and then closes every connection. Stop the listeners next.
    pub fn begin_shutdown(&self) {
        self.embedded_connections.close_all();
        if self.health.mark_stopping() {
            self.member.hand_over();
            self.roles.router.stop();
            self.member.stop();
        }
    }

    /// Joins every thread, and unlocks the data directory.
    pub fn shutdown(&self) -> Result<()> {
        self.begin_shutdown();
        self.threads.join_all();
        self.member.unlock_directory();
        self.health.check()
    }
}
