//! The samples that `lengths_age` and `msg_rates_age` request, from a broker with a manual clock.

use std::time::{Duration, UNIX_EPOCH};

use hutchmq::{Broker, Builder, Channel, Endpoint, ManualClock, Message, QueueSpec, Result};
use serde_json::{Value, json};

use crate::client::{Client, collect_field, start_server};

struct Fixture {
    channel: Channel,
    broker: Broker,
    guest: Client,
    clock: ManualClock,
    total_advance: Duration,
    /// The first multiple of a minute after the broker's start, since the Unix epoch.
    origin: Duration,
}

impl Fixture {
    fn start(builder: Builder) -> Result<Self> {
        let clock = ManualClock::new();
        let broker = builder.http_listen("127.0.0.1:0").manual_clock(&clock).start()?;
        let guest = Client::anonymous(broker.address(Endpoint::Http).unwrap()).login("guest", "guest");
        // The first login waits for a password hash, which could take more than a step.
        guest.get("/api/whoami").expect_status(200);
        let origin = Duration::from_secs((UNIX_EPOCH.elapsed().unwrap().as_secs() / 60 + 2) * 60);
        let channel = broker.connect()?.open_channel()?;
        Ok(Self { channel, broker, guest, clock, total_advance: Duration::ZERO, origin })
    }

    /// Advances the clock to just after `seconds` from the origin.
    fn advance_to(&mut self, seconds: u64) {
        let target = self.origin + Duration::from_secs(seconds) + Duration::from_millis(50);
        let advance = target.saturating_sub(UNIX_EPOCH.elapsed().unwrap() + self.total_advance);
        self.clock.advance(advance);
        self.total_advance += advance;
    }

    fn publish_messages(&self, exchange: &str, routing_key: &str, count: usize) -> Result<()> {
        let channel = self.channel.allow_unroutable();
        (0..count).try_for_each(|_| channel.publish(exchange, routing_key, Message::new("job")))
    }

    /// Returns the samples of `details` at each of `seconds` from the origin.
    #[track_caller]
    fn select_samples<const N: usize>(&self, details: &Value, seconds: [u64; N]) -> [i64; N] {
        seconds.map(|seconds| {
            let timestamp = (self.origin.as_secs() + seconds) * 1000;
            let sample =
                details["samples"].as_array().unwrap().iter().find(|sample| sample["timestamp"] == timestamp);
            sample.unwrap_or_else(|| panic!("no sample at {timestamp} in {details}"))["sample"]
                .as_i64()
                .unwrap()
        })
    }
}

fn fetch_history(client: &Client, path: &str, age: u64, increment: u64) -> Value {
    let query =
        format!("lengths_age={age}&lengths_incr={increment}&msg_rates_age={age}&msg_rates_incr={increment}");
    client.get(&format!("/api/{path}?{query}")).expect_json()
}

#[test]
fn incident_that_nobody_watched_is_kept_in_steps_and_then_in_minutes() -> Result<()> {
    let mut fixture = Fixture::start(Builder::temporary())?;
    fixture.channel.declare_queue(QueueSpec::new("jobs").transient())?;
    fixture.advance_to(0);
    fixture.publish_messages("", "jobs", 30)?;
    fixture.channel.publish("", "jobs", Message::new("later").delay(Duration::from_secs(86_400)))?;
    fixture.advance_to(10);
    let delivery = fixture.channel.get("jobs")?.unwrap();
    fixture.advance_to(70);
    delivery.ack()?;
    fixture.channel.purge_queue("jobs")?;

    fixture.advance_to(600);
    let times = [0, 5, 10, 15, 70, 75, 600];
    for (path, lengths_pointer) in
        [("queues/%2F/jobs", ""), ("vhosts/%2F", ""), ("overview", "/queue_totals")]
    {
        let response = fetch_history(&fixture.guest, path, 605, 5);
        let lengths = response.pointer(lengths_pointer).unwrap();
        let stats = &response["message_stats"];
        for (details, expected) in [
            (&lengths["messages_details"], [0, 30, 30, 30, 30, 0, 0]),
            (&lengths["messages_ready_details"], [0, 30, 30, 29, 29, 0, 0]),
            (&lengths["messages_unacknowledged_details"], [0, 0, 0, 1, 1, 0, 0]),
            (&lengths["messages_delayed_details"], [0, 1, 1, 1, 1, 0, 0]),
            (&stats["publish_details"], [0, 31, 31, 31, 31, 31, 31]),
            (&stats["deliver_get_details"], [0, 0, 0, 1, 1, 1, 1]),
            (&stats["ack_details"], [0, 0, 0, 0, 0, 1, 1]),
        ] {
            assert_eq!(fixture.select_samples(details, times), expected, "{path}");
        }
    }

    fixture.advance_to(3600);
    let queue = fetch_history(&fixture.guest, "queues/%2F/jobs", 3600, 60);
    assert_eq!(fixture.select_samples(&queue["messages_ready_details"], [60, 120]), [29, 0]);
    let published = &queue["message_stats"]["publish_details"];
    assert_eq!(fixture.select_samples(published, [0, 60, 3600]), [0, 31, 31]);
    assert_eq!([&published["avg"], &published["avg_rate"]], [31.0 * 60.0 / 61.0, 31.0 / 3600.0]);

    fixture.advance_to(7200);
    let queue = fetch_history(&fixture.guest, "queues/%2F/jobs", 86_400, 600);
    let samples = queue["message_stats"]["publish_details"]["samples"].as_array().unwrap();
    assert!(
        (6..=7).contains(&samples.len()) && samples.iter().all(|sample| sample["sample"] == 31),
        "{queue}"
    );
    Ok(())
}

#[test]
fn totals_count_publishes_exclude_streams_and_keep_deleted_queues() -> Result<()> {
    let mut fixture = Fixture::start(Builder::temporary())?;
    for spec in [QueueSpec::new("a"), QueueSpec::new("b"), QueueSpec::stream("events")] {
        let name = fixture.channel.declare_queue(spec)?.name;
        fixture.channel.bind_queue(&name, "amq.fanout", "")?;
    }
    fixture.advance_to(0);
    fixture.publish_messages("amq.fanout", "", 2)?;
    fixture.advance_to(60);
    fixture.publish_messages("amq.direct", "unbound", 5)?;
    fixture.channel.delete_queue("a")?;
    fixture.advance_to(120);

    let overview = fetch_history(&fixture.guest, "overview", 300, 60);
    let times = [0, 60, 120];
    assert_eq!(fixture.select_samples(&overview["message_stats"]["publish_details"], times), [0, 2, 7]);
    assert_eq!(fixture.select_samples(&overview["queue_totals"]["messages_details"], times), [0, 4, 2]);
    let queues = fetch_history(&fixture.guest, "queues", 300, 60);
    assert_eq!(collect_field(&queues, "name"), json!(["b", "events"]));
    for queue in queues.as_array().unwrap() {
        assert_eq!(fixture.select_samples(&queue["messages_details"], times), [0, 2, 2]);
    }
    Ok(())
}

#[test]
fn user_without_monitoring_sees_only_the_history_of_their_vhosts() -> Result<()> {
    let mut fixture = Fixture::start(Builder::temporary())?;
    let ann = fixture.guest.add_user("ann", "management");
    let permission = json!({"configure": "", "write": "", "read": ""});
    fixture.guest.put("/api/permissions/%2F/ann", permission).expect_status(201);
    fixture.guest.put("/api/vhosts/private", json!({})).expect_status(201);
    let private_channel = fixture.broker.connect_to("private")?.open_channel()?;
    fixture.advance_to(0);
    for channel in [&fixture.channel, &private_channel] {
        channel.declare_queue(QueueSpec::new("jobs"))?;
        channel.publish("", "jobs", Message::new("job"))?;
    }
    ann.get("/api/vhosts/private?lengths_age=60&lengths_incr=5").expect_status(401);
    fixture.advance_to(60);
    fixture.guest.delete("/api/vhosts/private").expect_status(204);
    fixture.advance_to(120);

    for (client, expected_ready, expected_published) in
        [(&ann, [1, 1], [1, 1]), (&fixture.guest, [2, 1], [2, 2])]
    {
        let overview = fetch_history(client, "overview", 300, 60);
        assert_eq!(
            fixture.select_samples(&overview["queue_totals"]["messages_details"], [60, 120]),
            expected_ready
        );
        assert_eq!(
            fixture.select_samples(&overview["message_stats"]["publish_details"], [60, 120]),
            expected_published
        );
    }
    Ok(())
}

#[test]
fn history_begins_at_the_start_with_the_recovered_messages() {
    let (mut server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    guest.publish("jobs", "work", json!({"delivery_mode": 2}));
    server.restart();
    let guest = Client::anonymous(server.address("http")).login("guest", "guest");
    for (path, pointer) in
        [("queues/%2F/jobs", "/messages_details"), ("overview", "/queue_totals/messages_details")]
    {
        let response = fetch_history(&guest, path, 3600, 60);
        let samples = response.pointer(pointer).unwrap()["samples"].as_array().unwrap();
        assert!(
            (2..=3).contains(&samples.len()) && samples.iter().all(|sample| sample["sample"] == 1),
            "{response}"
        );
    }
}

#[test]
fn parameters_are_validated_and_apply_to_columns_pages_and_sorting() {
    let (_server, guest) = start_server();
    for name in ["empty", "jobs"] {
        guest.declare_queue(name, json!({}));
    }
    guest.publish("jobs", "work", json!({}));
    for query in
        ["lengths_age=60&lengths_incr=0", "lengths_age=0&lengths_incr=5", "lengths_age=2505&lengths_incr=5"]
    {
        guest.get(&format!("/api/overview?{query}")).assert_error(400, "quotient at most 500");
    }
    guest.get("/api/queues?msg_rates_age=-1&msg_rates_incr=5").assert_error(400, "msg_rates_age");
    guest.get("/api/overview?lengths_age=4294967295&lengths_incr=4294967295").expect_json();

    let queue =
        guest.get("/api/queues/%2F/jobs?lengths_age=60&lengths_incr=5&msg_rates_age=60").expect_json();
    assert_eq!(queue["messages_details"]["samples"][0]["sample"], 1);
    assert!(queue["message_stats"]["publish_details"].get("samples").is_none());
    let query =
        "lengths_age=60&lengths_incr=5&sort=messages_details.avg&sort_reverse=true&page=1&page_size=1";
    let page =
        guest.get(&format!("/api/queues?{query}&columns=name,messages_details.samples.sample")).expect_json();
    assert_eq!(page["items"][0]["name"], "jobs");
    assert_eq!(page["items"][0]["messages_details"]["samples"][0], json!({"sample": 1}));
}

fn read_resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

#[test]
#[ignore = "measures the memory of the entire process, and takes minutes"]
fn history_of_10000_active_queues_fits_in_its_limit() -> Result<()> {
    let mut fixture = Fixture::start(Builder::temporary().memory_limit(1 << 30))?;
    for index in 0..10_000 {
        let name =
            fixture.channel.declare_queue(QueueSpec::new(index.to_string()).transient().max_length(1))?.name;
        fixture.channel.bind_queue(&name, "amq.fanout", "")?;
    }
    fixture.publish_messages("amq.fanout", "", 2)?;
    let initial_kib = read_resident_kib();
    // One change in each minute stores as much as one in each step, once they are merged.
    for seconds in (0..3000).step_by(60).chain((3000..3660).step_by(5)) {
        fixture.advance_to(seconds);
        fixture.publish_messages("amq.fanout", "", 1)?;
    }
    let growth_kib = read_resident_kib() - initial_kib;
    println!("RssAnon grew by {growth_kib} KiB");
    assert!(growth_kib < 32 * 1024);
    let queue = fetch_history(&fixture.guest, "queues/%2F/0", 3600, 60);
    assert_eq!(fixture.select_samples(&queue["message_stats"]["publish_details"], [60, 120]), [3, 4]);
    Ok(())
}
