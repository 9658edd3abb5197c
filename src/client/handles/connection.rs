//! The connection handle.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::admin::Admin;
use super::channel::Channel;
use super::owner::ConnectionOwner;
use super::request::Requester;
use crate::client::driver::{ConnectionInner, Connector, closing, is_callback_thread};
use crate::client::options::ConnectOptions;
use crate::model::{Error, Message, Result};

/// A connection to one virtual host of a broker, over a socket or inside this process.
///
/// Clones share the connection, and channels, consumers and deliveries keep it open. Dropping the
/// last of them blocks as [`close`](Self::close) does, and logs any error.
#[derive(Clone)]
pub struct Connection {
    /// Those that no [`Self::request`] is using.
    idle_requesters: Arc<Mutex<Vec<Requester>>>,
    owner: Arc<ConnectionOwner>,
    timeout: Duration,
}

impl Connection {
    /// The URL of a broker that runs on this machine with the default settings.
    pub const DEFAULT_URL: &str = "hutch://guest:guest@127.0.0.1:8085/";

    /// Connects to `hutch://user:password@host:port/vhost`, or with TLS to `hutchs://…`. Blocks until
    /// the login completes. `Ok` means that the broker has accepted the user and the virtual host.
    ///
    /// The components are percent-encoded, and an empty `vhost` is `/`. For a cluster, separate the
    /// hosts with commas: `hutch://user:password@a:8085,b:8085,c:8085/`. This call fails if no broker listens,
    /// but a connection that is lost later reconnects automatically. [`ConnectOptions`] has the settings.
    pub fn open(url: &str) -> Result<Self> {
        ConnectOptions::new().open(url)
    }

    pub(crate) fn start(connector: Connector) -> Result<Self> {
        // Created first, so that dropping it joins any threads if the login fails.
        let connection = Self::new(Arc::clone(&connector.connection));
        connector.start()?;
        Ok(connection)
    }

    pub(crate) fn new(inner: Arc<ConnectionInner>) -> Self {
        Self {
            idle_requesters: Arc::default(),
            timeout: inner.options.timeout,
            owner: Arc::new(ConnectionOwner { inner }),
        }
    }

    /// Returns the name of the virtual host.
    pub fn vhost(&self) -> &str {
        &self.owner.inner.vhost
    }

    /// Returns whether the broker holds and delays failed jobs.
    #[cfg(feature = "serde")]
    pub(crate) fn supports_failures(&self) -> bool {
        self.owner.inner.lock().state.supports_failures()
    }

    /// Opens a channel for publishing, consuming and declaring. Blocks until the broker has opened it.
    pub fn open_channel(&self) -> Result<Channel> {
        Channel::open(&self.owner, self.timeout)
    }

    /// Publishes `request`, and blocks up to `timeout` for its reply, which [`Channel::reply`] sends. Several threads
    /// may call it at once.
    ///
    /// It sets `reply_to`, and a `correlation_id` unless there is one, which the reply must repeat. After
    /// [`Error::Timeout`] the request may still be handled, unless it has a [TTL](Message::ttl). A reply that is sent
    /// during a reconnection is lost.
    pub fn request(
        &self,
        exchange: &str,
        routing_key: impl AsRef<[u8]>,
        request: Message,
        timeout: Duration,
    ) -> Result<Message> {
        let started_at = Instant::now();
        let idle_requester = self.idle_requesters.lock().pop();
        let mut requester = match idle_requester {
            Some(requester) => requester,
            None => Requester::start(Channel::open(&self.owner, timeout)?)?,
        };
        let result = requester.send_request(exchange, routing_key.as_ref(), request, started_at, timeout);
        if !matches!(result, Err(Error::Cancelled(_) | Error::Closed(_))) {
            self.idle_requesters.lock().push(requester);
        }
        result
    }

    /// Returns a handle for broker-wide operations. Does not block.
    pub fn admin(&self) -> Admin {
        Admin::new(Arc::clone(&self.owner), self.timeout)
    }

    /// Returns a handle to the same connection with another call timeout. The channels that it opens
    /// inherit the timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Closes the connection for all its handles. Blocks until its callbacks and threads have exited.
    ///
    /// `Ok` means that every publish has its outcome and every ack is on disk, except for those that
    /// were lost in an earlier reconnection. Consumers end, and their buffered messages are requeued
    /// without the redelivered flag. Closing again does nothing.
    pub fn close(&self) -> Result<()> {
        let result = closing::close_connection(&self.owner.inner, self.timeout);
        // Two callbacks that joined each other's threads would deadlock.
        if !is_callback_thread() {
            self.owner.inner.threads().join_all();
        }
        result
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("vhost", &self.vhost()).finish_non_exhaustive()
    }
}

impl ConnectOptions {
    /// Connects and blocks until the login completes, as [`Connection::open`] does. Query parameters
    /// in `url` override these options.
    pub fn open(&self, url: &str) -> Result<Connection> {
        Connection::start(Connector::new(self.clone(), url)?)
    }
}
