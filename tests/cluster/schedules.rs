//! Schedules across failovers.

use hutchmq::{Channel, Message, PeekSpec, ScheduleSpec};

use crate::fixture::Cluster;
use crate::support::wait_until;

fn wait_for_ticks(channel: &Channel) {
    let previous_count = channel.queue("jobs").unwrap().ready;
    wait_until("two ticks", || channel.queue("jobs").unwrap().ready >= previous_count + 2);
}

#[test]
fn new_leader_continues_a_schedule_without_repeating_a_tick() {
    let mut cluster = Cluster::start();
    let [mut leader, ..] = cluster.wait_for_roles();
    cluster.nodes[leader].run_ok("queue declare jobs");
    let spec = ScheduleSpec::new("ping", "* * * * * *", Message::new("")).queue("jobs");
    cluster.nodes[leader].open_channel().set_schedule(spec).unwrap();
    for _ in 0..2 {
        wait_for_ticks(&cluster.nodes[leader].open_channel());
        cluster.nodes[leader].restart();
        [leader, ..] = cluster.wait_for_roles();
    }
    let channel = cluster.nodes[leader].open_channel();
    wait_for_ticks(&channel);
    let messages = channel.peek("jobs", PeekSpec::default()).unwrap().messages;
    let ticks = Vec::from_iter(messages.iter().map(|peeked| peeked.message.properties.timestamp.unwrap()));
    assert!(ticks.is_sorted_by(|earlier, later| earlier < later), "{ticks:?}");
}
