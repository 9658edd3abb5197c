//! Backup, inspection and repair of streams. Each message's number equals its offset, which must never change.

use std::fs;
use std::ops::Range;

use hutchmq::{ConsumeSpec, Message, QueueSpec, StreamInfo, StreamOffset};

use crate::fixture::{edit_file, format_body, list_numbers_except, parse_number, read_files};
use crate::support::{Server, WAIT_TIMEOUT, wait_until};

fn create_server(spec: QueueSpec) -> Server {
    let server = Server::with_small_segments();
    server.open_channel().declare_queue(spec.max_segment_bytes(16 * 1024)).unwrap();
    server
}

/// Returns a running server whose stream `events` has the offsets 0 to 299. Its consumer `reader` resumes at 120.
fn create_server_with_messages() -> Server {
    let server = create_server(QueueSpec::stream("events"));
    append_numbers(&server, "events", 0..300);
    assert_eq!(read_offsets(&server, create_reader_spec("events"), 119), Vec::from_iter(0..120));
    server
}

fn create_reader_spec(stream: &str) -> ConsumeSpec {
    ConsumeSpec::new(stream).consumer_name("reader").offset(StreamOffset::First)
}

fn append_numbers(server: &Server, stream: &str, numbers: Range<u64>) {
    let channel = server.open_channel();
    let publish = |number| channel.start_publish("", stream, Message::new(format_body(number))).unwrap();
    for receipt in Vec::from_iter(numbers.map(publish)) {
        receipt.wait().unwrap();
    }
}

/// Consumes and acks until `last_offset`, and returns the offsets.
#[track_caller]
fn read_offsets(server: &Server, spec: ConsumeSpec, last_offset: u64) -> Vec<u64> {
    let channel = server.open_channel();
    let mut consumer = channel.consume(spec.prefetch(50)).unwrap();
    let mut offsets = Vec::new();
    while offsets.last().is_none_or(|offset| *offset < last_offset) {
        let delivery = consumer.next_timeout(WAIT_TIMEOUT).unwrap().expect("a delivery");
        let number = parse_number(&delivery);
        assert_eq!(delivery.header("x-stream-offset").and_then(|value| value.as_i64()), Some(number as i64));
        offsets.push(number);
        delivery.ack().unwrap();
    }
    channel.close().unwrap();
    offsets
}

#[track_caller]
fn read_from(server: &Server, offset: StreamOffset, last_offset: u64) -> Vec<u64> {
    read_offsets(server, ConsumeSpec::new("events").offset(offset), last_offset)
}

fn get_stream_info(server: &Server) -> StreamInfo {
    server.open_channel().queue("events").unwrap().stream.unwrap()
}

#[test]
fn backup_has_the_messages_and_the_stored_offsets() {
    let mut server = create_server_with_messages();
    server.stop_cleanly();
    server.restart();
    append_numbers(&server, "events", 300..310);
    server.run_ok("backup copy");
    append_numbers(&server, "events", 310..320);
    assert_eq!(server.run_json("check --data-dir copy")["messages"], 310);

    let restored = Server::start_with(&["--data-dir", server.dir().join("copy").to_str().unwrap()]);
    append_numbers(&restored, "events", 310..311);
    assert_eq!(read_from(&restored, StreamOffset::First, 310), Vec::from_iter(0..311));
    assert_eq!(read_offsets(&restored, create_reader_spec("events"), 310), Vec::from_iter(120..311));
}

#[test]
fn inspect_shows_the_offsets_of_the_retained_messages() {
    let mut server = create_server(QueueSpec::stream("events").max_length_bytes(48 * 1024));
    append_numbers(&server, "events", 0..1000);
    wait_until("retention", || get_stream_info(&server).first_offset > 0);
    read_offsets(&server, create_reader_spec("events"), 999);
    server.stop_cleanly();

    let records = server.run("inspect events --json").json_lines();
    let first_offset = 1000 - records.len() as u64;
    assert!((1..1000).contains(&first_offset), "{first_offset}");
    for (offset, record) in (first_offset..).zip(&records) {
        assert_eq!(record["properties"]["headers"]["x-stream-offset"], offset);
        assert!(record.to_string().contains(&format_body(offset)), "{record}");
    }
    assert_eq!(server.run_json("check")["messages"], records.len());
}

#[test]
fn repair_of_a_segment_leaves_a_gap_that_consumers_skip() {
    let mut server = create_server_with_messages();
    server.stop_cleanly();
    for number in [120, 299] {
        server.flip_bit("queues", number);
    }
    server.repair(&["queue \"events\"", "1 message is lost (offset 120)", "1 message is lost (offset 299)"]);
    assert_eq!(get_stream_info(&server).next_offset, 300);
    append_numbers(&server, "events", 300..301);
    assert_eq!(read_from(&server, StreamOffset::First, 300), list_numbers_except(0..301, &[120, 299]));
    assert_eq!(read_from(&server, StreamOffset::Offset(299), 300), [300]);
    let resumed = read_offsets(&server, create_reader_spec("events"), 300);
    assert_eq!(resumed, list_numbers_except(121..301, &[299]));
}

#[test]
fn repair_of_a_journal_gap_keeps_the_later_offsets() {
    let mut server = create_server(QueueSpec::stream("events"));
    for number in 0..5 {
        append_numbers(&server, "events", number..number + 1);
    }
    server.kill();
    let (path, offset) = server.locate_message("journal", 2);
    edit_file(&path, |bytes| bytes[offset] ^= 1);
    let output = server.repair(&["1 commit long"]);
    assert!(output.contains("continues at offset 5"), "{output}");
    append_numbers(&server, "events", 5..6);
    assert_eq!(read_from(&server, StreamOffset::First, 5), [0, 1, 3, 4, 5]);
}

#[test]
fn repair_of_a_lost_manifest_keeps_the_last_stored_offset_and_reuses_no_acked_offset() {
    let mut server = create_server_with_messages();
    server.stop_cleanly();
    server.restart();
    read_offsets(&server, create_reader_spec("events"), 299);
    server.stop_cleanly();
    fs::remove_file(server.locate_message("queues", 299).0).unwrap();
    fs::remove_file(server.resolve_path("journal/manifest")).unwrap();

    let output = server.repair(&["manifest is damaged"]);
    assert!(output.contains("continues at offset 300"), "{output}");
    append_numbers(&server, "events", 300..302);
    assert_eq!(read_offsets(&server, create_reader_spec("events"), 301), [300, 301]);
    assert_eq!(read_from(&server, StreamOffset::First, 50), Vec::from_iter(0..51));
}

#[test]
fn repair_of_a_lost_catalog_recovers_a_stream_as_a_stream() {
    let mut server = create_server_with_messages();
    server.stop_cleanly();
    fs::remove_file(server.resolve_path("meta.db")).unwrap();
    server.repair(&["meta.db is missing"]);
    append_numbers(&server, "recovered-1", 300..301);
    assert_eq!(read_offsets(&server, create_reader_spec("recovered-1"), 300), Vec::from_iter(120..301));
}

#[test]
fn repair_of_a_corrupt_stored_offset_restarts_only_its_consumer() {
    let mut server = create_server_with_messages();
    server.stop_cleanly();
    for (path, bytes) in read_files(&server.resolve_path("queues")) {
        if let Some(index) = bytes.windows(6).rposition(|window| window == b"reader") {
            edit_file(&path, |bytes| bytes[index] ^= 1);
        }
    }
    server.repair(&["1 consumer offset is lost"]);
    assert_eq!(read_offsets(&server, create_reader_spec("events"), 299), Vec::from_iter(0..300));
}
