//! The handshake, from the protocol header to `connection.open`. It runs on the reader thread, under
//! the reader's deadline.

use std::sync::LazyLock;
use std::time::Duration;

use super::codec::{Frame, FrameKind, Method, MethodId, PROTOCOL_HEADER};
use super::exception::ReplyCode;
use crate::broker::{Core, LoginOrigin, PeerInfo, Principal};
use crate::model::{Error, Result, Table, Value};
use crate::net::SocketConnection;
use crate::threads::run_critical_section;

/// The header of AMQP 0-9, whose clients also support 0-9-1.
const AMQP_0_9_HEADER: &[u8; 8] = b"AMQP\x01\x01\0\x09";
/// The maximum frame size before authentication. It allows a long token as the password.
const LOGIN_FRAME_MAX: usize = 32 * 1024;
const MIN_FRAME_MAX: u32 = 4096;
const FRAME_MAX: u32 = 128 * 1024;
const HEARTBEAT_SECONDS: u16 = 60;

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// Built once, because the allocations of its table would stay in each reader thread's malloc cache.
static START_METHOD: LazyLock<Method> = LazyLock::new(build_start_method);

/// A client that has logged in and waits for `connection.open-ok`.
pub(super) struct Login {
    pub principal: Principal,
    pub vhost: String,
    pub properties: Table,
    pub tuning: Tuning,
}

pub(super) struct Tuning {
    pub channel_max: usize,
    pub frame_max: usize,
    pub heartbeat: Duration,
}

// Not inlined, so that this frame does not lie beneath those that open the session.
#[inline(never)]
pub(super) fn log_in(core: &Core, socket: &mut SocketConnection) -> Result<Login> {
    check_header(socket)?;
    send_method(socket, &START_METHOD);
    let Method::StartOk { properties, mechanism, response, .. } = receive_method(socket)? else {
        return Err(reject_unexpected_method(socket, "start-ok"));
    };
    if !matches!(&*mechanism, "PLAIN" | "AMQPLAIN") {
        return Err(Error::LoginRefused(format!("mechanism {mechanism:?} is neither PLAIN nor AMQPLAIN")));
    }
    let principal = parse_credentials(&mechanism, &response)
        .ok_or_else(|| Error::LoginRefused(format!("the {mechanism} response is malformed")))
        .and_then(|(user, password)| {
            let peer = PeerInfo::new("amqp", socket.peer_address);
            Ok(run_critical_section(|| core.log_in(&user, &password, LoginOrigin::Client(peer)))?)
        })
        .inspect_err(|error| {
            if let Error::Closed(reason) = error {
                // Clients do not retry after ACCESS_REFUSED.
                send_close(socket, ReplyCode::ConnectionForced, reason);
            } else if has_capability(&properties, "authentication_failure_close") {
                let text = format!("Login was refused using authentication mechanism {mechanism} ({error})");
                send_close(socket, ReplyCode::AccessRefused, &text);
            }
        })?;
    let tuning = negotiate_tuning(socket, core.limits().channels.try_into().unwrap_or(u16::MAX))?;
    let Method::Open { vhost } = receive_method(socket)? else {
        return Err(reject_unexpected_method(socket, "open"));
    };
    Ok(Login { principal, vhost, properties, tuning })
}

/// Whether a client's properties declare support for the extension `name`.
pub(super) fn has_capability(properties: &Table, name: &str) -> bool {
    let Some(Value::Table(capabilities)) = properties.get("capabilities") else { return false };
    capabilities.get(name) == Some(&Value::Bool(true))
}

fn check_header(socket: &mut SocketConnection) -> Result<()> {
    let header = &socket.reader.read_at_least(PROTOCOL_HEADER.len())?[..PROTOCOL_HEADER.len()];
    if header != PROTOCOL_HEADER && header != AMQP_0_9_HEADER {
        socket.writer.append(|out| out.extend_from_slice(PROTOCOL_HEADER));
        return Err(Error::Protocol(format!("\"{}\" does not begin AMQP 0-9-1", header.escape_ascii())));
    }
    socket.reader.consume(PROTOCOL_HEADER.len());
    Ok(())
}

fn build_start_method() -> Method {
    let properties = Table::new()
        .with("capabilities", CAPABILITIES.into_iter().map(|name| (name, true)).collect::<Table>())
        .with("cluster_name", env!("CARGO_PKG_NAME"))
        .with("platform", "Rust")
        .with("product", env!("CARGO_PKG_NAME"))
        .with("version", env!("CARGO_PKG_VERSION"));
    Method::Start {
        major: 0,
        minor: 9,
        properties,
        mechanisms: "PLAIN AMQPLAIN".into(),
        locales: "en_US".into(),
    }
}

/// Returns the user name and the password in a SASL response.
fn parse_credentials(mechanism: &str, response: &[u8]) -> Option<(String, Vec<u8>)> {
    if mechanism == "PLAIN" {
        // The first part is the authorization identity, which RabbitMQ ignores too.
        let mut parts = response.splitn(3, |&byte| byte == 0).skip(1);
        return Some((str::from_utf8(parts.next()?).ok()?.into(), parts.next()?.into()));
    }
    let fields = Table::decode(response).ok()?;
    let Value::Text(password) = fields.get("PASSWORD")? else { return None };
    Some((fields.get("LOGIN")?.as_str()?.into(), password.as_bytes().into()))
}

fn negotiate_tuning(socket: &mut SocketConnection, max_channels: u16) -> Result<Tuning> {
    send_method(
        socket,
        &Method::Tune { channel_max: max_channels, frame_max: FRAME_MAX, heartbeat: HEARTBEAT_SECONDS },
    );
    let Method::TuneOk { channel_max, frame_max, heartbeat } = receive_method(socket)? else {
        return Err(reject_unexpected_method(socket, "tune-ok"));
    };
    // The specification requires closing the socket, without `connection.close`, if a limit is exceeded.
    if !(1..=max_channels).contains(&channel_max) || !(MIN_FRAME_MAX..=FRAME_MAX).contains(&frame_max) {
        return Err(Error::Protocol(format!(
            "the client chose channel_max {channel_max} and frame_max {frame_max}, \
             but 1 to {max_channels} and {MIN_FRAME_MAX} to {FRAME_MAX} are allowed"
        )));
    }
    let heartbeat = Duration::from_secs(heartbeat.into());
    Ok(Tuning { channel_max: channel_max.into(), frame_max: frame_max as usize, heartbeat })
}

/// Reads the next method on channel 0. Any other frame except a heartbeat ends the connection.
fn receive_method(socket: &mut SocketConnection) -> Result<Method> {
    loop {
        let mut input = socket.reader.bytes();
        let frame = Frame::split(&mut input, LOGIN_FRAME_MAX)
            .map_err(|error| reject_malformed_frame(socket, error))?;
        let method = match frame {
            None => {
                socket.reader.fill()?;
                continue;
            }
            Some(Frame { kind: FrameKind::Heartbeat, channel: 0, .. }) => None,
            Some(Frame { kind: FrameKind::Method, channel: 0, payload }) => {
                Some(Method::decode(payload).map_err(|error| reject_malformed_frame(socket, error))?)
            }
            Some(_) => {
                return Err(reject_handshake(
                    socket,
                    ReplyCode::UnexpectedFrame,
                    "the connection is not open yet",
                ));
            }
        };
        socket.reader.consume(socket.reader.bytes().len() - input.len());
        match method {
            Some(Method::Close { .. }) => {
                send_method(socket, &Method::CloseOk);
                socket.writer.close_after_peer();
                while socket.reader.fill().is_ok() {
                    socket.reader.consume(socket.reader.bytes().len());
                }
                return Err(Error::Closed("the client sent connection.close during the handshake".into()));
            }
            Some(method) => return Ok(method),
            None => {}
        }
    }
}

fn send_method(socket: &SocketConnection, method: &Method) {
    socket.writer.append(|out| method.encode(0, out));
    socket.writer.flush();
}

fn send_close(socket: &SocketConnection, code: ReplyCode, text: &str) {
    send_method(socket, &Method::Close { reason: code.to_close_reason(text, MethodId::default()) });
}

fn reject_unexpected_method(socket: &SocketConnection, expected: &str) -> Error {
    reject_handshake(socket, ReplyCode::CommandInvalid, &format!("expected 'connection.{expected}'"))
}

fn reject_malformed_frame(socket: &SocketConnection, error: Error) -> Error {
    send_close(socket, ReplyCode::FrameError, &error.to_string());
    error
}

fn reject_handshake(socket: &SocketConnection, code: ReplyCode, text: &str) -> Error {
    send_close(socket, code, text);
    Error::Protocol(text.into())
}
