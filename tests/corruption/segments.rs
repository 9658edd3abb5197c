//! Corruption of a queue's segment files.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use hutchmq::{Backoff, ConsumeSpec, Error, Message, QueueSpec};

use crate::fixture::{
    BLOCK_BYTES, edit_file, find_body_offset, format_body, list_numbers_except, parse_number, read_files,
};
use crate::support::Server;

/// Returns a stopped server with messages 0 to 299 in several segments of `jobs`, and 1000 to 1009 in
/// `mail`.
fn create_stopped_server() -> Server {
    let mut server = Server::with_small_segments();
    server.publish_numbers("jobs", 0..300);
    server.publish_numbers("mail", 1000..1010);
    server.stop_cleanly();
    server
}

/// Returns the numbers of the messages of `jobs` whose complete body is in some file.
fn find_intact_messages(server: &Server) -> Vec<u64> {
    let files = read_files(&server.resolve_path("queues"));
    (0..300).filter(|number| files.values().any(|bytes| find_body_offset(bytes, *number).is_some())).collect()
}

#[track_caller]
fn assert_only_jobs_is_stopped(server: &Server, file: &std::path::Path) {
    let channel = server.open_channel();
    let name = file.file_name().unwrap().to_str().unwrap();
    let info = channel.queue("jobs").unwrap();
    assert!(info.damage.as_ref().is_some_and(|damage| damage.contains(name)), "{info:?}");
    let status = crate::support::create_command().args(["status", "--url", &server.url()]).output().unwrap();
    assert!(status.status.code() == Some(1) && String::from_utf8_lossy(&status.stderr).contains("--repair"));
    assert!(info.ready > 0, "the corrupt queue reports no ready messages");
    assert!(server.read_log().contains(name), "{}", server.read_log());
    assert!(matches!(channel.get("jobs"), Err(Error::Damaged(_))));
    assert!(matches!(channel.consume("jobs"), Err(Error::Damaged(_))));
    assert!(matches!(channel.publish("", "jobs", Message::new("more")), Err(Error::Refused { .. })));
    server.publish_numbers("mail", 1010..1020);
    assert_eq!(server.drain_queue("mail"), list_numbers_except(1000..1020, &[]));
}

#[test]
fn corruption_detected_at_runtime_is_not_delivered_and_stops_only_its_queue() {
    let mut server = create_stopped_server();
    server.restart();
    let path = server.flip_bit("queues", 150);
    let original = fs::read(&path).unwrap();

    let channel = server.open_channel();
    let mut consumer = channel.consume(ConsumeSpec::new("jobs").prefetch(1000)).unwrap();
    let mut unacked = Vec::new();
    let failure = loop {
        match consumer.next().unwrap() {
            Ok(delivery) => unacked.push(delivery),
            Err(error) => break error,
        }
    };
    assert!(failure.to_string().contains("fails its checksum"), "{failure}");
    assert!(unacked.len() <= 150 && unacked.iter().map(parse_number).eq(0..unacked.len() as u64));
    assert_only_jobs_is_stopped(&server, &path);

    server.stop_cleanly();
    assert_eq!(fs::read(&path).unwrap(), original);
    server.repair(&["queue \"jobs\"", "1 message is lost (number 151)"]);
    server.assert_quarantined(&original);
    assert_eq!(server.drain_queue("jobs"), list_numbers_except(0..300, &[150]));
}

#[test]
fn missing_or_truncated_segment_is_not_treated_as_empty_or_as_a_torn_tail() {
    let corruptions: [fn(PathBuf, usize); 3] = [
        |path, _| fs::remove_file(path).unwrap(),
        |path, _| edit_file(&path, Vec::clear),
        |path, offset| edit_file(&path, |bytes| bytes.truncate(offset)),
    ];
    for (corrupt, corrupt_number) in corruptions.into_iter().zip([150, 0, 295]) {
        let mut server = create_stopped_server();
        let (path, offset) = server.locate_message("queues", corrupt_number);
        corrupt(path.clone(), offset);
        let original = fs::read(&path).ok();
        let remaining = find_intact_messages(&server);
        let listed = server.run_json("inspect");
        assert!(listed[0]["live"] == 300 && listed[0]["damage"].is_string() && listed[1]["damage"].is_null());

        server.restart();
        assert_only_jobs_is_stopped(&server, &path);
        server.stop_cleanly();
        assert_eq!(fs::read(&path).ok(), original);
        server.repair(&["queue \"jobs\"", &format!("{} messages are lost", 300 - remaining.len())]);
        assert_eq!(server.drain_queue("jobs"), remaining);
    }
}

#[test]
fn corrupt_header_or_index_loses_no_message() {
    for corrupt_range in [0..12, 12..20, 40..41, 0..2000] {
        let mut server = create_stopped_server();
        edit_file(&server.locate_message("queues", 0).0, |bytes| {
            for byte in &mut bytes[corrupt_range] {
                *byte ^= 0x55;
            }
        });
        server.repair(&["is damaged", "no message is lost"]);
        assert_eq!(server.drain_queue("jobs"), list_numbers_except(0..300, &[]));
    }
}

#[test]
fn lost_block_loses_only_its_messages_and_restores_no_acked_message() {
    let mut server = create_stopped_server();
    server.restart();
    let acked = server.ack_where("jobs", |number| number % 3 == 0);
    server.stop_cleanly();
    let (path, _) = server.locate_message("queues", 1);
    let mut lost = acked;
    edit_file(&path, |bytes| {
        lost.extend(
            (0..300)
                .filter(|number| find_body_offset(bytes, *number).is_some_and(|offset| offset < BLOCK_BYTES)),
        );
        let end = find_body_offset(bytes, lost[lost.len() - 1]).unwrap() + 1;
        bytes[..end].fill(0);
    });
    server.repair(&["messages are lost (from number 2 to"]);
    assert_eq!(server.drain_queue("jobs"), list_numbers_except(0..300, &lost));
}

#[test]
fn corruption_in_a_settled_message_is_ignored() {
    let mut server = create_stopped_server();
    server.restart();
    server.ack_where("jobs", |number| number == 7);
    server.stop_cleanly();
    server.flip_bit("queues", 7);
    assert_eq!(server.run_json("check")["messages"], 309);
    server.restart();
    assert_eq!(server.drain_queue("jobs"), list_numbers_except(0..300, &[7]));
}

#[test]
fn repair_keeps_priorities_delays_retries_keys_and_the_journal() {
    let mut server = Server::start();
    let day = Duration::from_secs(86_400);
    let spec = QueueSpec::new("jobs").max_priority(5).deduplicate(day).retry(Backoff::new(day, day));
    let channel = server.open_channel();
    channel.declare_queue(spec).unwrap();
    let message = |number| Message::new(format_body(number)).id(number.to_string());
    for message in [message(0), message(1), message(2), message(3).delay(day)] {
        channel.publish("", "jobs", message).unwrap();
    }
    channel.get("jobs").unwrap().unwrap().requeue().unwrap();
    channel.close().unwrap();
    server.stop_cleanly();
    server.restart();
    server.open_channel().publish("", "jobs", message(4).priority(5)).unwrap();
    server.kill();

    server.flip_bit("queues", 1);
    server.repair(&["1 message is lost"]);
    server.open_channel().publish("", "jobs", message(2)).unwrap();
    assert_eq!(server.open_channel().queue("jobs").unwrap().delayed, 2);
    assert_eq!(server.drain_queue("jobs"), [4, 2]);
}

#[test]
fn second_repair_keeps_the_files_quarantined_by_the_first() {
    let mut server = create_stopped_server();
    let originals = [10, 20].map(|corrupt_number| {
        let original = fs::read(server.flip_bit("queues", corrupt_number)).unwrap();
        server.repair(&["1 message is lost"]);
        server.stop_cleanly();
        original
    });
    for original in &originals {
        server.assert_quarantined(original);
    }
}
