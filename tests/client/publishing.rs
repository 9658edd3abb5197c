//! Publishing: message contents, confirms and backpressure.

use std::thread;
use std::time::Duration;

use hutchmq::*;

use crate::fixture::*;

test_each_transport!(
    every_property_and_header_type_arrives_intact,
    message_without_an_id_gets_a_generated_id_that_a_retry_can_reuse,
    each_pipelined_publish_has_its_own_outcome,
    waiting_for_confirms_reports_a_failure_once,
    bodies_of_every_size_arrive_intact,
    threads_that_share_a_channel_each_keep_their_order,
    call_is_ordered_after_earlier_publishes,
    dropping_the_last_handle_flushes_started_publishes,
    buffered_publishes_are_sent_by_a_flush_a_wait_a_full_buffer_or_a_close,
);

fn every_property_and_header_type_arrives_intact(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let values = [
        Value::Void,
        Value::Bool(true),
        Value::I8(-1),
        Value::U8(2),
        Value::I16(-3),
        Value::U16(4),
        Value::I32(-5),
        Value::U32(6),
        Value::I64(-7),
        Value::F32(0.5),
        Value::F64(-0.25),
        Value::Decimal { scale: 2, digits: 314 },
        Value::Text(b"\xff not UTF-8".as_slice().into()),
        Value::Bytes(vec![0, 255]),
        Value::Timestamp(1_700_000_000),
        Value::Array(vec![Table::new().with("deep", 1).into()]),
    ];
    let properties = Properties {
        content_type: Some("text/plain".into()),
        content_encoding: Some("gzip".into()),
        headers: Some(
            values.into_iter().enumerate().map(|(index, value)| (index.to_string(), value)).collect(),
        ),
        delivery_mode: Some(1),
        priority: Some(3),
        correlation_id: Some("correlation".into()),
        reply_to: Some("replies".into()),
        expiration: Some("600000".into()),
        message_id: Some("id".into()),
        timestamp: Some(42),
        kind: Some("kind".into()),
        user_id: Some("guest".into()),
        app_id: Some("app".into()),
        cluster_id: Some("cluster".into()),
    };
    let message = Message { body: Bytes::from_static(b"\0\xff"), properties };
    channel.publish("", "jobs", &message)?;
    let delivery = channel.get("jobs")?.expect("a message");
    assert_eq!(delivery.to_message(), message);
    assert_eq!((&*delivery.exchange(), &*delivery.routing_key()), ("", "jobs"));
    assert_eq!(delivery.header("6"), Some(Value::I32(-5)));
    Ok(())
}

fn message_without_an_id_gets_a_generated_id_that_a_retry_can_reuse(fixture: &Fixture) -> Result<()> {
    let channel = fixture.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs").deduplicate(Duration::from_secs(600)))?;
    let message = Message::new("once");
    let id = channel.start_publish("", "jobs", &message)?.generated_id().expect("it had no id");
    let resent = channel.start_publish("", "jobs", message.clone().id(&id))?;
    assert_eq!((resent.wait(), resent.generated_id()), (Ok(()), None));
    channel.publish("", "jobs", &message)?;

    assert_eq!(channel.queue("jobs")?.ready, 2);
    assert_eq!(channel.get("jobs")?.expect("a message").id(), Some(id.into()));
    Ok(())
}

fn each_pipelined_publish_has_its_own_outcome(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let unroutable_channel = channel.allow_unroutable();
    let publish = |index: usize| match index % 7 {
        3 => channel.start_publish("", "typo", Message::new("")),
        5 => unroutable_channel.start_publish("", "typo", Message::new("")),
        6 => channel.start_publish("nope", "jobs", Message::new("")),
        _ => channel.start_publish("", "jobs", Message::new("")),
    };
    let receipts = (0..7000).map(publish).collect::<Result<Vec<_>>>()?;
    for (index, receipt) in receipts.iter().enumerate() {
        match index % 7 {
            3 => {
                assert_error!(receipt.wait(), Error::Unroutable { routing_key, .. } if routing_key == "typo")
            }
            6 => assert_error!(receipt.wait(), Error::NotFound { .. }),
            _ => receipt.wait()?,
        }
    }
    assert_eq!(channel.queue("jobs")?.ready, 4000);
    Ok(())
}

fn waiting_for_confirms_reports_a_failure_once(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    assert_error!(publish_text(&channel, "seen", ""), Error::Unroutable { .. });
    channel.start_publish("", "unseen", Message::new(""))?;
    let last = channel.start_publish("", "jobs", Message::new(""))?;
    assert_error!(channel.wait_for_confirms(), Error::Unroutable { routing_key, .. } if routing_key == "unseen");
    assert_eq!(last.try_wait(), Some(Ok(())));
    channel.wait_for_confirms()
}

fn bodies_of_every_size_arrive_intact(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let sizes = [0, 1, 4000, 4100, 300_000, 16 << 20, 5, 5 << 20, 7];
    let bodies =
        sizes.map(|size| Bytes::from((0..=250).collect::<Vec<u8>>().repeat(size / 251 + 1)).slice(..size));
    for body in &bodies {
        channel.start_publish("", "jobs", Message::new(body.clone()))?;
    }
    channel.wait_for_confirms()?;
    let mut consumer = channel.consume(ConsumeSpec::new("jobs").auto_ack())?;
    for body in bodies {
        assert!(receive_delivery(&mut consumer).body() == body, "the body of {} bytes", body.len());
    }
    Ok(())
}

/// The total size is several times the connection's publish credit.
fn threads_that_share_a_channel_each_keep_their_order(fixture: &Fixture) -> Result<()> {
    const MESSAGES_PER_THREAD: u32 = 10_000;
    let channel = fixture.create_jobs_queue(&[])?;
    let mut consumer = channel.consume("jobs")?;
    thread::scope(|scope| {
        for publisher in 0..3 {
            let channel = &channel;
            scope.spawn(move || {
                for index in 0..MESSAGES_PER_THREAD {
                    let body = [&[publisher][..], &index.to_be_bytes(), &[0; 400]].concat();
                    channel.start_publish("", "jobs", Message::new(body)).unwrap();
                }
            });
        }
        let mut expected = [0u32; 3];
        for _ in 0..3 * MESSAGES_PER_THREAD {
            let delivery = receive_delivery(&mut consumer);
            let expected = &mut expected[usize::from(delivery.body()[0])];
            assert_eq!(delivery.body()[1..5], expected.to_be_bytes());
            *expected += 1;
            delivery.ack().unwrap();
        }
    });
    channel.wait_for_confirms()?;
    wait_for_counts(&channel, "jobs", 0, 0);
    Ok(())
}

fn call_is_ordered_after_earlier_publishes(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    for _ in 0..500 {
        channel.start_publish("", "jobs", Message::new(""))?;
    }
    assert_eq!(channel.purge_queue("jobs")?, 500);
    Ok(())
}

fn dropping_the_last_handle_flushes_started_publishes(fixture: &Fixture) -> Result<()> {
    let receipt = fixture.create_jobs_queue(&[])?.start_publish("", "jobs", Message::new("last"))?;
    assert_eq!(receipt.try_wait(), Some(Ok(())));
    assert_eq!(drain_queue(&fixture.open_channel()?, "jobs")?, ["last"]);
    Ok(())
}

#[test]
fn blocked_publisher_exhausts_its_credit_and_only_other_channels_can_ack() -> Result<()> {
    for transport in [Transport::Socket, Transport::Embedded] {
        let dir = tempfile::tempdir().unwrap();
        let fixture = Fixture::start_with(Broker::builder(dir.path()), transport)?;
        fixture.create_jobs_queue(&["one", "two"])?;
        fixture.broker.shutdown()?;

        let fixture = Fixture::start_with(Broker::builder(dir.path()).disk_free_limit(1 << 60), transport)?;
        let connection = fixture.connect()?;
        let channel = connection.open_channel()?;
        let other = connection.open_channel()?;
        let one = channel.get("jobs")?.expect("a message");
        let short_timeout_channel = channel.with_timeout(Duration::from_millis(300));
        let message = Message::new(vec![0; 100_000]);
        let publishes = std::iter::repeat_with(|| short_timeout_channel.start_publish("", "jobs", &message));
        let receipts: Vec<_> = publishes.take(1000).map_while(Result::ok).collect();
        assert!((1..100).contains(&receipts.len()), "{} messages were accepted", receipts.len());
        assert_error!(short_timeout_channel.start_publish("", "jobs", &message), Error::Timeout(_));
        assert_error!(receipts[0].wait(), Error::OutcomeUnknown(_));

        one.ack()?;
        assert_eq!(drain_queue(&other, "jobs")?, ["two"]);
        wait_for_counts(&other, "jobs", 0, 1);
        assert!(connection.admin().status()?.disk_alarm);
        fixture.broker.shutdown()?;
    }
    Ok(())
}

#[test]
fn buffered_ack_does_not_overtake_an_earlier_publish() -> Result<()> {
    for transport in [Transport::Socket, Transport::Embedded] {
        let dir = tempfile::tempdir().unwrap();
        let fixture = Fixture::start_with(Broker::builder(dir.path()), transport)?;
        fixture.create_jobs_queue(&["job"; 40])?;
        fixture.broker.shutdown()?;

        let fixture = Fixture::start_with(Broker::builder(dir.path()).disk_free_limit(1 << 60), transport)?;
        let connection = fixture.connect()?;
        let mut channels = Vec::new();
        // Repeated, because the three requests share a buffer only if the sender thread is scheduled late.
        for _ in 0..20 {
            let channel = connection.open_channel()?;
            let first = channel.get("jobs")?.expect("a message");
            let second = channel.get("jobs")?.expect("a message");
            first.ack()?;
            channel.start_publish("", "jobs", Message::new("result"))?;
            second.ack()?;
            channels.push(channel);
        }
        assert_eq!(connection.open_channel()?.queue("jobs")?.unacked, 20);
        fixture.broker.shutdown()?;
    }
    Ok(())
}

#[test]
fn blocked_publisher_receives_the_reason() -> Result<()> {
    let fixture = Fixture::start_with(Builder::temporary().disk_free_limit(1 << 60), Transport::Socket)?;
    let (connection, events) = EventReceiver::connect(ConnectOptions::new(), &fixture.url())?;
    let channel = connection.open_channel()?;
    channel.start_publish("", "jobs", Message::new(""))?;
    events.wait_for_event(|event| matches!(event, Event::Blocked(reason) if reason.contains("disk")));
    fixture.broker.shutdown()
}

fn buffered_publishes_are_sent_by_a_flush_a_wait_a_full_buffer_or_a_close(fixture: &Fixture) -> Result<()> {
    let observer = fixture.create_jobs_queue(&[])?;
    let channel = fixture.open_channel()?.buffered();
    channel.publish_unconfirmed("", "jobs", Message::new("a"))?;
    let receipt = channel.start_publish("", "jobs", Message::new("b"))?;
    assert_eq!(receipt.try_wait(), None);
    assert_eq!(observer.queue("jobs")?.ready, 0);
    channel.flush();
    wait_for_counts(&observer, "jobs", 2, 0);

    channel.start_publish("", "jobs", Message::new("c"))?.wait()?;
    channel.publish_unconfirmed("", "jobs", Message::new(vec![0; 64 * 1024]))?;
    wait_for_counts(&observer, "jobs", 4, 0);

    channel.publish_unconfirmed("", "jobs", Message::new("d"))?;
    channel.close()?;
    assert_eq!(observer.queue("jobs")?.ready, 5);
    Ok(())
}
