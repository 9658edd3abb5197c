//! A stream's offsets and consumer lag, in the API and the metrics.

use hutchmq::{Connection, ConsumeSpec, StreamOffset};
use serde_json::json;

use crate::client::{Client, collect_field, start_server};
use crate::support::wait_until;

fn create_stream(guest: &Client) {
    let declaration = json!({"durable": true, "arguments": {"x-queue-type": "stream"}});
    guest.put("/api/queues/%2F/events", declaration).expect_status(201);
    for payload in ["a", "b", "c"] {
        guest.publish("events", payload, json!({}));
    }
}

#[test]
fn lag_of_a_named_consumer_is_reported_also_after_it_disconnects() {
    let (server, guest) = start_server();
    create_stream(&guest);
    let channel = Connection::open(&server.url()).unwrap().open_channel().unwrap();
    let spec = ConsumeSpec::new("events").offset(StreamOffset::First).consumer_name("bill\"ing");
    let mut consumer = channel.consume(spec).unwrap();
    consumer.next().unwrap().unwrap().ack().unwrap();
    wait_until("the ack", || collect_field(&guest.get("/api/consumers").expect_json(), "lag") == json!([2]));
    assert_eq!(guest.get("/api/queues/%2F/events").expect_json()["messages"], 3);
    channel.close().unwrap();

    let queue = guest.get("/api/queues/%2F/events").expect_json();
    assert_eq!(queue["type"], "stream");
    assert_eq!([&queue["stream"]["first_offset"], &queue["stream"]["next_offset"]], [0, 3]);
    assert_eq!(
        queue["stream"]["named_consumers"],
        json!([{"name": "bill\"ing", "next_offset": 1, "lag": 2}])
    );
    for (path, expected) in [
        ("/metrics", r#"hutchmq_stream_consumer_lag{vhost="/",queue="events",consumer="bill\"ing"} 2"#),
        ("/metrics?aggregate=true", "hutchmq_stream_consumer_lag 2"),
    ] {
        let page = guest.get(path).text;
        assert!(page.lines().any(|line| line == expected), "{page}");
    }
}

#[test]
fn retained_messages_are_no_backlog_and_cannot_be_removed() {
    let (_server, guest) = start_server();
    create_stream(&guest);
    assert_eq!(guest.get("/api/queues?attention=true").expect_json(), json!([]));
    guest.delete("/api/queues/%2F/events/contents").expect_status(400);
    guest.post("/api/queues/%2F/events/get", json!({"ackmode": "ack_requeue_false"})).expect_status(400);
    let page = guest.post("/api/queues/%2F/events/peek", json!({"from": 1})).expect_json();
    assert_eq!(collect_field(&page["messages"], "payload"), json!(["b", "c"]));
    assert_eq!(page["messages"][0]["properties"]["headers"]["x-stream-offset"], 1);
}
