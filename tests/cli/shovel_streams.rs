//! Where a shovel continues in a source that is a stream.

use std::ops::Range;

use hutchmq::{Message, PeekSpec};
use serde_json::{Value as Json, json};

use crate::command_runner::format_numbers;
use crate::support::{Server, wait_until};

/// Sets a shovel from `inbox` at `source_uri` to the local `outbox`, with the keys of `overrides`.
fn set_shovel(server: &Server, source_uri: &str, overrides: Json) {
    let mut definition =
        json!({"src-uri": source_uri, "src-queue": "inbox", "dest-queue": "outbox", "reconnect-delay": 1});
    definition.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    server.run_with_input("shovel set mover --file -", definition.to_string()).expect_success();
    wait_for_state(server, "running");
}

fn build_start_offset(offset: &str) -> Json {
    json!({"src-consumer-args": {"x-stream-offset": offset}})
}

fn wait_for_state(server: &Server, state: &str) {
    wait_until(state, || server.run_json("shovel list")[0]["state"] == state);
}

fn pause_shovel(server: &Server, source: &Server) {
    server.run_ok("shovel pause mover");
    wait_until("the consumer to end", || source.open_channel().queue("inbox").unwrap().consumers == 0);
}

fn publish_numbers(server: &Server, range: Range<u64>) {
    server.run_with_input("publish --queue inbox", format_numbers(range)).expect_success();
}

/// Waits until `outbox` has as many messages as `expected` and all are confirmed, and compares them.
#[track_caller]
fn assert_forwarded(server: &Server, expected: Range<u64>) {
    wait_until("the messages", || server.count_messages("outbox").0 >= expected.end - expected.start);
    wait_until("the confirms", || server.open_channel().shovels().unwrap()[0].pending == 0);
    let page = server.open_channel().peek("outbox", PeekSpec::default().limit(1000)).unwrap();
    let bodies = page.messages.iter().map(|peeked| String::from_utf8_lossy(&peeked.message.body) + "\n");
    assert_eq!(String::from_iter(bodies), format_numbers(expected));
}

#[test]
fn remote_stream_continues_after_a_reconnection_and_a_pause() {
    // The last also replaces the header that has the offset.
    let replaced_headers = json!({"dest-publish-properties": {"headers": {"region": "eu"}}});
    for overrides in [build_start_offset("first"), build_start_offset("next"), replaced_headers] {
        let (mut source, server) = (Server::with_queue("inbox --type stream"), Server::start());
        set_shovel(&server, &source.amqp_url(), overrides);
        publish_numbers(&source, 0..5);
        assert_forwarded(&server, 0..5);

        source.kill();
        wait_for_state(&server, "terminated");
        source.restart();
        publish_numbers(&source, 5..10);
        assert_forwarded(&server, 0..10);

        pause_shovel(&server, &source);
        publish_numbers(&source, 10..15);
        server.run_ok("shovel resume mover");
        assert_forwarded(&server, 0..15);
    }
}

#[test]
fn remote_stream_skips_nothing_after_a_connection_without_deliveries() {
    let (source, server) = (Server::with_queue("inbox --type stream"), Server::start());
    set_shovel(&server, &source.amqp_url(), build_start_offset("next"));
    pause_shovel(&server, &source);
    publish_numbers(&source, 0..5);
    server.run_ok("shovel resume mover");
    wait_for_state(&server, "running");
    publish_numbers(&source, 5..10);
    assert_forwarded(&server, 0..10);
}

#[test]
fn remote_stream_continues_at_the_first_message_that_the_destination_refused() {
    let source = Server::with_queue("inbox --type stream");
    let server = Server::with_queue("outbox --max-length 3 --overflow reject-publish");
    set_shovel(&server, &source.amqp_url(), json!({"ack-mode": "on-publish"}));
    publish_numbers(&source, 0..6);
    wait_until("a refusal", || server.run_json("shovel list")[0]["blocked_status"] == "blocked");
    pause_shovel(&server, &source);
    assert_eq!(server.run_ok("consume outbox -n 3"), format_numbers(0..3));
    server.run_ok("shovel resume mover");
    assert_forwarded(&server, 3..6);
}

#[test]
fn local_stream_continues_after_a_pause_and_a_restart_of_the_broker() {
    for offset in ["first", "next"] {
        let mut server = Server::with_queue("inbox --type stream");
        set_shovel(&server, "amqp://", build_start_offset(offset));
        publish_numbers(&server, 0..5);
        assert_forwarded(&server, 0..5);

        pause_shovel(&server, &server);
        publish_numbers(&server, 5..10);
        assert!(server.stop().success());
        server.restart();
        server.run_ok("shovel resume mover");
        assert_forwarded(&server, 0..10);
    }
}

#[test]
fn changed_start_offset_replaces_the_position() {
    for is_local in [true, false] {
        let server = Server::with_queue("inbox --type stream");
        let uri = if is_local { "amqp://".into() } else { server.amqp_url() };
        publish_numbers(&server, 0..5);
        set_shovel(&server, &uri, build_start_offset("last"));
        assert_forwarded(&server, 4..5);
        server.run_ok("consume outbox -n 1");
        set_shovel(&server, &uri, build_start_offset("first"));
        assert_forwarded(&server, 0..5);
    }
}

#[test]
fn queue_whose_messages_came_from_a_stream_is_not_resumed_as_one() {
    for is_local in [true, false] {
        let server = Server::with_queue("inbox");
        let uri = if is_local { "amqp://".into() } else { server.amqp_url() };
        set_shovel(&server, &uri, json!({"reconnect-delay": 0}));
        let message = Message::new("0").header("x-stream-offset", 7);
        server.open_channel().publish("", "inbox", message).unwrap();
        assert_forwarded(&server, 0..1);
        pause_shovel(&server, &server);
        publish_numbers(&server, 1..3);
        server.run_ok("shovel resume mover");
        assert_forwarded(&server, 0..3);
    }
}
