//! TLS with rustls: configurations loaded from PEM files, and the session of one connection.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::ServerName;
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig, ServerConnection};

use super::pem_files::{invalid_file_error, load_identity, load_root_certificates};
use super::poll::none_if_would_block;
use super::replaceable::Replaceable;
use crate::model::{Error, Result};

/// A listener's certificate and client verifier. Clones share one configuration.
#[derive(Clone)]
pub(crate) struct ServerTls(pub(super) Replaceable<ServerConfig>);

impl ServerTls {
    /// With `client_ca`, a client's certificate must be signed by it. `require_client` rejects clients
    /// without a certificate.
    pub fn load(chain: &Path, key: &Path, client_ca: Option<&Path>, require_client: bool) -> Result<Self> {
        let verifier = match client_ca {
            Some(path) => {
                let builder = WebPkiClientVerifier::builder_with_provider(
                    load_root_certificates(path)?.into(),
                    crypto_provider(),
                );
                let builder = if require_client { builder } else { builder.allow_unauthenticated() };
                builder.build().map_err(|error| invalid_file_error(path, error))?
            }
            None if require_client => {
                return Err(Error::Config("client certificates need a CA file to be checked against".into()));
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .expect("aws-lc-rs supports the default versions")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(load_identity(chain, key)?);
        Ok(Self(Replaceable::new(config)))
    }

    /// Makes the later sessions of this and its clones use the configuration of `source`.
    pub fn replace(&self, source: &Self) {
        self.0.replace(&source.0);
    }

    pub(super) fn create_session(&self) -> io::Result<TlsSession> {
        ServerConnection::new(self.0.get()).map(TlsSession::new).map_err(io::Error::other)
    }
}

/// A client's root certificates and its own certificate. Clones share one configuration.
#[derive(Clone)]
pub(crate) struct ClientTls(pub(super) Replaceable<ClientConfig>);

impl ClientTls {
    /// Trusts the CAs in `ca`, or else the system's. `identity` is a certificate chain and its private key.
    pub fn load(ca: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<Self> {
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .expect("aws-lc-rs supports the default versions")
            .with_root_certificates(ca.map_or_else(load_system_root_certificates, load_root_certificates)?);
        let config = match identity {
            Some((chain, key)) => builder.with_client_cert_resolver(load_identity(chain, key)?),
            None => builder.with_no_client_auth(),
        };
        Ok(Self(Replaceable::new(config)))
    }

    /// As [`ServerTls::replace`].
    #[cfg(feature = "cluster")]
    pub fn replace(&self, source: &Self) {
        self.0.replace(&source.0);
    }

    pub(super) fn create_session(&self, host: &str) -> io::Result<TlsSession> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        ClientConnection::new(self.0.get(), name).map(TlsSession::new).map_err(io::Error::other)
    }
}

/// The TLS state of one connection. The socket is non-blocking, so the lock is never held during a wait.
pub(super) struct TlsSession(Mutex<Connection>);

impl TlsSession {
    fn new(connection: impl Into<Connection>) -> Self {
        Self(Mutex::new(connection.into()))
    }

    /// Continues the handshake until the socket would block. Returns the events to poll for, or `None` when
    /// it is complete.
    pub fn advance_handshake(&self, socket: &TcpStream) -> io::Result<Option<PollFlags>> {
        let connection = &mut *self.0.lock();
        loop {
            if none_if_would_block(send_records(connection, socket))?.is_none() {
                return Ok(Some(PollFlags::OUT));
            }
            if !connection.is_handshaking() {
                return Ok(None);
            }
            match none_if_would_block(receive_records(connection, socket))? {
                None => return Ok(Some(PollFlags::IN)),
                Some(0) => {
                    return Err(io::Error::other("the peer closed the connection during the TLS handshake"));
                }
                Some(_) => {}
            }
        }
    }

    /// Returns whether a read can return without reading from the socket.
    pub fn has_input(&self) -> bool {
        !self.0.lock().wants_read()
    }

    pub fn read(&self, socket: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        let connection = &mut *self.0.lock();
        let mut filled_bytes = 0;
        while filled_bytes < buffer.len() {
            let result = match connection.reader().read(&mut buffer[filled_bytes..]) {
                Ok(0) => break,
                // Every protocol above TLS frames its own messages, so a missing `close_notify` cannot hide
                // a truncation.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    receive_records(connection, socket).map(|_| 0)
                }
                other => other,
            };
            match result {
                Ok(count) => filled_bytes += count,
                Err(error) if filled_bytes == 0 || error.kind() == ErrorKind::InvalidData => {
                    return Err(error);
                }
                Err(_) => break,
            }
        }
        Ok(filled_bytes)
    }

    /// Sends all earlier records, then encrypts a prefix of `slices` and returns its length.
    pub fn write(&self, socket: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let connection = &mut *self.0.lock();
        send_records(connection, socket)?;
        match connection.writer().write_vectored(slices)? {
            0 => Err(ErrorKind::WriteZero.into()),
            count => Ok(count),
        }
    }

    pub fn flush(&self, socket: &TcpStream) -> io::Result<()> {
        send_records(&mut self.0.lock(), socket)
    }

    pub fn send_close_notify(&self, socket: &TcpStream) {
        let connection = &mut *self.0.lock();
        connection.send_close_notify();
        // Best effort: the socket may be full or broken.
        let _ = send_records(connection, socket);
    }
}

fn send_records(connection: &mut Connection, mut socket: &TcpStream) -> io::Result<()> {
    while connection.wants_write() {
        connection.write_tls(&mut socket)?;
    }
    Ok(())
}

fn receive_records(connection: &mut Connection, mut socket: &TcpStream) -> io::Result<usize> {
    let count = connection.read_tls(&mut socket)?;
    if let Err(error) = connection.process_new_packets() {
        // Best effort: sends the TLS alert that describes the error.
        let _ = send_records(connection, socket);
        return Err(io::Error::new(
            ErrorKind::InvalidData,
            format!("TLS failed: {error}{}", describe_likely_cause(&error)),
        ));
    }
    Ok(count)
}

/// Returns the usual cause of an error that rustls describes only by its kind.
fn describe_likely_cause(error: &rustls::Error) -> &'static str {
    use rustls::CertificateError::{Other, UnknownIssuer};
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer) => {
            "; no trusted authority signed it (see cacertfile)"
        }
        rustls::Error::InvalidCertificate(Other(cause))
            if cause.to_string().contains("CaUsedAsEndEntity") =>
        {
            "; it is an authority's certificate, so make one with basicConstraints=CA:FALSE"
        }
        rustls::Error::InvalidMessage(_) => "; the peer may not be speaking TLS on this port",
        _ => "",
    }
}

pub(super) fn crypto_provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}

fn load_system_root_certificates() -> Result<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if store.is_empty() {
        return Err(Error::Config("this system trusts no certificate authority; name a CA file".into()));
    }
    Ok(store)
}
