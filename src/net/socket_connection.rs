//! An open TCP connection, split into its reader and its writer.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use socket2::{Domain, Socket, Type};

use super::output_spooler::OutputSpooler;
use super::poll::{poll_descriptors, retry_until_deadline};
use super::stream::Stream;
use super::{ClientTls, SocketReader, SocketWriter};
use crate::memory::MemoryBudget;
use crate::model::{Error, Result};
use crate::threads::ThreadGroup;

/// A connection whose TLS handshake, if any, is complete.
pub(crate) struct SocketConnection {
    /// Its deadline is initially the connect or login deadline.
    pub reader: SocketReader,
    pub writer: SocketWriter,
    pub peer_address: SocketAddr,
    pub local_address: SocketAddr,
    pub is_tls: bool,
}

impl SocketConnection {
    /// Connects to `host`, a name or an IP address (IPv6 without brackets). The writer spawns its threads
    /// in `threads`.
    pub fn connect(
        host: &str,
        port: u16,
        tls: Option<&ClientTls>,
        deadline: Instant,
        threads: &ThreadGroup,
    ) -> Result<Self> {
        connect_stream(host, port, tls, deadline, &|| false)
            .and_then(|stream| Self::open(stream.into(), deadline, threads, &MemoryBudget::unlimited(), None))
            .map_err(|error| describe_connect_error(host, port, &error))
    }

    pub(super) fn open(
        stream: Arc<Stream>,
        deadline: Instant,
        threads: &ThreadGroup,
        memory_budget: &MemoryBudget,
        spooler: Option<&Arc<OutputSpooler>>,
    ) -> io::Result<Self> {
        stream.handshake(deadline)?;
        Ok(Self {
            peer_address: stream.socket.peer_addr()?,
            local_address: stream.socket.local_addr()?,
            is_tls: stream.is_tls(),
            writer: SocketWriter::new(Arc::clone(&stream), threads, memory_budget, spooler),
            reader: SocketReader::new(
                stream,
                deadline,
                memory_budget,
                spooler.map(|spooler| &spooler.spool_file),
            ),
        })
    }
}

/// Returns `host:port`, with brackets around an IPv6 address.
pub(crate) fn format_address(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Connects, without starting the TLS handshake.
pub(super) fn connect_stream(
    host: &str,
    port: u16,
    tls: Option<&ClientTls>,
    deadline: Instant,
    is_interrupted: &dyn Fn() -> bool,
) -> io::Result<Stream> {
    let session = tls.map(|tls| tls.create_session(host)).transpose()?;
    Stream::new(connect_tcp(host, port, deadline, is_interrupted)?, session)
}

pub(super) fn describe_connect_error(host: &str, port: u16, error: &io::Error) -> Error {
    let address = format_address(host, port);
    match error.kind() {
        ErrorKind::TimedOut => Error::Timeout(format!("connecting to {address}")),
        ErrorKind::ConnectionRefused => {
            Error::Io(format!("cannot connect to {address}: no broker listens there; is it running?"))
        }
        _ => Error::Io(format!("cannot connect to {address}: {error}")),
    }
}

/// Tries each address of `host`, and divides the time until `deadline` equally among the untried ones.
fn connect_tcp(
    host: &str,
    port: u16,
    deadline: Instant,
    is_interrupted: &dyn Fn() -> bool,
) -> io::Result<TcpStream> {
    let addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    let mut last_error = io::Error::other("the host name resolves to no address");
    for (index, address) in addresses.iter().enumerate() {
        let timeout = deadline.saturating_duration_since(Instant::now()) / (addresses.len() - index) as u32;
        if timeout.is_zero() {
            return Err(ErrorKind::TimedOut.into());
        }
        match connect_address(*address, Instant::now() + timeout, is_interrupted) {
            Ok(socket) => return Ok(socket),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

fn connect_address(
    address: SocketAddr,
    deadline: Instant,
    is_interrupted: &dyn Fn() -> bool,
) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    match socket.connect(&address.into()) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::INPROGRESS) => {}
        result => result?,
    }
    retry_until_deadline(deadline, is_interrupted, |deadline| {
        let is_ready = poll_descriptors(&mut [PollFd::new(&socket, PollFlags::OUT)], Some(deadline))?;
        if is_ready { Ok(()) } else { Err(ErrorKind::TimedOut.into()) }
    })?;
    socket.take_error()?.map_or_else(|| Ok(socket.into()), Err)
}
