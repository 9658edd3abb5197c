//! Restrictions across failovers.

use crate::fixture::Cluster;

#[test]
fn new_leader_has_the_restrictions() {
    let mut cluster = Cluster::start();
    let [leader, ..] = cluster.wait_for_roles();
    for command in [
        "vhost protect /",
        "vhost set-limit / max-queues 0",
        "user set-limit guest max-channels 5",
        "user set-topic-permission guest amq.topic --write ^order --read .*",
        r#"operator-policy set cap .* {"max-length":2}"#,
    ] {
        cluster.nodes[leader].run_ok(command);
    }
    let exported = cluster.nodes[leader].run_ok("definitions export");
    cluster.nodes[leader].restart();
    let [leader, ..] = cluster.wait_for_roles();
    assert_eq!(cluster.nodes[leader].run_ok("definitions export"), exported);
    cluster.nodes[leader].run("queue declare jobs").assert_failure(1, &["queue limit"]);
}
