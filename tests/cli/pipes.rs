//! `publish` and `consume` in pipelines.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use hutchmq::Message;
use rustix::process::Signal;
use serde_json::json;

use crate::command_runner::{ChildProcess, format_numbers, run_command};
use crate::support::{Server, send_signal, wait_until};

fn start_server_with_messages(message_count: u64) -> Server {
    let server = Server::with_queue("jobs");
    server.run_with_input("publish -q jobs", format_numbers(0..message_count)).expect_success();
    server
}

/// Asserts that `jobs` contains exactly the numbers in `range`, none of them marked redelivered.
#[track_caller]
fn assert_not_consumed(server: &Server, range: std::ops::Range<u64>) {
    assert_eq!(server.count_messages("jobs"), (range.end - range.start, 0));
    let remaining = server.run(&format!("consume jobs --json -n {}", range.end - range.start)).json_lines();
    assert!(remaining.iter().all(|message| message["redelivered"] == false));
    assert!(
        remaining
            .iter()
            .map(|message| message["payload"].as_str().unwrap().parse::<u64>().unwrap())
            .eq(range)
    );
}

#[test]
fn many_lines_pass_through_a_pipe_in_order() {
    let server = start_server_with_messages(50_000);
    let mut consumer = server.spawn("consume jobs -n 50000");
    assert!(std::io::read_to_string(consumer.0.stdout.take().unwrap()).unwrap() == format_numbers(0..50_000));
    assert_eq!((consumer.wait(), server.count_messages("jobs")), (Some(0), (0, 0)));
}

#[test]
fn bom_and_crlf_are_stripped_from_input_lines() {
    let server = Server::with_queue("jobs");
    assert_eq!(
        server.run_with_input("publish -q jobs --json", "\u{feff}a\r\n\r\nb").json(),
        json!({ "published": 3, "duplicates": 0 })
    );
    assert_eq!(server.run_ok("consume jobs -n 3"), "a\n\nb\n");
    server.run_with_input("publish -q jobs", b"\xff\xfea\0\n\0").assert_failure(1, &["UTF-16"]);
}

#[test]
fn dropped_duplicates_are_counted() {
    let server = Server::with_queue("jobs");
    server.run_ok("queue declare charges --dedup");
    assert_eq!(
        server.run_with_input("publish -q charges --dedup-key order-1 --json", "a\nb\nc").json(),
        json!({ "published": 3, "duplicates": 2 })
    );
}

#[test]
fn binary_bodies_are_preserved() {
    let server = Server::with_queue("jobs");
    let every_byte: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    server.run_with_input("publish -q jobs --file -", &every_byte).expect_success();
    assert!(server.run("consume jobs -n 1 --raw").stdout == every_byte);
    server.run_with_input("publish -q jobs -0", "two\r\nlines\r\0\x1b[2J\0").expect_success();
    assert_eq!(server.run_ok("consume jobs -n 2 -0"), "two\r\nlines\r\0\x1b[2J\0");
}

#[test]
fn flags_become_properties() {
    let server = Server::with_queue("jobs");
    server.run_ok("publish -q jobs hi -H zip=01234 -H tries:=3 --group g --dedup-key k --ttl 1h --priority 4 --id m1 --transient");
    let headers = json!({ "zip": "01234", "tries": 3, "x-group-id": "g", "x-deduplication-header": "k" });
    assert_eq!(
        server.run_json("consume jobs -n 1")["properties"],
        json!({ "headers": headers, "delivery_mode": 1, "priority": 4, "expiration": "3600000", "message_id": "m1" })
    );
}

#[test]
fn slow_input_and_deliveries_are_forwarded_without_buffering() {
    let server = Server::with_queue("jobs");
    let mut publisher = server.spawn("publish -q jobs");
    let mut consumer = server.spawn("consume jobs");
    let mut lines = BufReader::new(consumer.0.stdout.take().unwrap()).lines();
    for word in ["one", "two"] {
        writeln!(publisher.0.stdin.as_ref().unwrap(), "{word}").unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), word);
        wait_until("the ack", || server.count_messages("jobs") == (0, 0));
    }
    drop((publisher.0.stdin.take(), lines));
    assert_eq!((publisher.wait(), consumer.wait()), (Some(0), Some(0)));
}

#[test]
fn rejected_publish_reports_its_line_without_waiting_for_more_input() {
    let server = Server::with_queue("jobs --max-length 2 --overflow reject-publish");
    let mut publisher = server.spawn("publish -q jobs");
    publisher.0.stdin.as_ref().unwrap().write_all(b"a\nb\nc\n").unwrap();
    assert_eq!(publisher.wait(), Some(1));
    let error = publisher.read_stderr();
    assert!(error.contains("line 3") && error.contains("2 messages confirmed"), "{error}");
}

#[test]
fn unroutable_message_fails_unless_allowed() {
    let server = Server::start();
    server.run("publish -q typo hi").assert_failure(4, &["typo"]);
    server.run("publish -e typo hi").assert_failure(4, &["no exchange named \"typo\""]);
    server.run("consume typo").assert_failure(4, &["no queue named \"typo\""]);
    server.run_ok("publish -e amq.topic -k nobody --allow-unroutable hi");
}

#[test]
fn count_consumes_only_the_printed_messages() {
    let server = start_server_with_messages(100);
    assert_eq!(server.run_ok("consume jobs -n 3"), format_numbers(0..3));
    assert_eq!(server.run_ok("consume jobs -n 7 --prefetch 4"), format_numbers(3..10));
    assert_not_consumed(&server, 10..100);
}

#[test]
fn idle_timeout_exits_after_the_queue_is_drained() {
    let server = start_server_with_messages(3);
    assert_eq!(server.run_ok("consume jobs --idle 2s"), format_numbers(0..3));
}

#[test]
fn closed_pipe_loses_no_unread_message() {
    for (message_count, flags) in
        [(10, ""), (30_000, " --prefetch 30000"), (30_000, " --prefetch 30000 -n 30000")]
    {
        let server = start_server_with_messages(message_count);
        let mut consumer = server.spawn(&format!("consume jobs{flags}"));
        // Two messages and half of the third.
        consumer.0.stdout.take().unwrap().read_exact(&mut [0; 5]).unwrap();
        assert_eq!((consumer.wait(), consumer.read_stderr()), (Some(0), String::new()));
        assert_not_consumed(&server, 2..message_count);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn buffered_reader_consumes_only_the_lines_it_uses() {
    for line in ["consume jobs", "consume jobs --idle 1m"] {
        let server = start_server_with_messages(1000);
        let mut consumer = server.spawn(line);
        let lines = BufReader::new(consumer.0.stdout.take().unwrap()).lines();
        assert_eq!(lines.take(3).map(Result::unwrap).collect::<Vec<_>>(), ["0", "1", "2"]);
        assert_eq!(consumer.wait(), Some(0));
        assert_not_consumed(&server, 3..1000);
    }
}

#[test]
fn reader_that_exits_immediately_marks_no_message_redelivered() {
    let server = start_server_with_messages(5000);
    for _ in 0..10 {
        let mut consumer = server.spawn("consume jobs");
        drop(consumer.0.stdout.take());
        assert_eq!(consumer.wait(), Some(0));
    }
    assert_not_consumed(&server, 0..5000);
}

fn spawn_with_output(server: &Server, line: &str, output: impl Into<OwnedFd>) -> ChildProcess {
    ChildProcess(server.build_command(line).stdout(output.into()).stderr(Stdio::piped()).spawn().unwrap())
}

#[test]
#[cfg(target_os = "linux")]
fn count_and_idle_wait_for_a_late_reader() {
    let server = start_server_with_messages(0);
    for line in ["consume jobs -n 5", "consume jobs --idle 1s"] {
        server.run_with_input("publish -q jobs", format_numbers(0..5)).expect_success();
        let mut consumer = server.spawn(line);
        wait_until("the deliveries", || server.count_messages("jobs") == (0, 5));
        // This checks that nothing happens, so there is no condition to wait for.
        std::thread::sleep(std::time::Duration::from_secs(4));
        assert_eq!((consumer.0.try_wait().unwrap(), server.count_messages("jobs")), (None, (0, 5)));
        assert_eq!(std::io::read_to_string(consumer.0.stdout.take().unwrap()).unwrap(), format_numbers(0..5));
        assert_eq!((consumer.wait(), server.count_messages("jobs")), (Some(0), (0, 0)));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn closed_socket_loses_no_unread_message() {
    for (line, read_bytes) in [("consume jobs", 0), ("consume jobs --idle 1s", 5), ("consume jobs -n 10", 5)]
    {
        let server = start_server_with_messages(10);
        let (mut reader, writer) = UnixStream::pair().unwrap();
        let mut consumer = spawn_with_output(&server, line, writer);
        wait_until("the first write", || rustix::io::ioctl_fionread(&reader).unwrap() > 0);
        reader.read_exact(&mut vec![0; read_bytes]).unwrap();
        drop(reader);
        assert_eq!((consumer.wait(), consumer.read_stderr()), (Some(0), String::new()));
        assert_not_consumed(&server, read_bytes as u64 / 2..10);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn non_blocking_socket_receives_every_message() {
    let server = start_server_with_messages(100);
    let body = "x".repeat(1 << 20);
    server.open_channel().publish("", "jobs", Message::new(body.clone())).unwrap();
    let (reader, writer) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    let mut consumer = spawn_with_output(&server, "consume jobs -n 101", writer);
    assert!(std::io::read_to_string(reader).unwrap() == format!("{}{body}\n", format_numbers(0..100)));
    assert_eq!((consumer.wait(), server.count_messages("jobs")), (Some(0), (0, 0)));
}

#[test]
fn tcp_socket_output_is_rejected() {
    let server = start_server_with_messages(3);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let writer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut consumer = spawn_with_output(&server, "consume jobs", writer);
    assert_eq!(consumer.wait(), Some(1));
    assert!(consumer.read_stderr().contains("use a pipe or a file"));
    assert_not_consumed(&server, 0..3);
}

#[test]
fn closed_output_is_rejected_and_dev_null_discards() {
    let server = start_server_with_messages(5);
    let run_with_redirection = |redirection: &str| {
        let script = format!("exec \"$0\" consume jobs -n 2 --url \"$1\" {redirection}");
        run_command(
            Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_hutchmq"), &server.url()]),
            b"",
        )
    };
    run_with_redirection(">&-").assert_failure(1, &["standard output is closed"]);
    run_with_redirection(">/dev/null").expect_success();
    run_with_redirection("1<>/dev/null").expect_success();
    assert_not_consumed(&server, 4..5);
}

#[test]
#[cfg(target_os = "linux")]
fn full_output_disk_loses_no_message() {
    let server = start_server_with_messages(10);
    let mut command = server.build_command("consume jobs");
    command.stdout(File::options().write(true).open("/dev/full").unwrap()).stderr(Stdio::null());
    assert_eq!(ChildProcess(command.spawn().unwrap()).wait(), Some(1));
    assert_not_consumed(&server, 0..10);
}

#[test]
fn signal_requeues_unread_messages() {
    for line in ["consume jobs", "consume jobs -n 20"] {
        let server = start_server_with_messages(10);
        let mut consumer = server.spawn(line);
        consumer.0.stdout.as_mut().unwrap().read_exact(&mut [0; 8]).unwrap();
        send_signal(&consumer.0, Signal::TERM);
        assert_eq!(consumer.wait(), Some(0));
        assert_not_consumed(&server, 4..10);
    }
}

#[test]
fn consumer_fails_when_its_queue_is_deleted_or_its_broker_stops() {
    let mut server = Server::with_queue("jobs");
    server.run_ok("queue declare mail");
    let mut consumers = ["consume jobs", "consume mail"].map(|line| server.spawn(line));
    wait_until("both consumers", || server.run_json("status")["consumers"] == 2);
    server.run_ok("queue delete jobs");
    assert_eq!(consumers[0].wait(), Some(1));
    assert!(consumers[0].read_stderr().contains("deleted"));
    server.kill();
    assert_eq!(consumers[1].wait(), Some(3));
}

#[test]
fn reconnecting_consumer_survives_a_broker_restart() {
    let mut server = Server::with_queue("jobs");
    let mut consumer = server.spawn("consume jobs --reconnect -n 1");
    wait_until("the consumer", || server.run_json("status")["consumers"] == 1);
    server.restart();
    server.open_channel().publish("", "jobs", Message::new("after")).unwrap();
    assert_eq!(std::io::read_to_string(consumer.0.stdout.take().unwrap()).unwrap(), "after\n");
    assert_eq!(consumer.wait(), Some(0));
}
