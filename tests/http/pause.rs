//! Pausing and resuming a queue.

use serde_json::json;

use crate::client::start_server;

#[test]
fn pause_and_resume_need_configure_permission_and_change_the_state() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    guest.publish("jobs", "resize", json!({}));
    let ann = guest.add_user("ann", "management");
    guest.put("/api/permissions/%2F/ann", json!({"configure": "^$", "write": ".*", "read": ".*"}));

    for (action, state, expected_count) in [("pause", "paused", 0), ("resume", "running", 1)] {
        let path = format!("/api/queues/%2F/jobs/{action}");
        ann.send("PUT", &path, b"").assert_error(401, "jobs");
        guest.send("PUT", &path, b"").expect_status(204);
        assert_eq!(
            guest.get("/api/queues?columns=state,paused").expect_json(),
            json!([{"state": state, "paused": action == "pause"}])
        );
        let request = json!({"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"});
        let messages = guest.post("/api/queues/%2F/jobs/get", request).expect_json();
        assert_eq!(messages.as_array().unwrap().len(), expected_count);
    }
    guest.send("PUT", "/api/queues/%2F/missing/pause", b"").assert_error(404, "missing");
}
