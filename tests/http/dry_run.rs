//! Checking definitions without importing them, and exporting them for RabbitMQ.

use serde_json::json;

use crate::client::start_server;

#[test]
fn dry_run_reports_counts_and_refusals_and_changes_nothing() {
    let (_server, guest) = start_server();
    let valid_file = json!({"queues": [{"vhost": "/", "name": "jobs"}]});
    let report = guest.post("/api/definitions?dry_run=true", valid_file.clone()).expect_json();
    assert_eq!((&report["counts"]["queues"], &report["refusals"]), (&json!(1), &json!([])));
    guest.get("/api/queues/%2F/jobs").expect_status(404);

    let invalid_file = json!({
        "queues": [{"vhost": "missing", "name": "jobs"}],
        "exchanges": [{"vhost": "/", "name": "orders", "type": "unknown"}],
    });
    let report = guest.post("/api/definitions?dry_run=true", invalid_file).expect_json();
    assert_eq!(report["refusals"].as_array().unwrap().len(), 2, "{report}");
    guest.post("/api/definitions?dry_run=yes", valid_file.clone()).assert_error(400, "dry_run");
    guest.add_user("ann", "policymaker").post("/api/definitions?dry_run=true", valid_file).expect_status(401);
}

#[test]
fn export_for_rabbitmq_omits_schedules_with_a_note() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    let schedule = json!({"cron": "@yearly", "queue": "jobs", "payload": ""});
    guest.put("/api/schedules/%2F/report", schedule).expect_status(201);
    assert_eq!(guest.get("/api/definitions?for=hutchmq").expect_json()["schedules"][0]["name"], "report");
    assert_eq!(guest.get("/api/definitions?for=rabbitmq").expect_json().get("schedules"), None);
    let report = guest.get("/api/definitions?for=rabbitmq&dry_run=true").expect_json();
    assert!(report["notes"].to_string().contains("RabbitMQ has no schedules"), "{report}");
    guest.get("/api/definitions?for=kafka").assert_error(400, "hutchmq or rabbitmq");
}
