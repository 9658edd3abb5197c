//! Connections that are sent more than they read.

use hutchmq::{Channel, Message, QueueSpec, Result};

use crate::amqp::*;
use crate::fixture::{KIB, MIB, build_body, connect, open_channel_with_queue, parse_number, publish_numbers};
use crate::memory::{assert_within_limit, start_server};
use crate::support::{Server, wait_until};

/// Declares the queues `0..count`, each with one different message of `bytes`.
pub fn fill_queues(channel: &Channel, count: u64, bytes: u64) -> Result<()> {
    for number in 0..count {
        let queue = number.to_string();
        channel.declare_queue(QueueSpec::new(&queue).transient())?;
        channel.publish("", &queue, Message::new(build_body(number, bytes)).transient())?;
    }
    Ok(())
}

fn wait_until_dequeued(channel: &Channel, queue_count: u64) {
    for number in 0..queue_count {
        wait_until("the message to be dequeued", || channel.queue(&number.to_string()).unwrap().ready == 0);
    }
}

fn start_consumers(server: &Server, queue_count: u64) -> Vec<Client> {
    let start_consumer = |number: u64| {
        let mut consumer = Client::open(server);
        consumer.consume(&number.to_string(), false);
        consumer
    };
    (0..queue_count).map(start_consumer).collect()
}

/// Checks that a connection that reads receives a large message.
fn assert_delivery_works(server: &Server) -> Result<()> {
    let channel = open_channel_with_queue(server, "probe")?;
    let mut consumer = Client::open(server);
    consumer.consume("probe", true);
    channel.publish("", "probe", Message::new(build_body(7, 8 * MIB)))?;
    assert_eq!(parse_number(&consumer.read_delivery().1), 7);
    Ok(())
}

#[test]
fn different_large_messages_to_consumers_that_do_not_read_stay_within_the_memory_limit() -> Result<()> {
    let server = start_server();
    let channel = connect(&server)?.open_channel()?;
    fill_queues(&channel, 30, 8 * MIB)?;
    let mut consumers = start_consumers(&server, 30);
    wait_until_dequeued(&channel, 30);
    assert_delivery_works(&server)?;
    for (consumer, number) in consumers.iter_mut().zip(0..) {
        assert!(consumer.read_delivery().1 == build_body(number, 8 * MIB));
    }
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn gets_whose_replies_are_not_read_stay_within_the_memory_limit() -> Result<()> {
    let server = start_server();
    let channel = connect(&server)?.open_channel()?;
    fill_queues(&channel, 30, 8 * MIB)?;
    let mut clients: Vec<_> = (0..30).map(|_| Client::open(&server)).collect();
    for (number, client) in clients.iter_mut().enumerate() {
        client.send(method!(Basic basic::Get { queue: number.to_string().as_str().into() }));
    }
    wait_until_dequeued(&channel, 30);
    for (client, number) in clients.iter_mut().zip(0..) {
        receive!(client, Basic basic::GetOk);
        assert!(client.read_body() == build_body(number, 8 * MIB));
    }
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn hundreds_of_consumers_that_do_not_read_stay_within_the_memory_limit() -> Result<()> {
    const CONSUMER_COUNT: usize = 150;
    const MESSAGE_COUNT: u64 = 600;

    let server = start_server();
    let channel = connect(&server)?.open_channel()?;
    for queue in (0..CONSUMER_COUNT).map(|number| number.to_string()) {
        channel.declare_queue(QueueSpec::new(&queue).transient())?;
        channel.bind_queue(&queue, "amq.fanout", "")?;
    }
    let mut consumers = start_consumers(&server, CONSUMER_COUNT as u64);
    // These are small enough to be copied for each connection, and together exceed a socket's buffers.
    for number in 0..MESSAGE_COUNT {
        channel.start_publish("amq.fanout", "", Message::new(build_body(number, 10 * KIB)).transient())?;
    }
    channel.wait_for_confirms()?;
    assert_delivery_works(&server)?;
    for consumer in consumers.iter_mut().step_by(30) {
        assert!((0..MESSAGE_COUNT).all(|number| parse_number(&consumer.read_delivery().1) == number));
    }
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn consumers_that_do_not_read_are_closed_if_their_output_cannot_be_spooled() -> Result<()> {
    let mut server = start_server();
    let channel = open_channel_with_queue(&server, "jobs")?;
    publish_numbers(&channel, "jobs", 0..6, 12 * MIB)?;
    // The spool file cannot be created where a directory is.
    std::fs::create_dir(server.data_dir().join("spool.tmp")).unwrap();
    let _stalled = [(); 3].map(|()| {
        let mut consumer = Client::open(&server);
        consumer.consume("jobs", false);
        consumer
    });
    wait_until("a connection to be closed", || server.read_log().contains("output memory is exhausted"));
    let mut consumer = Client::open(&server);
    consumer.consume("jobs", true);
    assert_eq!(consumer.read_delivery().1.len() as u64, 12 * MIB);
    assert_within_limit(&server);
    assert!(server.stop().success());
    Ok(())
}
