//! Loads that multiply a few messages by many queues or connections.

use std::time::Duration;

use hutchmq::{Channel, Message, QueueSpec, Result};

use crate::amqp::*;
use crate::fixture::{KIB, MIB, build_body, connect, read_peak_memory, read_process_status};
use crate::support::{Server, wait_until};

pub const MEMORY_LIMIT: u64 = 128 * MIB;

pub fn start_server() -> Server {
    Server::start_with(&[&format!("--memory-limit={MEMORY_LIMIT}")])
}

#[track_caller]
pub fn assert_within_limit(server: &Server) {
    let peak = read_peak_memory(server);
    println!("peak memory: {} MiB", peak / MIB);
    assert!(peak < MEMORY_LIMIT, "peak memory was {} MiB", peak / MIB);
}

/// Declares `count` transient queues that are bound to `amq.fanout`, and returns their names.
fn declare_fanout(channel: &Channel, count: usize) -> Result<Vec<String>> {
    let queues: Vec<_> = (0..count).map(|number| number.to_string()).collect();
    for queue in &queues {
        channel.declare_queue(QueueSpec::new(queue).transient())?;
        channel.bind_queue(queue, "amq.fanout", "")?;
    }
    Ok(queues)
}

#[test]
fn large_message_to_consumers_that_do_not_read_is_held_once() -> Result<()> {
    let server = start_server();
    let channel = connect(&server)?.open_channel()?;
    let queues = declare_fanout(&channel, 24)?;
    let mut consumers: Vec<_> = queues.iter().map(|_| Client::open(&server)).collect();
    for (consumer, queue) in consumers.iter_mut().zip(&queues) {
        consumer.consume(queue, true);
    }
    let body = build_body(1, 8 * MIB);
    channel.publish("amq.fanout", "", Message::new(body.clone()).transient())?;
    for consumer in &mut consumers {
        assert!(consumer.read_delivery().1 == body);
    }
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn queues_share_the_messages_of_a_commit() -> Result<()> {
    let server = start_server();
    let channel = connect(&server)?.open_channel()?;
    let queues = declare_fanout(&channel, 200)?;
    channel.select_transactions()?;
    for number in 0..250 {
        channel.publish("amq.fanout", "", Message::new(build_body(number, 4 * KIB - 200)).transient())?;
    }
    channel.commit()?;
    assert_eq!(channel.queue(&queues[199])?.ready, 250);
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn transaction_of_too_many_tiny_messages_or_copies_is_refused_within_the_memory_limit() -> Result<()> {
    let server = start_server();
    let channel = connect(&server)?.open_channel()?;
    let queues = declare_fanout(&channel, 200)?;
    channel.select_transactions()?;
    let commit_messages = |exchange, count| {
        for _ in 0..count {
            channel.start_publish(exchange, "0", Message::new("").transient())?;
        }
        channel.commit()
    };
    for (exchange, count) in [("amq.fanout", 15_000), ("", 140_000)] {
        let error = commit_messages(exchange, count).unwrap_err();
        assert!(matches!(error, hutchmq::Error::OverLimit(_)), "{error}");
    }
    commit_messages("amq.fanout", 2000)?;
    assert_eq!(channel.queue(&queues[0])?.ready, 2000);
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn dispatchers_read_few_large_messages_at_once() -> Result<()> {
    let server = start_server();
    let channel = connect(&server)?.open_channel()?;
    let queues = declare_fanout(&channel, 60)?;
    for queue in &queues {
        channel.publish("", queue, Message::new(build_body(1, 4 * MIB)).transient())?;
    }
    let mut consumer = Client::open(&server);
    let encode_consume = |queue: &String| {
        encode_method(method!(Basic basic::Consume { queue: queue.as_str().into(), nowait: true }))
    };
    consumer.write(&queues.iter().flat_map(encode_consume).collect::<Vec<_>>());
    for _ in &queues {
        assert_eq!(consumer.read_delivery().1.len() as u64, 4 * MIB);
    }
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn idle_queues_drop_requeued_messages_that_they_read_ahead() -> Result<()> {
    let server = start_server();
    let channel = connect(&server)?.open_channel()?;
    let queues = declare_fanout(&channel, 50)?;
    for queue in &queues {
        for body_bytes in [KIB, 4 * MIB] {
            channel.publish("", queue, Message::new(build_body(1, body_bytes)).transient())?;
        }
    }
    let mut client = Client::open(&server);
    for queue in &queues {
        client.get(queue, false);
        client.get(queue, false);
    }
    client.send(method!(Basic basic::Nack { delivery_tag: 0, multiple: true, requeue: true }));
    // Each get reads its queue's large message too.
    for queue in &queues {
        assert_eq!(client.get(queue, true).1.len() as u64, KIB);
    }
    for queue in &queues {
        assert_eq!(client.get(queue, true).1.len() as u64, 4 * MIB);
    }
    assert_within_limit(&server);
    Ok(())
}

#[test]
fn idle_channels_keep_no_buffers_from_their_publishes() -> Result<()> {
    const CHANNEL_COUNT: u16 = 200;
    let server = start_server();
    let mut client = Client::open(&server);
    let mut measure_memory_after_bursts = |channels: std::ops::Range<u16>| {
        for channel in channels {
            let header = encode_header_frame(channel, 0, BasicProperties::default());
            let message = [encode_publish_frame(channel, "missing"), header].concat();
            client.open_channel(channel);
            client.write(&message.repeat(2000));
        }
        client.declare_queue("barrier");
        read_process_status(&server, "RssAnon")
    };
    let initial_bytes = measure_memory_after_bursts(2..20);
    let final_bytes = measure_memory_after_bursts(20..20 + CHANNEL_COUNT);
    let channel_bytes = final_bytes.saturating_sub(initial_bytes) / u64::from(CHANNEL_COUNT);
    assert!(channel_bytes < 16 * KIB, "each channel keeps {channel_bytes} bytes");
    Ok(())
}

#[test]
fn medium_messages_of_many_connections_stay_unread_while_input_memory_is_exhausted() -> Result<()> {
    const CONNECTION_COUNT: usize = 400;
    let server =
        Server::start_with(&[&format!("--memory-limit={MEMORY_LIMIT}"), "--disk-free-limit=1000TiB"]);
    let message = encode_message("jobs", &build_body(1, 120 * KIB));
    let mut clients = Vec::new();
    for _ in 0..CONNECTION_COUNT {
        clients.push(Client::with_queue(&server, "jobs"));
        clients.last_mut().unwrap().write(&message);
    }
    // A connection is reported as blocked once its publish has been read.
    let admin = connect(&server)?.admin();
    let read_count = admin.connections()?.iter().filter(|info| info.blocked).count();
    assert!((1..CONNECTION_COUNT / 2).contains(&read_count), "read_count is {read_count}");
    Ok(())
}

#[test]
fn commit_of_publishes_waits_during_a_memory_alarm() -> Result<()> {
    let server = Server::start_with(&["--memory-limit=1MiB"]);
    let connection = connect(&server)?;
    let channel = connection.open_channel()?;
    channel.declare_queue(QueueSpec::new("delayed"))?;
    let mut client = Client::with_queue(&server, "jobs");
    client.send(method!(Tx tx::Select));
    receive!(client, Tx tx::SelectOk);
    client.publish("jobs", b"job");
    client.declare_queue("jobs");

    // The schedule of delayed messages cannot be spilled, so enough of them raise the alarm.
    let publisher = connect(&server)?.open_channel()?;
    publisher.select_transactions()?;
    for _ in 0..30_000 {
        publisher.start_publish("", "delayed", Message::new("").delay(Duration::from_secs(3600)))?;
    }
    publisher.commit()?;

    client.send(method!(Tx tx::Commit));
    let admin = connection.admin();
    wait_until("the commit to be blocked", || admin.connections().unwrap().iter().any(|info| info.blocked));
    assert_eq!(channel.queue("jobs")?.ready, 0);
    channel.purge_queue("delayed")?;
    receive!(client, Connection connection::Blocked);
    receive!(client, Connection connection::Unblocked);
    receive!(client, Tx tx::CommitOk);
    assert_eq!(channel.queue("jobs")?.ready, 1);
    Ok(())
}
