//! `hutchmq queue`.

use std::fs;
use std::time::Duration;

use hutchmq::{Message, MessageState, PeekSpec, Peeked, QueueSpec, Table, Value};
use serde_json::json;

use crate::command_runner::format_numbers;
use crate::support::{Server, wait_until};

fn peek_messages(server: &Server, queue: &str) -> Vec<Peeked> {
    server.open_channel().peek(queue, PeekSpec::default()).unwrap().messages
}

#[test]
fn each_flag_becomes_its_argument() {
    let server = Server::with_queue(
        "jobs --message-ttl 1m --expires 1d --max-length 9 --max-length-bytes 1KiB --overflow reject-publish \
         --dead-letter-queue failed --max-priority 5 --single-active-consumer --retry-min 1s --retry-max 2s \
         --retry-multiplier 1.5 --delivery-limit 3 --dedup-window 10s --consumer-timeout 1h --ordered-groups \
         --arg owner=ann",
    );
    let expected = json!({
        "x-message-ttl": 60_000, "x-expires": 86_400_000, "x-max-length": 9, "x-max-length-bytes": 1024,
        "x-overflow": "reject-publish", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed",
        "x-max-priority": 5, "x-single-active-consumer": true, "x-delayed-retry-min": 1000,
        "x-delayed-retry-max": 2000, "x-delayed-retry-multiplier": 1.5, "x-delivery-limit": 3,
        "x-message-deduplication": true, "x-cache-ttl": 10_000, "x-consumer-timeout": 3_600_000,
        "x-ordered-groups": true, "owner": "ann",
    });
    assert_eq!(server.run_json("queue show jobs")["arguments"], expected);
}

#[test]
fn dedup_flag_always_sets_a_window() {
    let server = Server::with_queue("jobs --dedup");
    let update_window =
        |flags| server.run_json(&format!("queue update jobs {flags}"))["arguments"]["x-cache-ttl"].clone();
    assert_eq!(server.run_json("queue show jobs")["arguments"]["x-cache-ttl"], 300_000);
    assert_eq!(update_window("--dedup-window 10s"), 10_000);
    assert_eq!(update_window("--dedup"), 10_000);
    assert_eq!(update_window("--remove dedup-window"), 300_000);
    assert_eq!(update_window("--remove dedup"), json!(null));
    assert_eq!(update_window("--dedup"), 300_000);
}

#[test]
fn queue_is_declared_updated_purged_and_deleted() {
    let server = Server::with_queue("jobs --max-length 9");
    server.run("queue declare jobs --max-length 5").assert_failure(1, &["max-length", "9", "5"]);
    server.run_with_input("publish -q jobs", format_numbers(0..3)).expect_success();
    let updated = server.run_json("queue update jobs --remove max-length --consumer-timeout 1s");
    assert_eq!(
        (&updated["arguments"], &updated["ready"]),
        (&json!({ "x-consumer-timeout": 1000 }), &json!(3))
    );
    server.run("queue update jobs").assert_failure(2, &["nothing to change"]);
    server.run("queue delete jobs --if-empty").assert_failure(1, &["jobs"]);
    assert_eq!(server.run_ok("queue purge jobs"), "purged 3 messages\n");
    server.run_ok("queue delete jobs --if-empty");
    server.run("queue delete jobs").assert_failure(4, &["no queue named \"jobs\""]);
    server.run_ok("queue delete jobs --if-exists");
    assert_eq!(server.run_json("queue list"), json!([]));
}

#[test]
fn delivery_limit_requires_a_new_or_existing_dead_letter_target() {
    let server = Server::with_queue("jobs --dead-letter-queue failed");
    server.run("queue declare mail --delivery-limit 3").assert_failure(2, &["--dead-letter-queue"]);
    server
        .run("queue update jobs --delivery-limit 3 --remove dead-letter-queue")
        .assert_failure(2, &["needs"]);
    server.run_ok("queue declare limited --delivery-limit 3 --dead-letter-queue jobs");
    server.run("queue update limited --remove dead-letter-queue").assert_failure(2, &["needs"]);
    assert_eq!(server.run_json("queue update jobs --delivery-limit 3")["arguments"]["x-delivery-limit"], 3);
}

#[test]
fn control_characters_in_names_and_bodies_are_escaped() {
    let server = Server::start();
    let name = "a\x1b[2J\u{9b}\tb";
    server.open_channel().declare_queue(QueueSpec::new(name).argument("note", "x\ny")).unwrap();
    server.open_channel().publish("", name, Message::new("\x1b]0;title\x07\nrow")).unwrap();
    for (line, lines) in
        [("queue list", 2), ("queue list --json", 1), (&format!("queue peek {name}"), 2), ("top -n 1", 7)]
    {
        let text = server.run_ok(line);
        assert!(text.chars().all(|c| c == '\n' || !c.is_control()), "{text:?}");
        assert_eq!(text.lines().count(), lines, "{text}");
    }
    assert_eq!(server.run_json("queue list --all")[0]["name"], name);
    assert!(server.run_ok("definitions export").chars().all(|c| c == '\n' || !c.is_control()));
}

#[test]
fn peek_pages_through_a_queue_and_changes_nothing() {
    let server = Server::with_queue("jobs");
    server.run_with_input("publish -q jobs", format_numbers(0..1500)).expect_success();
    let first = server.run("queue peek jobs -n 1200 --json");
    let from = first.stderr.trim().rsplit(' ').next().unwrap().to_owned();
    let pages = [first, server.run(&format!("queue peek jobs -n 1200 --json --from {from}"))];
    let bodies = pages
        .into_iter()
        .flat_map(|page| page.json_lines())
        .map(|record| format!("{}\n", record["payload"].as_str().unwrap()));
    assert!(bodies.collect::<String>() == format_numbers(0..1500));
    assert_eq!(server.run_json("consume jobs -n 1")["redelivered"], false);
}

#[test]
fn delayed_message_can_be_peeked_and_deleted() {
    let server = Server::with_queue("jobs");
    server.run_ok("publish -q jobs now");
    server.run_ok("publish -q jobs later --delay 1h --id reminder");
    assert_eq!(server.run_json("queue peek jobs --state delayed")["payload"], "later");
    assert_eq!(server.run_ok("queue delete-message jobs reminder"), "deleted 1 message\n");
    server.run("queue delete-message jobs reminder").assert_failure(4, &["no such message"]);
    assert_eq!(peek_messages(&server, "jobs").len(), 1);
}

/// The queue `failed` has the dead letters `a`, `b` and `c` of `jobs`.
fn start_server_with_dead_letters() -> Server {
    let server = Server::with_queue("failed");
    server.run_ok("queue declare jobs --dead-letter-queue failed");
    for id in ["a", "b", "c"] {
        server.run_ok(&format!("publish -q jobs {id} --id {id}"));
        server.open_channel().get("jobs").unwrap().unwrap().reject().unwrap();
    }
    wait_until("the dead letters", || server.count_messages("failed") == (3, 0));
    server
}

#[test]
fn unknown_id_among_valid_ids_is_reported() {
    let server = start_server_with_dead_letters();
    server.run("queue redrive failed a typo").assert_failure(4, &["no such message: \"typo\""]);
    server.run("queue delete-message failed b typo").assert_failure(4, &["no such message: \"typo\""]);
    assert_eq!(server.run_ok("queue delete-message failed c c"), "deleted 1 message\n");
    assert_eq!((server.count_messages("jobs"), server.count_messages("failed")), ((1, 0), (0, 0)));
}

#[test]
fn dead_letters_show_their_reason_and_are_redriven() {
    let server = start_server_with_dead_letters();
    assert_eq!(server.run_ok("queue peek failed").matches("rejected in jobs").count(), 3);
    assert_eq!(server.run_json("queue redrive failed b"), json!({ "moved": 1, "skipped": 0 }));
    server.run_ok("publish -q failed stranger");
    server.run("queue redrive failed").assert_failure(1, &["1 stayed"]);
    assert_eq!(server.run_ok("consume jobs -n 3"), "b\na\nc\n");
}

#[test]
fn import_reproduces_an_export_in_the_target_queue_only() {
    let server = Server::with_queue("from");
    server.run_ok("queue declare to");
    server.run_ok("binding add -e amq.fanout -q from");
    let unusual = Message::new(&b"\xff\0\n"[..])
        .header("narrow", 7_u8)
        .header("when", Value::Timestamp(1))
        .header("nested", Table::new().with(&b"\xfe"[..], Value::Bytes(vec![0xff])))
        .header("price", Value::Decimal { scale: 2, digits: 1999 })
        .header("ratio", 0.1 + 0.2)
        .cc(["from"]);
    let channel = server.open_channel();
    channel.publish("amq.fanout", b"key\xff", unusual).unwrap();
    channel
        .publish("", "from", Message::new("plain").transient().header("tiny", 1.234_567_890_123_456_7e-300))
        .unwrap();
    channel.publish("", "from", Message::new("later").delay(Duration::from_secs(3600))).unwrap();

    assert_eq!(server.run_json("queue export from out.jsonl"), json!({ "exported": 3 }));
    assert_eq!(server.run_json("queue import to out.jsonl"), json!({ "imported": 3 }));
    let before = peek_messages(&server, "from");
    let after = peek_messages(&server, "to");
    assert_eq!((before.len(), after.len()), (3, 3));
    for (before, after) in before.iter().zip(&after).take(2) {
        assert_eq!(
            (&before.exchange, &before.routing_key, &before.message),
            (&after.exchange, &after.routing_key, &after.message)
        );
    }
    assert_eq!(after[2].state, MessageState::Delayed);
    assert!(!server.run_ok("queue list").contains("import-"));

    let edited =
        fs::read_to_string(server.dir().join("out.jsonl")).unwrap().replace("\"narrow\":7", "\"narrow\":8");
    server.run_with_input("queue import to", edited).assert_failure(1, &["line 1", "exact"]);
}

#[test]
fn import_accepts_minimal_records_and_reports_an_invalid_line() {
    let server = Server::with_queue("jobs");
    let lines = "\u{feff}{\"payload\": \"a\"}\r\n\r\n{\"payload\": \"Yg==\", \"payload_encoding\": \"base64\"}\r\n{oops\r\n";
    server.run_with_input("queue import jobs", lines).assert_failure(1, &["line 4", "2 messages confirmed"]);
    assert_eq!(server.run_ok("consume jobs -n 2"), "a\nb\n");
}

#[test]
fn import_reports_discarded_duplicates() {
    let server = Server::with_queue("jobs --dedup");
    server.run_with_input("publish -q jobs", format_numbers(0..3)).expect_success();
    server.run_ok("queue export jobs out.jsonl");
    server.run_ok("queue purge jobs");
    server.run("queue import jobs out.jsonl").assert_failure(1, &["3 of the 3 messages", "duplicates"]);
}

#[test]
fn missing_dead_letter_queue_is_reported_and_its_messages_are_held() {
    let server = Server::start();
    let mut declare = server.spawn("queue declare jobs --delivery-limit 1 --dead-letter-queue faild");
    assert_eq!(declare.wait(), Some(0));
    assert!(declare.read_stderr().contains("no queue named \"faild\""));
    server.run_ok("publish -q jobs poison");
    server.open_channel().get("jobs").unwrap().unwrap().reject().unwrap();
    wait_until("the pending dead letter", || server.run_json("status")["held"] == 1);
    assert!(server.run_ok("queue list").contains("HELD"));
}

#[test]
fn peek_shows_the_last_line_of_an_error_text_with_controls_escaped() {
    let server = Server::with_queue("jobs");
    let channel = server.open_channel();
    channel.publish("", "jobs", Message::new("resize")).unwrap();
    assert!(!server.run_ok("queue peek jobs").contains("ERROR"));
    let error = "Traceback:\nno such file \x1b[2J\n";
    channel.get("jobs").unwrap().unwrap().requeue_with_error(error).unwrap();
    channel.close().unwrap();
    let table = server.run_ok("queue peek jobs");
    assert!(table.contains("ERROR") && table.contains(r"no such file \u{1b}[2J"), "{table}");
    assert_eq!(server.run_json("queue peek jobs")["properties"]["headers"]["x-last-error"], error);
}
