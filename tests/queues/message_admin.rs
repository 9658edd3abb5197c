//! Peeking at messages, deleting them, and redriving dead letters.

use hutchmq::MessageState::{Delayed, Ready, Unacked};
use hutchmq::{Message, Overflow, PeekSpec, QueueSpec, QueueUpdate, Selection};

use crate::fixture::{HOUR, decode_text, run_each_restart_mode, run_each_transport};

fn select_ids(ids: &[&str]) -> Selection {
    Selection::Ids(ids.iter().map(ToString::to_string).collect())
}

#[test]
fn peek_pages_through_every_state_and_changes_nothing() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_job(Message::new("later").delay(HOUR))?;
        fixture.publish_jobs(&["taken", "a", "b", "c"])?;
        let _unacked = fixture.expect_message("jobs", "taken");
        let mut listed = Vec::new();
        let mut next = Some(0);
        while let Some(from) = next {
            let page = fixture.peek("jobs", PeekSpec::default().start_at(from).limit(2))?;
            assert!(page.messages.len() <= 2);
            listed
                .extend(page.messages.iter().map(|peeked| (decode_text(&peeked.message.body), peeked.state)));
            next = page.next;
        }
        let expected = [("taken", Unacked), ("a", Ready), ("b", Ready), ("c", Ready), ("later", Delayed)];
        assert_eq!(listed, expected.map(|(body, state)| (body.to_owned(), state)));
        let delayed = fixture.peek("jobs", PeekSpec::default().state(Delayed))?;
        assert_eq!(delayed.messages.len(), 1);
        assert!(!fixture.expect_message("jobs", "a").redelivered());
        Ok(())
    });
}

#[test]
fn delete_selects_by_id_or_handle_and_skips_unacked_messages() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        for (body, id) in [("taken", "x"), ("a", "x"), ("b", "y"), ("c", "y"), ("d", "x")] {
            fixture.publish_job(Message::new(body).id(id))?;
        }
        let _unacked = fixture.expect_message("jobs", "taken");
        let handle = fixture.peek_messages("jobs")?.remove(2).handle;
        assert_eq!(fixture.delete_messages("jobs", select_ids(&["x", &handle, "unknown"]))?, 3);
        fixture.restart()?;
        assert_eq!(fixture.drain_queue("jobs")?, ["taken", "c"]);
        Ok(())
    });
}

#[test]
fn redrive_returns_each_dead_letter_to_its_origin_and_resets_its_delivery_count() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.delivery_limit(0, "failed"))?;
        fixture.declare_queue(QueueSpec::new("mail").dead_letter_queue("failed"))?;
        fixture.bind_queue("jobs", "amq.topic", "job.#")?;
        fixture.publish("amq.topic", "job.resize", Message::new("resize").id("resize"))?;
        fixture.publish("", "mail", Message::new("send"))?;
        fixture.publish("", "failed", Message::new("never dead-lettered"))?;
        fixture.expect_message("jobs", "resize").requeue()?;
        fixture.expect_message("mail", "send").reject()?;
        fixture.wait_for_counts("failed", [3, 0, 0, 0]);

        assert_eq!(fixture.redrive("failed", select_ids(&["resize"]))?.moved, 1);
        assert_eq!(fixture.get_counts("mail"), [0; 4]);
        let result = fixture.redrive("failed", Selection::All)?;
        assert_eq!((result.moved, result.skipped), (1, 1));
        fixture.restart()?;
        assert_eq!(fixture.peek_messages("jobs")?[0].delivery_count, 0);
        let job = fixture.expect_message("jobs", "resize");
        assert_eq!((&*job.exchange(), &*job.routing_key()), ("amq.topic", "job.resize"));
        assert_eq!(
            [fixture.drain_queue("mail")?, fixture.drain_queue("failed")?],
            [["send"], ["never dead-lettered"]]
        );
        Ok(())
    });
}

#[test]
fn redrive_skips_messages_that_exceed_the_length_limit() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.dead_letter_queue("failed"))?;
        fixture.publish_jobs(&["a", "b"])?;
        for body in ["a", "b"] {
            fixture.expect_message("jobs", body).reject()?;
        }
        fixture.wait_for_counts("failed", [2, 0, 0, 0]);
        fixture.update_queue("jobs", QueueUpdate::new().max_length(1).overflow(Overflow::Refuse))?;
        let redriven = fixture.redrive("failed", Selection::All)?;
        assert_eq!((redriven.moved, redriven.skipped), (1, 1));
        assert_eq!([fixture.drain_queue("jobs")?, fixture.drain_queue("failed")?], [["a"], ["b"]]);
        Ok(())
    });
}
