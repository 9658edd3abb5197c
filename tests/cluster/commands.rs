//! `hutchmq cluster`.

use std::fs;

use serde_json::json;

use crate::fixture::Cluster;
use crate::http_client::collect_field;
use crate::support::{Server, wait_until};

#[test]
fn standalone_broker_has_no_cluster_to_change() {
    let server = Server::start();
    assert_eq!(server.run_ok("cluster status"), "this broker is standalone\n");
    assert_eq!(server.run_json("cluster status")["members"], json!([]));
    assert!(!server.run_ok("status").contains("cluster"));
    for line in ["cluster transfer-leader", "cluster remove 127.0.0.1:1"] {
        server.run(line).assert_failure(1, &["not a member of a cluster"]);
    }
}

#[test]
fn init_reports_why_it_fails() {
    let mut cluster = Cluster::start_unformed(3, &[]);
    cluster.nodes[2].kill();
    cluster.run_direct("init", 0).assert_failure(1, &["no cluster was formed", &cluster.addresses[2]]);
    cluster.run_direct("init", 2).assert_failure(3, &["cannot connect"]);
    cluster.nodes[2].restart();
    let status = cluster.run_direct("init --json --wait 60s", 0).json();
    assert_eq!(collect_field(&status["members"], "voter"), json!([true, true, true]));
    cluster.run_direct("init", 1).assert_failure(1, &["already a member"]);

    fs::write(cluster.secret_file(), "another secret of 16 bytes or more").unwrap();
    cluster.run_direct("init", 0).assert_failure(5, &["different cluster secret", &cluster.addresses[0]]);
}

#[test]
fn status_shows_the_members_and_needs_no_quorum_on_the_cluster_port() {
    let mut cluster = Cluster::start();
    let [leader, follower, other] = cluster.wait_for_roles();
    let node = &cluster.nodes[follower];
    let text = node.run_ok("cluster status");
    for (index, role) in [(leader, "leader"), (follower, "voter"), (other, "voter")] {
        let expected = [cluster.addresses[index].as_str(), role];
        assert!(text.lines().any(|line| line.split_whitespace().take(2).eq(expected)), "{text}");
    }
    let summary = format!("leader {}, 3 of 3 voters reachable", cluster.addresses[leader]);
    wait_until("the summary", || node.run_ok("status").contains(&summary));
    assert_eq!(node.run_json("status")["cluster"]["leader"], cluster.addresses[leader]);

    cluster.nodes[leader].kill();
    cluster.nodes[other].kill();
    wait_until("the loss of the leader", || {
        cluster.run_direct("status --json", follower).json()["leader"].is_null()
    });
    assert!(cluster.run_direct("status", follower).expect_success().contains("waiting for a majority"));
}

#[test]
fn transfer_returns_once_the_new_leader_serves() {
    let cluster = Cluster::start();
    for target in [1, 2, 2, 0] {
        let address = &cluster.addresses[target];
        let output = cluster.nodes[0].run_ok(&format!("cluster transfer-leader {address}"));
        assert_eq!(output, format!("{address} is the leader\n"));
        assert_eq!(cluster.get_status(target)["state"], "leading");
        cluster.wait_for_roles();
    }
    assert_ne!(cluster.nodes[1].run_json("cluster transfer-leader")["leader"], cluster.addresses[0]);
    cluster.nodes[1]
        .run("cluster transfer-leader \x1b[2J:1")
        .assert_failure(1, &["no member at", "\\u{1b}[2J"]);
}

#[test]
fn changes_need_an_administrator() {
    let cluster = Cluster::start();
    let node = &cluster.nodes[1];
    let client = cluster.create_http_client(1);
    for name in ["monitoring", "management"] {
        client.add_user(name, name);
        client
            .put(&format!("/api/permissions/%2F/{name}"), json!({"configure": "", "write": "", "read": ""}))
            .expect_status(201);
    }
    let run_as = |name: &str, line: &str| {
        node.run(&format!("--url hutch://{name}:secret@{}/ {line}", node.address("native")))
    };
    run_as("monitoring", "cluster status").expect_success();
    run_as("monitoring", "cluster transfer-leader").assert_failure(5, &["administrator"]);
    run_as("monitoring", &format!("cluster remove {}", cluster.addresses[2]))
        .assert_failure(5, &["administrator"]);
    run_as("management", "cluster status").assert_failure(5, &["monitoring"]);
    assert!(!run_as("management", "status").expect_success().contains("cluster"));
}

#[test]
fn leader_is_removed_through_its_own_port() {
    let cluster = Cluster::start();
    let [leader, follower, other] = cluster.wait_for_roles();
    let address = &cluster.addresses[leader];
    assert_eq!(
        cluster.nodes[leader].run_json(&format!("cluster remove {address}")),
        json!({"removed": address})
    );
    let successor = cluster.wait_for_leader(&[follower, other]);
    assert_eq!(cluster.get_status(successor)["members"].as_array().unwrap().len(), 2);
    cluster.nodes[follower].run(&format!("cluster remove {address}")).assert_failure(1, &["no member at"]);
    wait_until("the removal", || cluster.create_http_client(leader).get("/readyz").text.contains("removed"));
    cluster.nodes[leader]
        .run("status --timeout 5s")
        .assert_failure(3, &[address, "is removed from its cluster"]);
}

#[test]
fn recover_makes_a_stopped_member_standalone() {
    let mut cluster = Cluster::start();
    let [leader, ..] = cluster.wait_for_roles();
    let node = &mut cluster.nodes[leader];
    node.run_ok("queue declare jobs");
    node.run_ok("publish --queue jobs hello");
    assert_eq!(node.run("cluster recover").code, Some(1), "the directory is locked");
    node.kill();
    assert!(node.run_ok("cluster recover").contains("standalone"));
    node.run("cluster recover").assert_failure(1, &["not a cluster member's"]);
    let standalone = Server::start_with(&["--data-dir", node.data_dir().to_str().unwrap()]);
    assert_eq!(standalone.run_ok("consume jobs --count 1"), "hello\n");
}
