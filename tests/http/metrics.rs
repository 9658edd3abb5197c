//! The formats and the pages of the Prometheus endpoint.

use hutchmq::{Connection, ConsumeSpec, Message, Result};
use serde_json::json;

use crate::client::{Client, start_server, start_server_with};
use crate::support::wait_until;

const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

fn find_value(page: &str, series: &str) -> Option<f64> {
    let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '))?;
    Some(value.parse().unwrap())
}

/// Returns the names of the metrics on `page`, except those that every page has.
fn list_metric_names(page: &str) -> Vec<&str> {
    let names = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    names.filter(|name| !name.ends_with("_build_info") && *name != "rabbitmq_identity_info").collect()
}

#[test]
fn format_is_text_unless_accept_prefers_open_metrics() {
    let (_server, guest) = start_server();
    assert_eq!(guest.get("/metrics").header("content-type"), Some(TEXT));
    let prometheus = "application/openmetrics-text;version=1.0.0,application/openmetrics-text;version=0.0.1;q=0.75,\
                      text/plain;version=0.0.4;q=0.5,*/*;q=0.1";
    for (accept, expected) in [
        ("*/*", TEXT),
        ("text/html", TEXT),
        ("application/openmetrics-text; q=0", TEXT),
        ("application/openmetrics-text;q=high", TEXT),
        ("application/openmetrics-text;q=0.4, text/plain", TEXT),
        ("Application/OpenMetrics-Text", OPEN_METRICS),
        (prometheus, OPEN_METRICS),
    ] {
        let response = guest.header("Accept", accept).get("/metrics").expect_status(200);
        assert_eq!(response.header("content-type"), Some(expected), "{accept}");
        assert_eq!(response.text.ends_with("# EOF\n"), expected == OPEN_METRICS, "{accept}");
    }
}

#[test]
fn each_kind_of_delivery_is_counted_per_queue_and_outlasts_the_queue_in_the_totals() -> Result<()> {
    let (server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    let channel = Connection::open(&server.url())?.open_channel()?;
    let publish_messages =
        |count| (0..count).try_for_each(|_| channel.publish("", "jobs", Message::new("job")));
    publish_messages(3)?;
    channel.get("jobs")?.unwrap().ack()?;
    guest.post("/api/queues/%2F/jobs/get", json!({"ackmode": "ack_requeue_false", "count": 2})).expect_json();
    assert!(channel.get("jobs")?.is_none());

    let mut consumer = channel.consume_without_acks(ConsumeSpec::new("jobs"))?;
    publish_messages(4)?;
    assert_eq!(consumer.by_ref().take(4).count(), 4);
    drop(consumer);
    wait_until("the cancellation", || channel.queue("jobs").unwrap().consumers == 0);
    publish_messages(5)?;
    for delivery in channel.consume("jobs")?.take(5) {
        delivery?.ack()?;
    }
    wait_until("the acks", || channel.queue("jobs").unwrap().acked.total == 6);

    let counters = [
        ("exchange_messages_published", "received", 12.0),
        ("get_ack", "delivered_get_manual_ack", 1.0),
        ("get", "delivered_get_auto_ack", 2.0),
        ("get_empty", "get_empty", 1.0),
        ("messages_delivered", "delivered_consume_auto_ack", 4.0),
        ("messages_delivered_ack", "delivered_consume_manual_ack", 5.0),
        ("messages_acked", "acknowledged", 6.0),
    ];
    let per_object_page = guest.get("/metrics/per-object").text;
    let published = r#"rabbitmq_queue_messages_published_total{queue_vhost="/",queue="jobs"}"#;
    assert_eq!(find_value(&per_object_page, published), Some(12.0));
    assert!(!guest.get("/metrics").text.contains("rabbitmq_queue_messages_acked_total"));
    channel.delete_queue("jobs")?;
    let page = guest.get("/metrics").text;
    for (queue_name, global_name, expected) in counters {
        let series = format!(r#"rabbitmq_queue_{queue_name}_total{{vhost="/",queue="jobs"}}"#);
        assert_eq!(find_value(&per_object_page, &series), Some(expected), "{series}");
        let series = format!("rabbitmq_global_messages_{global_name}_total");
        assert_eq!(find_value(&page, &series), Some(expected), "{series}");
    }
    Ok(())
}

#[test]
fn body_sizes_of_publishes_and_commits_are_counted() -> Result<()> {
    let (server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    let channel = Connection::open(&server.url())?.open_channel()?;
    for size in [0, 100, 101] {
        channel.publish("", "jobs", Message::new(vec![0; size]))?;
    }
    let channel = Connection::open(&server.url())?.open_channel()?;
    channel.select_transactions()?;
    channel.publish_unconfirmed("", "jobs", Message::new(vec![0; 20_000]))?;
    channel.commit()?;
    let page = guest.header("Accept", "application/openmetrics-text").get("/metrics?aggregate=true").text;
    for (suffix, expected) in [
        (r#"bucket{le="100.0"}"#, 2.0),
        (r#"bucket{le="10000.0"}"#, 3.0),
        (r#"bucket{le="100000.0"}"#, 4.0),
        ("count", 4.0),
        ("sum", 20_201.0),
    ] {
        assert_eq!(
            find_value(&page, &format!("rabbitmq_message_size_bytes_{suffix}")),
            Some(expected),
            "{suffix}"
        );
    }
    Ok(())
}

#[test]
fn detailed_page_has_only_the_requested_families_and_vhosts() {
    let (server, guest) = start_server_with(&["--metrics-listen", "127.0.0.1:0"]);
    for vhost in ["a", "b"] {
        guest.put(&format!("/api/vhosts/{vhost}"), json!({})).expect_status(201);
        let permission = json!({"configure": ".*", "write": ".*", "read": ".*"});
        assert!(guest.put(&format!("/api/permissions/{vhost}/guest"), permission).status < 300);
    }
    for vhost in ["%2F", "a", "b"] {
        guest.put(&format!("/api/queues/{vhost}/jobs"), json!({"durable": true})).expect_status(201);
    }
    guest.post("/api/bindings/a/e/amq.topic/q/jobs", json!({"routing_key": "#"})).expect_status(201);
    let scraper = Client::anonymous(server.address("metrics"));
    let scrape = |query: &str| scraper.get(&format!("/metrics/detailed?{query}")).expect_status(200).text;

    let page = scrape("family=unknown");
    assert!(
        list_metric_names(&page).is_empty() && page.contains(r#"rabbitmq_endpoint="detailed""#),
        "{page}"
    );
    let page = scrape("family=queue_consumer_count&vhost=a&vhost=%2F");
    assert_eq!(
        list_metric_names(&page),
        ["rabbitmq_detailed_queue_consumers", "rabbitmq_detailed_queue_info"]
    );
    for (vhost, expected) in [("/", Some(0.0)), ("a", Some(0.0)), ("b", None)] {
        let series = format!(r#"rabbitmq_detailed_queue_consumers{{vhost="{vhost}",queue="jobs"}}"#);
        assert_eq!(find_value(&page, &series), expected, "{series}");
    }
    let page = scrape("family=exchange_bindings&family=queue_delivery_metrics");
    for (series, expected) in [
        (r#"rabbitmq_cluster_exchange_bindings{vhost="a",exchange="amq.topic",type="topic"}"#, 1.0),
        (r#"rabbitmq_detailed_queue_messages_acked_total{vhost="b",queue="jobs"}"#, 0.0),
    ] {
        assert_eq!(find_value(&page, series), Some(expected), "{series}");
    }

    scraper.get("/metrics/per-object").expect_status(200);
    scraper.get("/metrics/other").assert_error(404, "/metrics/per-object");
    let ann = guest.add_user("ann", "management");
    for path in ["/metrics/per-object", "/metrics/detailed"] {
        guest.get(path).expect_status(200);
        assert_eq!(ann.get(path).status, ann.get("/metrics").status);
        Client::anonymous(server.address("http")).get(path).expect_status(401);
    }
}
