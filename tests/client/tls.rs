//! `hutchs://`, with certificates that are generated for each test.

use std::fs;
use std::path::PathBuf;

use hutchmq::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::fixture::*;

/// A directory with `ca.pem`, and a signed `.pem` and its `.key` for each of `server` and `client`.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let certificates = Self(TempDir::new().unwrap());
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(certificates.path("ca.pem"), authority.pem()).unwrap();
        for owner in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let certificate =
                CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority);
            fs::write(certificates.path(&format!("{owner}.pem")), certificate.unwrap().pem()).unwrap();
            fs::write(certificates.path(&format!("{owner}.key")), key.serialize_pem()).unwrap();
        }
        certificates
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn builder(&self) -> Builder {
        Builder::temporary().tls_listen("127.0.0.1:0").tls(self.path("server.pem"), self.path("server.key"))
    }

    fn build_connect_options(&self) -> ConnectOptions {
        ConnectOptions::new().ca_file(self.path("ca.pem"))
    }
}

fn format_url(broker: &Broker) -> String {
    format!("hutchs://{}/", broker.address(Endpoint::NativeTls).unwrap())
}

#[test]
fn messages_are_transferred_over_tls() -> Result<()> {
    let certificates = Certificates::new();
    let broker = certificates.builder().start()?;
    let connection = certificates.build_connect_options().open(&format_url(&broker))?;
    assert!(connection.admin().connections()?[0].tls);
    let channel = connection.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    let body = "large ".repeat(500_000);
    publish_text(&channel, "jobs", &body)?;
    assert!(drain_queue(&channel, "jobs")? == [body]);
    connection.close()
}

#[test]
fn broker_certificate_must_match_its_hostname_and_ca() -> Result<()> {
    let certificates = Certificates::new();
    let broker = certificates.builder().start()?;
    assert_error!(Certificates::new().build_connect_options().open(&format_url(&broker)), Error::Io(reason) if reason.contains("certificate"));
    let wrong_host_url = format_url(&broker).replace("127.0.0.1", "localhost");
    assert_error!(certificates.build_connect_options().open(&wrong_host_url), Error::Io(reason) if reason.contains("certificate"));
    assert_error!(Connection::open(&format_url(&broker)), Error::Io(_) | Error::Config(_));
    assert_error!(
        Connection::open(&format_url(&broker).replace("hutchs", "hutch")),
        Error::Io(_) | Error::Protocol(_)
    );
    Ok(())
}

#[test]
fn each_host_is_verified_against_its_own_name() -> Result<()> {
    let certificates = Certificates::new();
    let broker = certificates.builder().start()?;
    let port = broker.address(Endpoint::NativeTls).unwrap().port();
    let open = |hosts: String| certificates.build_connect_options().open(&format!("hutchs://{hosts}/"));
    assert_error!(open(format!("localhost:{port},localhost:{port}")), Error::Io(reason) if reason.contains("certificate"));
    open(format!("localhost:{port},127.0.0.1:{port}"))?.close()
}

#[test]
fn client_certificate_can_come_from_the_options_or_the_url() -> Result<()> {
    let certificates = Certificates::new();
    let broker = certificates.builder().tls_client_ca(certificates.path("ca.pem")).start()?;
    assert_error!(certificates.build_connect_options().open(&format_url(&broker)), Error::Io(_));
    let [ca, chain, key] = ["ca.pem", "client.pem", "client.key"].map(|name| certificates.path(name));
    certificates
        .build_connect_options()
        .client_certificate(&chain, &key)
        .open(&format_url(&broker))?
        .close()?;
    let query = format!("cacertfile={}&certfile={}&keyfile={}", ca.display(), chain.display(), key.display());
    Connection::open(&format!("{}?{query}", format_url(&broker)))?.close()
}
