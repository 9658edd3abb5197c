//! The message filter of peek, delete and redrive.

use serde_json::json;

use crate::client::{Client, collect_field, start_server};
use crate::support::{Server, wait_until};

fn start_server_with_dead_letters() -> (Server, Client) {
    let (server, guest) = start_server();
    guest.declare_queue("failed", json!({}));
    guest.declare_queue("jobs", json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed"}));
    for (id, size) in [("a", 1), ("b", 1), ("c", 2)] {
        guest.publish("jobs", &format!("to-{id}"), json!({"message_id": id, "headers": {"size": size}}));
    }
    guest
        .post("/api/queues/%2F/jobs/get", json!({"count": 3, "ackmode": "reject_requeue_false"}))
        .expect_json();
    wait_until("the dead letters", || guest.get("/api/queues/%2F/failed").expect_json()["messages"] == 3);
    (server, guest)
}

#[test]
fn peek_delete_and_redrive_take_the_filter() {
    let (_server, guest) = start_server_with_dead_letters();
    let post =
        |action: &str, body| guest.post(&format!("/api/queues/%2F/failed/{action}"), body).expect_json();
    for filter in [json!({"ids": ["c"]}), json!({"headers": {"size": 2}}), json!({"contains": "o-c"})] {
        let page = post("peek", filter);
        assert_eq!(collect_field(&page["messages"], "payload"), json!(["to-c"]));
        assert_eq!((&page["scanned"], &page["next"]), (&json!(3), &json!(null)));
    }
    assert_eq!(
        post("redrive", json!({"ids": ["a", "c"], "headers": {"size": "1"}})),
        json!({"moved": 1, "skipped": 0, "missing_ids": ["c"]})
    );
    assert_eq!(
        post("delete-messages", json!({"ids": ["b", "x"]})),
        json!({"deleted": 1, "missing_ids": ["x"]})
    );
    assert_eq!(post("delete-messages", json!({"contains": "to-"})), json!({"deleted": 1}));
}

#[test]
fn scan_limit_ends_a_search_early_with_a_cursor() {
    let (server, guest) = start_server();
    guest.declare_queue("jobs", json!({}));
    let channel = hutchmq::Connection::open(&server.url()).unwrap().open_channel().unwrap();
    for number in 0..20_000 {
        channel.start_publish("", "jobs", hutchmq::Message::new(number.to_string())).unwrap();
    }
    channel.wait_for_confirms().unwrap();
    let peek = |body| guest.post("/api/queues/%2F/jobs/peek", body).expect_json();
    let first_page = peek(json!({"contains": "19999", "scan_limit": 1}));
    assert_eq!(first_page["messages"], json!([]));
    let second_page = peek(json!({"contains": "19999", "from": first_page["next"]}));
    assert_eq!(collect_field(&second_page["messages"], "payload"), json!(["19999"]));
    assert_eq!(first_page["scanned"].as_u64().unwrap() + second_page["scanned"].as_u64().unwrap(), 20_000);
    assert_eq!(peek(json!({"contains": "19999"}))["scanned"], 20_000);
}

#[test]
fn empty_or_mistyped_filter_is_refused() {
    let (_server, guest) = start_server_with_dead_letters();
    for action in ["delete-messages", "redrive"] {
        for (body, expected) in [
            (json!({}), "filter"),
            (json!({"contains": ""}), "contains"),
            (json!({"contains": 5}), "contains"),
            (json!({"contains": null, "state": "ready"}), "contains"),
            (json!({"contians": "x", "state": "ready"}), "contians"),
            (json!({"headers": {}, "state": "ready"}), "headers"),
            (json!({"headers": {"size": null}}), "size"),
            (json!({"ids": "a"}), "ids"),
            (json!({"all": true, "contains": "x"}), "all"),
        ] {
            guest.post(&format!("/api/queues/%2F/failed/{action}"), body).assert_error(400, expected);
        }
    }
    guest.post("/api/queues/%2F/failed/peek", json!({"id": "a"})).assert_error(400, "\"id\"");
    assert_eq!(guest.get("/api/queues/%2F/failed").expect_json()["messages"], 3);
}
