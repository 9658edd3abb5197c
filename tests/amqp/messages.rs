//! Message ordering, framing, confirms, prefetch, and interoperability with the native protocol.

use std::thread;

use amq_protocol::types::{AMQPValue, FieldTable};
use hutchmq::Connection;

use crate::client::*;
use crate::support::Server;

#[test]
fn messages_of_mixed_sizes_arrive_intact_and_in_order() {
    let mut random = fastrand::Rng::with_seed(91);
    let sizes = (0..5000).map(|index| random.usize(..if index % 250 == 0 { 600_000 } else { 6000 }));
    let bodies: Vec<Vec<u8>> =
        sizes.zip(0..).map(|(size, index): (_, u32)| vec![index as u8; size]).collect();
    let server = Server::start();
    let mut consumer = Client::with_queue(&server, "jobs");
    let mut publisher = Client::open(&server);
    consumer.consume("jobs", false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for body in &bodies {
                publisher.publish("jobs", body);
            }
        });
        for (expected, tag) in bodies.iter().zip(1..) {
            let (deliver, body) = consumer.read_delivery();
            assert!(deliver.delivery_tag == tag && body == *expected, "message {tag} differs");
            consumer.send(method!(Basic basic::Ack { delivery_tag: tag }));
        }
    });
    consumer.close();
    assert_eq!(publisher.declare_queue("jobs").message_count, 0);
}

#[test]
fn body_is_split_at_a_frame_max_of_4096() {
    let server = Server::start();
    let mut publisher = Client::with_queue(&server, "jobs");
    let body = vec![7; 10_000];
    publisher.publish("jobs", &body);
    let mut consumer = Client::connect(&server).log_in(4096, 0);
    consumer.consume("jobs", true);
    receive!(consumer, Basic basic::Deliver);
    assert_eq!(consumer.read_content().1, body.chunks(4088).collect::<Vec<_>>());
}

#[test]
fn confirmed_messages_survive_a_kill() {
    let mut server = Server::start();
    let mut client = Client::with_queue(&server, "jobs");
    client.send(method!(Confirm confirm::Select { nowait: true }));
    client.write(&encode_message("jobs", b"job").repeat(1000));
    let mut confirmed = 0;
    while confirmed < 1000 {
        let ack = receive!(client, Basic basic::Ack);
        assert!(ack.delivery_tag == confirmed + 1 || (ack.multiple && ack.delivery_tag > confirmed));
        confirmed = ack.delivery_tag;
    }
    server.restart();
    assert_eq!(Client::open(&server).declare_queue("jobs").message_count, 1000);
}

#[test]
fn publishes_before_a_channel_error_are_confirmed_and_later_ones_are_dropped() {
    let server = Server::start();
    let mut client = Client::with_queue(&server, "jobs");
    client.send(method!(Confirm confirm::Select { nowait: true }));
    let invalid_publish = encode_method(method!(Basic basic::Publish { exchange: "missing".into() }));
    let header = encode_header_frame(1, 0, BasicProperties::default());
    client.write(
        &[encode_message("jobs", b"kept"), invalid_publish, header, encode_message("jobs", b"dropped")]
            .concat(),
    );

    assert_eq!(receive!(client, Basic basic::Ack).delivery_tag, 1);
    let close = receive!(client, Channel channel::Close);
    assert_eq!(close.reply_text.as_str(), "NOT_FOUND - no exchange 'missing' in vhost '/'");
    assert_eq!(Client::open(&server).declare_queue("jobs").message_count, 1);
}

#[test]
fn commit_returns_unroutable_mandatory_messages_before_commit_ok() {
    let server = Server::start();
    let mut client = Client::open(&server);
    client.send(method!(Tx tx::Select));
    receive!(client, Tx tx::SelectOk);
    client.send(method!(Basic basic::Publish { routing_key: "nowhere".into(), mandatory: true }));
    client.write(
        &[encode_header_frame(1, 4, BasicProperties::default()), encode_raw_frame(3, 1, b"back")].concat(),
    );
    client.send(method!(Tx tx::Commit));
    assert_eq!(receive!(client, Basic basic::Return).reply_code, 312);
    assert_eq!(client.read_body(), b"back");
    receive!(client, Tx tx::CommitOk);
}

fn set_qos(client: &mut Client, prefetch_count: u16, global: bool) {
    client.send(method!(Basic basic::Qos { prefetch_count: prefetch_count, global: global }));
    receive!(client, Basic basic::QosOk);
}

/// Starts a consumer with a prefetch of 1 on a queue of 5 messages, and receives the first.
fn start_limited_consumer(client: &mut Client, queue: &str, global: bool) {
    client.declare_queue(queue);
    for _ in 0..5 {
        client.publish(queue, b"job");
    }
    set_qos(client, 1, global);
    client.consume(queue, false);
    client.read_delivery();
}

#[test]
fn qos_changes_later_consumers_only() {
    let server = Server::start();
    let mut client = Client::open(&server);
    start_limited_consumer(&mut client, "jobs", false);
    set_qos(&mut client, 3, false);
    client.send(method!(Basic basic::Consume { queue: "jobs".into(), consumer_tag: "later".into() }));
    receive!(client, Basic basic::ConsumeOk);
    for _ in 0..3 {
        assert_eq!(client.read_delivery().0.consumer_tag.as_str(), "later");
    }
    assert_eq!(client.declare_queue("jobs").message_count, 1);
}

#[test]
fn qos_changes_running_consumers_if_global_or_sent_by_py_amqp() {
    let server = Server::start();
    for (product, global) in [("py-amqp", false), ("other", true)] {
        let mut properties = FieldTable::default();
        properties.insert("product".into(), AMQPValue::LongString(product.into()));
        let mut client = Client::connect(&server).log_in_with_properties(FRAME_MAX, 0, properties);
        start_limited_consumer(&mut client, product, global);
        client.send(method!(Basic basic::Qos { prefetch_count: 3, global: global }));
        Client::open(&server).wait_for_depth(product, 2);
    }
}

#[test]
fn per_consumer_qos_removes_the_global_limit() {
    let server = Server::start();
    let mut client = Client::open(&server);
    start_limited_consumer(&mut client, "jobs", true);
    client.send(method!(Basic basic::Qos { prefetch_count: 2 }));
    Client::open(&server).wait_for_depth("jobs", 0);
}

/// Encodes a header frame for an empty body, with a total length of `frame_bytes`.
fn build_header_frame(frame_bytes: usize) -> Vec<u8> {
    let build_frame = |padding_bytes| {
        let mut headers = FieldTable::default();
        headers.insert("padding".into(), AMQPValue::LongString("x".repeat(padding_bytes).into()));
        encode_header_frame(1, 0, BasicProperties::default().with_headers(headers))
    };
    build_frame(frame_bytes - build_frame(0).len())
}

#[test]
fn message_whose_properties_exceed_frame_max_stays_queued_and_closes_the_channel() {
    let server = Server::start();
    let mut publisher = Client::with_queue(&server, "jobs");
    for frame_bytes in [4096, 4097] {
        publisher.write(&[encode_publish_frame(1, "jobs"), build_header_frame(frame_bytes)].concat());
    }
    publisher.wait_for_depth("jobs", 2);
    let expect_close = |client: &mut Client| {
        let close = receive!(client, Channel channel::Close);
        assert_eq!(close.reply_code, 406);
        assert!(close.reply_text.as_str().contains("frame_max"), "{}", close.reply_text);
    };

    let mut consumer = Client::connect(&server).log_in(4096, 0);
    consumer.consume("jobs", true);
    receive!(consumer, Basic basic::Deliver);
    assert_eq!(consumer.read_raw_frame().unwrap().len(), 4096);
    expect_close(&mut consumer);

    let mut getter = Client::connect(&server).log_in(4096, 0);
    getter.send(method!(Basic basic::Get { queue: "jobs".into(), no_ack: true }));
    expect_close(&mut getter);
    assert!(!publisher.get("jobs", true).0.redelivered);
}

#[test]
fn return_omits_headers_that_exceed_frame_max() {
    let server = Server::start();
    let mut client = Client::connect(&server).log_in(4096, 0);
    client.send(method!(Basic basic::Publish { routing_key: "missing".into(), mandatory: true }));
    // The broker accepts a frame whose payload alone is within frame_max.
    client.write(&build_header_frame(4100));
    assert!(receive!(client, Basic basic::Return).reply_text.as_str().contains("frame_max"));
    assert!(client.read_content().0.headers().is_none());
}

#[test]
fn long_reply_text_is_truncated_at_a_character_boundary() {
    let server = Server::start();
    for name in ["é".repeat(127), format!("x{}", "é".repeat(127))] {
        let mut client = Client::open(&server);
        client.send(method!(Basic basic::Get { queue: name.into() }));
        let close = receive!(client, Channel channel::Close);
        assert!(close.reply_code == 404 && close.reply_text.as_str().ends_with('é'));
    }
}

#[test]
fn properties_survive_a_round_trip_through_the_native_protocol() -> hutchmq::Result<()> {
    let mut headers = FieldTable::default();
    headers.insert("attempt".into(), AMQPValue::ShortUInt(3));
    let properties = BasicProperties::default()
        .with_headers(headers)
        .with_delivery_mode(2)
        .with_message_id("m-1".into())
        .with_timestamp(1_700_000_000);
    let server = Server::start();
    let mut client = Client::with_queue(&server, "out");
    client.declare_queue("back");
    client.write(
        &[
            encode_publish_frame(1, "out"),
            encode_header_frame(1, 2, properties.clone()),
            encode_raw_frame(3, 1, b"hi"),
        ]
        .concat(),
    );

    let channel = Connection::open(&server.url())?.open_channel()?;
    let delivery = channel.consume("out")?.next().expect("a delivery")?;
    let message = delivery.to_message();
    assert_eq!(message.properties.timestamp, Some(1_700_000_000));
    channel.publish("", "back", message)?;

    client.consume("back", true);
    receive!(client, Basic basic::Deliver);
    assert_eq!(client.read_content(), (properties, vec![b"hi".to_vec()]));
    Ok(())
}

#[test]
fn ready_messages_are_delivered_to_the_earliest_consumer_first() {
    let server = Server::start();
    let mut client = Client::with_queue(&server, "jobs");
    for body in ["a", "b", "c", "d"] {
        client.publish("jobs", body.as_bytes());
    }
    client.send(method!(Basic basic::Qos { prefetch_count: 2 }));
    receive!(client, Basic basic::QosOk);
    let consume = |tag: &str| {
        encode_method(
            method!(Basic basic::Consume { queue: "jobs".into(), consumer_tag: tag.into(), nowait: true }),
        )
    };
    client.write(&[consume("first"), consume("second")].concat());
    for (tag, body) in [("first", b"a"), ("first", b"b"), ("second", b"c"), ("second", b"d")] {
        let (deliver, received) = client.read_delivery();
        assert_eq!((deliver.consumer_tag.as_str(), &received[..]), (tag, &body[..]));
    }
}
