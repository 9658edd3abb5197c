//! Authentication, tags, permissions, and cross-site requests.

use base64::prelude::{BASE64_STANDARD, Engine};
use hutchmq::Connection;
use serde_json::json;

use crate::client::{Client, collect_field, start_server, start_server_with};
use crate::support::Server;

#[test]
fn only_the_console_and_liveness_need_no_login() {
    let (server, guest) = start_server();
    let anonymous = Client::anonymous(server.address("http"));
    for client in [&anonymous, &guest.login("guest", "wrong"), &anonymous.header("Authorization", "Basic !")]
    {
        for path in
            ["/metrics", "/api/overview", "/api/definitions", "/api/health/checks/alarms", "/api/none"]
        {
            assert!(
                client.get(path).expect_status(401).header("www-authenticate").unwrap().starts_with("Basic")
            );
        }
        client.put("/api/vhosts/mine", json!({})).expect_status(401);
    }
    guest.get("/api/vhosts/mine").expect_status(404);
    assert_eq!(anonymous.get("/healthz").expect_status(200).text, "ok\n");
}

#[test]
fn console_request_gets_no_basic_challenge_and_distinguishes_401_from_403() {
    let (_server, guest) = start_server();
    let page = guest.add_user("ann", "management").header("X-Requested-With", "console");
    assert_eq!(
        page.login("ann", "wrong").get("/api/whoami").expect_status(401).header("www-authenticate"),
        None
    );
    page.get("/api/users").expect_status(403);
}

#[test]
fn each_tag_grants_only_its_endpoints() {
    let (_server, guest) = start_server();
    let paths =
        ["/api/overview", "/api/policies/%2F", "/api/nodes", "/metrics", "/api/users", "/api/definitions"];
    for (user, tags, statuses) in [
        ("app", "", [401, 401, 401, 401, 401, 401]),
        ("dev", "management", [200, 401, 401, 401, 401, 401]),
        ("lawmaker", "policymaker", [200, 200, 401, 401, 401, 401]),
        ("watcher", "monitoring", [200, 401, 200, 200, 401, 401]),
        ("root", "administrator", [200; 6]),
    ] {
        let client = guest.add_user(user, tags);
        let all = json!({"configure": ".*", "write": ".*", "read": ".*"});
        guest.put(&format!("/api/permissions/%2F/{user}"), all.clone()).expect_status(201);
        assert_eq!(paths.map(|path| client.get(path).status), statuses, "{user}");
        if user != "root" {
            client.put(&format!("/api/users/{user}"), json!({"tags": "administrator"})).expect_status(401);
            client.put("/api/permissions/%2F/guest", all).expect_status(401);
            client.post("/api/definitions", json!({"vhosts": [{"name": "mine"}]})).expect_status(401);
            client.post("/api/users/bulk-delete", json!({"users": ["guest"]})).expect_status(401);
            client.delete("/api/vhosts/%2F").expect_status(401);
        }
    }
}

#[test]
fn other_vhosts_are_hidden_and_monitoring_cannot_read_messages() {
    let (server, guest) = start_server();
    guest.declare_queue("payroll", json!({}));
    guest.publish("payroll", "private", json!({}));
    let _connection = Connection::open(&server.url()).unwrap();
    let dev = guest.add_user("dev", "management");
    let monitor = guest.add_user("watcher", "monitoring");
    for list in ["queues", "exchanges", "bindings", "vhosts", "connections", "channels", "consumers"] {
        assert_eq!(dev.get(&format!("/api/{list}")).expect_json(), json!([]), "{list}");
    }
    assert_eq!(dev.get("/api/overview").expect_json()["queue_totals"]["messages"], 0);
    let closed = |client: &Client| {
        client.get("/api/overview").expect_json()["churn_rates"]["connection_closed"].take()
    };
    assert_eq!([closed(&dev), closed(&monitor)], [json!(null), json!(0)]);
    dev.get("/api/queues/%2F").expect_status(401);
    dev.get("/api/queues/%2F/payroll").expect_status(401);
    assert_eq!(collect_field(&monitor.get("/api/queues/%2F").expect_json(), "messages"), json!([1]));
    monitor.post("/api/queues/%2F/payroll/peek", json!({})).expect_status(401);
    monitor.delete("/api/queues/%2F/payroll/contents").expect_status(401);
}

#[test]
fn permissions_apply_to_every_message_operation() {
    let (_server, guest) = start_server();
    guest.declare_queue("payroll", json!({}));
    guest.publish("payroll", "private", json!({"message_id": "m"}));
    let dev = guest.add_user("dev", "management");
    let own = json!({"configure": "^dev-", "write": "^dev-", "read": "^dev-"});
    guest.put("/api/permissions/%2F/dev", own).expect_status(201);
    dev.declare_queue("dev-jobs", json!({}));
    for (method, path, body) in [
        ("PUT", "queues/%2F/other", json!({})),
        ("PATCH", "queues/%2F/payroll", json!({"arguments": {"x-max-length": 0}})),
        ("DELETE", "queues/%2F/payroll", json!({})),
        ("DELETE", "queues/%2F/payroll/contents", json!({})),
        ("DELETE", "queues/%2F/payroll/messages/m", json!({})),
        ("POST", "queues/%2F/payroll/get", json!({"ackmode": "ack_requeue_false"})),
        ("POST", "queues/%2F/payroll/peek", json!({})),
        ("POST", "queues/%2F/payroll/delete-messages", json!({"contains": "private"})),
        ("POST", "queues/%2F/payroll/redrive", json!({"all": true})),
        ("POST", "bindings/%2F/e/amq.topic/q/dev-jobs", json!({"routing_key": "#"})),
        ("POST", "exchanges/%2F/amq.default/publish", json!({"routing_key": "payroll", "payload": ""})),
    ] {
        let response = dev.send(method, &format!("/api/{path}"), body.to_string().as_bytes());
        assert_eq!(response.status, 401, "{method} {path}: {}", response.text);
    }
    assert_eq!(guest.get("/api/queues/%2F/payroll").expect_json()["messages"], 1);
}

#[test]
fn changed_password_and_deleted_user_take_effect_immediately() {
    let (_server, guest) = start_server();
    let ann = guest.add_user("ann", "management, monitoring");
    ann.get("/api/whoami").expect_json();
    guest.put("/api/users/ann", json!({"password": "n:éw"})).expect_status(204);
    ann.get("/api/whoami").expect_status(401);
    let ann = ann.login("ann", "n:éw");
    assert_eq!(
        ann.get("/api/whoami").expect_json(),
        json!({"name": "ann", "tags": ["management", "monitoring"]})
    );
    guest.delete("/api/users/ann").expect_status(204);
    ann.get("/api/whoami").expect_status(401);
    guest.delete("/api/users/ann").expect_status(404);
}

#[test]
fn cross_site_request_is_rejected_despite_valid_credentials() {
    let (server, guest) = start_server();
    for (name, value) in [
        ("Origin", "http://other.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "cross-site"),
        ("Sec-Fetch-Site", "same-site"),
    ] {
        let response = guest.header(name, value).put("/api/vhosts/planted", json!({}));
        assert_eq!(response.header("access-control-allow-origin"), None);
        response.assert_error(403, "other sites");
    }
    guest.get("/api/vhosts/planted").expect_status(404);
    guest.header("Origin", &format!("http://{}", server.address("http"))).get("/api/whoami").expect_json();
    guest
        .header("Origin", "https://proxy.example")
        .header("Sec-Fetch-Site", "same-origin")
        .get("/api/whoami")
        .expect_json();
}

#[test]
fn guest_needs_a_loopback_host_and_no_proxy() {
    let (_server, guest) = start_server();
    for host in ["rebound.example:15672", "localhost.rebound.example", "127.0.0.1.example", "a@localhost", ""]
    {
        guest.header("Host", host).get("/api/whoami").expect_status(401);
    }
    guest.header("X-Forwarded-For", "192.0.2.1").get("/api/whoami").expect_status(401);
    for host in ["localhost", "LOCALHOST:15672", "[::1]:15672", "127.0.0.1"] {
        guest.header("Host", host).get("/api/whoami").expect_json();
    }
    guest.add_user("ann", "management").header("Host", "broker.example").get("/api/whoami").expect_json();
}

#[test]
fn metrics_port_serves_only_metrics_and_rejects_dns_rebinding() {
    let (server, _) = start_server_with(&["--metrics-listen", "127.0.0.1:0"]);
    let scraper = Client::anonymous(server.address("metrics"));
    assert!(scraper.get("/metrics").expect_status(200).text.contains("rabbitmq_identity_info{"));
    scraper.login("guest", "guest").get("/api/overview").expect_status(404);
    scraper.get("/").expect_status(404);
    scraper.header("Host", "rebound.example").get("/metrics").expect_status(403);
}

#[test]
fn trace_log_contains_no_password_or_control_character() {
    let server = Server::start_with_env(&[], &[("HUTCHMQ_LOG", "trace")]);
    let guest = Client::anonymous(server.address("http")).login("guest", "guest");
    guest.add_user("ann", "management").get("/api/whoami").expect_json();
    guest.login("\x1b[2J", "secret").get("/api/whoami").expect_status(401);
    let log = server.read_log();
    assert!(log.contains("/api/whoami") && log.contains("login refused"), "{log}");
    for hidden in ["secret", &BASE64_STANDARD.encode("ann:secret")[..8], "\x1b", "Authorization"] {
        assert!(!log.contains(hidden), "{log}");
    }
}
