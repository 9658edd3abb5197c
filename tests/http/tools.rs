//! The requests of NServiceBus, the Terraform provider and Telegraf, and the endpoints that describe the broker.

use serde_json::json;

use crate::client::{collect_field, start_server, start_server_with};

#[test]
fn nservicebus_can_lift_the_delivery_limit_at_startup() {
    let (_server, guest) = start_server();
    assert_eq!(guest.get("/api/overview").expect_json()["disable_stats"], false);
    let flags = guest.get("/api/feature-flags?name=_queue&columns=name,state").expect_json();
    for name in ["quorum_queue", "stream_queue"] {
        assert!(flags.as_array().unwrap().contains(&json!({"name": name, "state": "enabled"})));
    }
    guest.declare_queue("sales", json!({"x-queue-type": "quorum"}));
    let get_limit = || {
        guest.get("/api/queues/%2F/sales?columns=delivery_limit,effective_policy_definition").expect_json()
    };
    assert_eq!(get_limit(), json!({"delivery_limit": 20, "effective_policy_definition": {}}));
    let definition = json!({"delivery-limit": -1});
    let policy =
        json!({"pattern": "sales", "apply-to": "quorum_queues", "priority": 100, "definition": definition});
    guest.put("/api/policies/%2F/nsb.sales.delivery-limit", policy).expect_status(201);
    assert_eq!(
        get_limit(),
        json!({"delivery_limit": "unlimited", "effective_policy_definition": definition})
    );

    guest.declare_queue("sales-retry", json!({"x-queue-type": "quorum", "x-delivery-limit": 5}));
    let queue = guest.get("/api/queues/%2F/sales-retry").expect_json();
    assert_eq!([&queue["delivery_limit"], &queue["effective_policy_definition"]], [&json!(5), &definition]);
}

/// The provider takes a 404 from either request for a vhost that was deleted.
#[test]
fn terraform_provider_reads_back_its_vhost() {
    let (_server, guest) = start_server();
    let settings =
        json!({"description": "Shop", "tags": "", "default_queue_type": "quorum", "tracing": false});
    guest.put("/api/vhosts/shop", settings).expect_status(201);
    assert_eq!(
        guest.get("/api/vhosts/shop?columns=description,tracing").expect_json(),
        json!({"description": "Shop", "tracing": false})
    );
    assert_eq!(guest.get("/api/vhost-limits/shop").expect_json(), json!([]));
    guest.put("/api/vhost-limits/shop/max-queues", json!({"value": 10})).expect_status(204);
    assert_eq!(guest.get("/api/vhost-limits/shop").expect_json()[0]["value"], json!({"max-queues": 10}));
    guest.delete("/api/vhosts/shop").expect_status(204);
    guest.get("/api/vhosts/shop").expect_status(404);
}

#[test]
fn telegraf_can_gather_every_input() {
    let (_server, guest) = start_server();
    let agent = guest.add_user("telegraf", "monitoring");
    for path in ["overview", "queues", "exchanges", "federation-links"] {
        agent.get(&format!("/api/{path}")).expect_json();
    }
    let node = agent.get("/api/nodes").expect_json()[0]["name"].take();
    let path = format!("/api/nodes/{}/memory", node.as_str().unwrap());
    assert!(agent.get(&path).expect_json()["memory"]["total"]["rss"].as_u64().unwrap() > 1_000_000);
    guest.add_user("ann", "management").get(&path).expect_status(401);
    agent.get("/api/nodes/rabbit@elsewhere/memory").expect_status(404);
}

#[test]
fn tracing_is_off_and_cannot_be_enabled() {
    let (_server, guest) = start_server();
    guest.put("/api/vhosts/shop", json!({"tracing": false})).expect_status(201);
    guest.put("/api/vhosts/shop", json!({"tracing": true})).assert_error(400, "tracing");
    assert_eq!(guest.get("/api/vhosts/shop").expect_json()["tracing"], false);
}

#[test]
fn only_a_correct_password_reveals_the_missing_management_tag() {
    let (_server, guest) = start_server();
    let worker = guest.add_user("worker", "");
    for path in ["/api/whoami", "/api/healthchecks/node"] {
        let get_reason =
            |password| worker.login("worker", password).get(path).expect_status(401).json()["reason"].take();
        assert_eq!(get_reason("secret"), "Not management user");
        assert_ne!(get_reason("wrong"), "Not management user");
    }
}

#[test]
fn hashed_password_logs_in_and_is_not_logged() {
    let (server, guest) = start_server_with(&["--log=debug"]);
    let path = "/api/auth/hash_password/open%2Fsesame";
    let [hash, other_hash] = [(); 2].map(|()| guest.get(path).expect_json()["ok"].take());
    assert_ne!(hash, other_hash);
    guest.put("/api/users/ann", json!({"password_hash": hash, "tags": "monitoring"})).expect_status(201);
    let ann = guest.login("ann", "open/sesame");
    ann.get("/api/whoami").expect_json();
    ann.get(path).assert_error(401, "administrator");
    let log = server.read_log();
    assert!(log.contains("hash_password") && !log.contains("sesame"), "{log}");
}

#[test]
fn only_a_listed_feature_flag_can_be_enabled() {
    let (_server, guest) = start_server();
    let path = "/api/feature-flags/quorum_queue/enable";
    guest.put(path, json!({})).expect_status(204);
    guest.add_user("ann", "monitoring").put(path, json!({})).expect_status(401);
    guest.put("/api/feature-flags/khepri_db/enable", json!({})).assert_error(400, "khepri_db");
}

#[test]
fn transient_queue_counts_as_a_deprecated_feature_in_use() {
    let (_server, guest) = start_server();
    let list_used = || collect_field(&guest.get("/api/deprecated-features/used").expect_json(), "name");
    guest.declare_queue("durable", json!({}));
    assert_eq!(list_used(), json!([]));
    guest.put("/api/queues/%2F/transient", json!({"durable": false})).expect_status(201);
    assert_eq!(list_used(), json!(["transient_nonexcl_queues"]));
}

#[test]
fn aliases_agree_with_their_endpoints() {
    let (_server, guest) = start_server();
    let get_json = |path: &str| guest.get(&format!("/api/{path}")).expect_json();
    assert_eq!(get_json("version"), get_json("overview")["rabbitmq_version"]);
    assert_eq!(get_json("all-configuration"), get_json("definitions"));
}
