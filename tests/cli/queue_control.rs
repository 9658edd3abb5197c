//! `hutchmq queue pause` and `resume`, and the flags for the rate limit and the timing of retries.

use std::time::{Duration, SystemTime};

use hutchmq::{Message, PeekSpec};
use serde_json::json;

use crate::support::Server;

#[test]
fn paused_queue_is_shown_in_the_list() {
    let server = Server::with_queue("jobs");
    server.run_ok("queue pause jobs");
    assert!(server.run_ok("queue list").contains("paused"));
    assert_eq!(server.run_json("queue resume jobs")["state"], "running");
    server.run("queue pause missing").assert_failure(4, &["missing"]);
}

#[test]
fn status_prints_each_finding_as_a_paragraph_of_two_lines() {
    let server = Server::with_queue("jobs");
    server.run_ok("queue declare mail");
    server.run_ok("queue pause jobs");
    server.run_ok("queue pause mail");
    let output = server.run_ok("status");
    let paragraphs: Vec<_> = output.split("\n\n").skip(1).collect();
    assert_eq!(paragraphs.len(), 2, "{output}");
    for paragraph in paragraphs {
        assert!(paragraph.starts_with("Paused, queue "), "{output}");
        assert_eq!(paragraph.lines().count(), 2, "{output}");
    }
}

#[test]
fn control_flags_set_and_remove_their_arguments() {
    let server = Server::with_queue("jobs --rate-limit 0.5 --retry-jitter 0.25 --retry-type failed");
    assert_eq!(
        server.run_json("queue show jobs")["arguments"],
        json!({"x-rate-limit": 0.5, "x-delayed-retry-jitter": 0.25, "x-delayed-retry-type": "failed"})
    );
    server.run("queue update jobs --retry-jitter 2").assert_failure(1, &["x-delayed-retry-jitter", "0 to 1"]);
    assert!(server.run("queue update jobs --retry-type often").stderr.contains("unsupported retry type"));
    let updated = server.run_json("queue update jobs --remove rate-limit --remove retry");
    assert_eq!(updated["arguments"], json!({}));
}

#[test]
fn deliver_at_flag_becomes_its_header() {
    let server = Server::with_queue("jobs");
    server.run_ok("publish --queue jobs --deliver-at 2020-01-01T09:00+01:00 past");
    let delivery = server.open_channel().get("jobs").unwrap().unwrap();
    assert_eq!(delivery.header("x-opt-delivery-time"), Some(1_577_865_600_000_i64.into()));
    assert!(server.run("publish --queue jobs --deliver-at 2020-01-01T09:00 local").stderr.contains("offset"));
}

#[test]
fn import_keeps_a_delivery_time_without_adding_x_delay() {
    let server = Server::with_queue("jobs");
    let channel = server.open_channel();
    let message = Message::new("later").deliver_at(SystemTime::now() + Duration::from_secs(3600));
    channel.publish("", "jobs", &message).unwrap();
    server.run_ok("queue declare copy");
    server.run_with_input("queue import copy", server.run_ok("queue export jobs")).expect_success();

    let copy = channel.peek("copy", PeekSpec::default()).unwrap().messages.remove(0);
    assert!(copy.due_at.is_some());
    assert_eq!(copy.message.properties.headers, message.properties.headers);
}
