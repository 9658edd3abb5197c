//! The audit lines of requests in the native protocol.

use std::fs;

use hutchmq::{ConnectOptions, Message, QueueSpec};
use serde_json::json;

use crate::support::{Server, wait_until};

/// Returns the audit lines of `guest`'s requests, without their user, peer and protocol.
fn list_actions(server: &Server) -> Vec<String> {
    let strip_origin = |line: &String| {
        let (action, rest) = line.split_once(r#" user="guest" peer="127.0.0.1:"#)?;
        Some(format!("{action}{}", rest.split_once(r#"" protocol="native""#)?.1))
    };
    server.list_audit_lines().iter().filter_map(strip_origin).collect()
}

/// Runs each command of `script`, and asserts that it logs exactly the actions that follow it after ` => `.
#[track_caller]
fn assert_script(server: &Server, script: &str) {
    for line in script.trim().lines() {
        let mut parts = line.trim().split(" => ");
        let command = parts.next().unwrap();
        let previous_count = list_actions(server).len();
        server.run_with_input(command, "swordfish\n").expect_success();
        assert_eq!(list_actions(server)[previous_count..], Vec::from_iter(parts), "{command}");
    }
    let log = server.read_log();
    assert!(!log.contains("swordfish") && !log.contains("$argon2"), "{log}");
}

#[test]
fn each_change_to_a_queue_or_its_routing_logs_one_line() {
    assert_script(
        &Server::start(),
        r#"
        queue declare jobs
        exchange declare orders --type topic
        binding add -e orders -q jobs -k paid
        binding add -e orders -q jobs -k void
        binding add -e amq.topic -q jobs -k paid
        publish -q jobs --id first a
        publish -q jobs b
        publish -q jobs c
        queue peek jobs
        queue delete-message jobs first => delete_messages vhost="/" queue="jobs" messages=1
        queue purge jobs => purge_queue vhost="/" queue="jobs" messages=2
        queue update jobs --max-length 5 => update_queue vhost="/" queue="jobs" arguments="x-max-length=5"
        queue pause jobs => pause_queue vhost="/" queue="jobs"
        queue pause jobs
        queue resume jobs => resume_queue vhost="/" queue="jobs"
        binding delete -e orders -q jobs -k void => delete_binding vhost="/" source="orders" queue="jobs" routing_key="void"
        exchange delete orders => delete_exchange vhost="/" exchange="orders"
        publish -q jobs d
        queue delete jobs => delete_queue vhost="/" queue="jobs" messages=1
        queue delete jobs --if-exists
        queue declare failed
        queue redrive failed => redrive_messages vhost="/" queue="failed" messages=0
        "#,
    );
}

#[test]
fn each_change_to_a_user_logs_one_line() {
    assert_script(
        &Server::start(),
        r#"
        user add ann --tags administrator => create_user target_user="ann" tags="administrator" has_password=true
        user tags ann monitoring => update_user target_user="ann" tags="monitoring" password_changed=false
        user tags ann monitoring
        user password ann => update_user target_user="ann" tags="monitoring" password_changed=true
        user grant ann --read ^jobs => set_permission vhost="/" target_user="ann" configure="" write="" read="^jobs"
        user revoke ann => clear_permission vhost="/" target_user="ann"
        user grant ann => set_permission vhost="/" target_user="ann" configure=".*" write=".*" read=".*"
        user set-topic-permission ann amq.topic --write a --read b => set_topic_permission vhost="/" target_user="ann" exchange="amq.topic" write="a" read="b"
        user clear-topic-permissions ann => clear_topic_permission vhost="/" target_user="ann" exchange="amq.topic"
        user set-limit ann max-channels 3 => set_limit target_user="ann" limit="max-channels" value=3
        user delete ann => delete_user target_user="ann"
        "#,
    );
}

#[test]
fn each_change_to_a_vhost_logs_one_line() {
    assert_script(
        &Server::start(),
        r#"
        vhost add shop --description test => create_vhost vhost="shop"
        queue declare jobs --vhost shop
        publish -q jobs a --vhost shop
        policy set cap ^j {"max-length":9} --vhost shop => set_policy vhost="shop" policy="cap" pattern="^j" definition="max-length=9"
        policy delete cap --vhost shop => delete_policy vhost="shop" policy="cap"
        operator-policy set cap ^j {"max-length":8} --vhost shop => set_operator_policy vhost="shop" policy="cap" pattern="^j" definition="max-length=8"
        operator-policy delete cap --vhost shop => delete_operator_policy vhost="shop" policy="cap"
        vhost set-limit shop max-queues 7 => set_limit vhost="shop" limit="max-queues" value=7
        vhost clear-limit shop max-queues => clear_limit vhost="shop" limit="max-queues"
        schedule set report --cron @yearly --queue jobs a --vhost shop => set_schedule vhost="shop" schedule="report" cron="@yearly" exchange="" routing_key="jobs"
        schedule delete report --vhost shop => delete_schedule vhost="shop" schedule="report"
        vhost protect shop => update_vhost vhost="shop" protected=true
        vhost unprotect shop => update_vhost vhost="shop" protected=false
        vhost delete shop => delete_vhost vhost="shop" queues=1 messages=1
        "#,
    );
}

#[test]
fn shovel_is_logged_without_its_password() {
    let server = Server::start();
    let address = server.address("amqp");
    server.run_ok(&format!(
        "shovel set mover --src-uri amqp://ann:swordfish@{address} --src-queue inbox --dest-queue outbox"
    ));
    let line = list_actions(&server).remove(0);
    assert!(line.starts_with(r#"set_shovel vhost="/" shovel="mover""#), "{line}");
    assert!(line.contains(&format!("src-uri=amqp://{address}")), "{line}");
    assert_script(
        &server,
        r#"
        shovel restart mover => restart_shovel vhost="/" shovel="mover"
        shovel pause mover => pause_shovel vhost="/" shovel="mover"
        shovel resume mover => resume_shovel vhost="/" shovel="mover"
        shovel delete mover => delete_shovel vhost="/" shovel="mover"
        "#,
    );
}

#[test]
fn import_logs_the_entries_that_it_changes() {
    let server = Server::start();
    let definitions = json!({
        "users": [
            {"name": "ann", "password_hash": "", "tags": ["monitoring"]},
            {"name": "ann", "password_hash": "", "tags": ["administrator"]},
        ],
        "vhosts": [{"name": "shop", "description": "test"}],
        "permissions": [{"user": "ann", "vhost": "shop", "configure": "", "write": "", "read": "a"}],
        "queues": [{"vhost": "shop", "name": "jobs", "durable": true}],
    });
    fs::write(server.dir().join("all.json"), definitions.to_string()).unwrap();
    let backup = server.dir().join("backup");
    let changes = [
        "import_definitions new_queues=1 new_exchanges=0 new_bindings=0",
        r#"create_user target_user="ann" tags="administrator" has_password=false"#,
        r#"create_vhost vhost="shop""#,
        r#"set_permission vhost="shop" target_user="ann" configure="" write="" read="a""#,
    ];
    let script = format!(
        "definitions import all.json --dry-run
        definitions import all.json => {}
        definitions export all.json => export_definitions
        definitions import all.json => import_definitions new_queues=0 new_exchanges=0 new_bindings=0
        backup {} => create_backup destination={backup:?}",
        changes.join(" => "),
        backup.display(),
    );
    assert_script(&server, &script);
}

#[test]
fn refused_request_logs_no_action() {
    let server = Server::with_queue("jobs");
    server.run_ok("publish -q jobs a");
    for command in ["queue delete jobs --if-empty", "queue purge missing", "user delete guest"] {
        assert_ne!(server.run(command).code, Some(0), "{command}");
    }
    assert_eq!(list_actions(&server), [""; 0]);
}

#[test]
fn refused_login_names_the_user_and_the_reason() {
    let server = Server::start();
    server.run_with_input("user add ann", "swordfish").expect_success();
    for (password, reason) in [("hunter2", "password is wrong"), ("swordfish", "access to vhost '/' refused")]
    {
        let url = server.url().replace("guest:guest", &format!("ann:{password}"));
        assert!(ConnectOptions::new().no_reconnect().open(&url).is_err());
        let line = server.list_audit_lines().pop().unwrap();
        assert!(line.starts_with(r#"refuse_login user="ann" peer="127.0.0.1:"#), "{line}");
        assert!(line.contains(reason) && !server.read_log().contains(password), "{line}");
    }
}

#[test]
fn broker_is_the_user_of_the_first_account_and_of_an_expired_durable_queue() -> hutchmq::Result<()> {
    let server = Server::start();
    let channel = server.open_channel();
    let exclusive = channel.declare_queue(QueueSpec::new("own").exclusive())?.spec.name;
    channel.publish("", &exclusive, Message::new("a"))?;
    channel.delete_queue(&exclusive)?;
    server.run_ok("queue declare replies --transient --expires 1ms");
    server.run_ok("queue declare jobs --expires 1ms");
    wait_until("the expiry", || channel.queues().unwrap().is_empty() && server.list_audit_lines().len() > 1);
    let expected = [
        r#"create_user user="(broker)" target_user="guest" tags="administrator" has_password=true"#,
        r#"delete_queue user="(broker)" vhost="/" queue="jobs" messages=0"#,
    ];
    assert_eq!(server.list_audit_lines(), expected);
    Ok(())
}

#[test]
fn name_cannot_forge_a_field_or_a_line() {
    let server = Server::start();
    let channel = server.open_channel();
    let name = "a\" user=\"root\n\u{1b}[2J\u{202e}";
    channel.declare_queue(QueueSpec::new(name)).unwrap();
    channel.purge_queue(name).unwrap();
    let expected = r#"purge_queue vhost="/" queue="a\" user=\"root\n\u{1b}[2J\u{202e}" messages=0"#;
    assert_eq!(list_actions(&server), [expected]);
}
