//! Connections over a socket: the login, and the reader that decodes requests for the workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::build_welcome;
use super::command::build_command;
use super::credit::{PUBLISH_CREDIT_BYTES, PublishCredit, compute_publish_cost};
use super::encoder::{CONNECTION_OPTIONS, NativeEncoder};
use super::sink::{NativeSink, Peer};
use crate::broker::{
    ClientInfo, Command, Connection, Core, Delivery, LoginOrigin, PeerInfo, Principal, Session,
};
use crate::model::{Error, Result, Table};
use crate::net::{Mailbox, ReadThrottle, SocketConnection, SocketReader, SocketWriter};
use crate::threads::contain_panic;
use crate::wire::{self, Request, RequestKind, Response, ResponseKind, frame, pb};

/// The maximum ratio of an argument table's decoded size to its encoded size.
const TABLE_EXPANSION_FACTOR: usize = 32;

type NativeMailbox = Mailbox<Connection<NativeEncoder>>;

/// How a connection's principal is established.
#[derive(Clone, Copy)]
enum Authentication {
    /// By the user and the password in `hello`.
    Password,
    /// By the cluster's secret, which the peer proved when it connected.
    #[cfg(feature = "cluster")]
    ClusterSecret,
}

/// Serves one connection, on its reader thread.
pub(crate) fn serve(core: &Arc<Core>, socket: SocketConnection) {
    serve_connection(core, socket, Authentication::Password);
}

/// As [`serve`], for a cluster member's embedded connection. It gets every permission without a password.
#[cfg(feature = "cluster")]
pub(crate) fn serve_embedded(core: &Arc<Core>, socket: SocketConnection) {
    serve_connection(core, socket, Authentication::ClusterSecret);
}

fn serve_connection(core: &Arc<Core>, mut socket: SocketConnection, authentication: Authentication) {
    let mailbox = Mailbox::new(core.workers(), core.blocking_pool(), socket.reader.memory_budget());
    let sink = Arc::new(NativeSink::new(socket.writer.clone(), mailbox.waker()));
    let (session, principal) = match log_in(core, &mut socket, &sink, authentication) {
        Ok(login) => login,
        Err(error) => {
            log::log!(
                select_log_level(&error),
                "native connection from {} not opened: {error}",
                socket.peer_address
            );
            return sink.send_reply(0, 0, ResponseKind::Closing(error.into()));
        }
    };
    let drain_notifier = session.create_drain_notifier();
    let waker = mailbox.waker();
    socket.writer.on_drain(move || {
        drain_notifier.notify();
        waker.wake();
    });
    socket.writer.flush();
    let credit = PublishCredit::default();
    let credit_in_use = Arc::clone(credit.in_use());
    let encoder = NativeEncoder::new(Arc::clone(&sink), core.create_admin(&principal), credit);
    mailbox.set_deferral_budget(session.vhost().create_deferral_budget());
    mailbox.start(Connection::new(session, encoder, CONNECTION_OPTIONS));

    let max_frame_bytes = usize::try_from(build_welcome(core.limits()).max_frame_bytes).unwrap_or(usize::MAX);
    let Err(error) = read_requests(&mut socket.reader, &mailbox, max_frame_bytes, &credit_in_use);
    log::log!(select_log_level(&error), "native connection from {} ended: {error}", socket.peer_address);
    sink.set_close_reason(error);
    mailbox.finish();
}

/// Encodes the frame that rejects a connection before its login.
pub(crate) fn encode_rejection(error: &Error) -> Vec<u8> {
    let mut bytes = Vec::new();
    let kind = Some(ResponseKind::Closing(error.clone().into()));
    frame::encode(&mut bytes, &Response { id: 0, channel: 0, kind });
    bytes
}

fn select_log_level(error: &Error) -> log::Level {
    if matches!(error, Error::Closed(_)) { log::Level::Debug } else { log::Level::Warn }
}

fn log_in(
    core: &Arc<Core>,
    socket: &mut SocketConnection,
    sink: &Arc<NativeSink>,
    authentication: Authentication,
) -> Result<(Session, Principal)> {
    let (id, hello) = contain_panic("the native decoder", || read_hello(&mut socket.reader))??;
    let (principal, protocol) = match authentication {
        Authentication::Password => {
            let origin = LoginOrigin::Client(PeerInfo::new("native", socket.peer_address));
            (core.log_in(&hello.user, &hello.password, origin)?, "hutch")
        }
        #[cfg(feature = "cluster")]
        Authentication::ClusterSecret => {
            (Principal::ClusterMember(PeerInfo::new("cluster", socket.peer_address)), "embedded")
        }
    };
    let properties = contain_panic("the native decoder", || Table::decode(&hello.properties))??;
    let client = ClientInfo {
        protocol,
        peer: Some(socket.peer_address),
        local: Some(socket.local_address),
        tls: socket.is_tls,
        properties,
    };
    let session = core.open_session(&principal, &hello.vhost, client, sink.clone())?;
    sink.send_reply(id, 0, ResponseKind::Welcome(build_welcome(core.limits())));
    socket.reader.set_deadline(None);
    if hello.heartbeat_ms != 0 {
        let interval = Duration::from_millis(hello.heartbeat_ms.into()).max(wire::MIN_HEARTBEAT);
        socket.reader.set_heartbeat(interval, &socket.writer, frame::HEARTBEAT);
    }
    Ok((session, principal))
}

fn read_hello(reader: &mut SocketReader) -> Result<(u64, pb::Hello)> {
    let request: Request = loop {
        if let Some(payload) = frame::peek_payload(reader.bytes(), frame::MAX_HANDSHAKE_BYTES)? {
            let request = frame::decode(payload)?;
            reader.consume(payload.len() + 4);
            break request;
        }
        reader.fill()?;
    };
    match request.kind {
        Some(RequestKind::Hello(hello)) if hello.version == wire::VERSION => Ok((request.id, hello)),
        Some(RequestKind::Hello(pb::Hello { version, .. })) => Err(Error::Protocol(format!(
            "the client speaks version {version} of the protocol, but this broker speaks {}",
            wire::VERSION
        ))),
        _ => Err(Error::Protocol("the first request must be hello".into())),
    }
}

/// Passes requests to the mailbox until the connection ends.
fn read_requests(
    reader: &mut SocketReader,
    mailbox: &NativeMailbox,
    max_frame_bytes: usize,
    credit_in_use: &AtomicU64,
) -> Result<std::convert::Infallible> {
    let mut batch = Vec::new();
    let mut throttle = ReadThrottle::new(mailbox);
    loop {
        // The requests that precede a malformed frame are still executed.
        let decoded = contain_panic("the native decoder", || {
            decode_requests(reader, mailbox, max_frame_bytes, credit_in_use, &mut batch)
        });
        mailbox.push(batch.drain(..));
        decoded??;
        let missing_bytes = frame::count_missing_bytes(reader.bytes());
        throttle.fill(reader, missing_bytes)?;
    }
}

fn decode_requests(
    reader: &mut SocketReader,
    mailbox: &NativeMailbox,
    max_frame_bytes: usize,
    credit_in_use: &AtomicU64,
    batch: &mut Vec<(Command<NativeEncoder>, usize)>,
) -> Result<()> {
    while let Some(payload) = frame::peek_payload(reader.bytes(), max_frame_bytes)? {
        let request = frame::decode_request(payload)?;
        let length = payload.len();
        reader.consume(length + 4);
        let mut heap_bytes = length;
        if let Some(RequestKind::Publish(publish)) = &request.kind {
            let cost = compute_publish_cost(publish);
            let previously_in_use = credit_in_use.fetch_add(cost, Relaxed);
            // The mailbox's limit grows by the credit in use, so that acks behind the publishes are read.
            if previously_in_use < PUBLISH_CREDIT_BYTES {
                mailbox.raise_limit((previously_in_use + cost) as usize);
            }
            heap_bytes = cost as usize;
        } else if matches!(request.kind, Some(RequestKind::Consume(_))) {
            heap_bytes = length * TABLE_EXPANSION_FACTOR;
        }
        if length > 0 {
            batch.push((build_command(request), heap_bytes));
        }
    }
    Ok(())
}

impl Peer for SocketWriter {
    fn send(&self, response: Response) {
        self.append(|output| frame::encode(output, &response));
    }

    fn send_deliveries(&self, header: Response, deliver: pb::Deliver, deliveries: &[Delivery]) {
        let envelopes = deliveries.iter().map(|delivery| delivery.envelope.as_bytes());
        self.append_output(|output| frame::encode_deliver(output, &header, &deliver, envelopes));
    }

    fn flush(&self) {
        SocketWriter::flush(self);
    }

    fn has_capacity(&self) -> bool {
        SocketWriter::has_capacity(self)
    }

    fn has_reply_capacity(&self) -> bool {
        SocketWriter::has_reply_capacity(self)
    }

    fn close(&self) {
        SocketWriter::close(self);
    }
}
