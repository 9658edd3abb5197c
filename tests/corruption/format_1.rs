//! Corruption of a data directory in format 1, which a repair migrates.

use std::fs;
use std::path::Path;

use crate::fixture::{edit_file, read_files};
use crate::support::Server;

/// The live messages in the fixture, and those of them that are in segments.
const MESSAGE_COUNT: u64 = 168 + 17 + 8;
const SEGMENT_MESSAGE_COUNT: u64 = 149 + 15 + 4;

/// Returns a stopped server whose data directory is a copy of `tests/fixtures/format-1`.
fn install_fixture() -> Server {
    let mut server = Server::start();
    server.stop_cleanly();
    fs::remove_dir_all(server.resolve_path("journal")).unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    for (path, bytes) in read_files(&fixture) {
        let target = server.data_dir().join(path.strip_prefix(&fixture).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::write(target, bytes).unwrap();
    }
    server
}

#[track_caller]
fn assert_repair_keeps(mut server: Server, problem: &str, expected_count: u64) {
    server.assert_startup_fails(&[problem, "--repair"]);
    server.repair(&[problem]);
    server.stop_cleanly();
    assert_eq!(server.run_json("check")["messages"], expected_count);
    assert!(!server.resolve_path("journal/0.wal").exists() && !server.resolve_path("journal/1.wal").exists());
}

#[test]
fn repair_skips_a_corrupt_commit() {
    let server = install_fixture();
    // The first commit has only the marker of the startup.
    edit_file(&server.resolve_path("journal/1.wal"), |bytes| bytes[32] ^= 1);
    assert_repair_keeps(server, "1.wal is damaged", MESSAGE_COUNT);
}

#[test]
fn missing_journal_file_is_not_treated_as_empty() {
    for (name, expected_count) in [("0.wal", MESSAGE_COUNT), ("1.wal", SEGMENT_MESSAGE_COUNT)] {
        let server = install_fixture();
        fs::remove_file(server.resolve_path("journal").join(name)).unwrap();
        assert_repair_keeps(server, name, expected_count);
    }
}

#[test]
fn lost_manifest_is_rebuilt() {
    let server = install_fixture();
    fs::remove_file(server.resolve_path("journal/manifest")).unwrap();
    assert_repair_keeps(server, "manifest is damaged", MESSAGE_COUNT);
}

#[test]
fn repair_without_a_catalog_recovers_every_queue() {
    let server = install_fixture();
    for name in ["meta.db", "meta.db-wal"] {
        fs::remove_file(server.resolve_path(name)).unwrap();
    }
    // Only the catalog records that a queue with one message was deleted.
    assert_repair_keeps(server, "meta.db is missing", MESSAGE_COUNT + 1);
}
