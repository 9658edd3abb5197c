//! The log's format and filter, and what a start reports.

use std::fs;

use hutchmq::{Message, QueueSpec};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::serving::run_serve;
use crate::support::Server;

fn parse_lines(log: &str) -> Vec<Json> {
    log.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn start_reports_what_it_recovered() {
    let mut server = Server::with_queue("jobs");
    assert!(server.read_log().contains("created the data directory"), "{}", server.read_log());
    server.run_ok("queue declare events --type stream");
    server.run_with_input("publish -q jobs", "a\nb\n").expect_success();
    server.run_ok("publish -q jobs --delay 1h c");
    server.run_ok("publish -q events d");
    let inventory = "vhosts=1 users=1 queues=1 messages=3 streams=1 stream_messages=1";
    server.restart();
    let log = server.read_log();
    assert!(log.contains("after an unclean shutdown") && !log.contains("replayed_commits=0"), "{log}");
    assert!(log.contains(inventory), "{log}");
    server.stop();
    server.restart();
    let log = server.read_log();
    assert!(log.contains("after a clean shutdown: replayed_commits=0") && log.contains(inventory), "{log}");
}

#[test]
fn json_log_has_an_object_on_each_line_with_the_audit_fields() -> hutchmq::Result<()> {
    let mut server = Server::start_with_env(&["--log-format=json"], &[("HUTCHMQ_MEMORY_LIMT", "1")]);
    let channel = server.open_channel();
    let name = "a\"\n\u{7f}\u{9b}\u{202e}";
    channel.declare_queue(QueueSpec::new(name))?;
    channel.publish("", name, Message::new("a"))?;
    channel.purge_queue(name)?;
    server.stop();
    let log = server.read_log();
    assert!(log.is_ascii() && !log.contains('\u{7f}'), "{log}");
    let lines = parse_lines(&log);
    assert_eq!(lines[0]["level"], "warn");
    assert!(lines.iter().all(|line| line["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok()));
    assert!(lines.iter().any(|line| line["vhosts"] == 1), "{log}");
    let purge = lines.iter().find(|line| line["action"] == "purge_queue").expect("an audit line");
    let fields = ["level", "target", "user", "protocol", "vhost", "queue", "messages"].map(|key| &purge[key]);
    assert_eq!(json!(fields), json!(["info", "hutchmq::audit", "guest", "native", "/", name, 1]));
    assert!(purge["peer"].as_str().unwrap().starts_with("127.0.0.1:"));
    Ok(())
}

#[test]
fn json_log_includes_the_error_that_ends_the_broker() {
    let dir = TempDir::new().unwrap();
    let output = run_serve(dir.path(), &["--log-format=json", "--tls-cert=a.pem"], &[]);
    output.assert_failure(2, &["unused"]);
    assert_eq!(parse_lines(&output.stderr)[0]["level"], "error");
}

#[test]
fn invalid_log_settings_fail_startup() {
    let dir = TempDir::new().unwrap();
    for flag in ["--log=verbose", "--log=hutchmq=verbose", "--log=info/a/b"] {
        run_serve(dir.path(), &[flag], &[]).assert_failure(2, &["--log", "MODULE=LEVEL"]);
    }
    run_serve(dir.path(), &["--log-format=xml"], &[]).assert_failure(2, &["text or json"]);
}

#[test]
fn rust_log_overrides_only_the_file() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("hutchmq.toml");
    fs::write(&path, "log = 'hutchmq::audit=off'").unwrap();
    for (variables, expected_count) in [
        (&[("RUST_LOG", "another_program")][..], 0),
        (&[("RUST_LOG", "info")], 1),
        (&[("RUST_LOG", "info"), ("HUTCHMQ_LOG", "hutchmq::audit=off")], 0),
    ] {
        let server = Server::start_with_env(&["--config", path.to_str().unwrap()], variables);
        assert_eq!(server.list_audit_lines().len(), expected_count, "{variables:?}");
    }
}

#[test]
fn sighup_applies_the_log_settings_and_names_those_that_need_a_restart() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("hutchmq.toml");
    fs::write(&path, "log = 'hutchmq::audit=off'").unwrap();
    let variables = [("HUTCHMQ_FIRST_USER", "guest"), ("HUTCHMQ_FIRST_PASSWORD", "guest")];
    let mut server = Server::start_with_env(&["--config", path.to_str().unwrap()], &variables);
    let channel = server.open_channel();
    channel.declare_queue(QueueSpec::new("jobs")).unwrap();
    let count_audit_lines_after_purge = || {
        channel.purge_queue("jobs").unwrap();
        server.read_log().matches("audit: ").count()
    };

    fs::write(&path, "log = 'verbose'").unwrap();
    assert!(server.reload("the previous settings stay in use").contains("line 1: log is \"verbose\""));
    assert_eq!(count_audit_lines_after_purge(), 0);

    fs::write(&path, "log = 'debug'\nlog_format = 'json'\nworkers = 3\nmax_queues = 1").unwrap();
    let message = parse_lines(&server.reload("restart the broker"))[0]["message"].take();
    assert_eq!(message, "restart the broker to apply the changed settings: max_queues, workers");
    assert_eq!(count_audit_lines_after_purge(), 1);
    server.run_ok("queue declare second");
    assert_eq!(server.stop().code(), Some(0));
}
