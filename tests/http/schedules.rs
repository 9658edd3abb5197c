//! Schedules, and the permissions that apply to them.

use serde_json::{Value, json};

use crate::client::{Client, collect_field, start_server};
use crate::support::wait_until;

const PATH: &str = "/api/schedules/%2F/report";

fn create_body(cron: &str) -> Value {
    json!({"cron": cron, "queue": "jobs", "payload": "run"})
}

fn set_permission(admin: &Client, user: &str, [configure, write, read]: [&str; 3]) {
    let permission = json!({"configure": configure, "write": write, "read": read});
    assert!(admin.put(&format!("/api/permissions/%2F/{user}"), permission).status < 300);
}

#[track_caller]
fn wait_for_error(client: &Client, cause: &str) {
    wait_until(cause, || {
        client.get(PATH).expect_json()["last_error"].as_str().is_some_and(|error| error.contains(cause))
    });
}

#[test]
fn schedule_is_created_replaced_and_deleted() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    guest.put(PATH, create_body("every day")).assert_error(400, "\"every day\"");
    let misspelled = json!({"cron": "@daily", "queue": "jobs", "payload": "", "time_zone": "Europe/Berlin"});
    guest.put(PATH, misspelled).assert_error(400, "\"time_zone\"");
    guest.put(PATH, json!({"cron": "@daily", "payload": ""})).assert_error(400, "\"queue\"");
    guest.put(PATH, create_body("@daily")).expect_status(201);
    let mut schedule = guest.get(PATH).expect_json();
    assert!(schedule["next_tick"].as_str().unwrap().ends_with("T00:00:00+00:00"), "{schedule}");
    assert_eq!(schedule["properties"], json!({"delivery_mode": 2}));

    schedule["timezone"] = "Asia/Tokyo".into();
    schedule["user"] = "ann".into();
    guest.put(PATH, schedule).expect_status(204);
    let schedules = guest.get("/api/schedules?columns=timezone,user").expect_json();
    assert_eq!(schedules, json!([{"timezone": "Asia/Tokyo", "user": "guest"}]));
    guest.delete(PATH).expect_status(204);
    guest.get(PATH).expect_status(404);
}

#[test]
fn tick_has_the_current_permissions_of_its_creator() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    let ann = guest.add_user("ann", "management");
    set_permission(&guest, "ann", [".*", "", ".*"]);
    ann.put(PATH, create_body("* * * * * *")).assert_error(401, "amq.default");
    set_permission(&guest, "ann", ["", ".*", ""]);
    ann.put(PATH, create_body("* * * * * *")).expect_status(201);

    set_permission(&guest, "ann", ["", "", ""]);
    wait_for_error(&ann, "amq.default");
    let last_tick = ann.get(PATH).expect_json()["last_tick"].take();
    set_permission(&guest, "ann", ["", ".*", ""]);
    wait_until("a tick", || ann.get(PATH).expect_json()["last_tick"] != last_tick);

    guest.delete("/api/users/ann").expect_status(204);
    wait_for_error(&guest, "no user named \"ann\"");
    let notes = guest.post("/api/definitions", guest.get("/api/definitions").expect_json()).expect_json();
    assert!(notes["notes"][0].as_str().unwrap().contains("no user named \"ann\""), "{notes}");
    guest.put(PATH, create_body("* * * * * *")).expect_status(204);
    assert_eq!(guest.get(PATH).expect_json()["last_error"], Value::Null);
}

#[test]
fn schedule_of_another_user_needs_a_permission_for_its_name() {
    let (_server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    guest.put(PATH, create_body("@daily")).expect_status(201);
    let bob = guest.add_user("bob", "monitoring");
    set_permission(&guest, "bob", ["^bob", ".*", "^bob"]);
    assert_eq!(bob.get("/api/schedules").expect_json(), json!([]));
    for response in [bob.get(PATH), bob.put(PATH, create_body("@hourly")), bob.delete(PATH)] {
        response.assert_error(401, "schedule 'report'");
    }

    set_permission(&guest, "bob", ["^report$", ".*", "^report$"]);
    bob.put(PATH, create_body("@hourly")).expect_status(204);
    assert_eq!(collect_field(&bob.get("/api/schedules/%2F").expect_json(), "user"), json!(["bob"]));
}
