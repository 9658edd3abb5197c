//! Concurrent HTTP requests with large bodies or responses.

use std::thread;

use hutchmq::Result;
use serde_json::json;

use crate::fixture::{MIB, connect, open_channel_with_queue};
use crate::http::Client;
use crate::memory::{assert_within_limit, start_server};
use crate::output::fill_queues;
use crate::support::{Server, wait_until};

const PUBLISH_PATH: &str = "/api/exchanges/%2F/amq.default/publish";

fn create_client(server: &Server) -> Client {
    let client = Client::anonymous(server.address("http")).login("guest", "guest");
    // Later requests then skip the password hash.
    client.get("/api/whoami").expect_status(200);
    client
}

fn post_concurrently(server: &Server, request_count: usize, path: &str, body: &str, expected_status: u16) {
    let client = create_client(server);
    thread::scope(|scope| {
        for _ in 0..request_count {
            scope.spawn(|| client.send("POST", path, body.as_bytes()).expect_status(expected_status));
        }
    });
}

fn build_publish_body(payload_bytes: u64) -> String {
    format!(
        r#"{{"routing_key":"jobs","properties":{{}},"payload":"{}"}}"#,
        "x".repeat(payload_bytes as usize)
    )
}

#[test]
fn concurrent_large_publishes_stay_within_the_memory_limit() -> Result<()> {
    let server = start_server();
    let channel = open_channel_with_queue(&server, "jobs")?;
    post_concurrently(&server, 32, PUBLISH_PATH, &build_publish_body(4 * MIB), 200);
    assert_eq!(channel.queue("jobs")?.ready, 32);
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn concurrent_bodies_of_tiny_objects_stay_within_the_memory_limit() {
    let server = start_server();
    post_concurrently(&server, 24, PUBLISH_PATH, &json!(vec![json!({"a": 0}); 45_000]).to_string(), 400);
    assert_within_limit(&server);
}

#[test]
fn incomplete_uploads_do_not_block_other_requests() -> Result<()> {
    let server = start_server();
    let channel = open_channel_with_queue(&server, "jobs")?;
    let client = create_client(&server);
    let body = build_publish_body(8 * MIB);
    let (first_part, last_part) = body.split_at(body.len() - 1);
    let head =
        client.header("Content-Length", &body.len().to_string()).format_request_head("POST", PUBLISH_PATH);
    let mut uploads = [(); 20].map(|()| client.connect());
    for upload in &mut uploads {
        upload.write(&head);
        upload.write(first_part);
    }
    client.send("POST", PUBLISH_PATH, body.as_bytes()).expect_status(200);
    uploads[19].write(last_part);
    uploads[19].read_response().expect_status(200);
    assert_eq!(channel.queue("jobs")?.ready, 2);
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn responses_that_are_not_read_stay_within_the_memory_limit() -> Result<()> {
    let server = start_server();
    let channel = connect(&server)?.open_channel()?;
    fill_queues(&channel, 12, 8 * MIB)?;
    let client = create_client(&server);
    let body = json!({"ackmode": "ack_requeue_false", "encoding": "base64"}).to_string();
    let sized_client = client.header("Content-Length", &body.len().to_string());
    let mut connections = [(); 12].map(|()| client.connect());
    for (queue, connection) in connections.iter_mut().enumerate() {
        connection
            .write(sized_client.format_request_head("POST", &format!("/api/queues/%2F/{queue}/get")) + &body);
    }
    for queue in 0..12 {
        wait_until("the message to be taken", || channel.queue(&queue.to_string()).unwrap().ready == 0);
    }
    client.get("/api/queues").expect_status(200);
    let messages = connections[0].read_response().expect_json();
    assert_eq!(messages[0]["payload"].as_str().unwrap().len() as u64, (8 * MIB).div_ceil(3) * 4);
    assert_within_limit(&server);
    Ok(())
}
