//! The TLS settings.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::command_runner::CommandOutput;
use crate::support::Server;

/// A server with TLS, and a directory with `ca.pem` and the certificates and keys of `server` and `client`.
struct Fixture(Server, TempDir);

impl Fixture {
    fn start(extra_flags: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(dir.path().join("ca.pem"), ca.pem()).unwrap();
        for name in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let cert = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &ca).unwrap();
            fs::write(dir.path().join(format!("{name}.pem")), cert.pem()).unwrap();
            fs::write(dir.path().join(format!("{name}.key")), key.serialize_pem()).unwrap();
        }
        let flags = format!(
            "--tls-listen=127.0.0.1:0 --tls-cert=DIR/server.pem --tls-key=DIR/server.key {extra_flags}"
        );
        let flags: Vec<_> =
            flags.split_whitespace().map(|flag| flag.replace("DIR", dir.path().to_str().unwrap())).collect();
        Self(Server::start_with(&flags.iter().map(String::as_str).collect::<Vec<_>>()), dir)
    }

    fn list_connections(&self, query: &str) -> CommandOutput {
        let query = query.replace("DIR", self.1.path().to_str().unwrap());
        self.0.run(&format!(
            "connections --json --url hutchs://guest:guest@{}/?{query}",
            self.0.address("native-tls")
        ))
    }
}

const CA_QUERY: &str = "cacertfile=DIR/ca.pem";
const CLIENT_CERTIFICATE_QUERY: &str = "cacertfile=DIR/ca.pem&certfile=DIR/client.pem&keyfile=DIR/client.key";

#[test]
fn client_connects_only_if_it_trusts_the_certificate() {
    let fixture = Fixture::start("");
    assert_eq!(fixture.list_connections(CA_QUERY).json()[0]["tls"], true);
    fixture.list_connections("cacertfile=DIR/client.pem").assert_failure(3, &["certificate"]);
}

#[test]
fn client_ca_makes_client_certificates_required() {
    let fixture = Fixture::start("--tls-client-ca=DIR/ca.pem");
    fixture.list_connections(CA_QUERY).assert_failure(3, &[]);
    assert_eq!(fixture.list_connections(CLIENT_CERTIFICATE_QUERY).json()[0]["tls"], true);
}

#[test]
fn client_certificates_can_be_optional() {
    let fixture = Fixture::start("--tls-client-ca=DIR/ca.pem --tls-client-cert-required=false");
    assert_eq!(
        [CA_QUERY, CLIENT_CERTIFICATE_QUERY].map(|query| fixture.list_connections(query).code),
        [Some(0); 2]
    );
}

#[test]
fn mismatched_key_fails_startup() {
    let fixture = Fixture::start("");
    let flags = ["--amqp-tls-listen=127.0.0.1:0", "--tls-cert=server.pem", "--tls-key=client.key"];
    crate::serving::run_serve(fixture.1.path(), &flags, &[]).assert_failure(2, &["server.pem", "client.key"]);
}

#[test]
fn shovel_uses_tls_and_verifies_the_certificate() {
    let Fixture(server, dir) = &Fixture::start("--amqp-tls-listen=127.0.0.1:0 --tls-client-ca=DIR/ca.pem");
    let set_shovel = |query: &str| {
        let query = query.replace("DIR", dir.path().to_str().unwrap());
        let uri = format!("amqps://guest:guest@{}?{query}", server.address("amqp-tls"));
        server.run_ok(&format!(
            "shovel set mover --src-uri {uri} --src-queue inbox --dest-uri {uri} --dest-queue outbox"
        ));
    };
    server.run_ok("queue declare inbox");
    let lines = format!("{}\n", "x".repeat(10_000)).repeat(500);
    server.run_with_input("publish --queue inbox", lines).expect_success();
    set_shovel("cacertfile=DIR/client.pem");
    crate::support::wait_until("a certificate error", || {
        server.run_ok("shovel list").contains("certificate")
    });
    set_shovel(CLIENT_CERTIFICATE_QUERY);
    crate::support::wait_until("every message", || server.run_json("shovel list")[0]["forwarded"] == 500);
    assert_eq!(server.open_channel().queue("outbox").unwrap().ready, 500);
}

#[test]
fn migration_uses_the_certificates_of_the_management_url_for_amqp() {
    let Fixture(source, dir) = &Fixture::start(
        "--amqp-tls-listen=127.0.0.1:0 --http-tls-listen=127.0.0.1:0 --tls-client-ca=DIR/ca.pem",
    );
    source.run_ok("queue declare jobs");
    source.run_ok("publish --queue jobs a");
    let destination = Server::start();
    let query = CLIENT_CERTIFICATE_QUERY.replace("DIR", dir.path().to_str().unwrap());
    destination.run_ok(&format!("migrate --from https://guest:guest@{}?{query}", source.address("http-tls")));
    assert_eq!(destination.count_messages("jobs"), (1, 0));
}
