//! The audit lines of HTTP requests.

use serde_json::json;

use crate::client::start_server;
use crate::support::wait_for;

#[test]
fn line_has_the_user_and_the_address_of_the_request() {
    let (server, guest) = start_server();
    let ann = guest.add_user("ann", "administrator");
    let mut connection = ann.connect();
    let peer = connection.0.get_ref().local_addr().unwrap();
    connection.write(ann.format_request_head("DELETE", "/api/vhosts/%2F"));
    connection.read_response().expect_status(204);
    assert_eq!(
        server.list_audit_lines().pop().unwrap(),
        format!(r#"delete_vhost user="ann" peer="{peer}" protocol="http" vhost="/" queues=0 messages=0"#)
    );
}

#[test]
fn get_is_logged_only_if_it_removes_messages() {
    let (server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    guest.publish("jobs", "confidential", json!({}));
    for mode in ["ack_requeue_true", "reject_requeue_true", "ack_requeue_false", "ack_requeue_false"] {
        guest.post("/api/queues/%2F/jobs/get", json!({"ackmode": mode, "encoding": "auto"})).expect_json();
    }
    let lines = server.list_audit_lines();
    assert_eq!(lines.len(), 2, "{lines:?}");
    assert!(lines[1].starts_with("take_messages ") && lines[1].ends_with(r#"queue="jobs" messages=1"#));
}

#[test]
fn export_is_logged_only_if_it_returns_the_definitions() {
    let (server, guest) = start_server();
    let count_exports =
        || server.list_audit_lines().iter().filter(|line| line.starts_with("export_definitions ")).count();
    guest.get("/api/definitions/missing").expect_status(404);
    guest.get("/api/definitions?for=kafka").expect_status(400);
    guest.get("/api/definitions?dry_run=yes").expect_status(400);
    guest.get("/api/definitions?for=rabbitmq&dry_run=true").expect_json();
    guest.add_user("ann", "monitoring").get("/api/definitions?dry_run=true").expect_status(401);
    assert_eq!(count_exports(), 0);
    guest.get("/api/definitions?for=rabbitmq").expect_json();
    assert_eq!(count_exports(), 1);
}

#[test]
fn closed_connections_are_logged_with_their_user() {
    let (server, guest) = start_server();
    let _connection = hutchmq::ConnectOptions::new().no_reconnect().open(&server.url()).unwrap();
    let name = wait_for("the connection", || {
        guest.get("/api/connections").expect_json()[0]["name"].as_str().map(String::from)
    });
    let path = format!("/api/connections/{}", name.replace(' ', "%20").replace('>', "%3E"));
    guest.header("X-Reason", "hung").delete(&path).expect_status(204);
    guest.add_user("ann", "");
    guest.header("X-Reason", "left").delete("/api/connections/username/ann").expect_status(204);
    let lines = server.list_audit_lines();
    assert!(
        lines[1].ends_with(&format!(r#"target_user="guest" connection="{name}" reason="hung""#)),
        "{lines:?}"
    );
    assert!(lines[3].ends_with(r#"target_user="ann" connections=0 reason="left""#), "{lines:?}");
}

#[test]
fn refused_login_is_logged_once_with_a_truncated_name() {
    let (server, guest) = start_server();
    guest.login(&"€".repeat(1000), "hunter2").get("/api/whoami").expect_status(401);
    let line = server.list_audit_lines().pop().unwrap();
    assert!(line.starts_with(&format!(r#"refuse_login user="{}…" peer="#, "€".repeat(341))), "{line}");
    let log = server.read_log();
    assert!(log.matches("login refused").count() == 1 && !log.contains("hunter2"), "{log}");
}
