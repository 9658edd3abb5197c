//! `hutchmq queue export` and `import`: exactness, and resuming without duplicates.

use std::io::Write;
use std::ops::Range;

use hutchmq::{Message, PeekSpec, Table};
use serde_json::json;

use crate::command_runner::{format_numbers, run_command};
use crate::support::{Server, wait_until};

fn build_records(range: Range<u64>) -> String {
    range.map(|number| format!("{}\n", json!({ "payload": number.to_string() }))).collect()
}

/// Asserts that `jobs` contains exactly the numbers `0..count`, and that the checkpoint queue is deleted.
#[track_caller]
fn assert_imported_once(server: &Server, count: u64) {
    assert_eq!(server.count_messages("jobs"), (count, 0));
    assert!(server.run_ok(&format!("consume jobs -n {count}")) == format_numbers(0..count));
    assert!(!server.run_ok("queue list").contains("import-"));
}

#[test]
fn round_trip_keeps_the_route_and_absent_properties() {
    let server = Server::with_queue("source");
    server.run_ok("queue declare target");
    server.run_ok("binding add -e amq.topic -q source -k #");
    let records = [
        json!({ "payload": "a", "exchange": "amq.topic", "routing_key": "order.paid", "transient": true }),
        json!({ "payload": "b", "exchange": "deleted", "routing_key": "", "properties": { "headers": {} } }),
    ];
    server
        .run_with_input("queue import source", format!("{}\n{}\n", records[0], records[1]))
        .expect_success();
    server.open_channel().publish("amq.topic", "key", Message::new("c").cc(["source"])).unwrap();

    server.run_with_input("queue import target", server.run_ok("queue export source")).expect_success();

    let [source, target] = ["source", "target"].map(|queue| {
        let messages = server.open_channel().peek(queue, PeekSpec::default()).unwrap().messages;
        messages
            .into_iter()
            .map(|peeked| (peeked.exchange, peeked.routing_key, peeked.message))
            .collect::<Vec<_>>()
    });
    assert_eq!(source, target);
    assert_eq!(
        target.iter().map(|(exchange, ..)| exchange).collect::<Vec<_>>(),
        ["amq.topic", "deleted", "amq.topic"]
    );
    assert_eq!(target[0].2.properties, hutchmq::Properties::default());
    assert_eq!(target[1].2.properties.headers, Some(Table::new()));
}

#[test]
fn record_without_delivery_mode_survives_a_restart() {
    let mut server = Server::with_queue("jobs");
    let records = "{\"payload\":\"0\"}\n{\"payload\":\"1\",\"properties\":{\"priority\":1}}\n{\"payload\":\"2\",\"properties\":[]}";
    server.run_with_input("queue import jobs", records).expect_success();
    server.restart();
    assert_imported_once(&server, 3);
}

#[test]
fn quorum_queue_messages_stay_persistent_in_a_classic_queue() {
    let mut server = Server::with_queue("source --arg x-queue-type=quorum");
    server.run_ok("queue declare jobs");
    server.run_ok("publish -q source 0 --transient");
    let records = server.run_ok("queue export source");
    server.run_with_input("queue import source", &records).expect_success();
    server.run_with_input("queue import jobs", &records).assert_failure(1, &["not exact", "delivery_mode"]);
    server.restart();
    assert_imported_once(&server, 1);
}

#[test]
fn truncated_body_is_rejected() {
    let server = Server::with_queue("jobs");
    for record in
        [json!({ "payload": "0123", "payload_bytes": 10 }), json!({ "payload": "0", "truncated": true })]
    {
        server
            .run_with_input("queue import jobs", record.to_string())
            .assert_failure(1, &["line 1", "truncated"]);
    }
    assert_eq!(server.count_messages("jobs"), (0, 0));
}

#[test]
fn inexact_record_is_imported_and_reported() {
    let server = Server::with_queue("jobs");
    for (record, expected) in [
        (json!({ "payload": "0", "state": "held" }), "held dead letter"),
        (json!({ "payload": "1", "properties": { "colour": "red" } }), "property"),
        (json!({ "payload": "2", "properties": { "headers": { "x-delay": 5000 } } }), "x-delay"),
    ] {
        server
            .run_with_input("queue import jobs", record.to_string())
            .assert_failure(1, &["not exact", "line 1", expected]);
    }
    assert_imported_once(&server, 3);
}

#[test]
fn import_stops_at_a_length_limit_and_resumes() {
    for (limit, overflow) in
        [("max-length", "drop-head"), ("max-length", "reject-publish"), ("max-length-bytes", "drop-head")]
    {
        let server = Server::with_queue(&format!("jobs --{limit} 10 --overflow {overflow}"));
        server
            .run_with_input("queue import jobs", build_records(0..100))
            .assert_failure(1, &["line 11", limit, "10 messages confirmed"]);
        server.run_ok(&format!("queue update jobs --remove {limit}"));
        assert_eq!(
            server.run_with_input("queue import jobs --json", build_records(0..100)).json(),
            json!({ "imported": 90 })
        );
        assert_imported_once(&server, 100);
    }
}

#[test]
fn import_resumes_after_the_command_and_the_broker_are_killed() {
    let mut server = Server::with_queue("jobs");
    let importer = server.spawn("queue import jobs");
    importer.0.stdin.as_ref().unwrap().write_all(build_records(0..20_000).as_bytes()).unwrap();
    wait_until("the first batch", || server.count_messages("jobs").0 > 0);
    drop(importer);
    server.restart();
    server.run_with_input("queue import jobs", build_records(0..30_000)).expect_success();
    assert_imported_once(&server, 30_000);
}

#[test]
fn import_resumes_only_if_the_imported_records_are_unchanged() {
    let server = Server::with_queue("jobs");
    server
        .run_with_input("queue import jobs", build_records(0..3) + "{oops")
        .assert_failure(1, &["line 4", "resumes"]);
    server
        .run_with_input("queue import jobs", build_records(0..1) + &build_records(5..9))
        .assert_failure(1, &["differ", "--skip"]);
    server.run_with_input("queue import jobs", build_records(0..2)).assert_failure(1, &["differ", "--skip"]);
    server
        .run_with_input(
            "queue import jobs",
            format!("\u{feff}{}\n", build_records(0..5)).replace('\n', "\r\n"),
        )
        .expect_success();
    assert_imported_once(&server, 5);
}

#[test]
fn import_restarts_from_the_beginning_after_a_purge() {
    let server = Server::with_queue("jobs");
    server.run_with_input("queue import jobs", build_records(0..3) + "{oops").assert_failure(1, &["line 4"]);
    server.run_ok("queue purge jobs");
    server.run_with_input("queue import jobs", build_records(0..5)).expect_success();
    assert_imported_once(&server, 5);
}

#[test]
fn import_requires_skip_if_imported_messages_are_unaccounted_for() {
    let mut server = Server::with_queue("jobs");
    server.run_with_input("queue import jobs", build_records(0..3) + "{oops").assert_failure(1, &["line 4"]);
    server.run_ok("consume jobs -n 3");
    server.restart();
    server
        .run_with_input("queue import jobs", build_records(0..5))
        .assert_failure(1, &["--skip 3", "--skip 0"]);
    server.run_with_input("queue import jobs --skip 3", build_records(0..5)).expect_success();
    assert_eq!(server.run_ok("consume jobs -n 2"), format_numbers(3..5));
}

#[test]
fn user_who_cannot_declare_queues_imports_without_a_checkpoint() {
    let server = Server::with_queue("jobs");
    server.run_with_input("user add ann", "secret").expect_success();
    server.run_ok("user grant ann --write .* --read ^jobs$");
    let mut command = server.build_command("queue import jobs");
    command.env("HUTCHMQ_URL", server.url().replace("guest:guest", "ann:secret"));
    let output = run_command(&mut command, (build_records(0..3) + "{oops").as_bytes());
    assert!(
        output.stderr.contains("no checkpoint") && output.stderr.contains("--skip 3"),
        "{}",
        output.stderr
    );
    assert_imported_once(&server, 3);
}
