//! Connection settings.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::event::Event;
use crate::model::{Backoff, Result, Table};
use crate::net::ClientTls;

/// A builder for a connection's settings. Only [`open`](Self::open) blocks or performs I/O.
///
/// ```no_run
/// # use std::time::Duration;
/// let connection = hutchmq::ConnectOptions::new()
///     .timeout(Duration::from_secs(5))
///     .on_event(|event| eprintln!("broker: {event}"))
///     .open("hutch://app:secret@127.0.0.1:8085/")?;
/// # Ok::<(), hutchmq::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ConnectOptions {
    name: Option<String>,
    pub(crate) vhost: String,
    pub(super) timeout: Duration,
    /// `None` selects the default, which depends on the number of hosts.
    pub(crate) heartbeat: Option<Duration>,
    pub(super) callback_threads: usize,
    pub(crate) ca_file: Option<PathBuf>,
    /// The paths of the client's certificate chain and private key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
    pub(super) reconnect: Option<Backoff>,
    pub(super) on_event: Option<EventListener>,
}

#[derive(Clone)]
pub(super) struct EventListener(pub Arc<dyn Fn(Event) + Send + Sync>);

impl fmt::Debug for EventListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EventListener(..)")
    }
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            name: None,
            vhost: "/".into(),
            timeout: Duration::from_secs(30),
            heartbeat: None,
            callback_threads: 4,
            ca_file: None,
            identity: None,
            reconnect: Some(Backoff::new(Duration::from_millis(100), Duration::from_secs(10))),
            on_event: None,
        }
    }
}

impl ConnectOptions {
    /// Returns the defaults, which [`Connection::open`](crate::Connection::open) uses.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the `connection_name` client property, which the broker shows in its connection list.
    #[must_use]
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets the virtual host of an embedded connection, or of a URL that names none. The default is `/`.
    #[must_use]
    pub fn vhost(self, vhost: impl Into<String>) -> Self {
        Self { vhost: vhost.into(), ..self }
    }

    /// Sets the timeout of each blocking call, including `open`. The default is 30 seconds.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets the heartbeat interval. Either peer disconnects after receiving nothing for two intervals.
    /// The default is 30 seconds, or 750 milliseconds for a URL with several hosts. The minimum is
    /// 100 milliseconds, and zero disables heartbeats.
    #[must_use]
    pub fn heartbeat(self, heartbeat: Duration) -> Self {
        Self { heartbeat: Some(heartbeat), ..self }
    }

    /// Sets how many [callbacks](crate::Channel::consume_with) may run concurrently. The default is 4.
    /// With 1 they run in delivery order.
    #[must_use]
    pub fn callback_threads(self, threads: usize) -> Self {
        Self { callback_threads: threads.max(1), ..self }
    }

    /// For `hutchs://`, trusts the CA certificates in this PEM file instead of the system's.
    #[must_use]
    pub fn ca_file(self, pem: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(pem.into()), ..self }
    }

    /// For `hutchs://`, presents this certificate chain to the broker. Both files are PEM.
    #[must_use]
    pub fn client_certificate(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some((chain.into(), key.into())), ..self }
    }

    /// Sets the delays between reconnection attempts. Random jitter shortens each by up to half.
    /// By default they double from 100 milliseconds to 10 seconds. With several hosts, an attempt tries
    /// each of them, the first attempt is immediate, and a delay counts from the start of the previous attempt.
    #[must_use]
    pub fn reconnect(self, backoff: Backoff) -> Self {
        Self { reconnect: Some(backoff), ..self }
    }

    /// Disables reconnection, so that a lost connection stays closed.
    #[must_use]
    pub fn no_reconnect(self) -> Self {
        Self { reconnect: None, ..self }
    }

    /// Calls `listener` with each [`Event`], in order, on a dedicated thread.
    #[must_use]
    pub fn on_event(self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { on_event: Some(EventListener(Arc::new(listener))), ..self }
    }

    /// Reads the certificate files.
    pub(crate) fn load_tls(&self) -> Result<ClientTls> {
        let identity = self.identity.as_ref().map(|(chain, key)| (chain.as_path(), key.as_path()));
        ClientTls::load(self.ca_file.as_deref(), identity)
    }

    /// Returns the table that describes the client to the broker.
    pub(crate) fn build_client_properties(&self) -> Table {
        let mut properties =
            Table::new().with("product", "hutchmq").with("version", env!("CARGO_PKG_VERSION"));
        if let Some(name) = &self.name {
            properties.insert("connection_name", name);
        }
        properties
    }
}
