//! Selects the host to log in to, runs the reader thread, and reconnects.
//!
//! A round tries each host once, and stops at the first login that succeeds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::deadline::{MAX_TIMEOUT, deadline_after};
use super::dialer::{Dialer, HostDialer};
use super::inner::{ConnectionInner, State};
use super::login::{self, LoginFailure, is_fatal_error};
use super::recovery::Recovery;
use super::response_reader::ResponseReader;
use crate::client::event::Event;
use crate::client::options::ConnectOptions;
use crate::client::state::AfterDisconnect;
use crate::client::url::BrokerUrl;
use crate::model::{Backoff, Error, Result};
use crate::wire::{self, Wire, pb};

const STANDALONE_HEARTBEAT: Duration = Duration::from_secs(30);
/// Two intervals exceed an election, so a client that leaves a frozen leader finds its successor.
const CLUSTER_HEARTBEAT: Duration = Duration::from_millis(750);
/// The initial timeout of one login to a cluster's node. It doubles after each round in which it elapsed.
const FIRST_LOGIN_TIMEOUT: Duration = Duration::from_secs(1);
/// A TCP connect cannot be interrupted, so this bounds how long `close` waits for one.
const MAX_REDIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// How often `open` repeats a round in which a broker stopped during the login.
const MAX_INTERRUPTED_ROUNDS: u32 = 2;

/// Whether another node can take over from one that fails.
#[derive(Clone, Copy, PartialEq)]
enum Deployment {
    Standalone,
    Cluster,
}

pub(crate) struct Connector {
    pub connection: Arc<ConnectionInner>,
    deployment: Deployment,
    hello: pb::Hello,
    /// The first one has the current connection, or the next attempt.
    routes: Vec<Route>,
    login_timeout: Duration,
}

struct Route {
    dialer: Box<dyn Dialer>,
    last_failure: Option<LoginFailure>,
}

impl Connector {
    /// Parses `url`, loads the certificates and creates a connection without a transport.
    pub fn new(mut options: ConnectOptions, url: &str) -> Result<Self> {
        let url = BrokerUrl::parse(url, &mut options)?;
        let tls = url.tls.then(|| options.load_tls()).transpose()?;
        let deployment = if url.hosts.len() > 1 { Deployment::Cluster } else { Deployment::Standalone };
        let dialers =
            url.hosts.into_iter().map(|address| Box::new(HostDialer { address, tls: tls.clone() }) as _);
        let mut connector = Self::with_dialers(options, &url.vhost, deployment, dialers.collect())?;
        connector.hello.user = url.user;
        connector.hello.password = url.password.into();
        Ok(connector)
    }

    /// Creates a connection to a cluster whose leader authenticates the sockets of `dialer` without a password.
    #[cfg(feature = "cluster")]
    pub fn for_member(dialer: Box<dyn Dialer>, options: ConnectOptions) -> Result<Self> {
        let vhost = options.vhost.clone();
        Self::with_dialers(options, &vhost, Deployment::Cluster, vec![dialer])
    }

    fn with_dialers(
        options: ConnectOptions,
        vhost: &str,
        deployment: Deployment,
        dialers: Vec<Box<dyn Dialer>>,
    ) -> Result<Self> {
        let heartbeat = match (options.heartbeat, deployment) {
            (Some(Duration::ZERO), _) => Duration::ZERO,
            (Some(heartbeat), _) => heartbeat.max(wire::MIN_HEARTBEAT),
            (None, Deployment::Standalone) => STANDALONE_HEARTBEAT,
            (None, Deployment::Cluster) => CLUSTER_HEARTBEAT,
        };
        let hello = pb::Hello {
            version: wire::VERSION,
            vhost: vhost.into(),
            heartbeat_ms: heartbeat.as_millis().try_into().unwrap_or(u32::MAX),
            properties: options.build_client_properties().into_wire()?,
            ..pb::Hello::default()
        };
        let routes = dialers.into_iter().map(|dialer| Route { dialer, last_failure: None }).collect();
        let connection = ConnectionInner::new(options, vhost);
        Ok(Self { connection, deployment, hello, routes, login_timeout: Duration::ZERO })
    }

    /// Logs in and spawns the reader thread. On failure the connection is closed.
    pub fn start(mut self) -> Result<()> {
        let connection = Arc::clone(&self.connection);
        let result = self
            .connect()
            .and_then(|reader| connection.threads().spawn("reader", move || self.run_reader(reader)));
        if let Err(cause) = &result {
            connection.handle_disconnect(cause, AfterDisconnect::Close);
        }
        result
    }

    /// Repeats a round only if a host may be slow or between leaders, so that a wrong URL fails immediately.
    fn connect(&mut self) -> Result<ResponseReader> {
        let timeout = self.connection.options.timeout;
        let deadline = deadline_after(timeout);
        let mut interrupted_round_count = 0;
        self.reset_login_timeout();
        loop {
            let error = match self.run_round(timeout, deadline) {
                Ok(reader) => return Ok(reader),
                Err(error) => error,
            };
            let is_retryable = if self.has_failure(LoginFailure::is_interruption) {
                interrupted_round_count += 1;
                interrupted_round_count <= MAX_INTERRUPTED_ROUNDS
            } else {
                self.deployment == Deployment::Cluster && self.has_failure(LoginFailure::is_timeout)
            };
            if !is_retryable || is_fatal_error(&error) || Instant::now() >= deadline {
                return Err(error);
            }
        }
    }

    fn reset_login_timeout(&mut self) {
        let timeout = self.connection.options.timeout;
        self.login_timeout = match self.deployment {
            Deployment::Standalone => timeout,
            Deployment::Cluster => FIRST_LOGIN_TIMEOUT.min(timeout / self.routes.len() as u32),
        };
    }

    /// Tries each route once, until `deadline`. A fatal rejection is returned unchanged.
    fn run_round(&mut self, dial_timeout: Duration, deadline: Instant) -> Result<ResponseReader> {
        for _ in 0..self.routes.len() {
            self.connection.lock().state.check_open(0)?;
            let route = &mut self.routes[0];
            let login_deadline = deadline.min(deadline_after(self.login_timeout));
            match login::log_in(&self.connection, &*route.dialer, &self.hello, dial_timeout, login_deadline) {
                Ok(reader) => return Ok(reader),
                Err(LoginFailure::Rejected(error)) if is_fatal_error(&error) => return Err(error),
                Err(failure) => route.last_failure = Some(failure),
            }
            self.routes.rotate_left(1);
            if Instant::now() >= deadline {
                break;
            }
        }
        // A login that is slow but progresses, such as one that waits for a password hash, must succeed in the end.
        if self.has_failure(LoginFailure::is_timeout) {
            self.login_timeout = self.login_timeout.saturating_mul(2).min(self.connection.options.timeout);
        }
        Err(self.combine_failures())
    }

    fn has_failure(&self, predicate: fn(&LoginFailure) -> bool) -> bool {
        self.routes.iter().filter_map(|route| route.last_failure.as_ref()).any(predicate)
    }

    fn combine_failures(&self) -> Error {
        if let [Route { last_failure: Some(failure), .. }] = &self.routes[..] {
            return failure.error().clone();
        }
        let descriptions = self.routes.iter().map(|Route { dialer, last_failure }| match last_failure {
            Some(failure) => failure.describe(&**dialer),
            None => format!("{dialer} was not tried before the timeout"),
        });
        let descriptions = descriptions.collect::<Vec<_>>().join(" | ");
        if self.has_failure(|failure| !failure.is_timeout()) {
            Error::Io(format!("no host accepted the connection: {descriptions}"))
        } else {
            Error::Timeout(format!("waiting for any host: {descriptions}"))
        }
    }

    /// The body of the reader thread. Returns when the connection is permanently closed.
    fn run_reader(mut self, first_reader: ResponseReader) {
        let backoff = self.connection.options.reconnect;
        let next_step = if backoff.is_some() { AfterDisconnect::Reconnect } else { AfterDisconnect::Close };
        let mut next_reader = Some(first_reader);
        let mut last_round_at = None;
        while let Some(reader) = next_reader {
            let cause = self.read_until_error(reader);
            let was_active = self.connection.handle_disconnect(&cause, next_step);
            if !was_active {
                return;
            }
            self.connection.emit_event(Event::Lost(cause.clone()));
            next_reader = backoff.and_then(|backoff| self.reconnect(backoff, cause, &mut last_round_at));
        }
    }

    fn read_until_error(&mut self, reader: ResponseReader) -> Error {
        let lease = &self.connection.reader_lease;
        let mut reader = Box::new(reader);
        let cause = loop {
            let mut had_waiters = false;
            let mut result = reader.read_responses(None).and_then(|responses| {
                // Checked first, because a woken caller may stop waiting at once.
                had_waiters = lease.has_waiters();
                self.connection.handle_responses(responses.unwrap_or_default())
            });
            if result.is_ok() && had_waiters {
                (reader, result) = lease.lend_reader(reader);
            }
            if let Err(cause) = result {
                break cause;
            }
        };
        self.leave_route(&reader);
        cause
    }

    /// Selects the route to try first after `reader` has failed.
    ///
    /// A node that closes the socket without a reason is either dead, which costs no time to find out, or a follower
    /// that has lost its leader. That follower is the best host: the next one may be the frozen leader.
    fn leave_route(&mut self, reader: &ResponseReader) {
        if !reader.is_socket_closed() {
            self.routes.rotate_left(1);
        }
    }

    /// Retries until the connection is restored. Returns `None` if it is closed instead.
    fn reconnect(
        &mut self,
        backoff: Backoff,
        mut cause: Error,
        last_round_at: &mut Option<Instant>,
    ) -> Option<ResponseReader> {
        let connection = Arc::clone(&self.connection);
        // Until its heartbeat times out, the broker may keep the old session and everything it owns.
        let heartbeat = Duration::from_millis(self.hello.heartbeat_ms.into());
        let old_session_deadline = deadline_after(heartbeat * 2 + Duration::from_secs(2));
        let mut attempt = 0u32;
        self.reset_login_timeout();
        loop {
            attempt = attempt.saturating_add(1);
            let delay = self.compute_delay(backoff, attempt, *last_round_at);
            connection.emit_event(Event::Retrying { attempt, delay, cause });
            let mut guard = connection.lock();
            connection.wait_while(&mut guard, deadline_after(delay), State::is_reconnecting);
            guard.state.check_open(0).ok()?;
            drop(guard);

            *last_round_at = Some(Instant::now());
            cause = match self.try_reconnect(old_session_deadline) {
                Ok(reader) => return Some(reader),
                Err(cause) => cause,
            };
            let is_fatal = is_fatal_error(&cause);
            let next_step = if is_fatal { AfterDisconnect::Close } else { AfterDisconnect::Reconnect };
            let was_active = connection.handle_disconnect(&cause, next_step);
            if !was_active {
                return None;
            }
            if is_fatal {
                connection.emit_event(Event::GaveUp(cause));
                return None;
            }
        }
    }

    /// In a cluster, the backoff is the interval between the starts of two rounds. The first round is therefore
    /// immediate, unless the previous reconnection has only just ended.
    fn compute_delay(&self, backoff: Backoff, attempt: u32, last_round_at: Option<Instant>) -> Duration {
        let jitter = 1.0 - fastrand::f64() / 2.0;
        let get_backoff = |failure_count| backoff.after(failure_count).min(MAX_TIMEOUT).mul_f64(jitter);
        match (self.deployment, last_round_at) {
            (Deployment::Standalone, _) => get_backoff(attempt),
            (Deployment::Cluster, None) => Duration::ZERO,
            (Deployment::Cluster, Some(started_at)) => {
                get_backoff(attempt - 1).saturating_sub(started_at.elapsed())
            }
        }
    }

    fn try_reconnect(&mut self, old_session_deadline: Instant) -> Result<ResponseReader> {
        let mut reader = self.run_round(MAX_REDIAL_TIMEOUT, deadline_after(MAX_TIMEOUT))?;
        self.connection.emit_event(Event::Reconnected);
        Recovery { connection: &self.connection, reader: &mut reader, old_session_deadline }
            .restore_all()
            .inspect_err(|_| self.leave_route(&reader))?;
        let mut guard = self.connection.lock();
        guard.state.handle_restored()?;
        self.connection.apply_effects(&mut guard);
        Ok(reader)
    }
}
