//! Publishing, getting, peeking, deleting and redriving messages.

use serde_json::{Value, json};

use crate::client::{Client, collect_field, start_server, start_server_with};
use crate::support::wait_until;

fn get_messages(client: &Client, queue: &str, ackmode: &str) -> Value {
    let request = json!({"count": "10", "ackmode": ackmode, "encoding": "auto"});
    client.post(&format!("/api/queues/%2F/{queue}/get"), request).expect_json()
}

fn peek_messages(client: &Client, queue: &str, request: Value) -> Value {
    client.post(&format!("/api/queues/%2F/{queue}/peek"), request).expect_json()
}

#[test]
fn published_message_survives_a_crash_with_its_bytes_and_properties() {
    let (mut server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    let properties = json!({
        "delivery_mode": 2, "message_id": "m1", "type": "resize", "timestamp": 1_700_000_000, "priority": 3,
        "headers": {"tries": 2, "ratio": 0.5, "tags": ["a", true, null], "nested": {"<b>": "é"}},
    });
    let message = json!({"routing_key": "jobs", "payload": "AP/+", "payload_encoding": "base64", "properties": properties});
    assert_eq!(guest.post("/api/exchanges/%2F//publish", message).expect_json()["routed"], true);
    server.restart();
    let message = &get_messages(&guest, "jobs", "ack_requeue_false")[0];
    assert_eq!(message["properties"], properties);
    assert_eq!((&message["payload"], &message["payload_encoding"]), (&json!("AP/+"), &json!("base64")));
    assert_eq!((&message["payload_bytes"], &message["message_count"]), (&json!(3), &json!(0)));
}

#[test]
fn publish_reports_unroutable_and_rejected_messages() {
    let (_server, guest) = start_server_with(&["--max-message-size", "1000"]);
    guest.declare_queue("full", json!({"x-max-length": 0, "x-overflow": "reject-publish"}));
    let publish = |exchange: &str, key: &str, payload: &str| {
        guest.post(
            &format!("/api/exchanges/%2F/{exchange}/publish"),
            json!({"routing_key": key, "payload": payload}),
        )
    };
    assert_eq!(publish("amq.direct", "nobody", "").expect_json(), json!({"routed": false}));
    publish("missing", "full", "").assert_error(404, "missing");
    publish("amq.default", "full", "").assert_error(400, "refused");
    publish("amq.default", "full", &"x".repeat(1001)).assert_error(400, "1000");
}

#[test]
fn message_of_the_maximum_size_round_trips() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    let payload = "0123456,".repeat(2 * 1024 * 1024);
    guest.publish("jobs", &payload, json!({}));
    assert!(get_messages(&guest, "jobs", "ack_requeue_false")[0]["payload"] == payload);
}

#[test]
fn get_settles_according_to_ackmode() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    for payload in ["a", "b"] {
        guest.publish("jobs", payload, json!({}));
    }
    guest
        .post("/api/queues/%2F/jobs/get", json!({"ackmode": "ack_requeue_false", "encoding": "?"}))
        .expect_status(400);
    assert_eq!(
        collect_field(&get_messages(&guest, "jobs", "ack_requeue_true"), "redelivered"),
        json!([false, false])
    );
    let redelivered = get_messages(&guest, "jobs", "ack_requeue_false");
    assert_eq!(
        (collect_field(&redelivered, "payload"), collect_field(&redelivered, "redelivered")),
        (json!(["a", "b"]), json!([true, true]))
    );
    assert_eq!(get_messages(&guest, "jobs", "ack_requeue_false"), json!([]));
}

#[test]
fn peek_pages_through_messages_and_changes_none() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    for payload in ["a", "b", "cé"] {
        guest.publish("jobs", payload, json!({}));
    }
    guest.publish("jobs", "later", json!({"headers": {"x-delay": 3_600_000}}));
    let first = peek_messages(&guest, "jobs", json!({"state": "ready", "count": 2}));
    assert_eq!(collect_field(&first["messages"], "payload"), json!(["a", "b"]));
    let second =
        peek_messages(&guest, "jobs", json!({"state": "ready", "from": first["next"], "truncate": 2}));
    assert_eq!(
        (collect_field(&second["messages"], "payload"), &second["next"]),
        (json!(["c"]), &Value::Null)
    );
    assert_eq!(second["messages"][0]["truncated"], true);
    let delayed = &peek_messages(&guest, "jobs", json!({"state": "delayed"}))["messages"][0];
    assert!(delayed["due_at"].as_u64().unwrap() > delayed["enqueued_at"].as_u64().unwrap() + 3_000_000);
    let counts = guest.get("/api/queues/%2F/jobs?columns=messages,messages_delayed").expect_json();
    assert_eq!(counts, json!({"messages": 3, "messages_delayed": 1}));
    assert_eq!(
        collect_field(&get_messages(&guest, "jobs", "ack_requeue_false"), "redelivered"),
        json!([false, false, false])
    );
}

#[test]
fn dead_letters_can_be_deleted_and_redriven() {
    let (_server, guest) = start_server();
    guest.declare_queue("failed", json!({}));
    guest.declare_queue("jobs", json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed"}));
    for id in ["a", "b", "c"] {
        guest.publish("jobs", id, json!({"message_id": id}));
    }
    get_messages(&guest, "jobs", "reject_requeue_false");
    wait_until("the dead letters", || guest.get("/api/queues/%2F/failed").expect_json()["messages"] == 3);
    let dead_letters = peek_messages(&guest, "failed", json!({}))["messages"].take();
    assert_eq!(dead_letters[0]["properties"]["headers"]["x-death"][0]["reason"], "rejected");

    assert_eq!(guest.delete("/api/queues/%2F/failed/messages/a").expect_json(), json!({"deleted": 1}));
    guest.delete("/api/queues/%2F/failed/messages/a").expect_status(404);
    let redrive = |request| guest.post("/api/queues/%2F/failed/redrive", request);
    redrive(json!({})).assert_error(400, "all");
    assert_eq!(
        redrive(json!({"ids": [dead_letters[2]["handle"]]})).expect_json(),
        json!({"moved": 1, "skipped": 0})
    );
    assert_eq!(redrive(json!({"all": true})).expect_json(), json!({"moved": 1, "skipped": 0}));
    assert_eq!(
        collect_field(&get_messages(&guest, "jobs", "ack_requeue_false"), "payload"),
        json!(["c", "b"])
    );
}
