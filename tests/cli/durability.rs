//! Durability after a kill, backups, and the commands that read a stopped broker's files.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

use hutchmq::Message;

use crate::command_runner::format_numbers;
use crate::support::Server;

#[test]
fn confirmed_messages_and_acks_survive_sigkill() {
    let mut server = Server::with_queue("jobs");
    server.run_with_input("publish -q jobs", format_numbers(0..5000)).expect_success();
    assert!(server.run_ok("consume jobs -n 1000") == format_numbers(0..1000));
    server.run_ok("publish -q jobs --transient fleeting");
    server.restart();
    assert_eq!(server.count_messages("jobs"), (4000, 0));
    assert!(server.run_ok("consume jobs -n 4000") == format_numbers(1000..5000));
}

#[test]
fn kill_during_publishing_loses_no_confirmed_message() {
    let mut server = Server::start_with(&["--journal-size=64KiB", "--segment-size=32KiB"]);
    server.run_ok("queue declare jobs");
    for round in 1..=5 {
        let channel = server.open_channel();
        let mut receipts = VecDeque::new();
        let sent = 1500 * round;
        for number in 0..sent {
            receipts.push_back(channel.start_publish("", "jobs", Message::new(number.to_string())).unwrap());
            if receipts.len() > 500 {
                receipts.pop_front().unwrap().wait().unwrap();
            }
        }
        server.restart();
        let confirmed = sent - receipts.iter().filter(|receipt| receipt.wait().is_err()).count() as u64;
        let (stored, _) = server.count_messages("jobs");
        assert!((confirmed..=sent).contains(&stored), "{confirmed} were confirmed, and {stored} kept");
        assert!(server.run_ok(&format!("consume jobs -n {stored}")) == format_numbers(0..stored));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn failed_write_is_not_confirmed_and_stops_the_server_with_its_cause() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let mut server = Server::with_queue("jobs");
    server.run_ok("publish -q jobs kept");
    let file_size_limit = Rlimit { current: Some(64 * 1024), maximum: Some(64 * 1024) };
    prlimit(Pid::from_raw(server.pid().cast_signed()), Resource::Fsize, file_size_limit).unwrap();
    assert_ne!(server.run_with_input("publish -q jobs --file -", vec![1; 200_000]).code, Some(0));
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.read_log().lines().last().unwrap().contains("File too large"), "{}", server.read_log());
    server.restart();
    assert_eq!(server.count_messages("jobs"), (1, 0));
}

#[test]
fn backup_of_a_running_broker_is_a_consistent_snapshot() {
    let server = Server::with_queue("jobs --max-length 9999");
    server.run_with_input("publish -q jobs", format_numbers(0..3000)).expect_success();
    server.run_ok("consume jobs -n 500");
    server.run_ok("backup copy");
    server.run("backup copy").assert_failure(1, &["copy"]);
    server.run_ok("queue purge jobs");
    server.run_ok("check --data-dir copy");

    let restored = Server::start_with(&["--data-dir", server.dir().join("copy").to_str().unwrap()]);
    assert_eq!(restored.run_json("queue show jobs")["arguments"]["x-max-length"], 9999);
    assert_eq!(restored.count_messages("jobs"), (2500, 0));
    assert!(restored.run_ok("consume jobs -n 2500") == format_numbers(500..3000));
}

#[test]
fn inspect_reads_a_stopped_or_killed_broker_and_rejects_a_running_one() {
    for stop in [Server::kill, |server: &mut Server| assert!(server.stop().success())] {
        let mut server = Server::with_queue("jobs");
        server.run_with_input("publish -q jobs -H region=eu", "gone\nbell\x07\n").expect_success();
        server.run_ok("consume jobs -n 1");
        server.run("inspect").assert_failure(1, &["data"]);
        stop(&mut server);
        assert_eq!(server.run_json("inspect")[0]["live"], 1);
        let text = server.run_ok("inspect jobs");
        assert!(text.contains(r"bell\u{7}") && text.contains("eu") && !text.contains("gone"), "{text}");
        assert_eq!(server.run_json("inspect jobs")["payload"], "bell\x07");
        server.run("inspect typo").assert_failure(4, &["typo"]);
        server.run("inspect --data-dir typo").assert_failure(1, &["typo"]);
    }
}

fn find_segment_file(dir: &Path) -> Option<PathBuf> {
    let mut paths = fs::read_dir(dir).ok()?.map(|entry| entry.unwrap().path());
    paths.find_map(|path| {
        if path.extension().is_some_and(|extension| extension == "mqd") {
            Some(path)
        } else {
            find_segment_file(&path)
        }
    })
}

#[test]
fn check_detects_a_flipped_bit_and_repair_recovers_the_other_messages() {
    let mut server = Server::with_queue("jobs");
    server.run_with_input("publish -q jobs", "first\nsecond\nthird\n").expect_success();
    assert!(server.stop().success());
    assert_eq!(server.run_json("check")["messages"], 3);

    let path = find_segment_file(&server.data_dir().join("queues")).unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let offset = bytes.windows(6).position(|window| window == b"second").unwrap();
    bytes[offset] ^= 1;
    fs::write(&path, bytes).unwrap();

    server.run("check").assert_failure(1, &["--repair"]);
    assert!(server.run_ok("check --repair").contains("repaired"));
    server.run_ok("check");
    server.restart();
    assert_eq!(server.run_ok("consume jobs -n 2"), "first\nthird\n");
}
