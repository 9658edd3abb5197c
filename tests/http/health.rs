//! The health checks of a standalone broker.

use std::net::TcpStream;

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};
use serde_json::json;

use crate::client::{start_server, start_server_with};
use crate::support::wait_until;

#[test]
fn healthy_broker_passes_every_check() {
    let (_server, guest) = start_server();
    let node = guest.get("/api/overview").expect_json()["node"].take();
    let manager = guest.add_user("ann", "management");
    for path in [
        "healthchecks/node",
        &format!("healthchecks/node/{}", node.as_str().unwrap()),
        "health/checks/metadata-store/initialized",
        "health/checks/metadata-store/initialized/with-data",
        "health/checks/below-node-connection-limit",
        "health/checks/certificate-expiration/100/years",
        "health/checks/reached-target-cluster-size",
        "health/checks/quorum-queues-without-elected-leaders/all-vhosts/",
        "health/checks/quorum-queues-without-elected-leaders/vhost/%2F/pattern/jobs",
    ] {
        assert_eq!(manager.get(&format!("/api/{path}")).expect_json(), json!({"status": "ok"}), "{path}");
    }
    guest.get("/api/healthchecks/node/rabbit@elsewhere").assert_error(404, "rabbit@elsewhere");
}

#[test]
fn connection_limit_check_fails_while_no_client_can_connect() {
    let (server, guest) = start_server_with(&["--max-connections=2"]);
    let get_status = || guest.get("/api/health/checks/below-node-connection-limit").status;
    let sockets = [(); 2].map(|()| TcpStream::connect(server.address("amqp")).unwrap());
    wait_until("the check to fail", || get_status() == 503);
    drop(sockets);
    wait_until("the check to pass", || get_status() == 200);
}

#[test]
fn certificate_check_reports_the_certificates_that_expire_within_the_period() {
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    let [server_expiry, ca_expiry] = [10, 100].map(|day_count| today + day_count.days());
    let create_params = |expiry: jiff::civil::Date| {
        let mut params = CertificateParams::new(["localhost".into()]).unwrap();
        params.not_after = date_time_ymd(expiry.year().into(), expiry.month() as u8, expiry.day() as u8);
        params
    };
    let mut ca_params = create_params(ca_expiry);
    ca_params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(ca_params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = create_params(server_expiry).signed_by(&key, &ca).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let write_file = |flag: &str, pem: String| {
        let path = directory.path().join(flag);
        std::fs::write(&path, pem).unwrap();
        format!("--{flag}={}", path.display())
    };
    let (_server, guest) = start_server_with(&[
        "--amqp-tls-listen=127.0.0.1:0",
        &write_file("tls-cert", certificate.pem()),
        &write_file("tls-key", key.serialize_pem()),
        &write_file("tls-client-ca", ca.pem()),
    ]);

    let check_period =
        |period: &str| guest.get(&format!("/api/health/checks/certificate-expiration/{period}"));
    check_period("1/weeks").expect_status(200);
    let expired = check_period("11/days").expect_status(503).json()["expired"].take();
    assert_eq!(expired.as_array().unwrap().len(), 1);
    assert_eq!(expired[0]["protocol"], "amqp/ssl");
    assert_eq!(expired[0]["certfile_expires_on"], json!([format!("{server_expiry} 00:00:00")]));
    assert_eq!(expired[0]["cacertfile_expires_on"], json!([]));
    for period in ["4/Months", "4294967295/years"] {
        let expired = check_period(period).expect_status(503).json()["expired"].take();
        assert_eq!(expired[0]["cacertfile_expires_on"], json!([format!("{ca_expiry} 00:00:00")]));
    }
    check_period("soon/days").assert_error(400, "soon");
    check_period("1/hours").assert_error(400, "hours");
}
