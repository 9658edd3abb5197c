//! Inspection and repair of a directory that has error texts.

use std::fs;

use crate::fixture::{edit_file, read_files};
use crate::support::Server;

/// Returns a stopped server with two messages, whose texts are `error 0` and `error 1`. Segments also have a
/// replaced text of each.
fn create_stopped_server() -> Server {
    let mut server = Server::start();
    server.publish_numbers("jobs", 0..2);
    for prefix in ["replaced", "error"] {
        let channel = server.open_channel();
        for (number, delivery) in
            [(); 2].map(|()| channel.get("jobs").unwrap().unwrap()).into_iter().enumerate()
        {
            delivery.requeue_with_error(&format!("{prefix} {number}")).unwrap();
        }
        channel.close().unwrap();
        server.stop_cleanly();
        server.restart();
    }
    server.stop_cleanly();
    server
}

fn list_errors(server: &Server) -> Vec<Option<String>> {
    let channel = server.open_channel();
    let deliveries = Vec::from_iter(std::iter::from_fn(|| channel.get("jobs").unwrap()));
    deliveries.iter().map(hutchmq::Delivery::last_error).collect()
}

#[test]
fn inspect_shows_the_texts_and_does_not_count_them_as_messages() {
    let server = create_stopped_server();
    server.run_ok("check");
    let records = server.run("inspect jobs --json").json_lines();
    let errors =
        Vec::from_iter(records.iter().map(|record| &record["properties"]["headers"]["x-last-error"]));
    assert_eq!(errors, ["error 0", "error 1"]);
}

#[test]
fn repair_of_a_lost_manifest_keeps_the_last_text_of_each_message() {
    let mut server = create_stopped_server();
    fs::remove_file(server.resolve_path("journal/manifest")).unwrap();
    server.repair(&["manifest is damaged"]);
    assert_eq!(list_errors(&server), [Some("error 0".into()), Some("error 1".into())]);
}

#[test]
fn repair_of_a_corrupt_text_keeps_its_message() {
    let mut server = create_stopped_server();
    let find_text = |bytes: &[u8]| bytes.windows(7).position(|window| window == b"error 0");
    let mut files = read_files(&server.resolve_path("queues")).into_iter();
    let (path, offset) = files.find_map(|(path, bytes)| Some((path, find_text(&bytes)?))).unwrap();
    edit_file(&path, |bytes| bytes[offset] ^= 1);
    server.repair(&["1 error text is lost"]);
    assert_eq!(list_errors(&server), [None, Some("error 1".into())]);
}
