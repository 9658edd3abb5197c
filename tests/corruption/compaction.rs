//! The growth, deletion and compaction of segment files.

use crate::fixture::{list_numbers_except, read_files};
use crate::support::{Server, wait_until};

const SEGMENT_BYTES: usize = 16 * 1024;

/// Returns a running server with messages 0 to 999 in the segments of `jobs`.
fn create_filled_server(variables: &[(&str, &str)]) -> Server {
    let mut server =
        Server::start_with_env(&[], &[&[("HUTCHMQ_SEGMENT_SIZE", "16 KiB")], variables].concat());
    server.publish_numbers("jobs", 0..1000);
    server.stop_cleanly();
    server.restart();
    server
}

fn list_segment_sizes(server: &Server) -> Vec<usize> {
    read_files(&server.resolve_path("queues")).values().map(Vec::len).collect()
}

/// Stops the server, and returns the total and live message counts of its only queue.
fn inspect_counts(server: &mut Server) -> [u64; 2] {
    server.stop_cleanly();
    let listed = server.run_json("inspect");
    assert_eq!(listed[0]["file_bytes"], list_segment_sizes(server).iter().sum::<usize>());
    ["total", "live"].map(|count| listed[0][count].as_u64().unwrap())
}

#[test]
fn segments_split_at_their_limit() {
    let server = create_filled_server(&[]);
    let sizes = list_segment_sizes(&server);
    let (last, full) = sizes.split_last().unwrap();
    assert!(full.len() >= 8 && *last < SEGMENT_BYTES * 5 / 4, "{sizes:?}");
    assert!(full.iter().all(|size| (SEGMENT_BYTES..SEGMENT_BYTES * 5 / 4).contains(size)), "{sizes:?}");
    assert_eq!(server.drain_queue("jobs"), list_numbers_except(0..1000, &[]));
}

#[test]
fn settling_does_not_rewrite_segments() {
    let mut server = create_filled_server(&[]);
    let before = read_files(&server.resolve_path("queues"));
    server.ack_where("jobs", |number| number % 4 == 0);
    assert_eq!(inspect_counts(&mut server), [1000, 750]);
    assert!(read_files(&server.resolve_path("queues")) == before);
    let table = server.run_ok("inspect");
    assert!(["TOTAL", "LIVE", "jobs", "750"].iter().all(|part| table.contains(part)), "{table}");
}

#[test]
fn segments_without_live_messages_are_deleted_at_runtime() {
    let server = create_filled_server(&[]);
    server.ack_where("jobs", |number| number < 999);
    wait_until("all but one segment to be deleted", || list_segment_sizes(&server).len() == 1);
    assert_eq!(server.drain_queue("jobs"), [999]);
    wait_until("the last segment to be deleted", || list_segment_sizes(&server).is_empty());
}

#[test]
fn sparse_segments_are_compacted_and_merged() {
    let mut server = create_filled_server(&[("HUTCHMQ_COMPACT_MIN_RECORDS", "1")]);
    server.ack_where("jobs", |number| number % 20 != 0);
    wait_until("one segment to be left", || list_segment_sizes(&server).len() == 1);
    server.restart();
    let [total, live] = inspect_counts(&mut server);
    assert!(live == 50 && total <= 2 * live, "{live} of {total} are live");
    server.restart();
    assert_eq!(server.drain_queue("jobs"), Vec::from_iter((0..1000).step_by(20)));
}

#[test]
fn small_adjacent_segment_is_merged_although_all_its_messages_are_live() {
    let mut server = Server::with_small_segments();
    let mut count = 0;
    while list_segment_sizes(&server).len() < 2 {
        server.publish_numbers("jobs", count..count + 12);
        count += 12;
        server.stop_cleanly();
        server.restart();
    }
    server.ack_where("jobs", |number| (1..count - 24).contains(&number));
    wait_until("the two segments to become one", || list_segment_sizes(&server).len() == 1);
    assert_eq!(inspect_counts(&mut server), [25, 25]);
    server.restart();
    assert_eq!(server.drain_queue("jobs"), Vec::from_iter([0].into_iter().chain(count - 24..count)));
}

#[test]
fn deleted_queue_leaves_no_file() {
    let server = create_filled_server(&[]);
    server.run_ok("queue delete jobs");
    wait_until("its directory to be deleted", || !server.resolve_path("queues/1").exists());
}
