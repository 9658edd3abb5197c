//! Starting, configuring and stopping the server.

use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::command_runner::{CommandOutput, run_command};
use crate::support::{Server, WAIT_TIMEOUT, create_command, wait_until};

/// Runs `hutchmq serve` with settings that are expected to make it exit.
pub fn run_serve(dir: &Path, flags: &[&str], variables: &[(&str, &str)]) -> CommandOutput {
    let mut command = create_command();
    command.args(["serve", "--log=error", "--listen=off", "--amqp-listen=off", "--http-listen=off"]);
    run_command(command.args(flags).envs(variables.iter().copied()).current_dir(dir), b"")
}

#[test]
fn sigint_and_sigterm_shut_down_cleanly() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut server = Server::start();
        let _client = server.open_channel();
        assert_eq!(server.stop_with(signal).code(), Some(0));
        assert!(server.read_log().ends_with("stopped\n"), "{}", server.read_log());
    }
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("hutchmq.toml");
    let file = "\u{feff}memory_limit = \"64 MiB\"\r\ndisk_free_limit = 1\r\nmax_message_size = 1\r\n";
    fs::write(&path, file).unwrap();
    let server = Server::start_with_env(
        &["--config", path.to_str().unwrap(), "--max-message-size", "3"],
        &[
            ("HUTCHMQ_DISK_FREE_LIMIT", "2 kB"),
            ("HUTCHMQ_MAX_MESSAGE_SIZE", "2"),
            ("HUTCHMQ_MEMORY_LIMIT", ""),
        ],
    );
    let status = server.run_json("status");
    assert_eq!(status["memory_limit_bytes"], 64 << 20);
    assert_eq!(status["disk_free_limit_bytes"], 2000);
    server.run_ok("queue declare jobs");
    server.run_ok("publish -q jobs abc");
    server.run("publish -q jobs abcd").assert_failure(1, &["3"]);
}

#[test]
fn invalid_setting_is_reported_with_its_source_and_creates_no_files() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("bad.toml"), "workers = 2\namqp_lisen = \"off\"\n").unwrap();
    fs::write(dir.path().join("bad.json"), "{\"queues\": 1}").unwrap();
    let assert_usage_error =
        |flags: &[&str], parts: &[&str]| run_serve(dir.path(), flags, &[]).assert_failure(2, parts);
    assert_usage_error(&["--config=bad.toml"], &["bad.toml", "line 2", "did you mean amqp_listen?"]);
    assert_usage_error(&["--config=none.toml"], &["none.toml", "check the path"]);
    assert_usage_error(&["--listen=8085"], &["--listen", "HOST:PORT"]);
    assert_usage_error(&["--first-user=ann"], &["HUTCHMQ_FIRST_PASSWORD"]);
    assert_usage_error(&["--tls-listen=127.0.0.1:0"], &["tls_cert and tls_key"]);
    assert_usage_error(&["--tls-cert=a.pem"], &["unused"]);
    assert_usage_error(&["--definitions=bad.json"], &["bad.json", "queues"]);
    run_serve(dir.path(), &[], &[("HUTCHMQ_SEGMENT_SIZE", "16M")])
        .assert_failure(2, &["HUTCHMQ_SEGMENT_SIZE", "MiB"]);
    assert!(!dir.path().join("data").exists());
}

#[test]
fn empty_variables_count_as_unset() {
    let server = Server::start_with_env(&[], &[("HUTCHMQ_CONFIG", ""), ("HUTCHMQ_DATA_DIR", "")]);
    assert!(server.data_dir().exists());
}

#[test]
fn misspelled_variable_logs_a_warning() {
    let server =
        Server::start_with_env(&[], &[("HUTCHMQ_MEMORY_LIMT", "1GiB"), ("HUTCHMQ_PORT", "tcp://a:1")]);
    assert!(server.read_log().contains("did you mean HUTCHMQ_MEMORY_LIMIT?"));
    assert!(!server.read_log().contains("HUTCHMQ_PORT"));
}

#[test]
fn port_in_use_is_reported_with_its_setting() {
    let dir = TempDir::new().unwrap();
    let occupied = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = occupied.local_addr().unwrap().to_string();
    let output = run_serve(dir.path(), &["--listen=127.0.0.1:0", "--amqp-listen", &address], &[]);
    output.assert_failure(1, &[&address, "another port", "amqp_listen"]);
}

#[test]
fn locked_or_uncreatable_data_directory_is_reported() {
    let server = Server::with_queue("jobs");
    run_serve(server.dir(), &[], &[]).assert_failure(1, &["data", "another"]);
    run_serve(server.dir(), &["--data-dir=log/below"], &[]).assert_failure(1, &["log/below"]);
    server.run_ok("publish -q jobs still-running");
}

#[test]
fn first_user_replaces_guest_and_the_password_is_not_logged() {
    let variables = [("HUTCHMQ_FIRST_USER", "ann"), ("HUTCHMQ_FIRST_PASSWORD", "swordfish")];
    let server = Server::start_with_env(&["--log=trace"], &variables);
    server.run("status").assert_failure(5, &["login refused"]);
    let users =
        server.run_json(&format!("user list --url {}", server.url().replace("guest:guest", "ann:swordfish")));
    assert_eq!(users, serde_json::json!([{ "name": "ann", "tags": ["administrator"] }]));
    assert!(!server.read_log().contains("swordfish"));
}

#[test]
fn name_cannot_inject_a_log_line() {
    let server = Server::start_with(&["--log=debug"]);
    server.run_ok("vhost add a\nforged");
    server.run_ok("user revoke guest --vhost a\nforged");
    let url = server.amqp_url().replace("%2F", "a%0Aforged");
    assert_ne!(server.run(&format!("bench --url {url}")).code, Some(0));
    wait_until("the refusal", || server.read_log().contains("refused for user"));
    assert!(server.read_log().lines().all(|line| line.starts_with('[')), "{}", server.read_log());
}

#[test]
fn definitions_are_imported_before_ready_and_idempotently() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("definitions.json");
    fs::write(
        &path,
        "\u{feff}{\"queues\": [\r\n{\"vhost\": \"/\", \"name\": \"jobs\", \"durable\": \"true\"}]}",
    )
    .unwrap();
    let mut server = Server::start_with(&["--definitions", path.to_str().unwrap()]);
    server.run_ok("publish -q jobs kept");
    server.restart();
    assert_eq!(server.run_ok("consume jobs -n 1"), "kept\n");
}

#[test]
fn systemd_is_notified_of_readiness() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let _server = Server::start_with_env(&[], &[("NOTIFY_SOCKET", path.to_str().unwrap())]);
    let mut message = [0; 16];
    let length = systemd.recv(&mut message).unwrap();
    assert_eq!(&message[..length], b"READY=1");
}

#[test]
fn unreachable_broker_is_reported_without_the_password() {
    // A bound socket that does not listen reserves the port and refuses connections.
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap().to_string();
    let url = format!("hutch://ann:swordfish@{address}/");
    let output = run_command(create_command().arg("status").env("HUTCHMQ_URL", &url), b"");
    output.assert_failure(3, &["cannot connect", &address]);
    let help = run_command(create_command().arg("--help").env("HUTCHMQ_URL", &url), b"").expect_success();
    assert!(!output.stderr.contains("swordfish") && !help.contains("swordfish"));
}

#[test]
fn completions_include_the_setting_flags() {
    assert!(
        run_command(create_command().args(["completions", "bash"]), b"")
            .expect_success()
            .contains("--max-message-size")
    );
}
