//! The AMQP 0-9-1 front end: frames become broker commands, and the broker's replies become frames.
//!
//! The reader thread authenticates the client (`handshake`), decodes its frames (`decoder`) and
//! translates them into commands (`command`). Workers execute those in a broker `Connection`, which
//! reports results to `encoder`. Every thread writes its frames through `sink`.

// Shovels use only a part of it. The full build checks for dead code.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) mod client;
pub(crate) mod codec;
mod command;
pub(crate) mod decoder;
mod encoder;
mod exception;
mod handshake;
mod sink;
mod topology;

use std::sync::Arc;

use codec::{HEARTBEAT, Method, MethodId};
use command::{QosScope, build_command};
use decoder::{Decoder, StreamState};
use encoder::AmqpEncoder;
use exception::{Exception, ReplyCode};
use handshake::{Login, Tuning};
use sink::AmqpSink;

use crate::broker::{
    ClientInfo, ConfirmPolicy, Connection, ConnectionOptions, Core, OrderingScope, PublishFailurePolicy,
    Session,
};
use crate::model::{Error, Result};
use crate::net::{Mailbox, ReadThrottle, SocketConnection, SocketReader};
use crate::threads::contain_panic;

/// What the reader thread keeps of an open connection.
struct OpenConnection {
    mailbox: Mailbox<Connection<AmqpEncoder>>,
    sink: Arc<AmqpSink>,
    decoder: Decoder,
    qos_scope: QosScope,
}

/// Serves one connection on its reader thread, until it ends.
pub(crate) fn serve(core: &Arc<Core>, mut socket: SocketConnection) {
    let peer = socket.peer_address;
    match open_connection(core, &mut socket)
        .and_then(|mut connection| run_connection(&mut socket.reader, &mut connection))
    {
        Ok(()) => log::debug!("AMQP connection from {peer} closed"),
        Err(error @ Error::Closed(_)) => log::debug!("AMQP connection from {peer} {error}"),
        Err(error) => log::warn!("AMQP connection from {peer} ended: {error}"),
    }
}

/// Encodes the frame that rejects a connection over the connection limit, or on a node that has no leader.
pub(crate) fn encode_rejection(error: &Error) -> Vec<u8> {
    let mut frame = Vec::new();
    let code = if matches!(error, Error::OverLimit(_)) {
        ReplyCode::ResourceError
    } else {
        ReplyCode::ConnectionForced
    };
    let reason = code.to_close_reason(&error.to_string(), MethodId::default());
    Method::Close { reason }.encode(0, &mut frame);
    frame
}

// Not inlined: every stack page that the reader thread has touched stays resident, so this frame must not lie
// beneath those of the decoder.
#[inline(never)]
fn open_connection(core: &Arc<Core>, socket: &mut SocketConnection) -> Result<Box<OpenConnection>> {
    let login = contain_panic("the AMQP handshake", || handshake::log_in(core, socket))??;
    let SocketConnection { ref reader, ref writer, peer_address: peer, local_address: local, is_tls: tls } =
        *socket;
    let Login { principal, vhost, properties, tuning } = login;
    let mailbox = Mailbox::new(core.workers(), core.blocking_pool(), reader.memory_budget());
    let sink = Arc::new(AmqpSink::new(writer.clone(), mailbox.waker(), peer, tuning.frame_max, &properties));
    let qos_scope = QosScope::for_client(&properties);
    let client = ClientInfo { protocol: "AMQP 0-9-1", peer: Some(peer), local: Some(local), tls, properties };
    let session = core
        .open_session(&principal, &vhost, client, sink.clone())
        .map_err(Error::from)
        .inspect_err(|error| {
            let reason = Exception::from_open_error(error).to_close_reason(&vhost, MethodId::OPEN);
            writer.append(|output| Method::Close { reason }.encode(0, output));
        })?;
    log::debug!("AMQP connection from {peer}: user {:?} opened vhost {vhost:?}", principal.name());
    let connection = Box::new(OpenConnection {
        mailbox,
        sink,
        decoder: Decoder::new(tuning.frame_max, *core.limits()),
        qos_scope,
    });
    start_connection(socket, &connection, session, vhost, &tuning);
    Ok(connection)
}

/// Sends `connection.open-ok`, and starts the mailbox.
// Not inlined, so that this frame does not lie beneath those of the login.
#[inline(never)]
fn start_connection(
    socket: &mut SocketConnection,
    connection: &OpenConnection,
    session: Session,
    vhost: String,
    tuning: &Tuning,
) {
    let SocketConnection { reader, writer, .. } = socket;
    let OpenConnection { mailbox, sink, .. } = connection;
    let drain_notifier = session.create_drain_notifier();
    let waker = mailbox.waker();
    writer.on_drain(move || {
        drain_notifier.notify();
        waker.wake();
    });
    sink.send_method(0, &Method::OpenOk);
    writer.flush();
    reader.set_deadline(None);
    reader.set_heartbeat(tuning.heartbeat, writer, HEARTBEAT);
    let options = ConnectionOptions {
        ordering_scope: OrderingScope::Connection,
        confirm_policy: ConfirmPolicy::OnRequest,
        publish_failure_policy: PublishFailurePolicy::ReturnOrFail,
        max_channels: Some(tuning.channel_max),
    };
    mailbox.set_deferral_budget(session.vhost().create_deferral_budget());
    mailbox.start(Connection::new(session, AmqpEncoder::new(Arc::clone(sink), vhost), options));
}

fn run_connection(reader: &mut SocketReader, connection: &mut OpenConnection) -> Result<()> {
    let read_result = read_frames(reader, connection);
    let OpenConnection { mailbox, sink, .. } = connection;
    mailbox.finish();
    // EOF is expected after either side has closed the connection.
    if sink.is_closed() { Ok(()) } else { read_result }
}

fn read_frames(reader: &mut SocketReader, connection: &mut OpenConnection) -> Result<()> {
    let OpenConnection { ref mailbox, ref sink, ref mut decoder, qos_scope } = *connection;
    let mut throttle = ReadThrottle::new(mailbox);
    loop {
        let was_closed = sink.is_closed();
        let (requests, consumed_bytes, state) =
            contain_panic("the AMQP decoder", || decoder.decode(reader.bytes()))?;
        reader.consume(consumed_bytes);
        let commands =
            requests.into_iter().map(|(request, bytes)| (build_command(request, qos_scope), bytes));
        let is_accepted = mailbox.push(commands) || sink.is_closed();
        match state {
            StreamState::CloseReceived if was_closed => sink.confirm_concurrent_close(),
            StreamState::Ended => return Ok(()),
            _ if !is_accepted => return Err(Error::Io("no thread is available for its requests".into())),
            StreamState::Open | StreamState::CloseReceived => {}
        }
        let missing_bytes = decoder.count_missing_bytes(reader.bytes());
        throttle.fill(reader, missing_bytes)?;
    }
}
