//! The broker's diagnosis, in the API and in `hutchmq status`, from a broker with a manual clock.

use std::time::Duration;

use hutchmq::{
    Backoff, BindingSpec, Broker, Builder, Channel, ConsumeSpec, Consumer, Delivery, Endpoint, ManualClock,
    Message, QueueSpec, Result, RetryType,
};
use serde_json::{Value, json};

use crate::client::{Client, collect_field, start_server};
use crate::support::{WAIT_TIMEOUT, create_command, wait_for, wait_until};

const MINUTE: Duration = Duration::from_secs(60);

struct Fixture {
    channel: Channel,
    broker: Broker,
    guest: Client,
    clock: ManualClock,
}

impl Fixture {
    /// Declares `queue`, which must be named `jobs`, with `message_count` messages of one group.
    fn start(queue: QueueSpec, message_count: usize) -> Result<Self> {
        let clock = ManualClock::new();
        let builder = Builder::temporary().listen("127.0.0.1:0").http_listen("127.0.0.1:0");
        let broker = builder.manual_clock(&clock).start()?;
        let guest = Client::anonymous(broker.address(Endpoint::Http).unwrap()).login("guest", "guest");
        let channel = broker.connect()?.open_channel()?;
        channel.declare_queue(queue)?;
        for _ in 0..message_count {
            channel.publish("", "jobs", Message::new("job").group("a"))?;
        }
        Ok(Self { channel, broker, guest, clock })
    }

    /// Waits until `jobs` has findings of exactly `kinds`, and returns the queue.
    #[track_caller]
    fn wait_for_findings(&self, kinds: &[&str]) -> Value {
        wait_for(&format!("the findings {kinds:?}"), || {
            let queue = self.guest.get("/api/queues/%2F/jobs").expect_json();
            (collect_field(&queue["findings"], "kind") == json!(kinds)).then_some(queue)
        })
    }

    fn list_attention_queues(&self) -> Value {
        collect_field(&self.guest.get("/api/queues?attention=true").expect_json(), "name")
    }

    fn wait_for_unacked(&self, count: u64) {
        wait_until("the unacked count", || self.channel.queue("jobs").unwrap().unacked == count);
    }
}

fn receive_delivery(consumer: &mut Consumer) -> Delivery {
    consumer.next_timeout(WAIT_TIMEOUT).unwrap().unwrap()
}

#[test]
fn consumer_that_holds_every_message_is_named_until_it_settles_one() -> Result<()> {
    let fixture = Fixture::start(QueueSpec::new("jobs"), 5)?;
    // Time without messages in flight does not count.
    fixture.clock.advance(10 * MINUTE);
    let mut consumer = fixture.channel.consume(ConsumeSpec::new("jobs").tag("worker\u{1b}7"))?;
    let delivery = receive_delivery(&mut consumer);
    fixture.wait_for_unacked(5);
    assert_eq!(fixture.list_attention_queues(), json!([]));

    fixture.clock.advance(MINUTE);
    let queue = fixture.wait_for_findings(&["hung_consumer"]);
    assert_eq!(queue["consumer_details"][0]["hung"], true);
    assert_eq!(fixture.list_attention_queues(), json!(["jobs"]));
    let overview = fixture.guest.get("/api/overview").expect_json();
    assert_eq!(collect_field(&overview["findings"], "queue"), json!(["jobs"]));
    let connections = fixture.guest.get("/api/connections").expect_json();
    assert_eq!(connections[0]["unacked_by_queue"], json!([{"queue": "jobs", "messages": 5}]));

    let url = format!("hutch://guest:guest@{}", fixture.broker.address(Endpoint::Native).unwrap());
    let output = create_command().args(["status", "--url", &url]).output().unwrap();
    let expected =
        r#"Hung consumer, queue "jobs" in vhost "/": Consumer "worker\u{1b}7" has 5 unacked messages"#;
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains(expected),
        "{output:?}"
    );

    delivery.ack()?;
    fixture.wait_for_findings(&[]);
    Ok(())
}

#[test]
fn stream_consumer_is_hung_only_while_its_unacked_messages_block_newer_ones() -> Result<()> {
    let fixture = Fixture::start(QueueSpec::stream("jobs"), 0)?;
    let mut consumer = fixture.channel.consume(ConsumeSpec::new("jobs").prefetch(1))?;
    fixture.clock.advance(10 * MINUTE);
    fixture.channel.publish("", "jobs", Message::new("first"))?;
    let delivery = receive_delivery(&mut consumer);
    fixture.clock.advance(MINUTE);
    assert_eq!(fixture.list_attention_queues(), json!([]));

    for body in ["second", "third"] {
        fixture.channel.publish("", "jobs", Message::new(body))?;
    }
    assert_eq!(fixture.wait_for_findings(&["hung_consumer"])["consumer_details"][0]["hung"], true);
    assert_eq!(fixture.list_attention_queues(), json!(["jobs"]));

    delivery.ack()?;
    let _second = receive_delivery(&mut consumer);
    assert_eq!(fixture.list_attention_queues(), json!([]));
    Ok(())
}

#[test]
fn slow_consumer_with_an_old_backlog_needs_no_attention() -> Result<()> {
    let fixture = Fixture::start(QueueSpec::new("jobs"), 10)?;
    let mut consumer = fixture.channel.consume(ConsumeSpec::new("jobs").prefetch(1))?;
    for _ in 0..4 {
        let delivery = receive_delivery(&mut consumer);
        fixture.clock.advance(MINUTE / 2);
        assert_eq!(fixture.list_attention_queues(), json!([]));
        delivery.ack()?;
    }
    Ok(())
}

#[test]
fn unacked_get_stalls_its_queue() -> Result<()> {
    let fixture = Fixture::start(QueueSpec::new("jobs"), 1)?;
    let _delivery = fixture.channel.get("jobs")?;
    fixture.wait_for_findings(&[]);
    fixture.clock.advance(MINUTE);
    fixture.wait_for_findings(&["stalled"]);
    Ok(())
}

#[test]
fn poison_message_is_reported_until_it_leaves() -> Result<()> {
    let fixture = Fixture::start(QueueSpec::new("jobs"), 3)?;
    let mut consumer = fixture.channel.consume(ConsumeSpec::new("jobs").prefetch(1))?;
    for _ in 0..5 {
        let delivery = receive_delivery(&mut consumer);
        assert_eq!(fixture.list_attention_queues(), json!([]));
        delivery.requeue()?;
    }
    assert_eq!(fixture.wait_for_findings(&["poison_message"])["findings"][0]["severity"], "critical");
    receive_delivery(&mut consumer).reject()?;
    fixture.wait_for_findings(&[]);
    Ok(())
}

#[test]
fn poison_message_is_reported_although_its_returns_are_not_counted() -> Result<()> {
    let queue = QueueSpec::new("jobs").retry(Backoff::new(MINUTE, MINUTE)).retry_type(RetryType::Failed);
    let fixture = Fixture::start(queue, 3)?;
    for _ in 0..5 {
        fixture.wait_for_findings(&["no_consumers"]);
        let request = json!({"ackmode": "ack_requeue_true", "encoding": "auto", "count": 2});
        fixture.guest.post("/api/queues/%2F/jobs/get", request).expect_json();
    }
    fixture.wait_for_findings(&["poison_message", "no_consumers"]);
    Ok(())
}

#[test]
fn retry_is_blamed_only_for_the_messages_of_its_own_group() -> Result<()> {
    let backoff = Backoff::new(60 * MINUTE, 60 * MINUTE);
    let fixture = Fixture::start(QueueSpec::new("jobs").ordered_groups().retry(backoff), 3)?;
    let mut consumer = fixture.channel.consume("jobs")?;
    let _first_of_group_a = receive_delivery(&mut consumer);
    fixture.channel.publish("", "jobs", Message::new("job").group("b"))?;
    receive_delivery(&mut consumer).requeue()?;
    fixture.wait_for_unacked(1);
    fixture.wait_for_findings(&[]);

    fixture.channel.publish("", "jobs", Message::new("job").group("b"))?;
    let cause = fixture.wait_for_findings(&["retry_wait"])["findings"][0]["cause"].take();
    assert!(cause.as_str().unwrap().starts_with("1 ready message cannot be delivered"), "{cause}");
    Ok(())
}

#[test]
fn failure_with_an_error_text_is_progress() -> Result<()> {
    let fixture = Fixture::start(QueueSpec::new("jobs"), 2)?;
    let mut consumer = fixture.channel.consume("jobs")?;
    let first = receive_delivery(&mut consumer);
    let _second = receive_delivery(&mut consumer);
    fixture.clock.advance(2 * MINUTE);
    fixture.wait_for_findings(&["hung_consumer"]);
    first.reject_with_error("invalid job")?;
    fixture.wait_for_unacked(1);
    fixture.wait_for_findings(&[]);
    Ok(())
}

#[test]
fn group_that_waits_for_a_retry_is_not_blamed_on_its_consumer() -> Result<()> {
    let backoff = Backoff::new(60 * MINUTE, 60 * MINUTE);
    let fixture = Fixture::start(QueueSpec::new("jobs").ordered_groups().retry(backoff), 3)?;
    let mut consumer = fixture.channel.consume("jobs")?;
    receive_delivery(&mut consumer).requeue()?;
    fixture.wait_for_findings(&["retry_wait"]);
    fixture.clock.advance(5 * MINUTE);
    let cause = fixture.wait_for_findings(&["retry_wait"])["findings"][0]["cause"].take();
    assert!(cause.as_str().unwrap().starts_with("2 ready messages cannot be delivered"), "{cause}");
    Ok(())
}

#[test]
fn held_dead_letter_names_its_target_and_a_dead_letter_queue_survives_a_restart() {
    let (mut server, guest) = start_server();
    // With a delivery limit, a queue holds the dead letters that it cannot route.
    let arguments =
        json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed", "x-delivery-limit": 5});
    guest.declare_queue("jobs", arguments);
    for payload in ["a", "b"] {
        guest.publish("jobs", payload, json!({"delivery_mode": 2}));
    }
    guest
        .post("/api/queues/%2F/jobs/get", json!({"count": 2, "ackmode": "reject_requeue_false"}))
        .expect_json();
    let wait_for_hold = |text: &str| {
        wait_until(text, || {
            let page = guest.post("/api/queues/%2F/jobs/peek", json!({})).expect_json();
            page["messages"][0]["hold_reason"].as_str().is_some_and(|reason| reason.contains(text))
        });
    };
    wait_for_hold("rejected; the target queue is missing");
    guest.declare_queue("failed", json!({"x-max-length": 1, "x-overflow": "reject-publish"}));
    wait_for_hold("rejected; the target queue is full");

    assert!(server.stop().success());
    server.restart();
    wait_until("both findings", || {
        let findings = guest.get("/api/overview").expect_json()["findings"].take();
        collect_field(&findings, "kind") == json!(["held_dead_letters", "dead_letters"])
    });
    let stranger = guest.add_user("ann", "management");
    assert_eq!(stranger.get("/api/overview").expect_json()["findings"], json!([]));
}

#[test]
fn overview_counts_each_publish_once_for_every_user() -> Result<()> {
    let fixture = Fixture::start(QueueSpec::new("jobs"), 0)?;
    let ann = fixture.guest.add_user("ann", "management");
    let permission = json!({"configure": "", "write": "", "read": ""});
    fixture.guest.put("/api/permissions/%2F/ann", permission).expect_status(201);
    for queue in ["a", "b", "c"] {
        fixture.channel.declare_queue(QueueSpec::new(queue))?;
        fixture.channel.bind(BindingSpec::queue(queue, "amq.direct").key("all"))?;
    }
    for key in ["all", "none"].repeat(10) {
        let body = json!({"routing_key": key, "payload": "", "payload_encoding": "string", "properties": {}});
        fixture.guest.post("/api/exchanges/%2F/amq.direct/publish", body).expect_json();
    }
    for client in [&fixture.guest, &ann] {
        let stats = client.get("/api/overview").expect_json()["message_stats"].take();
        assert_eq!(stats["publish"], 20);
        // The window is 5 to 10 seconds.
        assert!((0.1..=4.0).contains(&stats["publish_details"]["rate"].as_f64().unwrap()), "{stats}");
    }
    fixture.clock.advance(MINUTE);
    assert_eq!(ann.get("/api/overview").expect_json()["message_stats"]["publish_details"]["rate"], 0.0);
    Ok(())
}

#[test]
fn publish_reports_a_duplicate_and_purge_reports_its_count() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({"x-message-deduplication": true}));
    let properties = json!({"headers": {"x-deduplication-header": "k"}});
    let body =
        json!({"routing_key": "jobs", "payload": "", "payload_encoding": "string", "properties": properties});
    let publish = || guest.post("/api/exchanges/%2F/amq.default/publish", body.clone()).expect_json();
    assert_eq!([publish(), publish()], [json!({"routed": true}), json!({"routed": true, "duplicate": true})]);
    assert_eq!(guest.post("/api/queues/%2F/jobs/purge", json!({})).expect_json(), json!({"purged": 1}));
}
