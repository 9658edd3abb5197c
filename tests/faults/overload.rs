//! Publishers that are faster than consumers, and consumers that never settle.

use std::thread;
use std::time::Duration;

use hutchmq::{Message, QueueSpec, Result};

use crate::amqp::*;
use crate::fixture::{
    KIB, MIB, build_body, connect, drain_queue, open_channel_with_queue, parse_number, publish_numbers,
};
use crate::memory::{MEMORY_LIMIT, assert_within_limit, start_server};
use crate::support::{Server, wait_until};

/// The number of bytes that each test publishes.
const FLOOD_BYTES: u64 = 3 * MEMORY_LIMIT;

/// Half of the `publishers` use AMQP, and the others the native protocol.
fn run_flood(publishers: u64, bytes: u64) -> Result<()> {
    let server = start_server();
    let count = FLOOD_BYTES / bytes / publishers;
    thread::scope(|scope| {
        for _ in 0..publishers / 2 {
            scope.spawn(|| {
                publish_numbers(&open_channel_with_queue(&server, "jobs").unwrap(), "jobs", 0..count, bytes)
                    .unwrap()
            });
            scope.spawn(|| {
                let mut client = Client::with_queue(&server, "jobs");
                for number in 0..count {
                    client.publish("jobs", &build_body(number, bytes));
                }
                client.close();
            });
        }
    });
    assert_eq!(drain_queue(&server, "jobs")?.len() as u64, count * publishers);
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn large_messages_from_many_publishers_stay_within_the_memory_limit() -> Result<()> {
    run_flood(32, 4 * MIB)
}

#[test]
fn hundreds_of_publishers_stay_within_the_memory_limit() -> Result<()> {
    run_flood(200, 64 * KIB)
}

#[test]
fn incomplete_large_messages_stay_within_the_memory_limit_and_block_no_other_publisher() -> Result<()> {
    let server = start_server();
    let channel = open_channel_with_queue(&server, "jobs")?;
    // This exceeds the socket buffers, so the broker has read most of each message.
    let encoded = encode_message("jobs", &build_body(1, 12 * MIB));
    let (unfinished, last_byte) = encoded.split_at(encoded.len() - 1);
    let mut stalled = [(); 14].map(|()| Client::open(&server));
    for client in &mut stalled {
        client.write(unfinished);
    }
    channel.publish("", "jobs", Message::new(build_body(0, 4 * MIB)))?;
    for mut client in stalled {
        client.write(last_byte);
        client.close();
    }
    assert_eq!(drain_queue(&server, "jobs")?, [&[0][..], &[1; 14]].concat());
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn transient_backlog_stays_within_the_memory_limit_and_in_order() -> Result<()> {
    let server = start_server();
    let bytes = 16 * KIB;
    let channel = connect(&server)?.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs").transient())?;
    for number in 0..FLOOD_BYTES / bytes {
        channel.start_publish("", "jobs", Message::new(build_body(number, bytes)).transient())?;
    }
    channel.wait_for_confirms()?;
    assert!(drain_queue(&server, "jobs")?.into_iter().eq(0..FLOOD_BYTES / bytes));
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn unlimited_prefetch_without_acks_stays_within_the_memory_limit() -> Result<()> {
    let server = start_server();
    let bytes = 64 * KIB;
    let channel = open_channel_with_queue(&server, "jobs")?;
    let mut consumer = Client::open(&server);
    let count = FLOOD_BYTES / bytes;
    consumer.consume("jobs", false);
    thread::scope(|scope| {
        scope.spawn(|| publish_numbers(&channel, "jobs", 0..count, bytes).unwrap());
        assert!((0..count).all(|number| parse_number(&consumer.read_delivery().1) == number));
    });
    consumer.close();
    wait_until("the messages to be requeued", || channel.queue("jobs").unwrap().ready == count);
    assert!(drain_queue(&server, "jobs")?.into_iter().eq(0..count));
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn consumer_without_prefetch_stops_at_its_share_of_memory_and_resumes_on_acks() -> Result<()> {
    let server = Server::start_with(&["--memory-limit=72MiB"]);
    let max_unacked = 72 * 1024;
    let channel = open_channel_with_queue(&server, "jobs")?;
    let mut consumer =
        connect(&server)?.open_channel()?.consume(hutchmq::ConsumeSpec::new("jobs").prefetch(0))?;
    publish_numbers(&channel, "jobs", 0..max_unacked + 100, 8)?;
    let mut unacked = consumer.by_ref().take(max_unacked as usize).collect::<Result<Vec<_>>>()?;
    assert_eq!(channel.queue("jobs")?.ready, 100);

    hutchmq::Delivery::ack_all(unacked.drain(..30).collect())?;
    unacked.extend(consumer.by_ref().take(30).collect::<Result<Vec<_>>>()?);
    let queue = channel.queue("jobs")?;
    assert_eq!((queue.ready, queue.unacked), (70, max_unacked));
    hutchmq::Delivery::ack_all(unacked)
}

#[test]
fn more_stalled_consumers_than_workers_block_no_other_queue() -> Result<()> {
    let server = start_server();
    let bytes = 64 * KIB;
    let channel = open_channel_with_queue(&server, "ignored")?;
    let mut stalled: Vec<_> = (0..16).map(|_| Client::open(&server)).collect();
    for client in &mut stalled {
        client.consume("ignored", false);
    }
    publish_numbers(&channel, "ignored", 0..FLOOD_BYTES / bytes, bytes)?;
    assert!(channel.queue("ignored")?.ready > 0);

    publish_numbers(&open_channel_with_queue(&server, "jobs")?, "jobs", 0..1000, KIB)?;
    assert!(drain_queue(&server, "jobs")?.into_iter().eq(0..1000));
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn acks_on_another_channel_unblock_a_native_publisher_under_a_memory_alarm() -> Result<()> {
    // Unacked deliveries cannot be spilled, so enough of them raise the alarm.
    let server = Server::start_with(&["--memory-limit=1MiB"]);
    let count = 12_000;
    let channel = open_channel_with_queue(&server, "jobs")?;
    publish_numbers(&channel, "jobs", 0..count, 8)?;
    let connection = connect(&server)?;
    let mut consumer =
        connection.open_channel()?.consume(hutchmq::ConsumeSpec::new("jobs").prefetch(count as u32))?;
    let unacked = consumer.by_ref().take(count as usize).collect::<Result<Vec<_>>>()?;

    let publisher = connection.open_channel()?;
    let receipt = publisher.start_publish("", "jobs", Message::new("waits"))?;
    let admin = connect(&server)?.admin();
    wait_until("the alarm", || admin.connections().unwrap().iter().any(|connection| connection.blocked));
    assert_eq!(receipt.try_wait(), None);
    hutchmq::Delivery::ack_all(unacked)?;
    receipt.wait()
}

#[test]
fn queues_with_a_ttl_keep_no_bodies_in_memory_for_expiry() -> Result<()> {
    let server = start_server();
    let bytes = 4 * MIB;
    let channel = connect(&server)?.open_channel()?;
    for queue in (0..FLOOD_BYTES / bytes).map(|number| number.to_string()) {
        channel.declare_queue(QueueSpec::new(&queue).message_ttl(Duration::from_secs(3600)))?;
        publish_numbers(&channel, &queue, 0..1, bytes)?;
    }
    assert_eq!(drain_queue(&server, "0")?, [0]);
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn open_transactions_share_one_limit_and_release_it() -> Result<()> {
    let server = start_server();
    let message = Message::new(build_body(0, 8 * MIB));
    let connection = connect(&server)?;
    connection.open_channel()?.declare_queue(QueueSpec::new("jobs"))?;
    let [first, second] = [connection.open_channel()?, connection.open_channel()?];
    for channel in [&first, &second] {
        channel.select_transactions()?;
    }
    for _ in 0..7 {
        first.publish("", "jobs", &message)?;
    }
    let error = second.publish("", "jobs", &message).unwrap_err();
    assert!(error.to_string().contains("all open transactions"), "{error}");
    first.rollback()?;
    second.publish("", "jobs", &message)
}

#[test]
fn memory_for_thousands_of_cc_keys_is_bounded_by_the_queue_count() -> Result<()> {
    let server = start_server();
    let channel = connect(&server)?.open_channel()?;
    for queue in (0..1000).map(|number| number.to_string()) {
        channel.declare_queue(QueueSpec::new(&queue).transient())?;
        channel.bind_queue(&queue, "amq.fanout", "")?;
    }
    channel.publish("amq.fanout", "", Message::new("once").cc(vec!["k"; 20_000]))?;
    assert_eq!(channel.queue("7")?.ready, 1);
    assert_within_limit(&server);
    Ok(())
}
