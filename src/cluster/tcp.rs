//! The real network: TLS connections on which each frame follows its length.

use std::time::{Duration, Instant};

use byteorder::{BigEndian, ByteOrder};
use bytes::Bytes;

use super::network::{Closer, Network, PeerConnection, REPLY_TIMEOUT};
use super::protocol::{ProxyRequest, Request};
use crate::model::{Error, Result};
use crate::net::{ClientTls, SECRET_MISMATCH_REASON, SocketConnection, SocketWriter};
use crate::threads::ThreadGroup;

const LENGTH_BYTES: usize = 4;
/// A frame enters the socket's buffer in pieces of this size.
const WRITE_STEP_BYTES: usize = 256 * 1024;
/// How long a peer may accept none of those pieces.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct TcpNetwork {
    pub tls: ClientTls,
    /// Where sockets spawn their writer threads.
    pub threads: ThreadGroup,
}

pub(crate) struct TcpConnection {
    socket: SocketConnection,
    close_guard: CloseGuard,
}

/// Closes the socket on drop, unless it is disarmed.
struct CloseGuard(Option<SocketWriter>);

impl Drop for CloseGuard {
    fn drop(&mut self) {
        if let Some(writer) = &self.0 {
            writer.close();
        }
    }
}

impl TcpNetwork {
    /// Opens a connection on which the leader at `address` serves a client.
    pub fn open_proxy(
        &self,
        address: &str,
        request: ProxyRequest,
        timeout: Duration,
    ) -> Result<SocketConnection> {
        let mut connection = self.connect_tcp(address, timeout)?;
        let reply = (&mut connection as &mut dyn PeerConnection).call(Request::Proxy(request), timeout)?;
        match reply.refusal {
            Some(refusal) => Err(Error::Closed(refusal.reason)),
            None => Ok(connection.into_socket()),
        }
    }

    fn connect_tcp(&self, address: &str, timeout: Duration) -> Result<TcpConnection> {
        let (host, port) = address
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)))
            .ok_or_else(|| Error::Invalid(format!("the cluster address {address:?} must be HOST:PORT")))?;
        let deadline = Instant::now() + timeout;
        SocketConnection::connect(host, port, Some(&self.tls), deadline, &self.threads)
            .map(TcpConnection::new)
            .map_err(|error| match error {
                Error::Io(reason) if reason.contains(SECRET_MISMATCH_REASON) => {
                    Error::AccessRefused(format!("the node at {address} has a different cluster secret"))
                }
                error => error,
            })
    }
}

impl Network for TcpNetwork {
    fn connect(&self, address: &str) -> Result<Box<dyn PeerConnection>> {
        Ok(Box::new(self.connect_tcp(address, REPLY_TIMEOUT)?))
    }
}

impl TcpConnection {
    pub fn new(socket: SocketConnection) -> Self {
        Self { close_guard: CloseGuard(Some(socket.writer.clone())), socket }
    }

    /// Returns the socket, with the bytes that follow the last frame that was received, and without a deadline.
    pub fn into_socket(mut self) -> SocketConnection {
        self.close_guard.0 = None;
        self.socket.reader.set_deadline(None);
        self.socket
    }

    /// Blocks until `count` bytes are buffered.
    fn fill_buffer(&mut self, count: usize, idle_timeout: Option<Duration>) -> Result<&[u8]> {
        self.socket.reader.set_deadline(idle_timeout.and_then(|timeout| Instant::now().checked_add(timeout)));
        self.socket.reader.read_at_least(count)
    }
}

impl PeerConnection for TcpConnection {
    fn send_frame(&mut self, frame: Bytes) -> Result<()> {
        let length = u32::try_from(frame.len()).map_err(|_| {
            Error::OverLimit(format!("a cluster frame of {} bytes exceeds 4 GiB", frame.len()))
        })?;
        let writer = &self.socket.writer;
        writer.append(|output| output.extend_from_slice(&length.to_be_bytes()));
        let mut pieces = frame.chunks(WRITE_STEP_BYTES);
        for piece in pieces.next().or(Some(&[])).into_iter().chain(pieces) {
            writer.append(|output| output.extend_from_slice(piece));
            if !writer.wait_for_capacity(WRITE_TIMEOUT) {
                writer.abort();
                return Err(Error::Closed("the peer has closed the connection or does not read".into()));
            }
        }
        Ok(())
    }

    fn receive_frame(&mut self, idle_timeout: Option<Duration>) -> Result<Bytes> {
        let length = BigEndian::read_u32(self.fill_buffer(LENGTH_BYTES, idle_timeout)?) as usize;
        self.socket.reader.consume(LENGTH_BYTES);
        let mut frame = Vec::new();
        frame.try_reserve_exact(length).map_err(|error| {
            Error::OverLimit(format!("cannot allocate a cluster frame of {length} bytes: {error}"))
        })?;
        while frame.len() < length {
            let buffered = self.fill_buffer(1, idle_timeout)?;
            let count = buffered.len().min(length - frame.len());
            frame.extend_from_slice(&buffered[..count]);
            self.socket.reader.consume(count);
        }
        Ok(frame.into())
    }

    fn create_closer(&self) -> Closer {
        let writer = self.socket.writer.clone();
        Box::new(move || writer.abort())
    }
}
