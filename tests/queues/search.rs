//! Finding, deleting and redriving messages by a filter.

use hutchmq::MessageState::{Delayed, Held, Ready, Unacked};
use hutchmq::{Error, Message, MessageFilter, PeekSpec, Result, Value};

use crate::fixture::{Fixture, HOUR, decode_text, run_each_restart_mode, run_each_transport};

fn find_bodies(fixture: &Fixture, filter: MessageFilter) -> Result<Vec<String>> {
    let page = fixture.peek("jobs", PeekSpec::default().filter(filter))?;
    assert_eq!(page.next, None);
    Ok(page.messages.iter().map(|peeked| decode_text(&peeked.message.body)).collect())
}

#[test]
fn search_finds_messages_in_every_state() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.delivery_limit(0, "absent"))?;
        let build_message = |body| Message::new(body).id("x").header("tenant", "acme");
        for body in ["ann held", "ann taken", "ann ready"] {
            fixture.publish_job(build_message(body))?;
        }
        fixture.publish_job(build_message("ann later").delay(HOUR))?;
        fixture.publish_job(Message::new("bob").id("y").header("tenant", "acme2"))?;
        fixture.expect_message("jobs", "ann held").requeue()?;
        let _unacked = fixture.expect_message("jobs", "ann taken");
        fixture.wait_for_counts("jobs", [2, 1, 1, 1]);
        let filter = MessageFilter::new;
        for filter in [filter().id("x"), filter().header("tenant", "acme"), filter().contains("nn ")] {
            let page = fixture.peek("jobs", PeekSpec::default().filter(filter.clone()))?;
            let states: Vec<_> = page.messages.iter().map(|peeked| peeked.state).collect();
            assert_eq!((states, page.scanned), (vec![Held, Unacked, Ready, Delayed], 5));
            assert_eq!(find_bodies(fixture, filter.state(Delayed))?, ["ann later"]);
        }
        Ok(())
    });
}

#[test]
fn message_must_meet_every_condition_and_headers_compare_as_text() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_job(Message::new("red apple").id("a").header("size", 3u8).header("ripe", true))?;
        fixture.publish_job(Message::new("red pear").id("b").header("size", "3").header("kg", 0.1f32))?;
        fixture
            .publish_job(Message::new("apple").header("size", 30).header("BCC", vec![Value::from("x")]))?;
        let handle = fixture.peek_messages("jobs")?.remove(2).handle;
        let filter = MessageFilter::new;
        for (filter, expected) in [
            (filter().header("size", 3), &["red apple", "red pear"][..]),
            (filter().header("size", "3").header("ripe", true), &["red apple"]),
            (filter().header("kg", 0.1), &["red pear"]),
            (filter().contains("red").contains("apple"), &["red apple"]),
            (filter().id("b").id(handle), &["red pear", "apple"]),
            (filter().id("b").contains("apple"), &[]),
            (filter().contains("Apple"), &[]),
            (filter().header("BCC", "x"), &[]),
            (filter().ids(Vec::<String>::new()).contains("apple"), &[]),
        ] {
            assert_eq!(find_bodies(fixture, filter.clone())?, expected, "{filter:?}");
        }
        Ok(())
    });
}

#[test]
fn search_of_a_backlog_reports_progress_and_pages_without_gaps() {
    const MESSAGE_COUNT: u64 = 40_000;
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        for number in 0..MESSAGE_COUNT {
            fixture.start_publish("", "jobs", Message::new(format!("{number}.")))?;
        }
        fixture.wait_for_confirms()?;
        let spec = PeekSpec::default().filter(MessageFilter::new().contains("999."));
        let mut scanned_counts = Vec::new();
        let page = fixture.peek_with_progress("jobs", spec.clone(), |count| scanned_counts.push(count))?;
        assert_eq!((page.messages.len(), page.scanned, page.next), (40, MESSAGE_COUNT, None));
        assert!(scanned_counts.len() > 1 && scanned_counts.is_sorted(), "{scanned_counts:?}");

        let mut paged = Vec::new();
        let mut next = Some(0);
        while let Some(from) = next {
            let page = fixture.peek("jobs", spec.clone().start_at(from).limit(23))?;
            assert_eq!(page.messages.len(), if from == 0 { 23 } else { 17 });
            paged.extend(page.messages);
            next = page.next;
        }
        let get_handle = |peeked: hutchmq::Peeked| peeked.handle;
        assert!(paged.into_iter().map(get_handle).eq(page.messages.into_iter().map(get_handle)));
        Ok(())
    });
}

#[test]
fn page_of_large_matches_ends_at_its_size_limit() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        for _ in 0..6 {
            fixture.publish_job(Message::new(vec![b'a'; 1 << 20]))?;
        }
        let spec = PeekSpec::default().filter(MessageFilter::new().contains("a"));
        let first_page = fixture.peek("jobs", spec.clone())?;
        let second_page = fixture.peek("jobs", spec.start_at(first_page.next.expect("a second page")))?;
        assert_eq!([first_page.messages.len(), second_page.messages.len()], [4, 2]);
        Ok(())
    });
}

#[test]
fn delete_by_filter_is_durable_and_names_each_missing_id() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        for (body, id) in [("taken", "t"), ("a1", "a"), ("a2", "a"), ("b", "b"), ("c", "c")] {
            fixture.publish_job(Message::new(body).id(id))?;
        }
        fixture.publish_job(Message::new("c later").delay(HOUR))?;
        let _unacked = fixture.expect_message("jobs", "taken");
        // Two copies of one id must not hide that another id is missing.
        let removal =
            fixture.delete_matching("jobs", MessageFilter::new().ids(["typo", "a", "t", "typo"]))?;
        assert_eq!((removal.removed, removal.missing_ids), (2, vec!["typo".into(), "t".into()]));
        assert_eq!(
            fixture.delete_matching("jobs", MessageFilter::new().contains("c").state(Delayed))?.removed,
            1
        );
        fixture.restart()?;
        assert_eq!(fixture.get_counts("jobs"), [3, 0, 0, 0]);
        assert_eq!(fixture.drain_queue("jobs")?, ["taken", "b", "c"]);
        Ok(())
    });
}

#[test]
fn redrive_by_filter_moves_only_the_matches() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.dead_letter_queue("failed"))?;
        for (id, tenant) in [("a", "acme"), ("b", "other")] {
            fixture.publish_job(Message::new(id).id(id).header("tenant", tenant))?;
            fixture.expect_message("jobs", id).reject()?;
        }
        fixture.publish("", "failed", Message::new("c").id("c").header("tenant", "acme"))?;
        fixture.wait_for_counts("failed", [3, 0, 0, 0]);
        let filter = MessageFilter::new().ids(["a", "b", "c"]).header("tenant", "acme");
        let removal = fixture.redrive_matching("failed", filter)?;
        assert_eq!((removal.removed, removal.skipped, removal.missing_ids), (1, 1, vec!["b".into()]));
        assert_eq!(fixture.drain_queue("jobs")?, ["a"]);
        Ok(())
    });
}

#[test]
fn empty_or_invalid_filter_removes_nothing() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_job(Message::new("a").id(""))?;
        let filter = MessageFilter::new;
        for (filter, expected) in [
            (filter(), "filter is empty"),
            (filter().contains(""), "\"contains\" is empty"),
            (filter().id(""), "empty id"),
            (filter().header("", "a"), "empty header name"),
            (filter().state(Unacked), "unacked"),
            ((0..33).fold(filter(), |filter, _| filter.contains("a")), "the limit is 32"),
        ] {
            for result in
                [fixture.delete_matching("jobs", filter.clone()), fixture.redrive_matching("jobs", filter)]
            {
                assert!(
                    matches!(&result, Err(Error::Invalid(reason)) if reason.contains(expected)),
                    "{result:?}"
                );
            }
        }
        assert_eq!(fixture.delete_matching("jobs", filter().ids(Vec::<String>::new()))?.removed, 0);
        assert_eq!(fixture.get_counts("jobs"), [1, 0, 0, 0]);
        Ok(())
    });
}

#[test]
fn header_filter_matches_the_last_error_of_a_requeued_message() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_jobs(&["a", "b"])?;
        fixture.expect_message("jobs", "a").requeue_with_error("timed out")?;
        let filter = MessageFilter::new().header("x-last-error", "timed out");
        assert_eq!(find_bodies(fixture, filter.clone())?, ["a"]);
        assert_eq!(fixture.delete_matching("jobs", filter)?.removed, 1);
        assert_eq!(fixture.drain_queue("jobs")?, ["b"]);
        Ok(())
    });
}
