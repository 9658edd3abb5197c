//! Corruption of the journal and its manifest.

use std::fs;
use std::path::Path;

use crate::fixture::{BLOCK_BYTES, edit_file, find_body_offset, list_numbers_except, read_files};
use crate::support::Server;

/// Returns a killed server whose journal has messages 0 to 4, each in a separate commit.
fn create_killed_server() -> Server {
    let mut server = Server::start();
    for number in 0..5 {
        server.publish_numbers("jobs", number..number + 1);
    }
    server.kill();
    server
}

/// Returns a killed server with messages 100 to 299 in segments. Its journal has messages 300 to 309, and
/// the acks of 100 to 149.
fn create_killed_server_with_segments() -> Server {
    let mut server = Server::with_small_segments();
    server.publish_numbers("jobs", 100..300);
    server.stop_cleanly();
    server.restart();
    server.publish_numbers("jobs", 300..310);
    server.ack_where("jobs", |number| number < 150);
    server.kill();
    server
}

#[test]
fn torn_tail_is_quarantined_and_the_broker_starts() {
    let truncations: [fn(&mut Vec<u8>, usize); 2] =
        [|bytes, offset| bytes.truncate(offset), |bytes, offset| bytes[offset..].fill(0)];
    for truncate_tail in truncations {
        let mut server = create_killed_server();
        let (path, offset) = server.locate_message("journal", 4);
        edit_file(&path, |bytes| truncate_tail(bytes, offset + 20));
        assert_eq!(server.assert_unmodified_by(|| server.run_json("check"))["messages"], 4);

        server.restart();
        assert!(server.read_log().contains("unfinished commit"), "{}", server.read_log());
        let torn = fs::read(server.resolve_path("journal/torn")).unwrap();
        assert!(torn.windows(14).any(|window| window == b"message 000004"));
        server.publish_numbers("jobs", 5..6);
        server.restart();
        assert_eq!(server.drain_queue("jobs"), [0, 1, 2, 3, 5]);
    }
}

#[test]
fn corruption_before_the_tail_prevents_startup_until_repair_skips_the_gap() {
    let corruptions: [fn(&mut Vec<u8>, usize); 2] = [
        |bytes, offset| bytes[offset] ^= 1,
        |bytes, offset| bytes[offset - offset % BLOCK_BYTES..][..BLOCK_BYTES].fill(0),
    ];
    for corrupt in corruptions {
        let mut server = create_killed_server();
        let (path, offset) = server.locate_message("journal", 2);
        edit_file(&path, |bytes| corrupt(bytes, offset));
        let original = fs::read(&path).unwrap();

        server.assert_startup_fails(&[".wal is damaged", "hutchmq check --repair"]);
        server.run("inspect").assert_failure(1, &[".wal is damaged", "hutchmq check"]);
        server.repair(&[".wal is damaged", "1 commit long", "lost"]);
        server.assert_quarantined(&original);
        server.publish_numbers("jobs", 5..6);
        server.restart();
        assert_eq!(server.drain_queue("jobs"), [0, 1, 3, 4, 5]);
    }
}

#[test]
fn repair_skips_every_gap_and_keeps_later_acks() {
    let mut server = create_killed_server();
    server.restart();
    server.ack_where("jobs", |number| number == 2);
    server.kill();
    server.flip_bit("journal", 0);
    server.flip_bit("journal", 3);
    let repaired = server.repair(&["was synced but cannot be read"]);
    assert_eq!(repaired.matches("problem: ").count(), 2, "{repaired}");
    assert_eq!(server.drain_queue("jobs"), [1, 4]);
}

#[test]
fn missing_journal_is_not_treated_as_empty() {
    let mut server = create_killed_server_with_segments();
    for path in read_files(&server.resolve_path("journal")).keys().filter(|path| !path.ends_with("manifest"))
    {
        fs::remove_file(path).unwrap();
    }
    server.assert_startup_fails(&[".wal", "missing"]);
    server.repair(&[".wal", "missing", "delivered again"]);
    assert_eq!(server.drain_queue("jobs"), list_numbers_except(100..300, &[]));
}

#[test]
fn missing_middle_or_last_journal_file_is_detected_and_loses_only_its_messages() {
    for missing_file in ["00000002.wal", "00000003.wal"] {
        // The second and third file hold 64 frames each.
        let mut server = Server::start_with_env(&[], &[("HUTCHMQ_JOURNAL_SIZE", "1 MiB")]);
        let last_file = server.resolve_path("journal/00000003.wal");
        let has_message = |path: &Path, number| {
            fs::read(path).is_ok_and(|bytes| find_body_offset(&bytes, number).is_some())
        };
        let mut count = 0;
        while count == 0 || !has_message(&last_file, count - 1) {
            server.publish_numbers("jobs", count..count + 1);
            count += 1;
        }
        server.kill();
        let path = server.resolve_path("journal").join(missing_file);
        let lost = Vec::from_iter((0..count).filter(|number| has_message(&path, *number)));
        assert!(!lost.is_empty());
        fs::remove_file(path).unwrap();

        server.assert_startup_fails(&[missing_file, "missing"]);
        server.repair(&[missing_file, "missing"]);
        assert_eq!(server.drain_queue("jobs"), list_numbers_except(0..count, &lost));
    }
}

#[test]
fn messages_lost_from_the_journal_are_recovered_from_unlisted_segments() {
    let mut server = create_killed_server_with_segments();
    let before = read_files(&server.resolve_path("journal"));
    server.restart();
    server.stop_cleanly();
    // Simulates a power failure during that checkpoint, before the manifest was written.
    for (path, bytes) in &before {
        fs::write(path, bytes).unwrap();
    }
    server.flip_bit("journal", 305);
    server.repair(&[".wal is damaged"]);
    assert_eq!(server.drain_queue("jobs"), list_numbers_except(150..310, &[]));
}

#[test]
fn lost_manifest_is_rebuilt_from_the_segments_and_the_journal() {
    let corruptions: [fn(&Path); 3] = [
        |path| fs::remove_file(path).unwrap(),
        |path| edit_file(path, |bytes| bytes[9] ^= 1),
        |path| edit_file(path, Vec::clear),
    ];
    for corrupt in corruptions {
        let mut server = create_killed_server_with_segments();
        corrupt(&server.resolve_path("journal/manifest"));
        server.assert_startup_fails(&["manifest is damaged", "--repair"]);
        server.repair(&["manifest is damaged", "delivered again"]);
        assert_eq!(server.drain_queue("jobs"), list_numbers_except(150..310, &[]));
    }
}

#[test]
fn repair_recovers_from_segments_alone() {
    let mut server = create_killed_server_with_segments();
    fs::remove_dir_all(server.resolve_path("journal")).unwrap();
    // Neither the manifest nor the header now contains this file's checksum salt.
    edit_file(&server.locate_message("queues", 100).0, |bytes| bytes[..12].fill(0));
    server.assert_startup_fails(&["manifest", "missing"]);
    server.repair(&["manifest", "00000001.wal"]);
    assert_eq!(server.drain_queue("jobs"), list_numbers_except(100..300, &[]));
}
