//! Shovels through RabbitMQ's paths: their parameters, their status, and the permissions that apply to them.

use serde_json::{Value, json};

use crate::client::{Client, collect_field, start_server};
use crate::support::{wait_for, wait_until};

const PARAMETER: &str = "/api/parameters/shovel/%2F/mover";
const STATUS: &str = "/api/shovels/vhost/%2F/mover";

/// Returns a parameter that moves `inbox` to `outbox` on this broker, with the keys of `overrides`.
fn build_parameter(overrides: Value) -> Value {
    let mut value = json!({
        "src-uri": "amqp://", "src-queue": "inbox", "dest-uri": "amqp://", "dest-queue": "outbox", "reconnect-delay": 1,
    });
    value.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    json!({"value": value})
}

#[track_caller]
fn wait_for_status(client: &Client, field: &str, expected: impl Into<Value>) -> Value {
    let expected = expected.into();
    wait_for(&format!("{field} to be {expected}"), || {
        Some(client.get(STATUS).expect_json()).filter(|status| status[field] == expected)
    })
}

#[track_caller]
fn wait_for_reason(client: &Client, cause: &str) {
    wait_until(cause, || {
        client.get(STATUS).expect_json()["reason"].as_str().is_some_and(|text| text.contains(cause))
    });
}

fn get_messages(client: &Client, queue: &str) -> Value {
    let request = json!({"count": 100, "ackmode": "ack_requeue_false", "encoding": "auto"});
    client.post(&format!("/api/queues/%2F/{queue}/get"), request).expect_json()
}

fn add_policymaker(admin: &Client, user: &str, pattern: &str) -> Client {
    let client = admin.add_user(user, "policymaker");
    let permission = json!({"configure": pattern, "write": pattern, "read": pattern});
    admin.put(&format!("/api/permissions/%2F/{user}"), permission).expect_status(201);
    client
}

#[test]
fn shovel_is_created_paused_restarted_and_deleted() {
    let (_server, guest) = start_server();
    let parameter = build_parameter(json!({}));
    guest.put(PARAMETER, parameter.clone()).expect_status(201);
    guest.put(PARAMETER, parameter.clone()).expect_status(204);
    let expected = json!({"value": parameter["value"], "vhost": "/", "component": "shovel", "name": "mover"});
    assert_eq!(guest.get(PARAMETER).expect_json(), expected);
    assert_eq!(guest.get("/api/parameters").expect_json(), json!([expected]));
    assert_eq!(guest.get("/api/parameters/federation-upstream").expect_json(), json!([]));
    wait_for_status(&guest, "state", "running");
    guest.publish("inbox", "first", json!({}));
    wait_for_status(&guest, "forwarded", 1);
    assert_eq!(collect_field(&guest.get("/api/shovels/%2F").expect_json(), "src_queue"), json!(["inbox"]));

    guest.put(&format!("{STATUS}/pause"), json!({})).expect_status(204);
    guest.put(PARAMETER, parameter).expect_status(204);
    guest.delete(&format!("{STATUS}/restart")).expect_status(204);
    assert_eq!(guest.get(STATUS).expect_json()["state"], "paused");
    wait_until("the shovel to disconnect", || guest.get("/api/connections").expect_json() == json!([]));
    guest.publish("inbox", "second", json!({}));
    guest.put(&format!("{STATUS}/resume"), json!({})).expect_status(204);
    wait_for_status(&guest, "forwarded", 1);
    assert_eq!(collect_field(&get_messages(&guest, "outbox"), "payload"), json!(["first", "second"]));

    guest.delete(PARAMETER).expect_status(204);
    guest.delete(PARAMETER).expect_status(404);
    guest.get(STATUS).expect_status(404);
    wait_until("the shovel to disconnect", || guest.get("/api/connections").expect_json() == json!([]));
}

#[test]
fn invalid_definition_is_refused_without_quoting_its_password() {
    let (_server, guest) = start_server();
    for (overrides, cause) in [
        (json!({"src-uri": null}), "\"src-uri\" is missing"),
        (json!({"src-uri": []}), "src-uri"),
        (json!({"src-uri": "ann:hunter2@"}), "amqp://"),
        (json!({"dest-uri": "amqp://ann:1/hunter2@"}), "percent-encode"),
        (json!({"src-exchange": "amq.topic"}), "exactly one"),
        (json!({"dest-exchange": "amq.topic"}), "at most one"),
        (json!({"dest-queue": "q".repeat(256)}), "255 bytes"),
        (json!({"ack-mode": "later"}), "on-confirm"),
        (json!({"src-protocol": "amqp10"}), "amqp091"),
        (json!({"src-prefetch-count": -1}), "src-prefetch-count"),
        (json!({"dest-publish-properties": {"colour": 1}}), "colour"),
        (json!({"dest-queu": "outbox"}), "unknown key \"dest-queu\""),
    ] {
        let response = guest.put(PARAMETER, build_parameter(overrides));
        assert!(!response.json().to_string().contains("hunter2"));
        response.assert_error(400, cause);
    }
    guest
        .put("/api/parameters/federation-upstream/%2F/origin", json!({"value": {}}))
        .assert_error(400, "component");
    assert_eq!(guest.get("/api/shovels").expect_json(), json!([]));
}

#[test]
fn exchange_source_is_forwarded_with_properties_and_headers() {
    let (server, guest) = start_server();
    guest.declare_queue("outbox", json!({}));
    guest
        .post("/api/bindings/%2F/e/amq.direct/q/outbox", json!({"routing_key": "order.new"}))
        .expect_status(201);
    for uri in ["amqp://".to_owned(), server.amqp_url()] {
        let overrides = json!({
            "src-uri": uri, "src-queue": null, "src-exchange": "amq.topic", "src-exchange-key": "order.*",
            "dest-uri": uri, "dest-queue": null, "dest-exchange": "amq.direct",
            "dest-publish-properties": {"app_id": "shovel"},
            "dest-add-forward-headers": true, "dest-add-timestamp-header": true,
        });
        assert!(guest.put(PARAMETER, build_parameter(overrides)).status < 300);
        wait_for_status(&guest, "state", "running");
        for key in ["invoice.new", "order.new"] {
            let properties = json!({"message_id": "7", "headers": {"region": "eu"}});
            let message = json!({"routing_key": key, "payload": key, "properties": properties});
            guest.post("/api/exchanges/%2F/amq.topic/publish", message).expect_status(200);
        }
        wait_for_status(&guest, "forwarded", 1);
        let messages = get_messages(&guest, "outbox");
        assert_eq!(collect_field(&messages, "payload"), json!(["order.new"]));
        let properties = &messages[0]["properties"];
        assert_eq!([&properties["message_id"], &properties["app_id"]], ["7", "shovel"]);
        let headers = &properties["headers"];
        let entry = &headers["x-shovelled"][0];
        assert_eq!(
            [&headers["region"], &entry["shovel-name"], &entry["src-exchange"]],
            ["eu", "mover", "amq.topic"]
        );
        assert!(
            headers["x-shovelled-timestamp"].is_u64() && !entry.to_string().contains("guest"),
            "{headers}"
        );
    }
}

#[test]
fn full_destination_blocks_the_shovel_and_loses_nothing() {
    let (server, guest) = start_server();
    guest.declare_queue("inbox", json!({"x-delivery-limit": 1}));
    guest.declare_queue("outbox", json!({"x-max-length": 2, "x-overflow": "reject-publish"}));
    for uri in ["amqp://".to_owned(), server.amqp_url()] {
        for payload in ["1", "2", "3", "4", "5"] {
            guest.publish("inbox", payload, json!({}));
        }
        guest
            .put(PARAMETER, build_parameter(json!({"dest-uri": uri, "src-delete-after": 5})))
            .expect_status(201);
        wait_for_reason(&guest, "refused");
        assert_eq!(wait_for_status(&guest, "pending", 3)["blocked_status"], "blocked");
        let mut payloads = Vec::new();
        wait_until("every message", || {
            payloads.extend(
                collect_field(&get_messages(&guest, "outbox"), "payload").as_array().unwrap().clone(),
            );
            payloads.len() >= 5
        });
        assert_eq!(payloads, ["1", "2", "3", "4", "5"]);
        wait_until("the shovel to delete itself", || guest.get(STATUS).status == 404);
        assert_eq!(get_messages(&guest, "inbox"), json!([]));
    }
}

#[test]
fn deleted_destination_queue_is_declared_again_and_loses_nothing() {
    let (server, guest) = start_server();
    for uri in ["amqp://".to_owned(), server.amqp_url()] {
        assert!(guest.put(PARAMETER, build_parameter(json!({"dest-uri": uri}))).status < 300);
        wait_for_status(&guest, "state", "running");
        guest.delete("/api/queues/%2F/outbox").expect_status(204);
        guest.publish("inbox", "kept", json!({}));
        wait_for_status(&guest, "forwarded", 1);
        assert_eq!(collect_field(&get_messages(&guest, "outbox"), "payload"), json!(["kept"]));
    }
}

#[test]
fn failing_destination_does_not_exhaust_the_delivery_limit_of_the_source() {
    for ack_mode in ["on-confirm", "on-publish"] {
        let (server, guest) = start_server();
        guest.declare_queue("inbox", json!({"x-queue-type": "quorum", "x-delivery-limit": 0}));
        guest.declare_queue("outbox", json!({}));
        for payload in ["1", "2", "3"] {
            guest.publish("inbox", payload, json!({}));
        }
        add_policymaker(&guest, "ann", "^outbox$");
        let destination = format!("amqp://ann:secret@{}", server.address("amqp"));
        let overrides = json!({"src-uri": server.amqp_url(), "dest-uri": destination, "ack-mode": ack_mode});
        guest.put(PARAMETER, build_parameter(overrides)).expect_status(201);
        wait_for_reason(&guest, "amq.default");

        let permission = json!({"configure": ".*", "write": ".*", "read": ".*"});
        guest.put("/api/permissions/%2F/ann", permission).expect_status(204);
        wait_for_status(&guest, "forwarded", 3);
        assert_eq!(collect_field(&get_messages(&guest, "outbox"), "payload"), json!(["1", "2", "3"]));
    }
}

#[test]
fn local_end_has_the_permissions_of_the_user_who_set_or_resumed_it() {
    let (_server, guest) = start_server();
    guest.declare_queue("inbox", json!({}));
    guest.declare_queue("outbox", json!({}));
    guest.publish("inbox", "private", json!({}));
    guest.put("/api/vhosts/other", json!({})).expect_status(201);
    let ann = add_policymaker(&guest, "ann", "^outbox$");
    ann.put(PARAMETER, build_parameter(json!({"dest-uri": "amqp:///other"}))).assert_error(401, "other");
    for (uri, cause) in
        [("amqp://guest@", "no password"), ("amqp://ann:wrong@", "login refused"), ("amqp://", "ann")]
    {
        assert!(ann.put(PARAMETER, build_parameter(json!({"src-uri": uri}))).status < 300);
        wait_for_reason(&guest, cause);
    }
    assert_eq!(get_messages(&guest, "outbox"), json!([]));
    guest.put(&format!("{STATUS}/resume"), json!({})).expect_status(204);
    assert_eq!(wait_for_status(&guest, "forwarded", 1)["user"], "guest");

    let monitor = guest.add_user("bob", "monitoring");
    assert_eq!(collect_field(&monitor.get("/api/shovels").expect_json(), "name"), json!(["mover"]));
    monitor.get(PARAMETER).expect_status(401);
    monitor.put(PARAMETER, build_parameter(json!({}))).expect_status(401);
    monitor.put(&format!("{STATUS}/pause"), json!({})).expect_status(401);
    monitor.delete(STATUS).expect_status(401);
}

#[test]
fn only_an_administrator_can_use_guest_or_a_private_key_in_a_shovel() {
    let (server, guest) = start_server();
    guest.declare_queue("inbox", json!({}));
    guest.declare_queue("outbox", json!({}));
    guest.publish("inbox", "private", json!({}));
    let ann = add_policymaker(&guest, "ann", "^outbox$");
    let address = server.address("amqp");
    for (uri, cause) in [
        (format!("amqps://{address}?certfile=chain.pem&keyfile=key.pem"), "may use certfile and keyfile"),
        (format!("amqp://{address}"), "over loopback"),
        (format!("amqp://guest%00guest:x@{address}"), "over loopback"),
        ("amqp://guest:guest@".into(), "login refused"),
        (format!("amqp://guest:guest@localhost:{}", address.port()), "over loopback"),
    ] {
        assert!(ann.put(PARAMETER, build_parameter(json!({"src-uri": uri}))).status < 300);
        wait_for_reason(&guest, cause);
    }
    assert_eq!(get_messages(&guest, "outbox"), json!([]));
    guest.put(&format!("{STATUS}/resume"), json!({})).expect_status(204);
    wait_for_status(&guest, "forwarded", 1);
}

#[test]
fn password_is_in_no_status_metric_or_log() {
    let (server, guest) = start_server();
    let uri = server.amqp_url().replace("guest:guest", "guest:hunter2");
    guest.put(PARAMETER, build_parameter(json!({"src-uri": uri}))).expect_status(201);
    wait_for_reason(&guest, "source amqp://127.0.0.1");
    wait_until("the warning", || server.read_log().contains("shovel \"mover\""));
    let metrics = guest.get("/metrics").text;
    assert!(metrics.contains("hutchmq_shovel_terminated{vhost=\"/\",shovel=\"mover\"} 1"), "{metrics}");
    let [list, status] = ["/api/shovels", STATUS].map(|path| guest.get(path).expect_json().to_string());
    for text in [list, status, metrics, server.read_log()] {
        assert!(!text.contains("hunter2"), "{text}");
    }
}

#[test]
fn imported_shovel_starts_paused_and_a_repeated_import_keeps_its_state() {
    let (_server, guest) = start_server();
    let mut parameter = build_parameter(json!({}));
    for (field, value) in [("component", "shovel"), ("vhost", "/"), ("name", "mover")] {
        parameter[field] = value.into();
    }
    let export = json!({"rabbit_version": "4.2.5", "parameters": [parameter]});
    let notes = guest.post("/api/definitions", export.clone()).expect_json()["notes"].to_string();
    assert!(notes.contains("paused"), "{notes}");
    assert_eq!(guest.get(STATUS).expect_json()["state"], "paused");
    guest.put(&format!("{STATUS}/resume"), json!({})).expect_status(204);
    guest.post("/api/definitions", export.clone()).expect_status(204);
    wait_for_status(&guest, "state", "running");
    assert_eq!(guest.get("/api/definitions").expect_json()["parameters"], export["parameters"]);

    parameter["vhost"] = "other".into();
    parameter["paused"] = false.into();
    parameter["value"] = build_parameter(json!({"src-uri": "amqp:///other"}))["value"].take();
    guest
        .post("/api/definitions", json!({"vhosts": [{"name": "other"}], "parameters": [parameter]}))
        .expect_status(204);
    guest.put("/api/permissions/other/guest", json!({"configure": ".*", "write": ".*", "read": ".*"}));
    wait_until("the second shovel", || {
        guest.get("/api/shovels/other").expect_json()[0]["state"] == "running"
    });
    guest.delete("/api/vhosts/other").expect_status(204);
    assert_eq!(collect_field(&guest.get("/api/shovels").expect_json(), "vhost"), json!(["/"]));
}
