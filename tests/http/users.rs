//! A user's fields, the last administrator, and the counts that a user sees.

use serde_json::json;

use crate::client::{collect_field, start_server};

#[test]
fn put_or_import_without_a_password_prevents_login() {
    let (_server, guest) = start_server();
    let ann = guest.add_user("ann", "management");
    guest.put("/api/users/ann", json!({"tags": "management"})).expect_status(204);
    ann.get("/api/whoami").expect_status(401);

    let bob = guest.add_user("bob", "management");
    guest
        .post("/api/definitions", json!({"users": [{"name": "bob", "tags": "management"}]}))
        .expect_status(204);
    bob.get("/api/whoami").expect_status(401);

    guest.put("/api/users/new", json!({"tags": "management"})).expect_status(201);
    guest.login("new", "").get("/api/whoami").expect_status(401);
}

#[test]
fn patch_keeps_the_omitted_fields() {
    let (_server, guest) = start_server();
    let ann = guest.add_user("ann", "management");
    guest.send("PATCH", "/api/users/ann", br#"{"tags": ["monitoring"]}"#).expect_status(204);
    assert_eq!(ann.get("/api/whoami").expect_json()["tags"], json!(["monitoring"]));
    guest.send("PATCH", "/api/users/ann", br#"{"password": "new"}"#).expect_status(204);
    assert_eq!(ann.login("ann", "new").get("/api/whoami").expect_json()["tags"], json!(["monitoring"]));
    guest.send("PATCH", "/api/users/nobody", b"{}").expect_status(404);
}

#[test]
fn put_reads_the_administrator_flag_permissions_and_limits() {
    let (_server, guest) = start_server();
    let permissions = json!({"/": {"configure": "^a", "write": "^b", "read": "^c"}});
    let user = json!({"password": "secret", "administrator": true, "permissions": permissions});
    guest.put("/api/users/ann", user).expect_status(201);
    assert_eq!(guest.get("/api/users/ann").expect_json()["tags"], json!(["administrator"]));
    assert_eq!(guest.get("/api/permissions/%2F/ann").expect_json()["read"], "^c");

    let limited = |limit: i32| json!({"password": "secret", "limits": {"max-connections": limit}});
    guest.put("/api/users/bob", limited(1)).expect_status(201);
    assert_eq!(guest.get("/api/users/bob").expect_json()["limits"], json!({"max-connections": 1}));
    guest.put("/api/users/bob", limited(-1)).expect_status(204);
}

#[test]
fn last_administrator_cannot_be_deleted_demoted_or_left_without_a_password() {
    let (_server, guest) = start_server();
    guest.add_user("ann", "management");
    guest.put("/api/users/passwordless", json!({"tags": "administrator"})).expect_status(201);
    let demoted = json!({"name": "guest", "password": "guest", "tags": "monitoring"});
    for response in [
        guest.delete("/api/users/guest"),
        guest.post("/api/users/bulk-delete", json!({"users": ["ann", "guest"]})),
        guest.put("/api/users/guest", demoted.clone()),
        guest.put("/api/users/guest", json!({"tags": "administrator"})),
        guest.send("PATCH", "/api/users/guest", br#"{"tags": []}"#),
        guest.post("/api/definitions", json!({"users": [demoted]})),
    ] {
        response.assert_error(400, "last administrator");
    }
    assert_eq!(
        collect_field(&guest.get("/api/users").expect_json(), "name"),
        json!(["ann", "guest", "passwordless"])
    );

    let successor = json!({"name": "root", "password": "secret", "tags": "administrator"});
    guest.post("/api/definitions", json!({"users": [demoted, successor]})).expect_status(204);
    guest.login("root", "secret").delete("/api/users/guest").expect_status(204);
}

#[test]
fn overview_counts_only_the_users_own_vhosts() {
    let (_server, guest) = start_server();
    let tenant = guest.add_user("tenant", "management");
    guest.put("/api/vhosts/own", json!({})).expect_status(201);
    guest
        .put("/api/permissions/own/tenant", json!({"configure": ".*", "write": ".*", "read": ".*"}))
        .expect_status(201);
    tenant.put("/api/queues/own/jobs", json!({})).expect_status(201);
    let before = tenant.get("/api/overview").expect_json();

    guest.declare_queue("payroll", json!({}));
    guest.publish("payroll", "private", json!({}));
    guest
        .post("/api/exchanges/%2F/amq.direct/publish", json!({"routing_key": "none", "payload": ""}))
        .expect_json();
    for _ in 0..2 {
        guest.post("/api/queues/%2F/payroll/get", json!({"ackmode": "ack_requeue_false"})).expect_json();
    }
    guest.delete("/api/queues/%2F/payroll").expect_status(204);

    let after = tenant.get("/api/overview").expect_json();
    for group in ["object_totals", "queue_totals", "message_stats"] {
        assert_eq!(after[group], before[group], "{group}");
    }
    tenant
        .post("/api/exchanges/own/amq.default/publish", json!({"routing_key": "jobs", "payload": ""}))
        .expect_json();
    assert_eq!(tenant.get("/api/overview").expect_json()["message_stats"]["publish"], 1);
    assert_eq!(guest.get("/api/overview").expect_json()["message_stats"]["publish"], 3);
}
