//! Reloading certificates, and the errors for refused files.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use hutchmq::{Broker, ConnectOptions, Connection, Endpoint, QueueSpec};
use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use tempfile::TempDir;

use crate::support::Server;

const RELOADED: &str = "reloaded the TLS certificate";
const REFUSED: &str = "the previous certificate stays in use";

/// A self-signed certificate and its key, in PEM.
struct Identity {
    certificate: String,
    key: String,
}

impl Identity {
    fn generate() -> Self {
        Self::generate_for_years(2000, 4000)
    }

    fn generate_for_years(first_year: i32, last_year: i32) -> Self {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.not_before = date_time_ymd(first_year, 1, 1);
        params.not_after = date_time_ymd(last_year, 1, 1);
        let key = KeyPair::generate().unwrap();
        Self { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    }
}

/// A directory with `server.pem`, `server.key` and a `hutchmq.toml` that names them.
struct TlsFiles(TempDir);

impl TlsFiles {
    fn create(identity: &Identity) -> Self {
        let files = Self(TempDir::new().unwrap());
        files.install(identity);
        files.write_config("");
        files
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write_file(&self, name: &str, text: &str) -> PathBuf {
        fs::write(self.get_path(name), text).unwrap();
        self.get_path(name)
    }

    fn install(&self, identity: &Identity) {
        self.write_file("server.pem", &identity.certificate);
        self.write_file("server.key", &identity.key);
    }

    fn write_config(&self, extra_lines: &str) {
        let [chain, key] = ["server.pem", "server.key"].map(|name| self.get_path(name));
        let config =
            format!("tls_listen = '127.0.0.1:0'\ntls_cert = {chain:?}\ntls_key = {key:?}\n{extra_lines}");
        self.write_file("hutchmq.toml", &config);
    }

    fn start_server(&self) -> Server {
        Server::start_with(&["--config", self.get_path("hutchmq.toml").to_str().unwrap()])
    }

    /// Connects with a client that trusts only `identity`.
    fn connect(&self, address: SocketAddr, identity: &Identity) -> hutchmq::Result<Connection> {
        let options = ConnectOptions::new().ca_file(self.write_file("trusted.pem", &identity.certificate));
        options.no_reconnect().open(&format!("hutchs://guest:guest@{address}/"))
    }
}

fn is_expiring_within_500_years(server: &Server) -> bool {
    let mut socket = TcpStream::connect(server.address("http")).unwrap();
    let request = "GET /api/health/checks/certificate-expiration/500/years HTTP/1.1\r\nHost: localhost\r\n\
                   Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\nConnection: close\r\n\r\n";
    socket.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response.contains("Certificates expiring")
}

#[test]
fn sighup_replaces_the_certificate_and_keeps_the_connections() -> hutchmq::Result<()> {
    let old = Identity::generate_for_years(2000, 2400);
    let new = Identity::generate();
    let files = TlsFiles::create(&old);
    let server = files.start_server();
    let address = server.address("native-tls");
    let channel = files.connect(address, &old)?.open_channel()?;
    assert!(is_expiring_within_500_years(&server));

    files.install(&new);
    server.reload(RELOADED);
    files.connect(address, &new)?;
    assert!(files.connect(address, &old).is_err());
    channel.declare_queue(QueueSpec::new("jobs"))?;
    assert!(!is_expiring_within_500_years(&server));
    Ok(())
}

#[test]
fn refused_file_leaves_the_previous_certificate_in_use() -> hutchmq::Result<()> {
    let old = Identity::generate();
    let files = TlsFiles::create(&old);
    let server = files.start_server();
    let format_pem = |label: &str| format!("-----BEGIN {label}-----\nMAA=\n-----END {label}-----\n");
    let with_key = |key: &str| Identity { key: key.into(), ..Identity::generate() };
    let with_certificate = |text: &str| Identity { certificate: text.into(), ..Identity::generate() };
    for (identity, parts) in [
        (with_key(&old.key), ["server.key", "does not belong", "install the matching key"]),
        (with_key(&old.certificate), ["server.key", "no private key", "check the path"]),
        (with_key(&old.key[..100]), ["server.key", "truncated", "complete file"]),
        (with_key(&format_pem("ENCRYPTED PRIVATE KEY")), ["server.key", "passphrase", "openssl pkey"]),
        (with_key(&format_pem("PRIVATE KEY")), ["server.key", "unsupported type", "RSA with 2048"]),
        (with_certificate(""), ["server.pem", "no certificate", "check the path"]),
        (with_certificate(&old.certificate[..100]), ["server.pem", "truncated", "complete file"]),
        (with_certificate(&format_pem("CERTIFICATE")), ["server.pem", "cannot parse", "issue it again"]),
        (Identity::generate_for_years(2000, 2001), ["server.pem", "expired at 2001-01-01", "renew it"]),
        (Identity::generate_for_years(3000, 3001), ["server.pem", "not valid before 3000-01-01", "clock"]),
    ] {
        files.install(&identity);
        let line = server.reload(REFUSED);
        assert!(parts.iter().all(|part| line.contains(part)), "{parts:?} are not all in: {line}");
        files.connect(server.address("native-tls"), &old)?;
    }
    fs::remove_file(files.get_path("server.key")).unwrap();
    assert!(server.reload(REFUSED).contains("No such file"));
    files.connect(server.address("native-tls"), &old).map(drop)
}

#[test]
fn invalid_configuration_file_does_not_prevent_a_renewal() -> hutchmq::Result<()> {
    let files = TlsFiles::create(&Identity::generate_for_years(2000, 2001));
    let server = files.start_server();
    assert!(server.read_log().contains("clients will reject the TLS listeners"));
    let renewed = Identity::generate();
    files.install(&renewed);
    files.write_config("wokers = 1");
    server.reload(RELOADED);
    assert!(server.read_log().contains("did you mean workers?"));
    files.connect(server.address("native-tls"), &renewed).map(drop)
}

#[test]
fn sighup_applies_a_new_client_ca() -> hutchmq::Result<()> {
    let identity = Identity::generate();
    let files = TlsFiles::create(&identity);
    let server = files.start_server();
    files.connect(server.address("native-tls"), &identity)?;
    let client_ca = files.write_file("clients.pem", &Identity::generate().certificate);
    files.write_config(&format!("tls_client_ca = {client_ca:?}"));
    server.reload(RELOADED);
    assert!(files.connect(server.address("native-tls"), &identity).is_err());
    Ok(())
}

#[test]
fn embedded_broker_reloads_its_certificate() -> hutchmq::Result<()> {
    let [old, new] = [(); 2].map(|()| Identity::generate());
    let files = TlsFiles::create(&old);
    let broker =
        Broker::builder(files.get_path("data")).config_file(files.get_path("hutchmq.toml"))?.start()?;
    let address = broker.address(Endpoint::NativeTls).unwrap();
    files.write_file("server.key", &new.key);
    assert!(broker.reload_tls().unwrap_err().to_string().contains("does not belong"));
    files.connect(address, &old)?;
    files.install(&new);
    broker.reload_tls()?;
    files.connect(address, &new).map(drop)
}
