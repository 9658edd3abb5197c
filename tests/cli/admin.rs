//! Routing, virtual hosts, users, policies, definitions and monitoring commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Server, wait_until};

#[test]
fn bindings_route_until_they_are_deleted() {
    let server = Server::with_queue("billing");
    server.run_ok("exchange declare orders --type topic");
    server.run_ok("exchange declare paid --type headers --internal");
    server.run_ok("binding add -e orders --to-exchange paid -k order.*");
    server.run_ok("binding add -e paid -q billing --arg cents:=5");
    assert_eq!(
        server.run_json("exchange trace orders -k order.paid -H cents:=5"),
        json!([{ "name": "billing" }])
    );
    server.run_ok("publish -e orders -k order.paid -H cents:=5 hi");
    assert_eq!(server.run_json("binding list -q billing")[0]["routing_key"], "billing");
    server.run("exchange delete paid --if-unused").assert_failure(1, &["paid"]);
    server.run("binding delete -e paid -q billing").assert_failure(4, &["no binding"]);
    server.run_ok("binding delete -e paid -q billing --arg cents:=5");
    server.run("publish -e orders -k order.paid -H cents:=5 hi").assert_failure(4, &["order.paid"]);
    server.run_ok("exchange delete orders");
    server.run("exchange show orders").assert_failure(4, &["orders"]);
}

#[test]
fn virtual_hosts_are_isolated() {
    let server = Server::with_queue("jobs");
    server.run_ok("vhost add a/b?c");
    server.run_ok("queue declare mail --vhost a/b?c");
    server.run("publish -q jobs hi --vhost a/b?c").assert_failure(4, &["jobs"]);
    assert_eq!(server.run_json("queue list --all").as_array().unwrap().len(), 2);
    server.run_ok("vhost delete a/b?c");
    let vhosts = server.run_json("vhost list");
    assert_eq!(Vec::from_iter(vhosts.as_array().unwrap().iter().map(|vhost| &vhost["name"])), ["/"]);
}

#[test]
fn vhost_flag_works_without_access_to_the_default_vhost() {
    let server = Server::start();
    server.run_ok("vhost add shop");
    server.run_ok("queue declare orders --vhost shop");
    for revoke_command in ["user revoke guest", "vhost delete / --vhost shop"] {
        server.run_ok(revoke_command);
        assert_eq!(server.run_json("top -n 1 --vhost shop")["queues"][0]["name"], "orders");
    }
}

#[test]
fn user_has_exactly_the_granted_permissions() {
    let server = Server::with_queue("jobs");
    let run_as = |login: &str, line: &str| {
        server.run(&format!("{line} --url {}", server.url().replace("guest:guest", login)))
    };
    server.run_with_input("user add ann", "one\r\n").expect_success();
    server.run_with_input("user add ann", "other\n").assert_failure(1, &["exists"]);
    server.run_with_input("user add bob", "").assert_failure(2, &["empty"]);
    run_as("ann:one", "queue list").assert_failure(5, &[]);

    server.run_ok("user grant ann --read ^jobs$");
    server.run_ok("publish -q jobs hi");
    assert_eq!(run_as("ann:one", "consume jobs -n 1").expect_success(), "hi\n");
    run_as("ann:one", "publish -q jobs hi").assert_failure(5, &[]);
    run_as("ann:one", "user list").assert_failure(5, &[]);

    fs::write(server.dir().join("secret"), "\u{feff}two\r\n").unwrap();
    server.run_ok("user password ann --password-file secret");
    server.run_ok("user tags ann administrator");
    run_as("ann:one", "user list").assert_failure(5, &["login refused"]);
    assert_eq!(run_as("ann:two", "user permissions ann --json").json()[0]["write"], "");
    server.run_ok("user revoke ann");
    assert_eq!(server.run_json("user permissions ann"), json!([]));
    server.run_ok("user delete ann");
    server.run("user tags ann").assert_failure(4, &["ann"]);
}

#[test]
fn policy_applies_until_it_is_deleted() {
    let server = Server::with_queue("logs.web");
    server.run_ok(r#"policy set capped ^logs {"max-length":2} --apply-to queues"#);
    assert_eq!(server.run_json("policy list")[0]["definition"], json!({ "max-length": 2 }));
    server.run_with_input("publish -q logs.web", "a\nb\nc\n").expect_success();
    assert_eq!(server.run_ok("consume logs.web -n 2"), "b\nc\n");
    server.run_ok("policy delete capped");
    assert_eq!(server.run_json("queue show logs.web")["policy"], json!(null));
}

#[test]
fn definitions_transfer_everything_except_messages() {
    let source = Server::with_queue("jobs --max-length 9");
    let target = Server::start();
    source.run_ok("binding add -e amq.topic -q jobs -k a.#");
    source.run_with_input("user add ann", "swordfish").expect_success();
    source.run_ok("user grant ann");
    source.run_ok("definitions export all.json");
    let path = source.dir().join("all.json");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let exported = fs::read_to_string(path).unwrap();
    assert!(!exported.contains("swordfish"));

    target.run_with_input("definitions import -", &exported).expect_success();
    assert_eq!(target.run_ok("definitions export"), exported);
    target.run_ok(&format!(
        "publish -e amq.topic -k a.b hi --url {}",
        target.url().replace("guest:guest", "ann:swordfish")
    ));
}

#[test]
fn connection_with_an_unacked_message_can_be_found_and_closed() {
    let server = Server::with_queue("jobs");
    server.run_ok("publish -q jobs stuck");
    let mut consumer = server.open_channel().consume("jobs").unwrap();
    let _unacked = consumer.next().unwrap().unwrap();
    assert_eq!(server.run_json("top -n 1")["queues"][0]["unacked"], 1);
    let consumers = server.run_json("consumers jobs");
    let name = consumers[0]["connection"].as_str().unwrap();
    assert!(server.run_ok("connections").contains(name));
    crate::command_runner::run_command(server.build_command("connections --close").arg(name), b"")
        .expect_success();
    wait_until("the message to be requeued", || server.count_messages("jobs") == (1, 0));
}

#[test]
fn status_fails_while_publishers_are_blocked() {
    let server = Server::start_with(&["--disk-free-limit", "1000000 TiB"]);
    let status = server.run("status");
    status.assert_failure(1, &["blocked", "disk"]);
    assert!(String::from_utf8_lossy(&status.stdout).contains("disk alarm"));
}
