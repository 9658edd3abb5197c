//! A running broker: its startup sequence, its addresses and its shutdown sequence.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::config::Config;
use super::definitions::DefinitionsFile;
use super::endpoint::Endpoint;
use super::listeners::{ListenerContext, Listeners};
use super::manual_clock::ManualClock;
#[cfg(feature = "cluster")]
use super::member::{ClusterNode, MemberConfig};
use super::tls::ListenerTls;
use super::{embedded, front_ends};
use crate::broker::{Core, Settings};
use crate::model::{Error, Result};
use crate::shovel::ShovelSupervisor;
use crate::store::OsDisk;
use crate::{ConnectOptions, Connection};

/// Whether the data directory outlives the broker.
#[derive(Clone, Copy)]
pub(super) enum DataDirKind {
    /// The `data_dir` setting.
    Persistent,
    /// A new temporary directory, deleted at shutdown.
    Temporary,
}

/// A broker that runs in this process. Dropping it [shuts it down](Self::shutdown).
///
/// It installs no logger or signal handler, and several can run in one process.
///
/// ```
/// use hutchmq::{Broker, Message, QueueSpec};
///
/// let broker = Broker::temporary()?;
/// let channel = broker.connect()?.open_channel()?;
/// channel.declare_queue(QueueSpec::new("jobs"))?;
/// channel.publish("", "jobs", Message::new("resize 42"))?;
/// assert_eq!(channel.queue("jobs")?.ready, 1);
/// broker.shutdown()?;
/// # Ok::<(), hutchmq::Error>(())
/// ```
pub struct Broker {
    backend: Backend,
    listeners: Listeners,
    tls: Option<ListenerTls>,
    /// The settings of the start, which name the files to reload. Boxed, to keep this handle small.
    config: Box<Config>,
    /// A standalone broker's. A cluster member has one while it leads.
    shovels: Option<ShovelSupervisor>,
    data_dir: PathBuf,
    /// Deletes a temporary broker's data directory. Fields are dropped after `drop` has stopped it.
    _temporary_dir: Option<TempDir>,
}

enum Backend {
    Standalone(Arc<Core>),
    #[cfg(feature = "cluster")]
    Member(Arc<ClusterNode>),
}

impl Broker {
    pub(super) fn start(
        config: Config,
        data_dir_kind: DataDirKind,
        clock: Option<ManualClock>,
    ) -> Result<Self> {
        // Read every referenced file first, so that an invalid one leaves the data directory unmodified.
        let mut settings = config.resolve_settings()?;
        if let Some(clock) = clock {
            settings.time_source = clock.to_time_source();
        }
        let tls = ListenerTls::load(&config)?;
        let definitions = config.definitions.as_deref().map(DefinitionsFile::read).transpose()?;
        settings.creates_guest = !definitions.as_ref().is_some_and(DefinitionsFile::has_users);

        let temporary_dir =
            match data_dir_kind {
                DataDirKind::Persistent => None,
                DataDirKind::Temporary => Some(TempDir::with_prefix("hutchmq-").map_err(|error| {
                    Error::Storage(format!("cannot create a temporary directory: {error}"))
                })?),
            };
        if let Some(dir) = &temporary_dir {
            settings.store.data_dir = dir.path().join("data");
        }
        let data_dir = settings.store.data_dir.clone();
        // Called as soon as the backend is open, so that `drop` stops it if a later step fails.
        let create_broker = |backend| Self {
            backend,
            listeners: Listeners::default(),
            tls,
            config: Box::new(config.clone_without_password()),
            shovels: None,
            data_dir,
            _temporary_dir: temporary_dir,
        };
        if config.has_cluster_settings() {
            Self::start_member(&config, settings, definitions, create_broker)
        } else {
            Self::start_standalone(&config, settings, definitions, create_broker)
        }
    }

    fn start_standalone(
        config: &Config,
        settings: Settings,
        definitions: Option<DefinitionsFile>,
        create_broker: impl FnOnce(Backend) -> Self,
    ) -> Result<Self> {
        let core = Core::open(settings, Arc::new(OsDisk))?;
        let mut broker = create_broker(Backend::Standalone(Arc::clone(&core)));
        if let Some(definitions) = definitions {
            definitions.import(&core)?;
        }
        let serving_core = Arc::clone(&core);
        broker.listeners.start(&ListenerContext {
            config,
            data_dir: &broker.data_dir,
            tls: broker.tls.as_ref(),
            cluster_tls: None,
            threads: core.threads(),
            memory_budget: core.memory_budget(),
            handler: Arc::new(move |endpoint, listeners, connection| {
                front_ends::serve_client(&serving_core, endpoint, listeners, connection);
            }),
        })?;
        // After the listeners, to which a shovel may connect.
        broker.shovels = Some(ShovelSupervisor::start(&core)?);
        Ok(broker)
    }

    #[cfg(feature = "cluster")]
    fn start_member(
        config: &Config,
        settings: Settings,
        definitions: Option<DefinitionsFile>,
        create_broker: impl FnOnce(Backend) -> Self,
    ) -> Result<Self> {
        let member_config = MemberConfig::resolve(config)?;
        let cluster_tls = Some(member_config.server_tls.clone());
        let node = ClusterNode::open(settings, member_config, definitions)?;
        let mut broker = create_broker(Backend::Member(Arc::clone(&node)));
        let serving_node = Arc::clone(&node);
        broker.listeners.start(&ListenerContext {
            config,
            data_dir: &broker.data_dir,
            tls: broker.tls.as_ref(),
            cluster_tls,
            threads: &node.threads,
            memory_budget: node.memory_budget(),
            handler: Arc::new(move |endpoint, listeners, connection| {
                serving_node.serve_connection(endpoint, listeners, connection)
            }),
        })?;
        node.start()?;
        Ok(broker)
    }

    #[cfg(not(feature = "cluster"))]
    fn start_member(
        _config: &Config,
        _settings: Settings,
        _definitions: Option<DefinitionsFile>,
        _create_broker: impl FnOnce(Backend) -> Self,
    ) -> Result<Self> {
        Err(Error::Config("the cluster settings need hutchmq's `cluster` feature".into()))
    }

    /// Makes this node's data the data of a new cluster, as `hutchmq cluster init` does. Blocks until every peer is
    /// a voter. After `timeout`, the error says which is not, and the cluster remains.
    #[cfg(feature = "cluster")]
    pub fn init_cluster(&self, timeout: std::time::Duration) -> Result<()> {
        match &self.backend {
            Backend::Member(node) => node.member.initialize(timeout),
            Backend::Standalone(_) => Err(Error::Invalid("this broker has no cluster settings".into())),
        }
    }

    /// Returns this node's view of its cluster, or `None` if it has no cluster settings.
    #[cfg(feature = "cluster")]
    pub fn cluster_status(&self) -> Option<crate::ClusterStatus> {
        match &self.backend {
            Backend::Member(node) => Some(node.member.get_status()),
            Backend::Standalone(_) => None,
        }
    }

    /// Opens a connection to the virtual host `/` that has every permission. A standalone broker's uses no socket.
    ///
    /// A cluster member's connects to the leader's cluster port, waits up to 30 seconds for an election, and
    /// reconnects after a failover. Either kind ends when this broker shuts down.
    pub fn connect(&self) -> Result<Connection> {
        self.connect_with(ConnectOptions::new())
    }

    /// Like [`Self::connect`], but to `vhost`, which must exist.
    pub fn connect_to(&self, vhost: &str) -> Result<Connection> {
        self.connect_with(ConnectOptions::new().vhost(vhost))
    }

    /// Like [`Self::connect`], with the virtual host, name, timeout, callback threads and event listener of `options`.
    /// Its heartbeat and reconnection settings apply only to a cluster member, and its certificates never.
    pub fn connect_with(&self, options: ConnectOptions) -> Result<Connection> {
        match &self.backend {
            Backend::Standalone(core) => embedded::connect(core, options),
            #[cfg(feature = "cluster")]
            Backend::Member(node) => node.connect(options),
        }
    }

    /// Reads the TLS certificate, its key and the client CAs again, and a cluster member's secrets. Later connections
    /// use them, and open ones are unaffected.
    ///
    /// If a file is refused, what it would have replaced stays in use. The certificate and the secrets are reloaded
    /// independently, and this returns the first error.
    pub fn reload_tls(&self) -> Result<()> {
        self.reload_certificates(&self.config).and(self.reload_cluster_secrets(&self.config))
    }

    /// `config` must enable the same listeners as at the start.
    pub(crate) fn reload_certificates(&self, config: &Config) -> Result<()> {
        self.tls.as_ref().map_or(Ok(()), |tls| tls.reload(config))
    }

    #[cfg_attr(
        not(feature = "cluster"),
        expect(unused_variables, reason = "only a cluster member has secrets")
    )]
    pub(crate) fn reload_cluster_secrets(&self, config: &Config) -> Result<()> {
        match &self.backend {
            Backend::Standalone(_) => Ok(()),
            #[cfg(feature = "cluster")]
            Backend::Member(node) => node.reload_secrets(config),
        }
    }

    /// Returns the bound address of `endpoint`, if it is enabled. For port 0, this has the assigned port.
    pub fn address(&self, endpoint: Endpoint) -> Option<SocketAddr> {
        self.listeners.address(endpoint)
    }

    /// Returns the native listener's URL for a local client that logs in as `guest`.
    pub fn url(&self) -> Option<String> {
        self.format_origin("hutch", Endpoint::Native, Endpoint::NativeTls, "guest:guest@")
            .map(|origin| origin + "/")
    }

    /// Like [`Self::url`], but for the AMQP listener.
    pub fn amqp_url(&self) -> Option<String> {
        self.format_origin("amqp", Endpoint::Amqp, Endpoint::AmqpTls, "guest:guest@")
            .map(|origin| origin + "/%2F")
    }

    /// Returns the web console's URL, such as `http://127.0.0.1:15672`.
    pub fn http_url(&self) -> Option<String> {
        self.format_origin("http", Endpoint::Http, Endpoint::HttpTls, "")
    }

    /// Returns the path of the data directory.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// Returns `Ok` while the broker is healthy. After a failed fsync or a panic, the broker rejects
    /// further requests and this returns the first error.
    pub fn health(&self) -> Result<()> {
        match &self.backend {
            Backend::Standalone(core) => core.check_health(),
            #[cfg(feature = "cluster")]
            Backend::Member(node) => node.health.check(),
        }
    }

    /// Calls `callback` once when [`Self::health`] first fails, or immediately if it already has. It
    /// may run on one of the broker's threads, so it must not block or call the broker.
    pub fn on_failure(&self, callback: impl FnOnce(Error) + Send + 'static) {
        match &self.backend {
            Backend::Standalone(core) => core.on_failure(callback),
            #[cfg(feature = "cluster")]
            Backend::Member(node) => node.health.on_failure(callback),
        }
    }

    /// Closes every connection and socket, writes a checkpoint, joins the broker's threads and
    /// unlocks the data directory. Blocks until done, and returns the final [`Self::health`].
    pub fn shutdown(mut self) -> Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> Result<()> {
        if let Some(shovels) = self.shovels.take() {
            shovels.stop();
        }
        match &self.backend {
            Backend::Standalone(core) => core.begin_shutdown(),
            #[cfg(feature = "cluster")]
            Backend::Member(node) => node.begin_shutdown(),
        }
        self.listeners.stop();
        match &self.backend {
            Backend::Standalone(core) => core.shutdown(),
            #[cfg(feature = "cluster")]
            Backend::Member(node) => node.shutdown(),
        }
    }

    fn format_origin(&self, scheme: &str, plain: Endpoint, tls: Endpoint, userinfo: &str) -> Option<String> {
        let tls_suffix = if self.address(plain).is_some() { "" } else { "s" };
        let mut address = self.address(plain).or(self.address(tls))?;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        Some(format!("{scheme}{tls_suffix}://{userinfo}{address}"))
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // An error was logged when it occurred; `shutdown` is the way to receive it.
        let _ = self.stop();
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("data_dir", &self.data_dir).finish_non_exhaustive()
    }
}
