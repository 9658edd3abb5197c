//! Importing and exporting definitions.

use std::thread;

use hutchmq::{Connection, QueueSpec};
use serde_json::{Value, json};

use crate::client::{collect_field, start_server};

/// In the format that RabbitMQ 4.2 exports. The password of `shop` is `test12`.
const EXPORT: &str = include_str!("definitions.json");
const PATH: &str = "/api/definitions";

fn build_export_with(section: &str, entries: Value) -> Value {
    let mut file: Value = serde_json::from_str(EXPORT).unwrap();
    file[section] = entries;
    file
}

#[test]
fn imported_user_logs_in_with_the_old_password_and_messages_flow() {
    let (_server, guest) = start_server();
    guest.send("POST", PATH, EXPORT.as_bytes()).expect_status(204);
    let shop = guest.login("shop", "test12");
    let order = json!({"routing_key": "order.paid", "payload": "1"});
    assert_eq!(shop.post("/api/exchanges/shop/orders/publish", order).expect_json()["routed"], true);
    guest.send("POST", PATH, EXPORT.as_bytes()).expect_status(204);
    let queue = shop.get("/api/queues/shop/billing?columns=messages,policy,type").expect_json();
    assert_eq!(queue, json!({"messages": 1, "policy": "ttl", "type": "quorum"}));
    guest.login("shop", "test13").get("/api/whoami").expect_status(401);
    guest.login("no-password", "").get("/api/whoami").expect_status(401);
}

#[test]
fn export_recreates_the_broker_elsewhere() {
    let (_old, old) = start_server();
    let (_new, new) = start_server();
    old.send("POST", PATH, EXPORT.as_bytes()).expect_status(204);
    old.add_user("ann", "monitoring");
    let export = old.get(PATH).expect_json();
    assert!(!export.to_string().contains("secret"));
    new.post(PATH, export.clone()).expect_status(204);
    assert_eq!(new.get(PATH).expect_json(), export);
    new.login("ann", "secret").get("/api/nodes").expect_json();
}

#[test]
fn export_of_a_busy_broker_has_no_binding_without_its_queue() {
    let (server, guest) = start_server();
    let queues: Value = (0..2000).map(|number| json!({"name": format!("q{number}"), "vhost": "/"})).collect();
    guest.post(PATH, json!({"queues": queues})).expect_status(204);
    let exports = thread::spawn(move || {
        for _ in 0..10 {
            assert_eq!(guest.get(PATH).expect_json()["bindings"], json!([]));
        }
    });
    let channel = Connection::open(&server.url()).unwrap().open_channel().unwrap();
    while !exports.is_finished() {
        let replies = channel.declare_queue(QueueSpec::new("").exclusive()).unwrap();
        channel.bind_queue(&replies.name, "amq.fanout", "").unwrap();
    }
    exports.join().unwrap();
}

#[test]
fn import_accepts_bom_crlf_quoted_values_and_version_3_format() {
    let (_server, guest) = start_server();
    let import = |text: &str| {
        guest.send("POST", PATH, text.as_bytes()).expect_status(204);
        let export = guest.get(PATH).expect_json();
        guest.delete("/api/vhosts/shop").expect_status(204);
        guest.delete("/api/users/shop").expect_status(204);
        export
    };
    let expected = import(EXPORT);
    let quoted = ["true", "false", "600000", "1000", "7"].iter().fold(EXPORT.to_owned(), |text, value| {
        text.replace(&format!(": {value}"), &format!(": \"{value}\""))
    });
    let version_3 = EXPORT
        .replace(r#"["management", "policymaker"]"#, r#""management,policymaker""#)
        .replace(r#""hashing_algorithm": "rabbit_password_hashing_sha256","#, "")
        .replace("{}", "[]");
    for text in [
        format!("\u{feff}{}", EXPORT.replace('\n', "\r\n").replace("\"policymaker", "\" policymaker")),
        quoted,
        version_3,
    ] {
        assert_eq!(import(&text), expected, "{text}");
    }
    let utf_16: Vec<u8> = format!("\u{feff}{EXPORT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    guest.send("POST", PATH, &utf_16).assert_error(400, "UTF-16");
}

#[test]
fn export_of_one_vhost_imports_into_another() {
    let (_server, guest) = start_server();
    guest.send("POST", PATH, EXPORT.as_bytes()).expect_status(204);
    let mut export = guest.get("/api/definitions/shop").expect_json();
    assert_eq!((export.get("users"), export["queues"][0].get("vhost")), (None, None));
    guest.post("/api/definitions/%2F", export.clone()).expect_status(204);
    assert_eq!(collect_field(&guest.get("/api/queues").expect_json(), "vhost"), json!(["/", "shop"]));
    export.as_object_mut().unwrap().remove("original_vhost_name");
    guest.post(PATH, export).assert_error(400, "name the vhost");
    guest.send("POST", "/api/definitions/%2F", EXPORT.as_bytes()).assert_error(400, "whole broker");
}

#[test]
fn skipped_entries_are_reported() {
    let (_server, guest) = start_server();
    let uri = json!({"uri": "amqp://ann:hunter2@old.example"});
    let parameters = json!([
        {"component": "shovel", "name": "drain", "vhost": "shop", "value": uri},
        {"component": "federation-upstream", "name": "origin", "vhost": "shop", "value": uri},
    ]);
    let notes = guest.post(PATH, build_export_with("parameters", parameters)).expect_json()["notes"].take();
    assert!(notes[0].as_str().unwrap().starts_with(r#"shovel "drain" in vhost "shop""#), "{notes}");
    assert!(notes[1].as_str().unwrap().starts_with(r#"federation-upstream "origin""#), "{notes}");
    assert!(!notes.to_string().contains("hunter2"));
    guest.get("/api/queues/shop/billing").expect_json();
}

#[test]
fn invalid_entry_rejects_the_entire_import() {
    let (_server, guest) = start_server();
    let before = guest.get(PATH).expect_json();
    let parameter =
        |component, value| json!({"component": component, "name": "p", "vhost": "shop", "value": value});
    let queue =
        |arguments| json!({"name": "billing", "vhost": "shop", "durable": true, "arguments": arguments});
    let topic = json!({"user": "shop", "vhost": "shop", "exchange": "orders", "write": "(", "read": ".*"});
    let dangling_binding =
        json!({"source": "orders", "vhost": "shop", "destination": "gone", "destination_type": "queue"});
    for (section, entry, cause) in [
        ("topic_permissions", topic, "topic permission"),
        ("users", json!({"name": "shop", "password": "p", "limits": {"max-queues": 3}}), "max-queues"),
        ("vhosts", json!({"name": "shop", "limits": [3]}), "limits of vhost"),
        ("parameters", parameter("vhost-limits", json!({"max-connections": "few"})), "max-connections"),
        (
            "parameters",
            parameter("operator_policy", json!({"pattern": "", "definition": {}})),
            "operator policy",
        ),
        ("users", json!({"name": "shop", "password_hash": "not a hash"}), r#"entry 1 ("shop") of "users""#),
        ("queues", queue(json!({"x-queue-type": "mqtt"})), "mqtt"),
        ("queues", queue(json!({"x-max-length": "many"})), "x-max-length"),
        ("bindings", dangling_binding, "gone"),
    ] {
        guest.post(PATH, build_export_with(section, json!([entry]))).assert_error(400, cause);
        assert_eq!(guest.get(PATH).expect_json(), before, "{cause}");
    }
    guest.post(PATH, json!({"name": "some other file"})).assert_error(400, "not a definitions file");
    guest
        .post(
            PATH,
            build_export_with("parameters", json!([parameter("vhost-limits", json!({"max-queues": -1}))])),
        )
        .expect_status(204);
}

#[test]
fn values_and_notes_are_limited_only_where_they_are_retained() {
    let (_server, guest) = start_server();
    let values = json!(vec![0; 100_001]);
    let response = guest.post(PATH, json!({"unknown": values, "queues": []})).expect_json();
    assert_eq!(response["notes"], json!(["the unknown section \"unknown\" is left out"]));
    guest
        .post(PATH, json!({"queues": [{"name": "jobs", "vhost": "/", "arguments": {"list": values}}]}))
        .assert_error(400, "more than 100000 JSON values");
    let response = guest.post(PATH, json!({"parameters": vec![json!({}); 10_005]})).expect_json();
    assert_eq!(response["notes"][10_000], "and 5 more");
}
