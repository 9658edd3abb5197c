//! Error texts across a failover.

use hutchmq::{Connection, ConsumeSpec, Message, QueueSpec, Result};

use crate::fixture::Cluster;

const COUNT: u32 = 200;

fn format_error(body: &[u8]) -> String {
    format!("{:-<4096}", body.escape_ascii().to_string())
}

#[test]
fn new_leader_has_the_error_texts() -> Result<()> {
    // The small journal makes the followers checkpoint some of the texts.
    let mut cluster = Cluster::start_with(&["--journal-size=256KiB"]);
    let [leader, first_follower, second_follower] = cluster.wait_for_roles();
    let channel = Connection::open(&cluster.url())?.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    for number in 0..COUNT {
        channel.start_publish("", "jobs", Message::new(number.to_string()))?;
    }
    let spec = ConsumeSpec::new("jobs").prefetch(COUNT);
    for delivery in channel.consume(spec.clone())?.take(COUNT as usize).collect::<Result<Vec<_>>>()? {
        let error = format_error(delivery.body());
        delivery.requeue_with_error(&error)?;
    }
    channel.close()?;

    cluster.nodes[leader].kill();
    let leader = cluster.wait_for_leader(&[first_follower, second_follower]);
    let channel = Connection::open(&cluster.nodes[leader].url())?.open_channel()?;
    for delivery in channel.consume(spec)?.take(COUNT as usize) {
        let delivery = delivery?;
        assert_eq!(
            (delivery.last_error(), delivery.delivery_count()),
            (Some(format_error(delivery.body())), 1)
        );
        delivery.ack()?;
    }
    Ok(())
}
