//! The metadata of virtual hosts, and the defaults of an import.

use serde_json::json;

use crate::client::start_server;

const SHOP_VHOST_PATH: &str = "/api/vhosts/shop?columns=description,tags,default_queue_type";

#[test]
fn vhost_metadata_survives_a_restart_and_an_export_and_import() {
    let (mut server, guest) = start_server();
    let body = json!({"description": "web shop", "tags": "eu, live", "default_queue_type": "quorum"});
    guest.put("/api/vhosts/shop", body).expect_status(201);
    server.restart();
    let expected = json!({"description": "web shop", "tags": ["eu", "live"], "default_queue_type": "quorum"});
    assert_eq!(guest.get(SHOP_VHOST_PATH).expect_json(), expected);

    for path in ["/api/definitions", "/api/definitions/shop"] {
        let definitions = guest.get(path).expect_json();
        guest.put("/api/vhosts/shop", json!({"default_queue_type": "classic"})).expect_status(204);
        guest.post(path, definitions);
        assert_eq!(guest.get(SHOP_VHOST_PATH).expect_json(), expected, "{path}");
    }
}

#[test]
fn put_keeps_the_default_queue_type_unless_it_names_a_supported_one() {
    let (_server, guest) = start_server();
    guest.put("/api/vhosts/shop", json!({"default_queue_type": "quorum"})).expect_status(201);
    guest.put("/api/vhosts/shop", json!({"default_queue_type": "undefined"})).expect_status(204);
    guest.put("/api/vhosts/shop", json!({"default_queue_type": "fast"})).assert_error(400, "fast");
    guest.put("/api/vhosts/shop", json!({"description": "x".repeat(5000)})).assert_error(400, "4096");
    assert_eq!(guest.get(SHOP_VHOST_PATH).expect_json()["default_queue_type"], "quorum");
}

#[test]
fn imported_queues_and_exchanges_are_durable_and_get_the_imported_default_type() {
    let (_server, guest) = start_server();
    let definitions = json!({
        "vhosts": [{"name": "/", "metadata": {"default_queue_type": "quorum"}}],
        "queues": [{"name": "jobs", "vhost": "/"}],
        "exchanges": [{"name": "events", "vhost": "/", "type": "fanout"}],
    });
    guest.post("/api/definitions", definitions);
    assert_eq!(
        guest.get("/api/queues/%2F/jobs?columns=durable,type").expect_json(),
        json!({"durable": true, "type": "quorum"})
    );
    assert_eq!(guest.get("/api/exchanges/%2F/events").expect_json()["durable"], true);
}
