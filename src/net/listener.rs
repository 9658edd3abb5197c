//! Accepts connections, spawns a reader thread for each, and closes them when it stops.

use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags};
use slab::Slab;

use super::poll::poll_descriptors;
use super::stream::Stream;
use super::{ConnectionLimiter, ServerTls, SocketConnection};
use crate::model::{Error, Result};
use crate::threads::ThreadGroup;

/// The time from accept to a completed login, including the TLS handshake.
pub(crate) const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stopping listener waits for its connections to close before it shuts down their sockets.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The protocol that a listener serves.
pub(crate) struct Service {
    /// For thread names and the log, such as `amqp`.
    pub name: &'static str,
    pub tls: Option<ServerTls>,
    /// Encodes the reason for rejecting a connection, in this protocol.
    pub encode_rejection: fn(&Error) -> Vec<u8>,
    /// Runs on the connection's reader thread. When it returns, the writer is flushed and closed.
    pub serve: Box<dyn Fn(SocketConnection) + Send + Sync>,
}

/// A listening socket and its connections. Dropping it [stops](Self::stop) it.
pub(crate) struct Listener {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    service: Service,
    threads: ThreadGroup,
    limiter: Arc<ConnectionLimiter>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// Closing it wakes the acceptor.
    stop_pipe: Option<PipeWriter>,
    is_listening: bool,
    streams: Slab<Arc<Stream>>,
}

impl Listener {
    /// Listens on `address`, such as `127.0.0.1:5672`, and starts accepting.
    pub fn start(
        address: &str,
        service: Service,
        limiter: &Arc<ConnectionLimiter>,
        threads: &ThreadGroup,
    ) -> Result<Self> {
        let name = service.name;
        let open = || -> io::Result<_> {
            let socket = TcpListener::bind(address)?;
            // A second `listen` raises the backlog to the system's maximum.
            rustix::net::listen(&socket, u16::MAX.into())?;
            socket.set_nonblocking(true)?;
            Ok((socket.local_addr()?, socket, io::pipe()?))
        };
        let (address, socket, (stop_reader, stop_writer)) = open().map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::AddrInUse => "stop the program that has it, or choose another port",
                ErrorKind::PermissionDenied => "choose a port above 1023",
                _ => "specify an address of this machine as HOST:PORT",
            };
            Error::Io(format!("cannot listen for {name} connections on {address:?}: {error}; {remedy}"))
        })?;
        let shared = Arc::new(Shared {
            service,
            threads: threads.clone(),
            limiter: Arc::clone(limiter),
            state: State { stop_pipe: Some(stop_writer), is_listening: true, streams: Slab::new() }.into(),
            changed: Condvar::new(),
        });
        let spare_descriptor = stop_reader.try_clone().ok();
        let acceptor = Acceptor {
            socket,
            stop_pipe: stop_reader,
            spare_descriptor,
            last_warning_at: None,
            shared: ListeningGuard(Arc::clone(&shared)),
        };
        threads.spawn("accept", move || acceptor.run())?;
        Ok(Self { address, shared })
    }

    /// Returns the bound address. For port 0, it has the port that the operating system chose.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes the listening socket, waits up to `STOP_TIMEOUT` for the connections to close, shuts down the
    /// remaining sockets, and blocks until their reader threads have finished. Idempotent.
    pub fn stop(&self) {
        let Shared { state, changed, .. } = &*self.shared;
        let mut state = state.lock();
        state.stop_pipe = None;
        changed.wait_while(&mut state, |state| state.is_listening);
        changed.wait_while_for(&mut state, |state| !state.streams.is_empty(), STOP_TIMEOUT);
        for (_, stream) in &state.streams {
            stream.shutdown();
        }
        changed.wait_while(&mut state, |state| !state.streams.is_empty());
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Acceptor {
    socket: TcpListener,
    stop_pipe: PipeReader,
    /// Closed when the process has no free descriptor, so that a connection can still be accepted and
    /// rejected.
    spare_descriptor: Option<PipeReader>,
    last_warning_at: Option<Instant>,
    /// The last field, so that `socket` is closed before this guard is dropped.
    shared: ListeningGuard,
}

/// Clears `is_listening` when it is dropped.
struct ListeningGuard(Arc<Shared>);

impl Drop for ListeningGuard {
    fn drop(&mut self) {
        self.0.state.lock().is_listening = false;
        self.0.changed.notify_all();
    }
}

impl Acceptor {
    fn run(mut self) {
        while self.shared.0.state.lock().stop_pipe.is_some() {
            let mut descriptors =
                [PollFd::new(&self.stop_pipe, PollFlags::IN), PollFd::new(&self.socket, PollFlags::IN)];
            match poll_descriptors(&mut descriptors, None).and_then(|_| self.socket.accept()) {
                Ok((socket, peer)) => self.start_connection(socket, peer),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => {}
                Err(error) => {
                    self.shed_connection(&format!("the broker cannot accept more connections: {error}"))
                }
            }
        }
    }

    fn start_connection(&mut self, socket: TcpStream, peer: SocketAddr) {
        let shared = Arc::clone(&self.shared.0);
        let session = shared.service.tls.as_ref().map(ServerTls::create_session).transpose();
        let stream = match session.and_then(|session| Stream::new(socket, session)) {
            Ok(stream) => Arc::new(stream),
            Err(error) => {
                log::debug!("failed to set up the connection from {peer}: {error}");
                return;
            }
        };
        let result = shared.limiter.try_acquire().and_then(|()| {
            let stream_index = shared.state.lock().streams.insert(Arc::clone(&stream));
            let permit = ConnectionPermit { shared: Arc::clone(&shared), stream_index };
            let stream = Arc::clone(&stream);
            let reader = move || permit.serve(stream, peer);
            shared.threads.spawn(shared.service.name, reader).map_err(|error| error.to_string())
        });
        if let Err(reason) = result {
            self.reject_connection(&stream.socket, &reason);
        }
    }

    /// Rejects one pending connection by using the spare descriptor. If that fails, sleeps to avoid a busy
    /// loop.
    fn shed_connection(&mut self, reason: &str) {
        self.spare_descriptor = None;
        match self.socket.accept() {
            Ok((socket, _)) => self.reject_connection(&socket, reason),
            Err(_) => {
                self.log_rejection(reason);
                std::thread::sleep(ACCEPT_RETRY_DELAY);
            }
        }
        self.spare_descriptor = self.stop_pipe.try_clone().ok();
    }

    fn reject_connection(&mut self, mut socket: &TcpStream, reason: &str) {
        self.log_rejection(reason);
        let service = &self.shared.0.service;
        if service.tls.is_none() {
            // A new socket's send buffer has capacity for this. An error means that the peer has
            // disconnected.
            let _ = socket
                .write(&(service.encode_rejection)(&Error::OverLimit(reason.into())))
                .and_then(|_| socket.shutdown(Shutdown::Write));
        }
    }

    fn log_rejection(&mut self, reason: &str) {
        if self.last_warning_at.is_none_or(|logged_at| logged_at.elapsed() >= WARNING_INTERVAL) {
            self.last_warning_at = Some(Instant::now());
            log::warn!("rejecting {} connections: {reason}", self.shared.0.service.name);
        }
    }
}

/// One connection's slot in the [`ConnectionLimiter`] and in `streams`. Dropping it releases both.
struct ConnectionPermit {
    shared: Arc<Shared>,
    stream_index: usize,
}

impl ConnectionPermit {
    fn serve(self, stream: Arc<Stream>, peer: SocketAddr) {
        let Shared { service, threads, limiter, .. } = &*self.shared;
        let deadline = Instant::now() + LOGIN_TIMEOUT;
        match SocketConnection::open(
            stream,
            deadline,
            threads,
            limiter.memory_budget(),
            Some(limiter.spooler()),
        ) {
            Ok(connection) => {
                let writer = connection.writer.clone();
                threads.catch_panic(|| (service.serve)(connection));
                writer.finish();
            }
            Err(error) => log::info!("{} connection from {peer} failed: {error}", service.name),
        }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.shared.limiter.release();
        self.shared.state.lock().streams.remove(self.stream_index);
        self.shared.changed.notify_all();
    }
}
