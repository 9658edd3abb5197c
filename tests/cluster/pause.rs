//! A paused queue across a failover.

use hutchmq::{Connection, Message, QueueSpec, Result};

use crate::fixture::Cluster;

#[test]
fn queue_stays_paused_after_the_leader_is_killed() -> Result<()> {
    let mut cluster = Cluster::start();
    let [leader, follower, other_follower] = cluster.wait_for_roles();
    let channel = Connection::open(&cluster.nodes[follower].url())?.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    channel.publish("", "jobs", Message::new("resize"))?;
    channel.pause_queue("jobs")?;

    cluster.nodes[leader].kill();
    let new_leader = cluster.wait_for_leader(&[follower, other_follower]);
    let channel = Connection::open(&cluster.nodes[new_leader].url())?.open_channel()?;
    assert!(channel.queue("jobs")?.paused && channel.get("jobs")?.is_none());
    channel.resume_queue("jobs")?;
    assert!(channel.get("jobs")?.is_some());
    Ok(())
}
