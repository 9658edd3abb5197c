//! Changing the cluster's secret with SIGHUP.

use std::fs;

use hutchmq::{Message, QueueSpec};

use crate::fixture::Cluster;

const OLD_SECRET: &str = "a secret of at least 16 bytes";
const NEW_SECRET: &str = "another secret of 16 bytes or more";

#[test]
fn secret_is_changed_without_closing_a_connection() -> hutchmq::Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let config_file = directory.path().join("hutchmq.toml");
    let accepted_file = directory.path().join("accepted");
    fs::write(&config_file, "").unwrap();
    let cluster = Cluster::start_with(&["--config", config_file.to_str().unwrap()]);
    let [_, follower, _] = cluster.wait_for_roles();
    let channel = cluster.nodes[follower].open_channel();
    channel.declare_queue(QueueSpec::new("jobs"))?;

    fs::write(cluster.secret_file(), "short").unwrap();
    let line = cluster.nodes[follower].reload("the previous cluster secrets stay in use");
    assert!(line.contains("needs at least 16"), "{line}");

    let accepting = format!("cluster_accepted_secret_file = {accepted_file:?}");
    for (secret, accepted_secret, config) in
        [(OLD_SECRET, NEW_SECRET, &*accepting), (NEW_SECRET, OLD_SECRET, &accepting), (NEW_SECRET, "", "")]
    {
        fs::write(cluster.secret_file(), secret).unwrap();
        fs::write(&accepted_file, accepted_secret).unwrap();
        fs::write(&config_file, config).unwrap();
        for node in &cluster.nodes {
            node.reload("reloaded the cluster's secrets");
            // The follower opens a new connection to the leader for it.
            cluster.nodes[follower].run_ok("queue list");
        }
        channel.publish("", "jobs", Message::new("a"))?;
    }
    assert_eq!(channel.queue("jobs")?.ready, 3);
    cluster.run_direct("status", follower).expect_success();
    fs::write(cluster.secret_file(), OLD_SECRET).unwrap();
    cluster.run_direct("status", follower).assert_failure(5, &["different cluster secret"]);
    Ok(())
}
