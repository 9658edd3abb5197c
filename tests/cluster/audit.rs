//! The audit lines of a cluster.

use crate::fixture::Cluster;

#[test]
fn leader_logs_the_address_of_a_proxied_client() {
    let cluster = Cluster::start();
    let [leader, follower, other] = cluster.wait_for_roles();
    let client = cluster.create_http_client(follower);
    let mut connection = client.connect();
    let peer = connection.0.get_ref().local_addr().unwrap();
    connection.write(client.format_request_head("PUT", "/api/vhosts/shop"));
    connection.read_response().expect_status(201);
    let expected = format!(r#"create_vhost user="guest" peer="{peer}" protocol="http" vhost="shop""#);
    let logged_by = |index: usize| cluster.nodes[index].list_audit_lines().contains(&expected);
    assert_eq!([leader, follower, other].map(logged_by), [true, false, false]);

    for (command, action, index) in
        [("remove", "remove_member", other), ("transfer-leader", "transfer_leadership", follower)]
    {
        let address = &cluster.addresses[index];
        cluster.nodes[leader].run_ok(&format!("cluster {command} {address}"));
        let line = cluster.nodes[leader].list_audit_lines().pop().unwrap();
        assert!(line.starts_with(action) && line.ends_with(&format!("member={address:?}")), "{line}");
    }
}
