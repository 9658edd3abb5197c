//! Declaring, updating and deleting topology.

use serde_json::json;

use crate::client::{collect_field, start_server};

#[test]
fn put_is_idempotent_and_reports_a_conflicting_argument() {
    let (_server, guest) = start_server();
    let path = "/api/queues/%2F/a%2Fb+%C3%A9";
    let queue =
        |limit| json!({"durable": "true", "auto_delete": "false", "arguments": {"x-max-length": limit}});
    guest.put(path, queue(10)).expect_status(201);
    guest.put(path, queue(10)).expect_status(204);
    guest.put(path, queue(11)).assert_error(400, "x-max-length");
    assert_eq!(
        guest.get(&format!("{path}?columns=name,vhost,type,durable,arguments")).expect_json(),
        json!({"name": "a/b+é", "vhost": "/", "type": "classic", "durable": true, "arguments": {"x-max-length": 10}})
    );
    guest.put("/api/queues/nowhere/jobs", json!({})).assert_error(404, "nowhere");
    guest.put("/api/exchanges/%2F/x", json!({"type": "tropic"})).assert_error(400, "tropic");
}

#[test]
fn deleted_resource_is_404() {
    let (_server, guest) = start_server();
    let resources = [
        ("/api/vhosts/shop", json!({})),
        ("/api/users/ann", json!({"password": "secret", "tags": []})),
        ("/api/permissions/shop/ann", json!({"configure": "", "write": ".*", "read": ".*"})),
        ("/api/exchanges/shop/orders", json!({"type": "topic"})),
        ("/api/queues/shop/billing", json!({})),
        ("/api/policies/shop/short", json!({"pattern": ".", "definition": {"max-length": 1}})),
    ];
    for (path, body) in &resources {
        guest.put(path, body.clone()).expect_status(201);
        guest.put(path, body.clone()).expect_status(204);
        guest.get(path).expect_json();
    }
    for (path, _) in resources.iter().rev() {
        guest.delete(path).expect_status(204);
        assert_eq!(guest.get(path).expect_status(404).json()["error"], "Object Not Found");
        guest.delete(path).expect_status(404);
    }
}

#[test]
fn conditional_delete_keeps_a_queue_until_it_is_purged() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    guest.publish("jobs", "work", json!({}));
    guest.delete("/api/queues/%2F/jobs?if-empty=True").expect_status(400);
    guest.delete("/api/queues/%2F/jobs?if-empty=yes").assert_error(400, "if-empty");
    guest.delete("/api/queues/%2F/jobs/contents").expect_status(204);
    guest.delete("/api/queues/%2F/jobs?if-empty=true").expect_status(204);
}

#[test]
fn binding_is_found_and_deleted_at_its_location() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    let bindings_path = "/api/bindings/%2F/e/amq.topic/q";
    let bindings = [
        json!({"routing_key": "a.#/~ b+c", "arguments": {}}),
        json!({"routing_key": "", "arguments": {}}),
        json!({"routing_key": "", "arguments": {"a": 1}}),
        json!({"routing_key": "", "arguments": {"a": 2}}),
    ];
    let locations = bindings.clone().map(|binding| {
        let created = guest.post(&format!("{bindings_path}/jobs"), binding).expect_status(201);
        format!("{bindings_path}/{}", created.header("location").unwrap())
    });
    assert!(locations[0].ends_with("/jobs/a.%2523%252F%257E%2Bb%252Bc"), "{}", locations[0]);
    assert_eq!(
        guest.get("/api/exchanges/%2F/amq.topic/bindings/source").expect_json().as_array().unwrap().len(),
        4
    );
    for (binding, location) in bindings.iter().zip(&locations) {
        assert_eq!(&guest.get(&format!("{location}?columns=routing_key,arguments")).expect_json(), binding);
        guest.delete(location).expect_status(204);
        guest.delete(location).expect_status(404);
    }
    assert_eq!(
        collect_field(&guest.get("/api/queues/%2F/jobs/bindings").expect_json(), "source"),
        json!([""])
    );
}

#[test]
fn source_and_destination_list_only_their_own_bindings() {
    let (_server, guest) = start_server();
    for queue in ["b", "a"] {
        guest.declare_queue(queue, json!({}));
    }
    for endpoints in ["amq.topic/q/b", "amq.topic/e/amq.direct", "amq.topic/q/a", "amq.direct/q/a"] {
        guest.post(&format!("/api/bindings/%2F/e/{endpoints}"), json!({})).expect_status(201);
    }
    let endpoints =
        |path: &str, field| collect_field(&guest.get(&format!("/api/{path}")).expect_json(), field);
    assert_eq!(endpoints("queues/%2F/a/bindings", "source"), json!(["", "amq.direct", "amq.topic"]));
    assert_eq!(
        endpoints("exchanges/%2F/amq.topic/bindings/source", "destination"),
        json!(["a", "b", "amq.direct"])
    );
    assert_eq!(endpoints("exchanges/%2F/amq.default/bindings/source", "destination"), json!(["a", "b"]));
    assert_eq!(endpoints("exchanges/%2F/amq.topic/bindings/destination", "source"), json!([]));
    guest.get("/api/queues/%2F/gone/bindings").assert_error(404, "gone");
    guest.get("/api/exchanges/%2F/gone/bindings/source").assert_error(404, "gone");
}

#[test]
fn trace_follows_exchange_bindings_and_publishes_nothing() {
    let (_server, guest) = start_server();
    guest.declare_queue("billing", json!({}));
    guest
        .post("/api/bindings/%2F/e/amq.topic/e/amq.headers", json!({"routing_key": "order.*"}))
        .expect_status(201);
    guest
        .post("/api/bindings/%2F/e/amq.headers/q/billing", json!({"arguments": {"region": "eu"}}))
        .expect_status(201);
    let trace = |key: &str, region: &str| {
        let message = json!({"routing_key": key, "properties": {"headers": {"region": region}}});
        guest.post("/api/exchanges/%2F/amq.topic/trace", message).expect_json()["queues"].take()
    };
    assert_eq!(trace("order.paid", "eu"), json!(["billing"]));
    assert_eq!(trace("order.paid", "us"), json!([]));
    assert_eq!(trace("refund", "eu"), json!([]));
    assert_eq!(guest.get("/api/queues/%2F/billing").expect_json()["messages"], 0);
    let incoming = guest.get("/api/exchanges/%2F/amq.headers/bindings/destination").expect_json();
    assert_eq!(collect_field(&incoming, "source"), json!(["amq.topic"]));
}

#[test]
fn patch_changes_settings_and_keeps_messages() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({"x-max-length": 5}));
    guest.publish("jobs", "work", json!({}));
    let patch =
        |body: serde_json::Value| guest.send("PATCH", "/api/queues/%2F/jobs", body.to_string().as_bytes());
    let queue = patch(json!({"arguments": {"x-max-length": null, "x-delivery-limit": "3"}})).expect_json();
    assert_eq!((&queue["arguments"], &queue["messages"]), (&json!({"x-delivery-limit": 3}), &json!(1)));
    patch(json!({"durable": false})).assert_error(400, "durable");
    patch(json!({"arguments": {"x-message-ttl": -1}})).assert_error(400, "x-message-ttl");
}

#[test]
fn policy_is_reported_on_the_queues_it_applies_to() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({"x-delivery-limit": 3}));
    let policy = json!({"pattern": "^jobs$", "apply-to": "queues", "definition": {"max-length": 1}});
    guest.put("/api/policies/%2F/short", policy).expect_status(201);
    guest.publish("jobs", "old", json!({}));
    guest.publish("jobs", "new", json!({}));
    assert_eq!(
        guest.get("/api/queues/%2F/jobs?columns=policy,effective_policy_definition,messages").expect_json(),
        json!({"policy": "short", "effective_policy_definition": {"max-length": 1}, "messages": 1})
    );
}
