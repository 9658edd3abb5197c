//! `rabbitmqadmin` 2, from the `PATH`, against the real binary.

#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use support::Server;

/// Runs `rabbitmqadmin` with `arguments`, asserts success, and returns its output.
#[track_caller]
fn run_rabbitmqadmin(server: &Server, arguments: &str) -> String {
    let output = Command::new("rabbitmqadmin")
        .args([
            "--host",
            "127.0.0.1",
            "--port",
            &server.address("http").port().to_string(),
            "--non-interactive",
        ])
        .args(arguments.split(' '))
        .current_dir(server.dir())
        .env("HOME", server.dir())
        .output()
        .expect("rabbitmqadmin is installed: cargo install --locked rabbitmqadmin");
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

#[test]
fn rabbitmqadmin_builds_inspects_and_moves_a_topology() {
    let old = Server::start();
    let new = Server::start();
    for command in [
        "declare vhost --name shop",
        "declare user --name ann --password secret --tags management",
        "--vhost shop declare permissions --user ann --configure .* --read .* --write .*",
        "--vhost shop declare exchange --name orders --type topic --durable true",
        "--vhost shop declare queue --name billing --type quorum --durable true",
        "--vhost shop declare binding --source orders --destination-type queue --destination billing --routing-key order.*",
        r#"--vhost shop declare policy --name short --pattern ^billing --apply-to queues --definition {"max-length":9}"#,
        "definitions export --file export.json",
        "health_check local_alarms",
    ] {
        run_rabbitmqadmin(&old, command);
    }
    run_rabbitmqadmin(
        &new,
        &format!("definitions import --file {}", old.dir().join("export.json").display()),
    );
    run_rabbitmqadmin(
        &new,
        "--vhost shop publish message --exchange orders --routing-key order.paid --payload invoice",
    );
    for (command, expected) in [
        ("show overview", "hutchmq"),
        ("list nodes", "hutchmq@"),
        ("list vhosts", "shop"),
        ("list users", "ann"),
        ("list permissions", "ann"),
        ("list policies", "max-length"),
        ("--vhost shop list exchanges", "orders"),
        ("--vhost shop list bindings", "order.*"),
        ("--vhost shop --username ann --password secret list queues", "billing"),
        ("--vhost shop get messages --queue billing", "invoice"),
    ] {
        let output = run_rabbitmqadmin(&new, command);
        assert!(output.contains(expected), "{command}:\n{output}");
    }
    run_rabbitmqadmin(&new, "--vhost shop delete queue --name billing");
    assert!(!run_rabbitmqadmin(&new, "--vhost shop list queues").contains("billing"));
}
