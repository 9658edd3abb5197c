//! The fields of queues and consumers that monitoring agents read.

use hutchmq::{Channel, Connection, ConsumeSpec, Result};
use serde_json::{Value, json};

use crate::client::{Client, start_server};
use crate::support::{Server, wait_until};

fn open_channel(server: &Server) -> Result<Channel> {
    Connection::open(&server.url())?.open_channel()
}

fn get_queue(client: &Client, name: &str) -> Value {
    client.get(&format!("/api/queues/%2F/{name}")).expect_json()
}

fn wait_for_field(client: &Client, field: &str, expected: Value) {
    wait_until(&format!("{field} to be {expected}"), || get_queue(client, "jobs")[field] == expected);
}

#[test]
fn byte_counts_and_head_timestamp_include_unacked_messages() -> Result<()> {
    let (server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    assert_eq!(get_queue(&guest, "jobs").get("head_message_timestamp"), Some(&Value::Null));
    guest.publish("jobs", "12345", json!({"timestamp": 100}));
    guest.publish("jobs", "123", json!({"timestamp": 200}));
    let get_fields = || {
        let queue = get_queue(&guest, "jobs");
        ["message_bytes", "message_bytes_ready", "message_bytes_unacknowledged", "head_message_timestamp"]
            .map(|field| queue[field].as_u64().unwrap())
    };
    assert_eq!(get_fields(), [8, 8, 0, 100]);
    let channel = open_channel(&server)?;
    let delivery = channel.get("jobs")?.expect("a message");
    assert_eq!(get_fields(), [8, 3, 5, 100]);
    delivery.ack()?;
    wait_until("the ack", || get_fields() == [3, 3, 0, 200]);
    Ok(())
}

#[test]
fn recovered_backlog_has_a_head_timestamp_and_no_growth() -> Result<()> {
    let (mut server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    for timestamp in [100, 200, 300] {
        guest.publish("jobs", &"x".repeat(300_000), json!({"timestamp": timestamp, "delivery_mode": 2}));
    }
    server.stop();
    server.restart();
    let guest = Client::anonymous(server.address("http")).login("guest", "guest");
    assert_eq!(get_queue(&guest, "jobs")["messages_details"], json!({"rate": 0.0}));
    wait_for_field(&guest, "head_message_timestamp", json!(100));
    let channel = open_channel(&server)?;
    let first = channel.get("jobs")?.expect("a message");
    let _second = channel.get("jobs")?.expect("a message");
    first.ack()?;
    wait_for_field(&guest, "head_message_timestamp", json!(200));
    Ok(())
}

#[test]
fn rates_follow_the_depth_in_both_directions() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    let get_rates = || {
        let totals = guest.get("/api/overview").expect_json()["queue_totals"].take();
        [get_queue(&guest, "jobs"), totals]
            .map(|owner| owner["messages_ready_details"]["rate"].as_f64().unwrap())
    };
    guest.publish("jobs", "work", json!({}));
    assert!(get_rates().iter().all(|rate| *rate > 0.0));
    wait_until("a constant depth", || get_rates() == [0.0; 2]);
    guest.delete("/api/queues/%2F/jobs/contents").expect_status(204);
    assert!(get_rates().iter().all(|rate| *rate < 0.0));
}

#[test]
fn consumer_capacity_falls_while_messages_wait_for_credit() -> Result<()> {
    let (server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    assert_eq!(get_queue(&guest, "jobs")["consumer_utilisation"], 0.0);
    let mut consumer = open_channel(&server)?.consume(ConsumeSpec::new("jobs").prefetch(1))?;
    assert_eq!(get_queue(&guest, "jobs")["consumer_capacity"], 1.0);
    guest.publish("jobs", "delivered", json!({}));
    guest.publish("jobs", "waiting", json!({}));
    let _unacked = consumer.next().unwrap()?;
    wait_until("the capacity to fall", || {
        get_queue(&guest, "jobs")["consumer_capacity"].as_f64().unwrap() < 0.8
    });

    guest.post("/api/queues/%2F/jobs/get", json!({"ackmode": "ack_requeue_false"})).expect_json();
    for owner in [get_queue(&guest, "jobs"), guest.get("/api/overview").expect_json()] {
        assert_eq!([&owner["message_stats"]["deliver"], &owner["message_stats"]["deliver_get"]], [1, 2]);
    }
    Ok(())
}

#[test]
fn active_and_exclusive_consumers_are_named() -> Result<()> {
    let (server, guest) = start_server();
    guest.declare_queue("jobs", json!({"x-single-active-consumer": true}));
    guest.declare_queue("mail", json!({}));
    let channel = open_channel(&server)?;
    let first = channel.consume(ConsumeSpec::new("jobs").tag("first"))?;
    let _second = channel.consume(ConsumeSpec::new("jobs").tag("second"))?;
    let _only = channel.consume(ConsumeSpec::new("mail").tag("only").exclusive())?;
    let consumers = guest.get("/api/consumers?sort=consumer_tag&columns=activity_status").expect_json();
    assert_eq!(
        crate::client::collect_field(&consumers, "activity_status"),
        json!(["single_active", "up", "waiting"])
    );
    assert_eq!(
        guest.get("/api/queues?columns=single_active_consumer_tag,exclusive_consumer_tag").expect_json(),
        json!([
            {"single_active_consumer_tag": "first", "exclusive_consumer_tag": null},
            {"single_active_consumer_tag": null, "exclusive_consumer_tag": "only"},
        ])
    );
    drop(first);
    wait_for_field(&guest, "single_active_consumer_tag", json!("second"));
    Ok(())
}

#[test]
fn fields_are_absent_from_queue_types_that_lack_them() {
    let (_server, guest) = start_server();
    for name in ["classic", "quorum", "stream"] {
        guest.declare_queue(name, json!({"x-queue-type": name}));
    }
    let node = guest.get("/api/overview").expect_json()["node"].take();
    assert_eq!(
        guest.get("/api/queues?columns=delivery_limit,consumer_capacity,leader,online").expect_json(),
        json!([
            {"consumer_capacity": 0.0},
            {"delivery_limit": 20, "consumer_capacity": 0.0, "leader": node, "online": [node]},
            {"leader": node, "online": [node]},
        ])
    );
    assert_eq!(guest.get("/api/queues/quorum/%2F/quorum/status").expect_json()[0]["Node Name"], node);
    guest.get("/api/queues/quorum/%2F/classic/status").assert_error(400, "not a quorum queue");
}
