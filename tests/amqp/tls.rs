//! AMQP over TLS, with and without client certificates.

use std::fs;
use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rcgen::{BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use crate::client::*;
use crate::support::Server;

type Identity = (Certificate, KeyPair);
type TlsClient = Client<StreamOwned<ClientConnection, TcpStream>>;

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self) -> Identity {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    /// `client_cert_required` is `None` for a server that requests no client certificate.
    fn start_server(&self, client_cert_required: Option<bool>) -> Server {
        let dir = TempDir::new().unwrap();
        let (certificate, key) = self.issue();
        let save = |name: &str, pem: String| {
            let path = dir.path().join(name);
            // With a byte-order mark and CRLF line endings, as a Windows editor saves it.
            fs::write(&path, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
            format!("--{name}={}", path.display())
        };
        let mut flags = vec![save("tls-cert", certificate.pem()), save("tls-key", key.serialize_pem())];
        flags.push("--amqp-tls-listen=127.0.0.1:0".into());
        if let Some(required) = client_cert_required {
            flags.extend([
                save("tls-client-ca", self.0.pem()),
                format!("--tls-client-cert-required={required}"),
            ]);
        }
        Server::start_with(&flags.iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn connect(&self, server: &Server, identity: Option<Identity>) -> TlsClient {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots);
        let config = match identity {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                builder.with_client_auth_cert(vec![certificate.der().clone()], key).unwrap()
            }
            None => builder.with_no_client_auth(),
        };
        let connection = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        Client(BufReader::new(StreamOwned::new(connection, connect_socket(server, "amqp-tls"))))
    }
}

fn receives_connection_start(mut client: TlsClient) -> bool {
    client.0.get_mut().write_all(PROTOCOL_HEADER).and_then(|()| client.0.read_exact(&mut [0; 7])).is_ok()
}

#[test]
fn messages_of_every_size_pass_through_tls_in_both_directions_at_once() {
    let authority = Authority::new();
    let server = authority.start_server(None);
    let mut client = authority.connect(&server, None).log_in(FRAME_MAX, 0);
    client.declare_queue("jobs");
    client.consume("jobs", true);
    let bodies: Vec<_> = (0..24).map(|power| vec![power; 1 << power]).collect();
    for body in &bodies {
        client.publish("jobs", body);
    }
    assert!(bodies.iter().all(|body| client.read_delivery().1 == *body));
    client.close();
}

#[test]
fn required_client_certificate_must_be_signed_by_the_configured_ca() {
    let authority = Authority::new();
    let server = authority.start_server(Some(true));
    assert!(!receives_connection_start(authority.connect(&server, None)));
    assert!(!receives_connection_start(authority.connect(&server, Some(Authority::new().issue()))));
    authority.connect(&server, Some(authority.issue())).log_in(FRAME_MAX, 0).close();
}

#[test]
fn optional_client_certificate_may_be_absent_but_not_untrusted() {
    let authority = Authority::new();
    let server = authority.start_server(Some(false));
    assert!(receives_connection_start(authority.connect(&server, None)));
    assert!(!receives_connection_start(authority.connect(&server, Some(Authority::new().issue()))));
}

#[test]
fn plaintext_and_stalled_clients_of_the_tls_port_are_disconnected() {
    let server = Authority::new().start_server(None);
    for initial_bytes in [PROTOCOL_HEADER, &[0x16, 3, 1]] {
        let mut socket = connect_socket(&server, "amqp-tls");
        let mut response = Vec::new();
        socket.write_all(initial_bytes).unwrap();
        socket.read_to_end(&mut response).unwrap();
        assert!(response.len() <= 7, "more than an alert: {response:?}");
    }
}
