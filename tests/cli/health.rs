//! `hutchmq health`.

use std::fs;
use std::net::TcpListener;

use crate::command_runner::run_command;
use crate::support::{Server, wait_until};

#[test]
fn health_needs_no_login_and_fails_once_the_broker_has_stopped() {
    let mut server = Server::start_with_env(&["--first-user=admin"], &[("HUTCHMQ_FIRST_PASSWORD", "secret")]);
    let line = format!("health --http-listen {}", server.address("http"));
    assert_eq!(server.run_ok(&line), "ready\n");
    assert!(server.stop().success());
    server.run(&line).assert_failure(1, &["cannot connect"]);
}

#[test]
fn health_finds_the_listener_in_the_brokers_settings() {
    let server = Server::start_with(&["--metrics-listen=127.0.0.1:0"]);
    let mut command = server.build_command("health");
    command.env("HUTCHMQ_HTTP_LISTEN", format!("0.0.0.0:{}", server.address("http").port()));
    run_command(&mut command, b"").expect_success();

    let settings = format!("http_listen = 'off'\nmetrics_listen = '{}'", server.address("metrics"));
    fs::write(server.dir().join("hutchmq.toml"), settings).unwrap();
    server.run_ok("health --config hutchmq.toml");
    let mut command = server.build_command("health --config hutchmq.toml");
    command.env("HUTCHMQ_METRICS_LISTEN", "");
    run_command(&mut command, b"").expect_success();
    server.run("health --http-listen off").assert_failure(1, &["set metrics_listen"]);
    server.run("health --http-listen 15672").assert_failure(1, &["hutchmq: http_listen is \"15672\""]);
}

#[test]
fn health_reports_why_a_node_is_not_ready() {
    let secret_file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&secret_file, "a secret of at least 16 bytes").unwrap();
    let server = Server::start_with(&[
        "--cluster-listen=127.0.0.1:0",
        // Its only peer is itself, so it connects to no address.
        "--cluster-advertise=node.invalid:8087",
        "--cluster-peers=node.invalid:8087",
        &format!("--cluster-secret-file={}", secret_file.path().display()),
    ]);
    wait_until("the node's state", || server.read_log().contains("waiting for `cluster init`"));
    let output = server.run(&format!("health --http-listen {}", server.address("http")));
    output.assert_failure(1, &["not ready", "cluster init"]);
}

#[test]
fn health_fails_after_its_timeout_if_the_listener_does_not_respond() {
    let server = Server::start();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let line = format!("health --timeout 100ms --http-listen {}", listener.local_addr().unwrap());
    server.run(&line).assert_failure(1, &["timed out"]);
}
