//! The reports of what the current user may do, and the `pattern` filter.

use serde_json::json;

use crate::client::{Client, collect_field, start_server};

fn grant_permission(guest: &Client, user: &str, [configure, write, read]: [&str; 3]) {
    let patterns = json!({"configure": configure, "write": write, "read": read});
    assert!(guest.put(&format!("/api/permissions/%2F/{user}"), patterns).status < 300);
}

#[test]
fn access_lists_the_roles_and_the_visible_vhosts() {
    let (_server, guest) = start_server();
    guest.put("/api/vhosts/shop", json!({})).expect_status(201);
    let ann = guest.add_user("ann", "policymaker");
    assert_eq!(
        ann.get("/api/access").expect_json(),
        json!({"name": "ann", "roles": ["management", "policymaker"], "vhosts": []})
    );
    grant_permission(&guest, "ann", ["", "^a", ".*"]);
    guest
        .put("/api/users/ann", json!({"password": "secret", "tags": "policymaker,monitoring"}))
        .expect_status(204);
    assert_eq!(
        ann.get("/api/access").expect_json()["vhosts"],
        json!([
            {"name": "/", "permission": {"configure": "", "write": "^a", "read": ".*"}, "manage_policies": true},
            {"name": "shop", "permission": null, "manage_policies": false},
        ])
    );
}

#[test]
fn queue_access_predicts_each_request() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    let ann = guest.add_user("ann", "management");
    for patterns in
        [["", "", ""], ["^jobs$", "", ""], ["", r"^amq\.default$", ""], ["", "^jobs$", "^jobs$"], [".*"; 3]]
    {
        grant_permission(&guest, "ann", patterns);
        let message = json!({"routing_key": "jobs", "payload": "a"});
        let outcomes = json!({
            "configure": ann.put("/api/queues/%2F/jobs/resume", json!({})).status == 204,
            "read": ann.post("/api/queues/%2F/jobs/peek", json!({})).status == 200,
            "publish": ann.post("/api/exchanges/%2F/amq.default/publish", message).status == 200,
            "redrive": ann.post("/api/queues/%2F/jobs/redrive", json!({"all": true})).status == 200,
        });
        assert_eq!(
            ann.get("/api/queues/%2F/jobs?access=true").expect_json()["access"],
            outcomes,
            "{patterns:?}"
        );
    }
    assert_eq!(ann.get("/api/queues/%2F/jobs").expect_json().get("access"), None);
}

#[test]
fn exchanges_bindings_and_schedules_report_their_access() {
    let (_server, guest) = start_server();
    for (queue, key) in [("jobs", "eu.a"), ("jobs", "us.a"), ("mail", "eu.b")] {
        guest.put(&format!("/api/queues/%2F/{queue}"), json!({}));
        guest
            .post(&format!("/api/bindings/%2F/e/amq.topic/q/{queue}"), json!({"routing_key": key}))
            .expect_status(201);
        guest.put(
            &format!("/api/schedules/%2F/{queue}"),
            json!({"cron": "@yearly", "queue": queue, "payload": ""}),
        );
    }
    let ann = guest.add_user("ann", "management");
    grant_permission(&guest, "ann", ["^mail$", "^jobs$", ".*"]);
    let topic_permission = json!({"exchange": "amq.topic", "write": "", "read": "^eu"});
    guest.put("/api/topic-permissions/%2F/ann", topic_permission).expect_status(201);

    assert_eq!(
        ann.get("/api/exchanges/%2F/amq.topic?access=true").expect_json()["access"],
        json!({"configure": false, "write": false, "read": true})
    );
    assert_eq!(
        collect_field(
            &ann.get("/api/exchanges/%2F/amq.topic/bindings/source?access=true").expect_json(),
            "access"
        ),
        json!([{"delete": true}, {"delete": false}, {"delete": false}])
    );
    assert_eq!(
        collect_field(&ann.get("/api/schedules?access=true").expect_json(), "access"),
        json!([{"configure": false}, {"configure": true}])
    );
}

#[test]
fn pattern_filter_matches_as_a_permission_does() {
    let (_server, guest) = start_server();
    for queue in ["Reports", "reports", "reports.secret"] {
        guest.declare_queue(queue, json!({}));
    }
    let list_names = |path: &str| collect_field(&guest.get(path).expect_json(), "name");
    assert_eq!(list_names("/api/queues?pattern=reports"), json!(["reports", "reports.secret"]));
    assert_eq!(list_names("/api/queues?pattern=(*UTF)%5Ereports$"), json!(["reports"]));
    assert_eq!(list_names("/api/exchanges?pattern=default"), json!([""]));
    guest.get("/api/queues?pattern=(").assert_error(400, "missing closing parenthesis");
}

#[test]
fn cluster_changes_need_an_administrator_and_a_cluster() {
    let (_server, guest) = start_server();
    let monitor = guest.add_user("ann", "monitoring");
    for (client, status, reason) in [(&monitor, 401, "administrator"), (&guest, 400, "not a member")] {
        client.post("/api/cluster/transfer-leader", json!({})).assert_error(status, reason);
        client.delete("/api/cluster/members/unknown").assert_error(status, reason);
    }
    guest.post("/api/cluster/transfer-leader", json!({"adress": ""})).assert_error(400, "adress");
}
