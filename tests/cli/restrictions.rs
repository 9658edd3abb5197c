//! The commands for topic permissions, limits, operator policies and deletion protection.

use serde_json::json;

use crate::support::Server;

#[test]
fn topic_permission_is_set_listed_and_cleared() {
    let server = Server::with_queue("jobs");
    server.run_ok("binding add --exchange amq.topic --queue jobs --key #");
    server.run_ok("user set-topic-permission guest amq.topic --write ^order --read .*");
    assert_eq!(server.run_json("user topic-permissions guest")[0]["write"], "^order");
    server.run_ok("publish --exchange amq.topic --key order.paid allowed");
    let denied = "publish --exchange amq.topic --key invoice.void denied";
    server.run(denied).assert_failure(5, &["topic 'invoice.void'"]);
    server.run_ok("user clear-topic-permissions guest");
    server.run_ok(denied);
}

#[test]
fn limits_are_set_listed_and_cleared() {
    let server = Server::with_queue("jobs");
    server.run_ok("vhost set-limit / max-queues 1");
    server.run_ok("user set-limit guest max-channels -1");
    server.run("user set-limit guest max-queues 1").assert_failure(2, &["max-channels"]);
    assert_eq!(server.run_json("vhost limits"), json!([{"name": "/", "limit": "max-queues", "value": 1}]));
    assert_eq!(server.run_json("user limits guest")[0]["value"], -1);
    server.run("queue declare second").assert_failure(1, &["queue limit"]);
    server.run_ok("vhost clear-limit / max-queues");
    server.run_ok("queue declare second");
}

#[test]
fn operator_policy_and_deletion_protection_survive_a_repair() {
    let mut server = Server::start();
    server.run_ok("vhost add shop");
    server.run_ok("vhost protect shop");
    server.run_ok(r#"operator-policy set cap .* {"max-length":2} --vhost shop"#);
    server.run_ok("user set-limit guest max-channels 5");
    let exported = server.run_ok("definitions export");
    server.stop();
    server.run_ok(&format!("check --repair --data-dir {}", server.data_dir().display()));
    server.restart();
    assert_eq!(server.run_ok("definitions export"), exported);

    assert_eq!(server.run_json("operator-policy list --vhost shop")[0]["name"], "cap");
    server.run_ok("operator-policy delete cap --vhost shop");
    server.run("vhost delete shop").assert_failure(1, &["protected from deletion"]);
    server.run_ok("vhost unprotect shop");
    server.run_ok("vhost delete shop");
}
