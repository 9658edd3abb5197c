//! Consuming a stream, and resuming it after a reconnection.

use std::ops::Range;
use std::time::Duration;

use hutchmq::*;

use crate::fixture::*;
use crate::proxy::Proxy;
use crate::support::wait_until;

/// A client that is connected through a [`Proxy`] to a broker with the stream `events`.
struct StreamClient {
    channel: Channel,
    events: EventReceiver,
    proxy: Proxy,
    /// Connected to the broker directly.
    publisher: Channel,
    _fixture: Fixture,
}

impl StreamClient {
    fn with_messages(offsets: Range<u64>) -> Result<Self> {
        let fixture = Fixture::start(Transport::Socket)?;
        let publisher = fixture.open_channel()?;
        publisher.declare_queue(QueueSpec::stream("events"))?;
        append_messages(&publisher, offsets)?;
        let proxy = Proxy::start(fixture.address());
        let backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(80));
        let (connection, events) =
            EventReceiver::connect(ConnectOptions::new().reconnect(backoff), &proxy.url())?;
        Ok(Self { channel: connection.open_channel()?, events, proxy, publisher, _fixture: fixture })
    }

    fn append_while_disconnected(&self, offsets: Range<u64>) -> Result<()> {
        self.proxy.set_rejecting(true);
        self.proxy.disconnect_all();
        append_messages(&self.publisher, offsets)?;
        self.proxy.set_rejecting(false);
        self.events.wait_until_restored();
        Ok(())
    }
}

/// Each body is its offset, and each filter value is `even` or `odd`.
fn append_messages(channel: &Channel, offsets: Range<u64>) -> Result<()> {
    for offset in offsets {
        let message =
            Message::new(offset.to_string()).filter_value(if offset % 2 == 0 { "even" } else { "odd" });
        channel.publish("", "events", message)?;
    }
    Ok(())
}

fn create_spec(offset: StreamOffset) -> ConsumeSpec {
    ConsumeSpec::new("events").offset(offset)
}

/// Receives and acks `count` deliveries, and returns their offsets.
#[track_caller]
fn ack_deliveries(consumer: &mut Consumer, count: usize) -> Vec<u64> {
    let ack_delivery = |_| {
        let delivery = receive_delivery(consumer);
        let offset = delivery.offset().expect("a stream sends the offset");
        assert_eq!(delivery.body(), offset.to_string().as_bytes());
        delivery.ack().expect("the delivery is current");
        offset
    };
    (0..count).map(ack_delivery).collect()
}

test_each_transport!(named_consumer_resumes_after_the_messages_that_the_application_received);

fn named_consumer_resumes_after_the_messages_that_the_application_received(fixture: &Fixture) -> Result<()> {
    let channel = fixture.open_channel()?;
    channel.declare_queue(QueueSpec::stream("events"))?;
    append_messages(&channel, 0..10)?;
    let spec = create_spec(StreamOffset::First).consumer_name("billing");
    for expected in [[0, 1, 2], [3, 4, 5]] {
        let channel = fixture.open_channel()?;
        assert_eq!(ack_deliveries(&mut channel.consume(spec.clone())?, 3), expected);
        channel.close()?;
    }
    let stream = channel.queue("events")?.stream.expect("the queue is a stream");
    assert_eq!((stream.named_consumers[0].next_offset, stream.named_consumers[0].lag), (6, 4));
    Ok(())
}

#[test]
fn documented_example_runs() -> Result<()> {
    let fixture = Fixture::start(Transport::Embedded)?;
    let channel = fixture.open_channel()?;
    channel.declare_queue(QueueSpec::stream("events").max_age(Duration::from_secs(7 * 86_400)))?;
    channel.publish("", "events", Message::new("order 42 paid"))?;

    let spec = ConsumeSpec::new("events").consumer_name("billing").offset(StreamOffset::First);
    for delivery in channel.consume(spec)?.take(1) {
        let delivery = delivery?;
        println!("{:?}: {}", delivery.offset(), String::from_utf8_lossy(delivery.body()));
        delivery.ack()?;
    }
    assert_eq!(channel.queue("events")?.stream.unwrap().named_consumers[0].next_offset, 1);

    let (_, example) = include_str!("../../docs/streams.md").split_once("```rust\n").unwrap();
    for line in example.lines().take_while(|line| *line != "```") {
        assert!(include_str!("streams.rs").contains(line), "this test lacks the documented line {line:?}");
    }
    Ok(())
}

#[test]
fn reconnection_neither_repeats_acked_messages_nor_skips_buffered_ones() -> Result<()> {
    let client = StreamClient::with_messages(0..6)?;
    let mut all = client.channel.consume(create_spec(StreamOffset::First))?;
    let mut odd =
        client.channel.consume(create_spec(StreamOffset::First).filter_values(["odd"]).auto_ack())?;
    assert_eq!(ack_deliveries(&mut all, 2), [0, 1]);
    assert_eq!(ack_deliveries(&mut odd, 2), [1, 3]);
    client.append_while_disconnected(6..8)?;
    assert_eq!(ack_deliveries(&mut all, 6), [2, 3, 4, 5, 6, 7]);
    assert_eq!(ack_deliveries(&mut odd, 2), [5, 7]);
    client.append_while_disconnected(8..10)?;
    assert_eq!(ack_deliveries(&mut all, 2), [8, 9]);
    assert_eq!(ack_deliveries(&mut odd, 1), [9]);
    Ok(())
}

#[test]
fn reconnection_before_the_first_delivery_skips_no_message() -> Result<()> {
    let client = StreamClient::with_messages(0..3)?;
    let mut consumer = client.channel.consume("events")?;
    client.append_while_disconnected(3..5)?;
    assert_eq!(ack_deliveries(&mut consumer, 2), [3, 4]);
    Ok(())
}

#[test]
fn reconnection_resumes_at_the_first_unsettled_or_requeued_delivery() -> Result<()> {
    let client = StreamClient::with_messages(0..4)?;
    let mut consumer = client.channel.consume(create_spec(StreamOffset::First))?;
    receive_delivery(&mut consumer).reject()?;
    let unsettled = receive_delivery(&mut consumer);
    assert_eq!(ack_deliveries(&mut consumer, 2), [2, 3]);
    client.append_while_disconnected(4..4)?;
    assert_error!(unsettled.ack(), Error::StaleDelivery);

    assert_eq!(ack_deliveries(&mut consumer, 1), [1]);
    receive_delivery(&mut consumer).requeue()?;
    assert_eq!(ack_deliveries(&mut consumer, 1), [3]);
    client.append_while_disconnected(4..5)?;
    assert_eq!(ack_deliveries(&mut consumer, 3), [2, 3, 4]);
    Ok(())
}

#[test]
fn reconnection_repeats_the_acks_of_an_uncommitted_transaction() -> Result<()> {
    let client = StreamClient::with_messages(0..4)?;
    client.channel.select_transactions()?;
    let mut consumer = client.channel.consume(create_spec(StreamOffset::First))?;
    assert_eq!(ack_deliveries(&mut consumer, 2), [0, 1]);
    client.channel.commit()?;
    assert_eq!(ack_deliveries(&mut consumer, 2), [2, 3]);
    client.append_while_disconnected(4..4)?;
    assert_eq!(ack_deliveries(&mut consumer, 2), [2, 3]);
    Ok(())
}

#[test]
fn named_consumer_reconnects_at_its_stored_offset() -> Result<()> {
    let client = StreamClient::with_messages(0..4)?;
    let mut consumer = client.channel.consume(create_spec(StreamOffset::First).consumer_name("billing"))?;
    assert_eq!(ack_deliveries(&mut consumer, 3), [0, 1, 2]);
    wait_until("the stored offset", || {
        let stream = client.publisher.queue("events").unwrap().stream.unwrap();
        stream.named_consumers.first().is_some_and(|consumer| consumer.next_offset == 3)
    });
    client.append_while_disconnected(4..5)?;
    assert_eq!(ack_deliveries(&mut consumer, 2), [3, 4]);
    Ok(())
}
