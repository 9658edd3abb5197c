//! Connects to a broker and logs in.

use std::time::{Duration, Instant};

use super::socket::{FrameSocket, Interrupter, MAX_FRAME_BYTES, MAX_WAIT, build_close_error};
use super::uri::AmqpUri;
use crate::amqp::codec::{Method, PROTOCOL_HEADER};
use crate::client::{ConnectOptions, HostAddress, deadline_after};
use crate::model::{Error, Result, Table};
use crate::net::{ClientSocket, ClientTls};

/// How long one of several hosts may take to respond.
const HOST_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_FRAME_BYTES: usize = 4096;

/// Opens a connection to the first host of `uri` that responds. Returns the broker's properties too.
pub(super) fn open_connection(
    uri: &AmqpUri,
    connection_name: &str,
    timeout: Duration,
    interrupter: &Interrupter,
) -> Result<(FrameSocket, Table)> {
    if uri.is_local() {
        return Err(Error::Config("the AMQP URI has no host".into()));
    }
    let tls = uri.url.tls.then(|| load_tls(&uri.options)).transpose()?;
    let default_timeout = if uri.url.hosts.len() > 1 { timeout.min(HOST_TIMEOUT) } else { timeout };
    let mut failures = Vec::new();
    for address in &uri.url.hosts {
        interrupter.check_interrupt()?;
        let deadline = deadline_after(uri.connection_timeout.unwrap_or(default_timeout));
        match connect_to_host(address, tls.as_ref(), deadline, interrupter) {
            Ok((socket, _)) if !uri.allows_loopback && socket.socket.is_loopback() => {
                let user = &uri.url.user;
                return Err(Error::LoginRefused(format!(
                    "only an administrator may use {user:?} over loopback"
                )));
            }
            Ok((mut socket, properties)) => {
                return log_in(&mut socket, uri, connection_name, deadline_after(timeout))
                    .map(|()| (socket, properties));
            }
            Err(error) => failures.push(error.to_string()),
        }
    }
    Err(Error::Io(failures.join(" | ")))
}

/// Refuses a pipe or a device, whose read could block without observing the [`Interrupter`].
fn load_tls(options: &ConnectOptions) -> Result<ClientTls> {
    let identity_paths = options.identity.iter().flat_map(|(chain, key)| [chain, key]);
    for path in options.ca_file.iter().chain(identity_paths) {
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(Error::Config(format!("cannot use {path:?} for TLS: it is not a regular file")));
        }
    }
    options.load_tls()
}

/// Blocks until the broker has sent `connection.start`.
fn connect_to_host(
    address: &HostAddress,
    tls: Option<&ClientTls>,
    deadline: Instant,
    interrupter: &Interrupter,
) -> Result<(FrameSocket, Table)> {
    let socket = ClientSocket::connect_unless(&address.host, address.port, tls, deadline, &|| {
        interrupter.check_interrupt().is_err()
    })?;
    let mut socket = FrameSocket::new(socket, interrupter.clone());
    socket.output_mut().extend_from_slice(PROTOCOL_HEADER);
    match read_method(&mut socket, deadline) {
        Ok(Method::Start { properties, .. }) => Ok((socket, properties)),
        Ok(_) => Err(Error::Io(format!("cannot connect to {address}: expected connection.start"))),
        Err(error) => Err(Error::Io(format!("cannot connect to {address}: {error}"))),
    }
}

fn log_in(socket: &mut FrameSocket, uri: &AmqpUri, connection_name: &str, deadline: Instant) -> Result<()> {
    let capabilities = [
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "publisher_confirms",
    ]
    .into_iter()
    .fold(Table::new(), |capabilities, name| capabilities.with(name, true));
    let properties = uri
        .options
        .clone()
        .name(connection_name)
        .build_client_properties()
        .with("capabilities", capabilities);
    let (mechanism, response) = if uri.uses_external_login {
        ("EXTERNAL", Vec::new())
    } else {
        ("PLAIN", [b"\0", uri.url.user.as_bytes(), b"\0", &uri.url.password].concat())
    };
    Method::StartOk { properties, mechanism: mechanism.into(), response, locale: "en_US".into() }
        .encode(0, socket.output_mut());
    let Method::Tune { frame_max, .. } = read_method(socket, deadline)? else {
        return Err(Error::Protocol("expected connection.tune".into()));
    };
    if frame_max > 0 {
        socket.frame_max = (frame_max as usize).clamp(MIN_FRAME_BYTES, MAX_FRAME_BYTES);
    }
    let heartbeat = uri.get_heartbeat_seconds();
    Method::TuneOk { channel_max: 1, frame_max: socket.frame_max as u32, heartbeat }
        .encode(0, socket.output_mut());
    Method::Open { vhost: uri.url.vhost.clone() }.encode(0, socket.output_mut());
    read_method(socket, deadline)?;
    socket.heartbeat_interval = Duration::from_secs(heartbeat.into());
    Ok(())
}

fn read_method(socket: &mut FrameSocket, deadline: Instant) -> Result<Method> {
    let mut reply = None;
    while Instant::now() < deadline {
        socket.read_frames(MAX_WAIT, |frame| {
            Method::decode(frame.payload).map(|method| reply = Some(method))
        })?;
        match reply {
            Some(Method::Close { reason }) => return Err(build_close_error(&reason)),
            Some(method) => return Ok(method),
            None => {}
        }
    }
    Err(Error::Timeout("waiting for the broker's reply".into()))
}
