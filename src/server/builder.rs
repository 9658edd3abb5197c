//! [`Builder`], and the constructors of [`Broker`] that use it.

use std::fmt;
use std::path::{Path, PathBuf};

use super::config::Config;
use super::manual_clock::ManualClock;
use super::running::{Broker, DataDirKind};
use crate::model::{Error, Result};

impl Broker {
    /// Returns a builder for a broker that stores its data in `data_dir`, which is created if missing.
    pub fn builder(data_dir: impl AsRef<Path>) -> Builder {
        Builder::new(Config::new(data_dir.as_ref().into()))
    }

    /// Starts a broker for a test: it has no listener, and its data is deleted at shutdown.
    /// Use [`Builder::temporary`] to change its settings.
    pub fn temporary() -> Result<Self> {
        Builder::temporary().start()
    }
}

/// The configuration of a broker that has not started yet. No listener is enabled by default.
///
/// Each method sets the setting of the same name in `hutchmq.toml`, and [`Self::set`] sets any
/// setting by key. A value out of range is reported by [`Self::start`].
#[must_use = "nothing runs until `start` is called"]
pub struct Builder {
    config: Config,
    data_dir_kind: DataDirKind,
    clock: Option<ManualClock>,
    first_error: Option<Error>,
}

impl Builder {
    pub(crate) fn new(config: Config) -> Self {
        Self { config, data_dir_kind: DataDirKind::Persistent, clock: None, first_error: None }
    }

    /// Returns a builder for a broker in a temporary directory, which is deleted at shutdown.
    pub fn temporary() -> Self {
        Self { data_dir_kind: DataDirKind::Temporary, ..Self::new(Config::new(PathBuf::new())) }
    }

    /// Listens for the native protocol at `HOST:PORT`. With port 0, the OS assigns a port.
    pub fn listen(self, address: impl fmt::Display) -> Self {
        self.set_deferring_error("listen", address)
    }

    /// Listens for AMQP 0-9-1.
    pub fn amqp_listen(self, address: impl fmt::Display) -> Self {
        self.set_deferring_error("amqp_listen", address)
    }

    /// Serves the web console and the management API.
    #[cfg(feature = "http")]
    pub fn http_listen(self, address: impl fmt::Display) -> Self {
        self.set_deferring_error("http_listen", address)
    }

    /// Serves only `/metrics`, without authentication.
    #[cfg(feature = "http")]
    pub fn metrics_listen(self, address: impl fmt::Display) -> Self {
        self.set_deferring_error("metrics_listen", address)
    }

    /// Listens for the native protocol over [TLS](Self::tls).
    #[cfg(feature = "tls")]
    pub fn tls_listen(self, address: impl fmt::Display) -> Self {
        self.set_deferring_error("tls_listen", address)
    }

    /// Listens for AMQP over [TLS](Self::tls).
    #[cfg(feature = "tls")]
    pub fn amqp_tls_listen(self, address: impl fmt::Display) -> Self {
        self.set_deferring_error("amqp_tls_listen", address)
    }

    /// Serves the web console and the management API over [TLS](Self::tls).
    #[cfg(all(feature = "http", feature = "tls"))]
    pub fn http_tls_listen(self, address: impl fmt::Display) -> Self {
        self.set_deferring_error("http_tls_listen", address)
    }

    /// Sets the PEM files that contain the TLS listeners' certificate chain and private key.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, cert: impl AsRef<Path>, key: impl AsRef<Path>) -> Self {
        self.config.tls_cert = Some(cert.as_ref().into());
        self.config.tls_key = Some(key.as_ref().into());
        self
    }

    /// Requires each TLS client to present a certificate issued by a CA in this PEM file.
    #[cfg(feature = "tls")]
    pub fn tls_client_ca(mut self, ca_file: impl AsRef<Path>) -> Self {
        self.config.tls_client_ca = Some(ca_file.as_ref().into());
        self
    }

    /// Makes this broker a node of a cluster. It listens for the other nodes at `address`, and looks for them at
    /// `peers`. All have the same secret, in `secret_file`. It serves no client until [`Broker::init_cluster`]
    /// has been called on one of them.
    #[cfg(feature = "cluster")]
    pub fn cluster(
        mut self,
        address: impl fmt::Display,
        peers: impl IntoIterator<Item: fmt::Display>,
        secret_file: impl AsRef<Path>,
    ) -> Self {
        self.config.cluster_secret_file = Some(secret_file.as_ref().into());
        let peers = Vec::from_iter(peers.into_iter().map(|peer| peer.to_string()));
        self.set_deferring_error("cluster_listen", address)
            .set_deferring_error("cluster_peers", peers.join(","))
    }

    /// Creates this administrator in a new data directory, instead of `guest`.
    pub fn first_user(self, name: &str, password: &str) -> Self {
        self.set_deferring_error("first_user", name).set_deferring_error("first_password", password)
    }

    /// Imports a definitions file from hutchmq or RabbitMQ before any client is served.
    pub fn definitions(mut self, file: impl AsRef<Path>) -> Self {
        self.config.definitions = Some(file.as_ref().into());
        self
    }

    /// Sets the number of worker threads.
    pub fn workers(self, threads: usize) -> Self {
        self.set_deferring_error("workers", threads)
    }

    /// Sets the memory limit for messages. The default is 40% of the cgroup's limit, or of RAM.
    pub fn memory_limit(self, bytes: u64) -> Self {
        self.set_deferring_error("memory_limit", bytes)
    }

    /// Blocks publishers while free disk space is below `bytes`.
    pub fn disk_free_limit(self, bytes: u64) -> Self {
        self.set_deferring_error("disk_free_limit", bytes)
    }

    /// Sets the maximum size of a message body.
    pub fn max_message_size(self, bytes: usize) -> Self {
        self.set_deferring_error("max_message_size", bytes)
    }

    /// Sets the maximum number of concurrent connections.
    pub fn max_connections(self, connections: usize) -> Self {
        self.set_deferring_error("max_connections", connections)
    }

    /// Sets the maximum number of channels per connection.
    pub fn max_channels(self, channels: usize) -> Self {
        self.set_deferring_error("max_channels", channels)
    }

    /// Runs the broker on `clock`, which a test moves forward. It has no key in `hutchmq.toml`.
    pub fn manual_clock(self, clock: &ManualClock) -> Self {
        Self { clock: Some(clock.clone()), ..self }
    }

    /// Sets `key` with the syntax of the configuration file, as in `set("segment_size", "64 MiB")`.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self> {
        self.config.set(key, value).map_err(|error| Error::Config(error.to_string()))?;
        Ok(self)
    }

    /// Reads a configuration file now, and applies the settings that it contains.
    pub fn config_file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.config.load_file(path.as_ref())?;
        Ok(self)
    }

    /// Recovers the data directory, or creates it, and starts the listeners. Blocks until clients
    /// can connect. After an error, nothing is left running.
    pub fn start(self) -> Result<Broker> {
        match self.first_error {
            Some(error) => Err(error),
            None => Broker::start(self.config, self.data_dir_kind, self.clock),
        }
    }

    /// Like [`Self::set`], but stores the first error for [`Self::start`] to return.
    fn set_deferring_error(mut self, key: &str, value: impl fmt::Display) -> Self {
        if let Err(error) = self.config.set(key, &value.to_string()) {
            self.first_error.get_or_insert(Error::Config(error.to_string()));
        }
        self
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("data_dir", &self.config.data_dir).finish_non_exhaustive()
    }
}
