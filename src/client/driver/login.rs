//! One attempt to log in over one route, and the ways in which it fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::deadline::deadline_after;
use super::dialer::Dialer;
use super::inner::ConnectionInner;
use super::response_reader::ResponseReader;
use super::socket::SocketTransport;
use super::transport::Transport;
use crate::model::{Error, Result};
use crate::net::SocketConnection;
use crate::wire::{Request, RequestKind, ResponseKind, ResponsePayload, frame, pb};

pub(super) enum LoginFailure {
    /// The broker's reason for closing the connection. It does not name the route.
    Rejected(Error),
    /// The socket closed before the broker responded.
    Disconnected(Error),
    /// The route timed out, is unreachable, or does not lead to a broker.
    Failed(Error),
}

impl LoginFailure {
    pub fn error(&self) -> &Error {
        let (Self::Rejected(error) | Self::Disconnected(error) | Self::Failed(error)) = self;
        error
    }

    pub fn is_timeout(&self) -> bool {
        matches!(self.error(), Error::Timeout(_))
    }

    /// Whether the broker stopped during the login, as a cluster's leader does when it hands over.
    pub fn is_interruption(&self) -> bool {
        matches!(self, Self::Rejected(Error::Closed(_)) | Self::Disconnected(_))
    }

    pub fn describe(&self, dialer: &dyn Dialer) -> String {
        match self {
            Self::Rejected(error) => format!("{dialer} rejected the connection: {error}"),
            Self::Disconnected(error) | Self::Failed(error) => error.to_string(),
        }
    }
}

/// Whether `error` rejects the user or the virtual host, which neither a retry nor another host changes.
pub(super) fn is_fatal_error(error: &Error) -> bool {
    matches!(error, Error::LoginRefused(_) | Error::AccessRefused(_) | Error::NotFound { .. })
}

/// Opens a socket within `dial_timeout`, attaches it to `connection`, and logs in before `deadline`.
pub(super) fn log_in(
    connection: &Arc<ConnectionInner>,
    dialer: &dyn Dialer,
    hello: &pb::Hello,
    dial_timeout: Duration,
    deadline: Instant,
) -> Result<ResponseReader, LoginFailure> {
    let SocketConnection { reader, writer, .. } = dialer
        .dial(deadline.min(deadline_after(dial_timeout)), connection.threads())
        .map_err(LoginFailure::Failed)?;
    let transport = Arc::new(SocketTransport::new(writer, connection));
    // Sent first, because the application's one-way requests may use the transport once it is attached.
    transport.send(vec![Request { id: 0, channel: 0, kind: Some(RequestKind::Hello(hello.clone())) }]);
    connection.attach_transport(transport.clone()).map_err(LoginFailure::Failed)?;
    let mut reader = ResponseReader::new(reader);
    reader.socket.set_deadline(Some(deadline));
    let welcome = read_welcome(&mut reader, dialer).inspect_err(|_| transport.disconnect())?;
    connection.apply_welcome(welcome);
    reader.socket.set_deadline(None);
    let heartbeat = Duration::from_millis(hello.heartbeat_ms.into());
    reader.socket.set_heartbeat(heartbeat, &transport.writer, frame::HEARTBEAT);
    Ok(reader)
}

fn read_welcome(reader: &mut ResponseReader, dialer: &dyn Dialer) -> Result<pb::Welcome, LoginFailure> {
    let create_protocol_failure =
        |reason: &str| LoginFailure::Failed(Error::Protocol(format!("cannot log in to {dialer}: {reason}")));
    let response = reader.read_response(frame::MAX_HANDSHAKE_BYTES).map_err(|error| match error {
        Error::Timeout(_) => LoginFailure::Failed(Error::Timeout(format!("logging in to {dialer}"))),
        Error::Closed(reason) => {
            LoginFailure::Disconnected(Error::Io(format!("cannot log in to {dialer}: {reason}")))
        }
        Error::Protocol(reason) => create_protocol_failure(&reason),
        other => create_protocol_failure(&other.to_string()),
    })?;
    match response.kind {
        Some(ResponseKind::Closing(rejection)) => Err(LoginFailure::Rejected(rejection.into())),
        kind => kind
            .and_then(|kind| pb::Welcome::from_response(kind).ok())
            .ok_or_else(|| create_protocol_failure("it did not respond to hello with welcome")),
    }
}
