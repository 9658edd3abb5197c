//! Declaring, reading and inspecting a stream from the command line.

use serde_json::json;

use crate::support::Server;

fn start_server_with_stream() -> Server {
    let server = Server::with_queue("events --type stream");
    server.run_with_input("publish --queue events", "a\nb\nc\n").expect_success();
    server.run_ok("publish --queue events --filter-value eu d");
    server
}

#[test]
fn retention_flags_set_and_remove_their_arguments() {
    let server = Server::with_queue("events --type stream --max-age 7d --max-segment-bytes 1MiB");
    let queue = server.run_json("queue show events");
    assert_eq!(queue["type"], "stream");
    assert_eq!(queue["arguments"]["x-stream-max-segment-size-bytes"], 1024 * 1024);
    assert!(queue["arguments"]["x-max-age"].is_string());
    let updated = server.run_json("queue update events --remove max-age --remove max-segment-bytes");
    assert_eq!(updated["arguments"], json!({"x-queue-type": "stream"}));
}

#[test]
fn consume_starts_at_each_kind_of_offset_and_removes_nothing() {
    let server = start_server_with_stream();
    for start in ["first", "0", "1h30m", "1D", "2020-01-01T09:00Z"] {
        assert_eq!(
            server.run_ok(&format!("consume events --offset {start} --count 4")),
            "a\nb\nc\nd\n",
            "{start}"
        );
    }
    assert_eq!(server.run_ok("consume events --offset 2 --count 2"), "c\nd\n");
    assert_eq!(server.run_ok("consume events --offset first --filter eu --count 1"), "d\n");
    assert_eq!(
        server.run_ok("consume events --offset first --filter us --match-unfiltered --count 1"),
        "a\n"
    );
    assert!(server.run("consume events --offset soon").stderr.contains("expected first, last, next"));
}

#[test]
fn named_consumer_continues_across_runs_and_restarts() {
    let mut server = start_server_with_stream();
    let command = "consume events --name billing --offset first --count 1";
    assert_eq!(server.run_ok(command), "a\n");
    assert_eq!(server.run_ok(command), "b\n");
    server.restart();
    assert_eq!(server.run_ok(command), "c\n");
    assert_eq!(
        server.run_json("queue show events")["stream"]["named_consumers"],
        json!([{"name": "billing", "next_offset": 3, "lag": 1}])
    );
    assert!(server.run_ok("queue show events").contains("billing"));
}

#[test]
fn peek_pages_by_offset() {
    let server = start_server_with_stream();
    let table = server.run_ok("queue peek events --offset 2");
    let offsets: Vec<_> = table.lines().filter_map(|line| line.split_whitespace().next()).collect();
    assert_eq!(offsets, ["OFFSET", "2", "3"]);
    assert!(server.run("queue peek events --count 1").stderr.contains("--from 1"));
}

#[test]
fn export_is_imported_into_another_stream() {
    let server = start_server_with_stream();
    server.run_ok("queue declare copy --type stream");
    server.run_with_input("queue import copy", server.run_ok("queue export events")).expect_success();
    assert_eq!(server.run_ok("consume copy --offset first --count 4"), "a\nb\nc\nd\n");
}

#[test]
fn command_runner_refuses_a_stream() {
    start_server_with_stream().run("consume events -- true").assert_failure(1, &["is a stream"]);
}
