//! `hutchmq backup -` and `hutchmq restore`.

use std::fs;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use hutchmq::{Broker, Connection, Error, ManualClock, Message, QueueSpec};

use crate::command_runner::format_numbers;
use crate::support::{Server, wait_until};

const BODY_BYTES: usize = 100_000;
/// Their bodies fill several chunks of a download.
const MESSAGE_COUNT: u8 = 60;

fn create_archive(server: &Server) -> Vec<u8> {
    let output = server.run("backup -");
    assert_eq!((output.code, output.stderr.as_str()), (Some(0), ""));
    output.stdout
}

fn list_file_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn publish_large_messages(connection: &Connection) {
    let channel = connection.open_channel().unwrap();
    channel.declare_queue(QueueSpec::new("large")).unwrap();
    for index in 0..MESSAGE_COUNT {
        drop(channel.start_publish("", "large", Message::new(vec![index; BODY_BYTES])).unwrap());
    }
    channel.wait_for_confirms().unwrap();
}

/// Returns a server whose large messages are in segments.
fn start_with_segments() -> Server {
    let mut server = Server::start_with(&["--segment-size=1MiB"]);
    publish_large_messages(&Connection::open(&server.url()).unwrap());
    assert!(server.stop().success());
    server.restart();
    server
}

#[test]
fn restored_archive_has_the_segments_the_journal_and_the_definitions() {
    let server = start_with_segments();
    server.run_ok("queue declare jobs --max-length 9999");
    server.run_with_input("publish -q jobs", format_numbers(0..3000)).expect_success();
    server.run_ok("consume jobs -n 500");
    let archive = create_archive(&server);
    assert!(server.read_log().contains("create_backup"));
    server.run_ok("queue purge jobs");

    let report = server.run_with_input("restore - --data-dir copy --json", &archive).json();
    assert_eq!([&report["queues"], &report["messages"]], [2, 2500 + u64::from(MESSAGE_COUNT)]);
    assert!(server.dir().join("copy/clock").exists());
    let restored = Server::start_with(&["--data-dir", server.dir().join("copy").to_str().unwrap()]);
    assert_eq!(restored.run_json("queue show jobs")["arguments"]["x-max-length"], 9999);
    assert!(restored.run_ok("consume jobs -n 2500") == format_numbers(500..3000));
    let channel = restored.open_channel();
    for index in 0..MESSAGE_COUNT {
        let delivery = channel.get("large").unwrap().unwrap();
        assert!(delivery.body() == vec![index; BODY_BYTES]);
        delivery.ack().unwrap();
    }
}

#[test]
fn queue_that_is_deleted_during_a_backup_is_in_it_and_frees_its_files_afterwards() {
    let server = start_with_segments();
    let mut backup = server.spawn("backup -");
    let mut stdout = backup.0.stdout.take().unwrap();
    // About half of the segments.
    let mut archive = vec![0; 3_000_000];
    stdout.read_exact(&mut archive).unwrap();

    server.run_ok("queue delete large");
    let queue_dir = server.data_dir().join("queues/1");
    wait_until("the removal of the segment that was read", || !queue_dir.join("00000001.mqd").exists());
    stdout.read_to_end(&mut archive).unwrap();
    assert_eq!(backup.wait(), Some(0));

    let report = server.run_with_input("restore - --data-dir copy --json", &archive).json();
    assert_eq!(report["messages"], MESSAGE_COUNT);
    wait_until("the removal of the queue's directory", || !queue_dir.exists());
}

#[test]
fn backup_fails_if_its_reader_exits_and_the_broker_frees_the_files() {
    let server = start_with_segments();
    let mut backup = server.spawn("backup -");
    backup.0.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    assert_eq!(backup.wait(), Some(1));
    assert!(backup.read_stderr().contains("cannot write the backup"));

    server.run_ok("queue delete large");
    wait_until("the removal of the queue's directory", || !server.data_dir().join("queues/1").exists());
}

#[test]
fn backup_fails_if_the_broker_stops() {
    let mut server = start_with_segments();
    let mut backup = server.spawn("backup -");
    let mut stdout = backup.0.stdout.take().unwrap();
    stdout.read_exact(&mut [0; 100]).unwrap();
    assert!(server.stop().success());
    io::copy(&mut stdout, &mut io::sink()).unwrap();
    assert_eq!(backup.wait(), Some(3));
}

#[test]
fn backup_needs_an_administrator() {
    let server = Server::start();
    server.run_with_input("user add ann --tag monitoring", "secret").expect_success();
    let admin = Connection::open(&server.url()).unwrap().admin();
    admin.set_permission(hutchmq::Permission::all("ann", "/")).unwrap();
    let output = server.run(&format!("backup - --url hutch://ann:secret@{}/", server.address("native")));
    output.assert_failure(5, &["administrator"]);
    assert_eq!(output.stdout, b"");
}

/// Advances the broker's clock past the idle timeout during each write, until the queue's files are removed.
struct StalledOutput<'a> {
    broker: &'a Broker,
    clock: &'a ManualClock,
}

impl Write for StalledOutput<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.broker.connect().unwrap().open_channel().unwrap().delete_queue("large").unwrap();
        wait_until("the removal of the queue's directory", || {
            self.clock.advance(Duration::from_secs(60));
            !self.broker.data_dir().join("queues/1").exists()
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn broker_cancels_a_backup_whose_client_stops_reading() {
    let directory = tempfile::tempdir().unwrap();
    let clock = ManualClock::new();
    let start_broker = || Broker::builder(directory.path()).manual_clock(&clock).start().unwrap();
    publish_large_messages(&start_broker().connect().unwrap());
    let broker = start_broker();
    assert!(broker.data_dir().join("queues/1").exists());

    let result =
        broker.connect().unwrap().admin().write_backup(StalledOutput { broker: &broker, clock: &clock });
    assert!(matches!(&result, Err(Error::OverLimit(reason)) if reason.contains("300 s")), "{result:?}");
}

#[test]
fn restore_refuses_an_invalid_archive_and_leaves_no_data() {
    let server = Server::with_queue("jobs");
    server.run_with_input("publish -q jobs", format_numbers(0..100)).expect_success();
    let archive = create_archive(&server);
    let flip_bit = |index: usize| {
        let mut bytes = archive.clone();
        bytes[index] ^= 0x40;
        bytes
    };
    let last_index = archive.len() - 1;
    for (input, expected) in [
        (Vec::new(), "truncated after 0 bytes"),
        (b"\x1f\x8b compressed".to_vec(), "decompress"),
        (flip_bit(11), "format 66"),
        // The first record's length.
        (flip_bit(16), "corrupt"),
        (flip_bit(archive.len() / 2), "corrupt"),
        (flip_bit(last_index), "corrupt"),
        (archive[..archive.len() / 2].to_vec(), "truncated"),
        (archive[..last_index].to_vec(), "truncated"),
        ([&archive[..], b"\n"].concat(), "continues after"),
    ] {
        server.run_with_input("restore - --data-dir copy", input).assert_failure(1, &[expected]);
        assert!(list_file_names(&server.dir().join("copy")).iter().all(|name| name == "lock"));
    }

    fs::create_dir(server.dir().join("copy/lost+found")).unwrap();
    fs::write(server.dir().join("archive"), &archive).unwrap();
    assert!(server.run_ok("restore archive --data-dir copy").contains("100 messages in 1 queue"));
}

#[test]
fn restore_never_changes_a_directory_that_has_files() {
    let server = Server::with_queue("jobs");
    let archive = create_archive(&server);
    fs::create_dir(server.dir().join("other")).unwrap();
    fs::write(server.dir().join("other/notes"), "kept").unwrap();
    for directory in ["data", "other"] {
        let output = server.run_with_input(&format!("restore - --data-dir {directory}"), &archive);
        output.assert_failure(1, &[directory, "not empty"]);
    }
    assert_eq!(list_file_names(&server.dir().join("other")), ["notes"]);
    assert_eq!(server.count_messages("jobs"), (0, 0));
}

#[test]
fn broker_refuses_the_directory_of_a_killed_restore() {
    let server = start_with_segments();
    let archive = create_archive(&server);
    let mut restore = server.spawn("restore - --data-dir copy");
    restore.0.stdin.as_mut().unwrap().write_all(&archive[..archive.len() / 2]).unwrap();
    drop(restore);
    assert!(matches!(Broker::builder(server.dir().join("copy")).start(), Err(Error::Damaged(_))));
}
