//! Shovels across failovers.

use hutchmq::Message;

use crate::fixture::Cluster;
use crate::support::{Server, wait_until};

#[test]
fn only_the_current_leader_runs_a_shovel() {
    let source = Server::with_queue("inbox");
    let source_channel = source.open_channel();
    let mut cluster = Cluster::start();
    let [mut leader, ..] = cluster.wait_for_roles();
    let ends = format!("--src-uri {} --src-queue inbox --dest-queue outbox", source.amqp_url());
    cluster.nodes[leader].run_ok(&format!("shovel set mover {ends} --reconnect-delay 1"));
    for count in 1..=3 {
        source_channel.publish("", "inbox", Message::new("job")).unwrap();
        let channel = cluster.nodes[leader].open_channel();
        wait_until("the message to move through one consumer", || {
            let inbox = source_channel.queue("inbox").unwrap();
            (inbox.ready, inbox.unacked, inbox.consumers) == (0, 0, 1)
        });
        assert_eq!(channel.queue("outbox").unwrap().ready, count);
        let previous_leader = leader;
        match count {
            1 => cluster.nodes[leader].restart(),
            2 => {
                cluster.nodes[leader].run_ok("cluster transfer-leader");
                wait_until("another leader", || cluster.wait_for_roles()[0] != previous_leader);
            }
            _ => break,
        }
        [leader, ..] = cluster.wait_for_roles();
    }
}
