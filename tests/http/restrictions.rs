//! The endpoints and the definitions of topic permissions, limits, operator policies and deletion protection.

use serde_json::{Value, json};

use crate::client::{Client, start_server};

const LISTS: [&str; 4] = ["topic-permissions", "user-limits", "vhost-limits", "operator-policies"];

fn read_lists(client: &Client) -> [Value; 4] {
    LISTS.map(|name| client.get(&format!("/api/{name}")).expect_json())
}

/// Adds the vhost `shop` and the user `ann`, with one restriction of each kind. Returns a client for `ann`.
fn add_restrictions(guest: &Client) -> Client {
    guest.put("/api/vhosts/shop", json!({"protected_from_deletion": true})).expect_status(201);
    let ann = guest.add_user("ann", "policymaker");
    let topic = json!({"exchange": "amq.topic", "write": "^{username}$", "read": ".*"});
    guest.put("/api/topic-permissions/shop/ann", topic).expect_status(201);
    guest.put("/api/user-limits/ann/max-channels", json!({"value": 3})).expect_status(204);
    guest.put("/api/vhost-limits/shop/max-queues", json!({"value": 1})).expect_status(204);
    let policy = json!({"pattern": ".*", "apply-to": "queues", "definition": {"max-length": 2}});
    guest.put("/api/operator-policies/shop/cap", policy).expect_status(201);
    ann
}

fn assert_restrictions_apply(guest: &Client) {
    let expected = [
        json!([{"user": "ann", "vhost": "shop", "exchange": "amq.topic", "write": "^{username}$", "read": ".*"}]),
        json!([{"user": "ann", "value": {"max-channels": 3}}]),
        json!([{"vhost": "shop", "value": {"max-queues": 1}}]),
        json!([{
            "vhost": "shop", "name": "cap", "pattern": ".*", "apply-to": "queues", "priority": 0,
            "definition": {"max-length": 2},
        }]),
    ];
    assert_eq!(read_lists(guest), expected);
    let queue = guest.get("/api/queues/shop/jobs").expect_json();
    assert_eq!(queue["operator_policy"], "cap");
    assert_eq!(queue["effective_policy_definition"], json!({"max-length": 2}));
    guest.put("/api/queues/shop/second", json!({})).assert_error(400, "queue limit in vhost 'shop' (1)");
    guest.delete("/api/vhosts/shop").assert_error(412, "protected from deletion");
}

#[test]
fn restrictions_survive_a_kill_and_an_export() {
    let (mut server, guest) = start_server();
    add_restrictions(&guest);
    guest.put("/api/queues/shop/jobs", json!({"durable": true})).expect_status(201);
    guest.put("/api/vhosts/shop", json!({"description": "keeps its protection"})).expect_status(204);
    server.kill();
    server.restart();
    let guest = Client::anonymous(server.address("http")).login("guest", "guest");
    assert_restrictions_apply(&guest);

    let exported = guest.get("/api/definitions").expect_json();
    let (_target, target_guest) = start_server();
    target_guest.post("/api/definitions", exported.clone()).expect_status(204);
    assert_restrictions_apply(&target_guest);
    assert_eq!(target_guest.get("/api/definitions").expect_json(), exported);
    target_guest.put("/api/vhosts/copy", json!({})).expect_status(201);

    target_guest
        .post("/api/definitions/copy", guest.get("/api/definitions/shop").expect_json())
        .expect_status(204);
    assert_eq!(
        target_guest.get("/api/vhost-limits/copy").expect_json()[0]["value"],
        json!({"max-queues": 1})
    );
    target_guest.get("/api/operator-policies/copy/cap").expect_status(200);
    target_guest.delete("/api/vhosts/copy").expect_status(412);
}

#[test]
fn restrictions_are_deleted_with_their_user_or_vhost() {
    let (mut server, guest) = start_server();
    add_restrictions(&guest);
    guest
        .put("/api/topic-permissions/shop/guest", json!({"exchange": "a", "write": "", "read": ""}))
        .expect_status(201);
    guest.delete("/api/users/ann").expect_status(204);
    assert_eq!(guest.get("/api/vhosts/shop/topic-permissions").expect_json().as_array().unwrap().len(), 1);
    guest.delete("/api/vhosts/shop/deletion/protection").expect_status(204);
    guest.delete("/api/vhosts/shop").expect_status(204);
    assert_eq!(read_lists(&guest), LISTS.map(|_| json!([])));
    server.restart();
    assert_eq!(
        read_lists(&Client::anonymous(server.address("http")).login("guest", "guest")),
        LISTS.map(|_| json!([]))
    );
}

#[test]
fn only_an_administrator_changes_restrictions() {
    let (_server, guest) = start_server();
    let ann = add_restrictions(&guest);
    assert_eq!(ann.get("/api/vhost-limits").expect_json(), json!([]));
    guest
        .put("/api/permissions/shop/ann", json!({"configure": ".*", "write": ".*", "read": ".*"}))
        .expect_status(201);
    let message = json!({"routing_key": "bob", "payload": "", "properties": {}});
    ann.post("/api/exchanges/shop/amq.topic/publish", message).assert_error(401, "topic 'bob'");
    for path in [
        "/api/topic-permissions/shop/ann/amq.topic",
        "/api/user-limits/ann/max-channels",
        "/api/vhost-limits/shop/max-queues",
        "/api/operator-policies/shop/cap",
        "/api/vhosts/shop/deletion/protection",
    ] {
        ann.delete(path).expect_status(401);
        guest.delete(path).expect_status(204);
    }
    ann.put("/api/user-limits/ann/max-channels", json!({"value": 9})).expect_status(401);
    assert_eq!(read_lists(&guest), LISTS.map(|_| json!([])));
}

#[test]
fn invalid_restriction_is_rejected() {
    let (_server, guest) = start_server();
    let build_policy = |definition| json!({"pattern": ".*", "definition": definition});
    let build_topic = |write| json!({"exchange": "amq.topic", "write": write, "read": ""});
    for (path, body, status, cause) in [
        ("user-limits/guest/max-queues", json!({"value": 1}), 400, "max-connections or max-channels"),
        ("user-limits/guest/max-channels", json!({"value": "many"}), 400, "integer"),
        ("user-limits/nobody/max-channels", json!({"value": 1}), 404, "nobody"),
        ("vhost-limits/%2F/max-queues", json!({}), 400, "missing"),
        ("vhost-limits/missing/max-queues", json!({"value": 1}), 404, "missing"),
        ("topic-permissions/%2F/guest", build_topic("("), 400, "regular expression"),
        ("topic-permissions/%2F/nobody", build_topic(".*"), 404, "nobody"),
        ("operator-policies/%2F/cap", build_policy(json!({})), 400, "empty"),
        ("operator-policies/%2F/cap", build_policy(json!({"max-length": -1})), 400, "max-length"),
        ("operator-policies/%2F/cap", build_policy(json!({"dead-letter-exchange": "a"})), 400, "cannot set"),
    ] {
        guest.put(&format!("/api/{path}"), body).assert_error(status, cause);
    }
    assert_eq!(read_lists(&guest), LISTS.map(|_| json!([])));
}

#[test]
fn vhost_limits_and_operator_policies_are_parameters() {
    let (_server, guest) = start_server();
    let ann = add_restrictions(&guest);
    assert_eq!(
        guest.get("/api/parameters").expect_json(),
        guest.get("/api/definitions").expect_json()["parameters"]
    );
    guest
        .put("/api/permissions/shop/ann", json!({"configure": "", "write": "", "read": ""}))
        .expect_status(201);
    for (path, value) in [
        ("vhost-limits/shop/limits", json!({"max-connections": 5})),
        (
            "operator_policy/shop/cap",
            json!({"pattern": "^a", "definition": {"expires": 9}, "priority": 1, "apply-to": "all"}),
        ),
    ] {
        let path = format!("/api/parameters/{path}");
        ann.put(&path, json!({"value": value})).expect_status(401);
        guest.put(&path, json!({"value": value})).expect_status(204);
        assert_eq!(guest.get(&path).expect_json()["value"], value);
        ann.delete(&path).expect_status(401);
        guest.delete(&path).expect_status(204);
    }
    guest.delete("/api/user-limits/ann/all").expect_status(204);
    assert_eq!(read_lists(&guest)[1..], [json!([]), json!([]), json!([])]);
}
