//! The HTTP requests that a member answers itself, and those that it forwards to the leader.

use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value as Json, json};

use crate::fixture::Cluster;
use crate::http_client::{Client, HttpConnection, Response, collect_field};
use crate::support::{Server, wait_for, wait_until};

fn create_metrics_client(server: &Server) -> Client {
    Client::anonymous(server.address("metrics"))
}

fn send_get(client: &Client, connection: &mut HttpConnection<TcpStream>, path: &str) -> Response {
    connection.write(client.format_request_head("GET", path));
    connection.read_response()
}

/// Returns the item of `list` whose `address` field is `address`.
fn find_by_address<'a>(list: &'a Json, address: &str) -> &'a Json {
    list.as_array().unwrap().iter().find(|item| item["address"] == address).unwrap()
}

#[test]
fn standalone_broker_is_ready_and_has_no_members() {
    let server = Server::start_with(&["--metrics-listen=127.0.0.1:0"]);
    let anonymous = Client::anonymous(server.address("http"));
    anonymous.get("/readyz").expect_status(200);
    create_metrics_client(&server).get("/readyz").expect_status(200);
    let client = anonymous.login("guest", "guest");
    let status = client.get("/api/cluster").expect_json();
    assert_eq!((&status["leader"], &status["members"]), (&json!(null), &json!([])));
    client.get("/api/health/checks/node-is-quorum-critical").expect_status(200);
}

#[test]
fn node_without_a_cluster_is_alive_but_not_ready() {
    let cluster = Cluster::start_unformed(1, &[]);
    let client = cluster.create_http_client(0);
    let metrics = create_metrics_client(&cluster.nodes[0]);
    client.get("/healthz").expect_status(200);
    for client in [&client, &metrics] {
        wait_until("the state", || client.get("/readyz").expect_status(503).text.contains("cluster init"));
    }
    client.get("/api/queues").assert_error(503, "cluster init");
    client.get("/api/cluster").assert_error(503, "cannot check a login");
    assert!(metrics.get("/metrics").text.contains("\nhutchmq_cluster_ready 0"));
}

#[test]
fn follower_decides_for_each_request_of_a_connection() {
    let cluster = Cluster::start();
    let [leader, follower, _] = cluster.wait_for_roles();
    let client = cluster.create_http_client(follower);
    let mut connection = client.connect();
    for _ in 0..2 {
        let status = send_get(&client, &mut connection, "/api/cluster").expect_json();
        assert_eq!(status["address"], cluster.addresses[follower]);
    }
    // The pipelined request must not get the leader's answer.
    let heads = ["/api/overview", "/api/cluster"].map(|path| client.format_request_head("GET", path));
    connection.write(heads.concat());
    let response = connection.read_response();
    assert_eq!(response.header("connection"), Some("close"));
    assert_eq!(response.expect_json()["node"], format!("hutchmq@{}", cluster.addresses[leader]));
    assert_eq!(connection.read_to_end(), "");

    let payload = "x".repeat(2_000_000);
    client.declare_queue("jobs", json!({}));
    client.publish("jobs", &payload, json!({}));
    let messages = client.post(
        "/api/queues/%2F/jobs/get",
        json!({"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}),
    );
    assert!(messages.expect_json()[0]["payload"] == payload);
    client.header("X-Forwarded-For", "192.0.2.1").get("/api/queues").assert_error(401, "localhost");
}

#[test]
fn connection_outlives_the_leadership_of_its_node() {
    let cluster = Cluster::start();
    let [leader, successor, _] = cluster.wait_for_roles();
    let client = cluster.create_http_client(leader);
    client.declare_queue("jobs", json!({}));
    let mut connection = client.connect();
    let get_queue_node = |connection: &mut _| {
        send_get(&client, connection, "/api/queues/%2F/jobs").expect_json()["node"].take()
    };
    assert_eq!(get_queue_node(&mut connection), format!("hutchmq@{}", cluster.addresses[leader]));
    cluster.nodes[successor].run_ok(&format!("cluster transfer-leader {}", cluster.addresses[successor]));
    cluster.wait_for_roles();
    assert_eq!(get_queue_node(&mut connection), format!("hutchmq@{}", cluster.addresses[successor]));
}

#[test]
fn forwarded_request_gets_503_when_the_leader_freezes() {
    let cluster = Cluster::start();
    let [leader, follower, _] = cluster.wait_for_roles();
    let client = cluster.create_http_client(follower);
    let mut connection = client.connect();
    // The interim response shows that the leader has the request. It waits for a body that never arrives.
    let client = client.header("Content-Length", "2").header("Expect", "100-continue");
    connection.write(client.format_request_head("PUT", "/api/queues/%2F/jobs"));
    assert_eq!(connection.read_head().status, 100);
    cluster.send_signal(leader, Signal::STOP);
    connection.read_response().assert_error(503, "leader changed");
}

#[test]
fn node_without_a_quorum_checks_logins_against_its_own_copy() {
    let mut cluster = Cluster::start();
    let [leader, survivor, other] = cluster.wait_for_roles();
    let client = cluster.create_http_client(survivor);
    let [monitor, manager, deleted] =
        [("monitor", "monitoring"), ("manager", "management"), ("deleted", "monitoring")]
            .map(|(name, tags)| client.add_user(name, tags));
    wait_until("the new user", || deleted.get("/api/cluster").status == 200);
    client.delete("/api/users/deleted").expect_status(204);
    wait_until("the deletion", || deleted.get("/api/cluster").status == 401);
    cluster.nodes[leader].kill();
    cluster.nodes[other].kill();

    let status = wait_for("the loss of the leader", || {
        Some(monitor.get("/api/cluster").expect_json()).filter(|status| status["leader"].is_null())
    });
    assert_eq!(collect_field(&status["members"], "voter"), json!([true, true, true]));
    assert!(find_by_address(&status["members"], &cluster.addresses[leader])["id"].is_u64());
    manager.get("/api/cluster").assert_error(401, "monitoring");
    client.login("monitor", "wrong").get("/api/cluster").assert_error(401, "wrong");
    client.header("X-Forwarded-For", "192.0.2.1").get("/api/cluster").assert_error(401, "localhost");
    client.header("Sec-Fetch-Site", "cross-site").get("/api/cluster").assert_error(403, "other sites");
    Client::anonymous(cluster.nodes[survivor].address("http")).get("/api/cluster").expect_status(401);
    client.delete("/api/cluster").expect_status(405);

    assert!(client.get("/readyz").expect_status(503).text.contains("majority"));
    client.get("/healthz").expect_status(200);
    manager.get("/api/health/checks/is-in-service").assert_error(503, "majority");
    manager.get("/api/healthchecks/node").assert_error(503, "majority");
    let leaders_path = "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts";
    manager.get(leaders_path).assert_error(503, "no leader");
    wait_until("the size check to fail", || {
        manager.get("/api/health/checks/reached-target-cluster-size").json()["online"] == 1
    });
    manager.get("/api/health/checks/local-alarms").expect_status(200);
    assert!(monitor.get("/metrics").text.contains("\nhutchmq_cluster_has_leader 0"));
    client.get("/api/queues").assert_error(503, "majority");
}

#[test]
fn reports_show_a_stopped_member_and_its_lag() {
    let mut cluster = Cluster::start();
    let [leader, follower, stopped] = cluster.wait_for_roles();
    let client = cluster.create_http_client(follower);
    let critical_path = "/api/health/checks/node-is-quorum-critical";
    wait_until("a redundant quorum", || client.get(critical_path).status == 200);
    let port = cluster.nodes[follower].address("amqp").port();
    client.get(&format!("/api/health/checks/port-listener/{port}")).expect_status(200);

    cluster.nodes[stopped].kill();
    client.declare_queue("jobs", json!({}));
    let address = cluster.addresses[stopped].clone();
    let nodes = wait_for("the lag", || {
        let nodes = client.get("/api/nodes").expect_json();
        let node = find_by_address(&nodes, &address);
        let has_follower = find_by_address(&nodes, &cluster.addresses[follower])["os_pid"].is_string();
        (has_follower && node["running"] == false && node["lag"].as_u64() > Some(0)).then_some(nodes)
    });
    let leader_node = find_by_address(&nodes, &cluster.addresses[leader]);
    assert_eq!(leader_node["leader"], true);
    for index in [leader, follower] {
        let node = find_by_address(&nodes, &cluster.addresses[index]);
        assert_eq!(node["os_pid"], cluster.nodes[index].pid().to_string());
        assert!(node["disk_free"].as_u64() > Some(0));
    }
    assert_eq!(client.get(&format!("/api/nodes/hutchmq@{address}")).expect_json()["voter"], true);
    client.get("/api/nodes/hutchmq@other").assert_error(404, &address);
    wait_until("a critical quorum", || client.get(critical_path).status == 503);
    client.get("/api/health/checks/reached-target-cluster-size").expect_status(200);
    client.get(&format!("/api/healthchecks/node/hutchmq@{address}")).assert_error(503, "not reachable");
    client.declare_queue("orders", json!({"x-queue-type": "quorum"}));
    let queue = client.get("/api/queues/%2F/orders").expect_json();
    assert_eq!(["members", "online"].map(|field| queue[field].as_array().unwrap().len()), [3, 2]);
    let replicas = client.get("/api/queues/quorum/%2F/orders/status?sort=Raft%20State").expect_json();
    assert_eq!(collect_field(&replicas, "Raft State"), json!(["follower", "leader", "noproc"]));

    let [leader_page, follower_page] =
        [leader, follower].map(|index| create_metrics_client(&cluster.nodes[index]).get("/metrics").text);
    let lag_series = format!("hutchmq_cluster_member_lag_entries{{member=\"{address}\"");
    assert!(leader_page.lines().any(|line| line.starts_with(&lag_series) && !line.ends_with(" 0")));
    assert!(leader_page.contains("\nhutchmq_cluster_is_leader 1") && leader_page.contains("queue=\"jobs\""));
    assert!(
        follower_page.contains("\nhutchmq_cluster_is_leader 0") && !follower_page.contains("queue=\"jobs\"")
    );
    assert!(follower_page.contains("\nrabbitmq_unreachable_cluster_peers_count 1"));

    cluster.nodes[stopped].restart();
    cluster.wait_until_ready(stopped);
    wait_until("a redundant quorum", || client.get(critical_path).status == 200);
}

#[test]
fn alarm_of_a_follower_is_local_to_it_and_cluster_wide() {
    let mut cluster = Cluster::start();
    let [_, healthy, low] = cluster.wait_for_roles();
    cluster.nodes[low].restart_with(&["--disk-free-limit=1000TB"]);
    let [healthy_client, low_client] = [healthy, low].map(|index| cluster.create_http_client(index));
    let expected = json!([{"node": format!("hutchmq@{}", cluster.addresses[low]), "resource": "disk"}]);
    wait_until("the alarm", || healthy_client.get("/api/health/checks/alarms").json()["alarms"] == expected);
    assert_eq!(
        low_client.get("/api/health/checks/local-alarms").expect_status(503).json()["alarms"],
        expected
    );
    healthy_client.get("/api/health/checks/local-alarms").expect_status(200);
}
