//! Each limit rejects a request and leaves the connection usable.

use hutchmq::{Error, ExchangeSpec, Message, QueueSpec, Result, Table};

use crate::fixture::{connect, open_channel_with_queue};
use crate::support::Server;

#[track_caller]
fn assert_rejected<T>(outcome: Result<T>, expected_text: &str) {
    match outcome.map(drop) {
        Err(Error::OverLimit(reason) | Error::Invalid(reason)) => {
            assert!(reason.contains(expected_text), "{reason}")
        }
        other => panic!("expected an error that contains {expected_text:?}, got {other:?}"),
    }
}

#[test]
fn oversized_messages_and_names_are_rejected_with_the_limit() -> Result<()> {
    let server = Server::start_with(&["--max-message-size=5000", "--max-header-size=1100"]);
    let channel = open_channel_with_queue(&server, "jobs")?;
    assert_rejected(channel.publish("", "jobs", Message::new(vec![0; 5001])), "5000");
    assert_rejected(channel.publish("", "jobs", Message::new("").header("long", "h".repeat(1100))), "1100");
    assert_rejected(
        channel.declare_queue(QueueSpec::new("other").argument("long", "a".repeat(1100))),
        "1100",
    );
    assert_rejected(channel.declare_queue(QueueSpec::new("n".repeat(256))), "255");
    let nested = (0..100).fold(Table::new(), |inner, _| Table::new().with("t", inner));
    assert_rejected(channel.publish("", "jobs", Message::new("").header("deep", nested)), "nest");
    channel.publish("", "jobs", Message::new(vec![0; 5000]))?;
    assert_eq!(channel.queue("jobs")?.ready, 1);
    Ok(())
}

#[test]
fn queues_exchanges_and_bindings_over_their_limits_are_rejected_until_one_is_deleted() -> Result<()> {
    let server = Server::start_with(&["--max-queues=1", "--max-exchanges=1", "--max-bindings=1"]);
    let channel = open_channel_with_queue(&server, "jobs")?;
    channel.declare_exchange(ExchangeSpec::direct("orders"))?;
    channel.bind_queue("jobs", "orders", "first")?;
    assert_rejected(channel.declare_queue(QueueSpec::new("more")), "1 queues");
    assert_rejected(channel.declare_exchange(ExchangeSpec::direct("more")), "1 exchanges");
    assert_rejected(channel.bind_queue("jobs", "orders", "more"), "1 bindings");

    channel.delete_queue("jobs")?;
    channel.declare_queue(QueueSpec::new("more"))?;
    channel.bind_queue("more", "orders", "more")
}

#[test]
fn connections_channels_and_consumers_over_their_limits_are_rejected() -> Result<()> {
    let server = Server::start_with(&["--max-connections=1", "--max-channels=1", "--max-consumers=1"]);
    let connection = connect(&server)?;
    let channel = connection.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    let mut consumer = channel.consume("jobs")?;
    assert_rejected(connect(&server), "connections");
    assert_rejected(
        connection.open_channel().and_then(|extra_channel| extra_channel.queue("jobs")),
        "1 channels",
    );
    assert_rejected(channel.consume("jobs"), "1 consumers");

    channel.publish("", "jobs", Message::new("still served"))?;
    consumer.next().expect("a delivery")?.ack()
}
