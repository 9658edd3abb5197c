//! Columns, filters, sorting and paging, and the requests that KEDA and Flower make.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::client::{collect_field, start_server};
use crate::support::wait_for;

#[test]
fn list_is_filtered_then_sorted_then_paged() {
    let (_server, guest) = start_server();
    for (queue, messages) in [("mail.eu", 2), ("mail.us", 10), ("mailbox", 1), ("sms", 0)] {
        guest.declare_queue(queue, json!({}));
        for _ in 0..messages {
            guest.publish(queue, "", json!({}));
        }
    }
    let list = |query: &str| guest.get(&format!("/api/queues?{query}"));
    assert_eq!(collect_field(&list("name=MAIL.").expect_json(), "name"), json!(["mail.eu", "mail.us"]));
    assert_eq!(
        collect_field(&list("name=s$&use_regex=true").expect_json(), "name"),
        json!(["mail.us", "sms"])
    );
    assert_eq!(
        collect_field(&list("sort=messages&attention=true").expect_json(), "messages"),
        json!([1, 2, 10])
    );
    assert_eq!(
        list("name=mail&sort=message_stats.publish&sort_reverse=true&page=1&page_size=2&columns=name")
            .expect_json(),
        json!({
            "items": [{"name": "mail.us"}, {"name": "mail.eu"}], "page": 1, "page_size": 2, "page_count": 2,
            "item_count": 2, "filtered_count": 3, "total_count": 4,
        })
    );
    assert_eq!(list(&format!("page={}", usize::MAX)).expect_json()["items"], json!([]));
    assert_eq!(
        list("name=sms&columns=name,message_stats.ack_details.rate,unknown").expect_json(),
        json!([{"name": "sms", "message_stats": {"ack_details": {"rate": 0.0}}}])
    );
    list("page=0").assert_error(400, "page");
    list("page=1&page_size=501").assert_error(400, "500");
    list("name=(&use_regex=true").assert_error(400, "cannot search");
}

#[test]
fn pages_match_the_full_list_in_every_sort_order() {
    let (_server, guest) = start_server();
    let queue = |number: u32| {
        let name = format!("q{}", number * 7 % 31);
        let vhost = ["a", "b"][number as usize % 2];
        json!({"name": name, "vhost": vhost, "auto_delete": number.is_multiple_of(3)})
    };
    let queues: Value = (0..50).map(queue).collect();
    guest
        .post("/api/definitions", json!({"vhosts": [{"name": "a"}, {"name": "b"}], "queues": queues}))
        .expect_status(204);
    for (sort, reverse) in [("", false), ("", true), ("name", true), ("auto_delete", false)] {
        let path = format!("/api/queues?columns=vhost,name,auto_delete&sort={sort}&sort_reverse={reverse}");
        let full_list: Vec<Value> = serde_json::from_value(guest.get(&path).expect_json()).unwrap();
        let key = |queue: &Value| [sort, "vhost", "name"].map(|field| queue[field].to_string());
        assert!(
            full_list.is_sorted_by(|a, b| (key(a) < key(b)) != reverse) && full_list.len() == 50,
            "{path}"
        );
        for (expected, page) in full_list.chunks(7).zip(1..) {
            assert_eq!(
                guest.get(&format!("{path}&page={page}&page_size=7")).expect_json()["items"],
                json!(expected)
            );
        }
    }
}

#[test]
fn pattern_with_exponential_backtracking_is_rejected() {
    let (_server, guest) = start_server();
    guest.declare_queue(&"a".repeat(200), json!({}));
    guest.get("/api/queues?use_regex=true&name=(a|a?)*(?=b)%5C1").assert_error(400, "cannot search");
}

#[test]
fn ten_thousand_queues_are_listed_in_full_and_by_page() {
    let (_server, guest) = start_server();
    let names: Vec<_> = (0..10_000).map(|number| format!("q{number:05}")).collect();
    let queues: Value =
        names.iter().map(|name| json!({"name": name, "vhost": "/", "durable": true})).collect();
    guest.post("/api/definitions", json!({"queues": queues})).expect_status(204);
    assert!(collect_field(&guest.get("/api/queues").expect_json(), "name") == json!(names));
    let page = guest.get("/api/queues/%2F?page=2&page_size=500&sort=name&sort_reverse=true").expect_json();
    assert_eq!((&page["page_count"], &page["items"][0]["name"]), (&json!(20), &json!("q09499")));
}

#[test]
fn keda_reads_depth_and_rates_by_name_and_by_pattern() {
    let (_server, guest) = start_server();
    for queue in ["work-1", "work-2", "other"] {
        guest.declare_queue(queue, json!({}));
    }
    let mut published = 0;
    let queue = wait_for("a publish rate", || {
        guest.publish("work-1", "", json!({}));
        published += 1;
        let queue = guest.get("/api/queues/%2F/work-1").expect_json();
        (queue["message_stats"]["publish_details"]["rate"].as_f64().unwrap() > 0.0).then_some(queue)
    });
    assert_eq!([&queue["messages"], &queue["messages_ready"]], [published, published]);
    assert_eq!(queue["messages_unacknowledged"], 0);
    assert_eq!(queue["message_stats"]["deliver_get_details"]["rate"], 0.0);
    let page = guest
        .get("/api/queues/%2F?page=1&use_regex=true&pagination=false&name=%5Ework-&page_size=100")
        .expect_json();
    assert_eq!(
        (&page["page_count"], collect_field(&page["items"], "messages")),
        (&json!(1), json!([published, 0]))
    );
}

#[test]
fn flower_reads_counts_and_idle_since() {
    let (_server, guest) = start_server();
    guest.declare_queue("celery", json!({}));
    guest.publish("celery", "task", json!({}));
    let queue = wait_for("the queue to be idle", || {
        Some(guest.get("/api/queues/").expect_json()[0].take())
            .filter(|queue| queue.get("idle_since").is_some())
    });
    assert_eq!([&queue["messages"], &queue["consumers"]], [1, 0]);
    let since: Timestamp = queue["idle_since"].as_str().unwrap().parse().unwrap();
    assert!((4..600).contains(&Timestamp::now().duration_since(since).as_secs()));
    assert!(queue["oldest_message_age"].as_u64().unwrap() > 4000);
}
