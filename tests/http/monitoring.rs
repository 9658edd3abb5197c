//! Connections, health checks and the Prometheus page.

use hutchmq::{ConnectOptions, ConsumeSpec};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::client::{collect_field, start_server, start_server_with};
use crate::support::wait_until;

#[test]
fn consumer_is_traced_to_its_connection_which_can_be_closed() {
    let (server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    guest.publish("jobs", "work", json!({}));
    let connection = ConnectOptions::new().name("worker").no_reconnect().open(&server.url()).unwrap();
    let spec = ConsumeSpec::new("jobs").tag("resizer").prefetch(7);
    let mut consumer = connection.open_channel().unwrap().consume(spec).unwrap();
    let _unacked = consumer.next().unwrap().unwrap();

    let select = |columns| guest.get(&format!("/api/queues/%2F/jobs?columns={columns}")).expect_json();
    assert_eq!(select("name"), json!({"name": "jobs"}));
    assert_eq!(
        select("consumer_details.consumer_tag"),
        json!({"consumer_details": [{"consumer_tag": "resizer"}]})
    );
    let queue = guest.get("/api/queues/%2F/jobs").expect_json();
    let details = &queue["consumer_details"][0];
    assert_eq!(
        [&queue["consumers"], &queue["messages_unacknowledged"], &details["prefetch_count"]],
        [1, 1, 7]
    );
    assert_eq!(
        collect_field(&guest.get("/api/consumers/%2F").expect_json(), "consumer_tag"),
        json!(["resizer"])
    );
    let path = |kind: &str, field: &str| {
        let name = details["channel_details"][field].as_str().unwrap();
        format!("/api/{kind}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
    };
    assert_eq!(guest.get(&path("channels", "name")).expect_json()["messages_unacknowledged"], 1);
    let path = path("connections", "connection_name");
    assert_eq!(guest.get(&path).expect_json()["client_properties"]["connection_name"], "worker");
    assert_eq!(
        collect_field(&guest.get(&format!("{path}/channels")).expect_json(), "consumer_count"),
        json!([1])
    );

    assert_ne!(guest.add_user("watcher", "monitoring").delete(&path).status, 204);
    guest.header("X-Reason", "maintenance").delete(&path).expect_status(204);
    assert!(consumer.next().unwrap().err().unwrap().to_string().contains("maintenance"));
    wait_until("the connection to close", || guest.get(&path).status == 404);
    wait_until("the requeue", || {
        guest.get("/api/overview").expect_json()["queue_totals"]["messages_ready"] == 1
    });
}

#[test]
fn only_the_user_or_an_administrator_can_close_all_of_a_users_connections() {
    let (server, guest) = start_server();
    let ann = guest.add_user("ann", "management");
    let monitor = guest.add_user("watcher", "monitoring");
    guest
        .put("/api/permissions/%2F/ann", json!({"configure": "", "write": "", "read": ""}))
        .expect_status(201);
    let open = |login| ConnectOptions::new().no_reconnect().open(&server.url().replace("guest:guest", login));
    let _connections = ["ann:secret", "ann:secret", "guest:guest"].map(|login| open(login).unwrap());
    let users = || collect_field(&guest.get("/api/connections").expect_json(), "user");
    monitor.delete("/api/connections/username/ann").assert_error(401, "administrator");
    ann.delete("/api/connections/username/ann").expect_status(204);
    wait_until("ann's connections to close", || users() == json!(["guest"]));
    guest.delete("/api/connections/username/guest").expect_status(204);
    wait_until("the last connection to close", || users() == json!([]));
}

#[test]
fn health_checks_reflect_the_configured_listeners() {
    let (server, guest) = start_server();
    let check = |name: &str| guest.get(&format!("/api/health/checks/{name}"));
    assert_eq!(check("alarms").expect_json(), json!({"status": "ok"}));
    check(&format!("port-listener/{}", server.address("amqp").port())).expect_json();
    assert_eq!(check("port-listener/1").expect_status(503).json()["missing"], 1);
    assert_eq!(check("protocol-listener/amqp,mqtt").expect_status(503).json()["missing"], json!(["mqtt"]));
    assert_eq!(guest.get("/api/nodes").expect_json()[0]["os_pid"], server.pid().to_string());
}

#[test]
fn disk_alarm_fails_its_check_and_rejects_publishes_but_not_liveness() {
    let (_server, guest) = start_server_with(&["--disk-free-limit", &(1u64 << 60).to_string()]);
    guest.declare_queue("jobs", json!({}));
    let alarms = guest.get("/api/health/checks/alarms").expect_status(503).json();
    assert_eq!(collect_field(&alarms["alarms"], "resource"), json!(["disk"]));
    let message = json!({"routing_key": "jobs", "payload": ""});
    guest.post("/api/exchanges/%2F/amq.default/publish", message).assert_error(503, "disk");
    guest.get("/healthz").expect_status(200);
}

#[test]
fn metrics_count_events_and_escape_label_values() {
    let (_server, guest) = start_server();
    guest.declare_queue("a%22%7D%201%5C", json!({}));
    guest.declare_queue("jobs", json!({}));
    for _ in 0..3 {
        guest.publish("jobs", "work", json!({"delivery_mode": 2}));
    }
    guest.post("/api/queues/%2F/jobs/get", json!({"ackmode": "ack_requeue_false"})).expect_json();
    let page = guest.get("/metrics").expect_status(200).text;
    let value = |page: &str, series: &str| -> f64 {
        let line = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        line.unwrap_or_else(|| panic!("no {series} in\n{page}")).parse().unwrap()
    };
    for (series, expected) in [
        ("rabbitmq_queues", 2.0),
        ("rabbitmq_queues_created_total", 2.0),
        ("rabbitmq_global_messages_received_total", 3.0),
        ("rabbitmq_global_messages_delivered_total", 1.0),
        (r#"rabbitmq_queue_messages_ready{vhost="/",queue="jobs"}"#, 2.0),
        (r#"rabbitmq_queue_messages_ready{vhost="/",queue="a\"} 1\\"}"#, 0.0),
    ] {
        assert_eq!(value(&page, series), expected, "{series}");
    }
    assert!(value(&page, r#"hutchmq_queue_oldest_message_age_seconds{vhost="/",queue="jobs"}"#) > 0.0);
    assert!(value(&page, r#"hutchmq_sync_duration_seconds_bucket{le="+Inf"}"#) >= 3.0);
    let aggregated = guest.get("/metrics?aggregate=true").expect_status(200).text;
    assert_eq!(value(&aggregated, "rabbitmq_queue_messages_ready"), 2.0);
    assert!(!aggregated.contains("jobs"));
}

#[test]
fn consumer_timeouts_are_counted_and_logged_at_a_limited_rate() -> hutchmq::Result<()> {
    let (server, guest) = start_server();
    guest.declare_queue("invoices", json!({"x-consumer-timeout": 20}));
    let channel = hutchmq::Connection::open(&server.url())?.open_channel()?;
    let mut deliveries = Vec::new();
    for expected in 1..=2 {
        guest.publish("invoices", "work", json!({}));
        deliveries.push(channel.get("invoices")?.expect("a message"));
        wait_until("the timeout", || {
            guest.get("/api/overview").expect_json()["message_stats"]["consumer_timeouts"] == expected
        });
    }
    assert!(guest.get("/metrics").expect_status(200).text.contains("hutchmq_consumer_timeouts_total 2"));
    let log = server.read_log();
    assert_eq!(
        log.lines().filter(|line| line.contains("invoices") && line.contains("consumer timeout")).count(),
        1
    );
    Ok(())
}
