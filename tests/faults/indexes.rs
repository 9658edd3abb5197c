//! Queues whose indexes reach their share of memory limit only their own consumers and publishers.

use std::sync::mpsc;
use std::time::Duration;

use hutchmq::{
    Channel, ConnectOptions, ConsumeSpec, Delivery, Event, Message, Permission, QueueSpec, Result,
};

use crate::fixture::{
    MIB, build_body, connect, drain_queue, open_channel_with_queue, parse_number, publish_numbers,
    read_peak_memory,
};
use crate::support::{Server, WAIT_TIMEOUT, wait_until};

/// Half of the memory limit, of which one queue can have half.
const INDEX_LIMIT_BYTES: u64 = 4 * MIB;
const UNACKED_BYTES: u64 = 144;
const KEY_BYTES: u64 = 112;
/// More than one queue's share allows, of either unacked deliveries or keys.
const BACKLOG_COUNT: u64 = 24_000;

fn start_server() -> Server {
    Server::start_with(&[&format!("--memory-limit={}", 2 * INDEX_LIMIT_BYTES)])
}

/// Checks that another queue accepts and delivers messages, including those that need an index.
fn assert_other_queue_works(server: &Server) -> Result<()> {
    let connection = connect(server)?;
    let channel = connection.open_channel()?;
    channel.declare_queue(QueueSpec::new("other").deduplicate(Duration::from_secs(3600)))?;
    start_keyed_publishes(&channel, "other", 0..100)?;
    channel.wait_for_confirms()?;
    assert!(drain_queue(server, "other")?.into_iter().eq(0..100));
    assert!(!connection.admin().status()?.memory_alarm);
    Ok(())
}

fn open_channel_in_new_vhost(server: &Server, vhost: &str) -> Result<Channel> {
    let admin = connect(server)?.admin();
    admin.create_vhost(vhost)?;
    admin.set_permission(Permission::all("guest", vhost))?;
    ConnectOptions::new().timeout(WAIT_TIMEOUT).open(&format!("{}{vhost}", server.url()))?.open_channel()
}

fn start_keyed_publishes(channel: &Channel, queue: &str, numbers: std::ops::Range<u64>) -> Result<()> {
    for number in numbers {
        channel.start_publish(
            "",
            queue,
            Message::new(build_body(number, 8)).deduplication_key(number.to_string()),
        )?;
    }
    Ok(())
}

#[test]
fn consumers_that_never_ack_share_one_limit_and_stop_no_other_consumer() -> Result<()> {
    let server = start_server();
    let channel = connect(&server)?.open_channel()?;
    let queues: Vec<_> = (0..6).map(|number| number.to_string()).collect();
    for queue in &queues {
        channel.declare_queue(QueueSpec::new(queue))?;
        publish_numbers(&channel, queue, 0..BACKLOG_COUNT, 8)?;
    }
    let stalled_connection = connect(&server)?;
    let stalled_channel = stalled_connection.open_channel()?;
    let mut stalled_consumers = Vec::new();
    for queue in queues.iter().chain(&queues) {
        stalled_consumers.push(stalled_channel.consume(ConsumeSpec::new(queue).prefetch(0))?);
    }
    let count_unacked = || channel.queues().unwrap().iter().map(|queue| queue.unacked).sum::<u64>();
    wait_until("the deliveries", || count_unacked() * UNACKED_BYTES > INDEX_LIMIT_BYTES / 2);
    assert_other_queue_works(&server)?;

    // A consumer that acks receives all that the others have left.
    for delivery in channel.consume(&queues[0])? {
        let delivery = delivery?;
        let number = parse_number(delivery.body());
        delivery.ack()?;
        if number == BACKLOG_COUNT - 1 {
            break;
        }
    }
    let unacked_count = count_unacked();
    assert!(unacked_count * UNACKED_BYTES < INDEX_LIMIT_BYTES, "unacked_count is {unacked_count}");

    stalled_connection.close()?;
    wait_until("the requeue", || channel.queue(&queues[1]).unwrap().ready == BACKLOG_COUNT);
    assert!(drain_queue(&server, &queues[1])?.into_iter().eq(0..BACKLOG_COUNT));
    Ok(())
}

#[test]
fn many_full_indexes_in_one_vhost_leave_memory_to_another() -> Result<()> {
    let server = start_server();
    let connection = connect(&server)?;
    let channel = connection.open_channel()?;
    let mut stalled_consumers = Vec::new();
    for queue in (0..20).map(|number| number.to_string()) {
        channel.declare_queue(QueueSpec::new(&queue))?;
        publish_numbers(&channel, &queue, 0..3000, 8)?;
        stalled_consumers.push(channel.consume(ConsumeSpec::new(&queue).prefetch(0))?);
    }
    let count_unacked = || channel.queues().unwrap().iter().map(|queue| queue.unacked).sum::<u64>();
    wait_until("the deliveries", || count_unacked() * UNACKED_BYTES > INDEX_LIMIT_BYTES * 3 / 4);

    let other_channel = open_channel_in_new_vhost(&server, "other")?;
    other_channel.declare_queue(QueueSpec::new("jobs").deduplicate(Duration::from_secs(3600)))?;
    start_keyed_publishes(&other_channel, "jobs", 0..INDEX_LIMIT_BYTES / 20 / KEY_BYTES)?;
    other_channel.wait_for_confirms()
}

#[test]
fn gets_without_acks_stop_at_the_share_and_resume_on_acks() -> Result<()> {
    let server = start_server();
    let channel = open_channel_with_queue(&server, "jobs")?;
    publish_numbers(&channel, "jobs", 0..BACKLOG_COUNT, 8)?;
    let mut unacked = Vec::new();
    while let Some(delivery) = channel.get("jobs")? {
        unacked.push(delivery);
    }
    let unacked_count = unacked.len() as u64;
    assert!(
        unacked_count.abs_diff(INDEX_LIMIT_BYTES / 2 / UNACKED_BYTES) < 100,
        "unacked_count is {unacked_count}"
    );
    Delivery::ack_all(unacked)?;
    assert_eq!(parse_number(channel.get("jobs")?.expect("a message").body()), unacked_count);
    Ok(())
}

#[test]
fn deduplication_keys_block_only_the_publishers_of_their_queue() -> Result<()> {
    let server = start_server();
    let (sender, events) = mpsc::channel();
    let options = ConnectOptions::new().timeout(WAIT_TIMEOUT).on_event(move |event| _ = sender.send(event));
    let publisher = options.open(&server.url())?.open_channel()?;
    publisher.declare_queue(QueueSpec::new("jobs").argument("x-message-deduplication", true))?;
    start_keyed_publishes(&publisher, "jobs", 0..BACKLOG_COUNT)?;
    let event = events.recv_timeout(WAIT_TIMEOUT).unwrap();
    assert!(matches!(&event, Event::Blocked(reason) if reason.contains("queue's index")), "{event:?}");
    assert_other_queue_works(&server)?;
    let channel = connect(&server)?.open_channel()?;
    let ready = channel.queue("jobs")?.ready;
    assert!((INDEX_LIMIT_BYTES / 2 / KEY_BYTES - 100..BACKLOG_COUNT).contains(&ready), "ready is {ready}");

    for (expected, delivery) in (0..BACKLOG_COUNT).zip(channel.consume("jobs")?) {
        let delivery = delivery?;
        assert_eq!(parse_number(delivery.body()), expected);
        delivery.ack()?;
    }
    publisher.wait_for_confirms()?;
    assert!(matches!(events.recv_timeout(WAIT_TIMEOUT), Ok(Event::Unblocked)));
    Ok(())
}

#[test]
fn blocked_publishes_use_bounded_memory_and_block_no_large_message_of_another_vhost() -> Result<()> {
    const PUBLISHER_COUNT: u64 = 40;
    const BODY_BYTES: u64 = 3 * MIB;
    let server = start_server();
    let connection = connect(&server)?;
    let admin = connection.admin();
    let channel = connection.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs").argument("x-message-deduplication", true))?;
    channel.select_transactions()?;
    start_keyed_publishes(&channel, "jobs", 0..BACKLOG_COUNT)?;
    channel.commit()?;
    let mut publishers = Vec::new();
    for number in 0..PUBLISHER_COUNT {
        let publisher = connect(&server)?.open_channel()?;
        let message =
            Message::new(build_body(number, BODY_BYTES)).deduplication_key(format!("large-{number}"));
        publisher.start_publish("", "jobs", message.transient())?;
        publishers.push(publisher);
    }
    let count_blocked = || admin.connections().unwrap().iter().filter(|info| info.blocked).count() as u64;
    wait_until("the blocked publishes to exceed 8 MiB", || count_blocked() * BODY_BYTES > 8 * MIB);

    let other_channel = open_channel_in_new_vhost(&server, "other")?;
    other_channel.declare_queue(QueueSpec::new("jobs"))?;
    other_channel.publish("", "jobs", Message::new(build_body(0, BODY_BYTES)))?;
    let peak_bytes = read_peak_memory(&server);
    assert!(peak_bytes < PUBLISHER_COUNT * BODY_BYTES * 3 / 4, "peak_bytes is {peak_bytes}");

    channel.purge_queue("jobs")?;
    for publisher in publishers {
        publisher.wait_for_confirms()?;
    }
    assert_eq!(channel.queue("jobs")?.ready, PUBLISHER_COUNT);
    Ok(())
}

#[test]
fn commit_waits_for_a_full_deduplication_index() -> Result<()> {
    let server = start_server();
    let connection = connect(&server)?;
    let publisher = connection.open_channel()?;
    publisher.declare_queue(QueueSpec::new("jobs").argument("x-message-deduplication", true))?;
    publisher.select_transactions()?;
    start_keyed_publishes(&publisher, "jobs", 0..BACKLOG_COUNT)?;
    publisher.commit()?;
    start_keyed_publishes(&publisher, "jobs", BACKLOG_COUNT..BACKLOG_COUNT + 1)?;
    let commit = std::thread::spawn(move || publisher.commit());

    let other = connect(&server)?;
    wait_until("the block", || other.admin().connections().unwrap().iter().any(|info| info.blocked));
    assert_other_queue_works(&server)?;
    other.open_channel()?.purge_queue("jobs")?;
    commit.join().unwrap()?;
    assert_eq!(drain_queue(&server, "jobs")?, [BACKLOG_COUNT]);
    Ok(())
}
