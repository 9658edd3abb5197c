//! Streams across a failover.

use std::ops::Range;

use hutchmq::{Channel, Connection, ConsumeSpec, Consumer, Message, QueueSpec, Result, StreamOffset};

use crate::fixture::Cluster;
use crate::support::{WAIT_TIMEOUT, wait_until};

fn format_body(offset: u64) -> String {
    format!("{offset:-<1024}")
}

/// Publishes transient messages, which a stream must replicate too.
fn append_messages(channel: &Channel, offsets: Range<u64>) -> Result<()> {
    let publish = |offset| channel.start_publish("", "events", Message::new(format_body(offset)).transient());
    offsets.map(publish).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|receipt| receipt.wait())
}

/// Asserts that the next deliveries are those at `offsets`, and acks them.
#[track_caller]
fn assert_receives(consumer: &mut Consumer, offsets: Range<u64>) -> Result<()> {
    for expected in offsets {
        let delivery = consumer.next_timeout(WAIT_TIMEOUT)?.expect("a delivery");
        let offset = delivery.header("x-stream-offset").and_then(|value| value.as_i64());
        assert_eq!((offset, delivery.body()), (Some(expected as i64), format_body(expected).as_bytes()));
        delivery.ack()?;
    }
    Ok(())
}

#[test]
fn new_leader_has_the_offsets_the_retention_and_the_stored_offset() -> Result<()> {
    // The small journal makes the followers checkpoint some of the messages.
    let mut cluster = Cluster::start_with(&["--journal-size=256KiB"]);
    let [leader, first_follower, second_follower] = cluster.wait_for_roles();
    let channel = Connection::open(&cluster.url())?.open_channel()?;
    channel
        .declare_queue(QueueSpec::stream("events").max_length_bytes(700_000).max_segment_bytes(100_000))?;
    append_messages(&channel, 0..1000)?;
    let get_first_offset = |channel: &Channel| channel.queue("events").unwrap().stream.unwrap().first_offset;
    wait_until("retention", || get_first_offset(&channel) > 0);
    let spec = ConsumeSpec::new("events").prefetch(50);
    let named_spec = spec.clone().consumer_name("reader").offset(StreamOffset::Offset(800));
    let mut consumer = channel.consume(named_spec.clone())?;
    assert_receives(&mut consumer, 800..900)?;
    let old_first_offset = get_first_offset(&channel);
    channel.close()?;

    cluster.nodes[leader].kill();
    let leader = cluster.wait_for_leader(&[first_follower, second_follower]);
    let channel = Connection::open(&cluster.nodes[leader].url())?.open_channel()?;
    let first_offset = get_first_offset(&channel);
    assert!((old_first_offset..600).contains(&first_offset), "{old_first_offset}, then {first_offset}");
    append_messages(&channel, 1000..1300)?;
    assert_receives(&mut channel.consume(named_spec)?, 900..1300)?;
    // As a follower, this node wrote segments of the store's size. Retention must not remove one entirely.
    wait_until("retention on the new leader", || get_first_offset(&channel) > first_offset);
    assert_receives(&mut channel.consume(spec.offset(StreamOffset::Offset(900)))?, 900..1300)
}
