//! The error text of a requeue or a reject, and the header `x-last-error`.

use hutchmq::{Backoff, ConsumeSpec, Error, Message, PeekSpec, Peeked, QueueUpdate, Selection, Value};

use crate::fixture::*;

fn get_last_error(peeked: &Peeked) -> Option<&str> {
    peeked.message.properties.headers.as_ref()?.get("x-last-error").and_then(Value::as_str)
}

/// A text of 4,096 bytes that identifies `body`.
fn format_long_error(body: &[u8]) -> String {
    format!("{:-<4096}", decode_text(body))
}

#[test]
fn redelivery_has_the_last_error_text() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_job(Message::new("a").header("owner", "ann"))?;
        let delivery = fixture.expect_message("jobs", "a");
        assert_eq!(delivery.last_error(), None);
        delivery.requeue_with_error("first")?;
        let delivery = fixture.expect_message("jobs", "a");
        assert_eq!(delivery.last_error().as_deref(), Some("first"));
        delivery.requeue_with_error("second\n\0")?;
        fixture.expect_message("jobs", "a").requeue()?;
        let mut consumer = fixture.consume("jobs")?;
        let delivery = expect_delivery(&mut consumer, "a");
        assert_eq!(delivery.last_error().as_deref(), Some("second\n\0"));
        assert_eq!((delivery.delivery_count(), delivery.header("owner")), (3, Some("ann".into())));
        delivery.ack()?;
        fixture.publish_jobs(&["b"])?;
        assert_eq!(expect_delivery(&mut consumer, "b").last_error(), None);
        Ok(())
    });
}

#[test]
fn stored_text_replaces_the_publishers_header_and_is_truncated_at_a_character() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_job(Message::new("a").header("x-last-error", "imported"))?;
        let delivery = fixture.expect_message("jobs", "a");
        assert_eq!(delivery.last_error().as_deref(), Some("imported"));
        delivery.requeue_with_error(&"猫".repeat(2000))?;
        assert_eq!(fixture.expect_message("jobs", "a").last_error(), Some("猫".repeat(1365)));
        Ok(())
    });
}

#[test]
fn dead_letter_and_its_redrive_have_the_last_error_text() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.delivery_limit(0, "failed"))?;
        fixture.publish_jobs(&["a", "b"])?;
        fixture.expect_message("jobs", "a").reject_with_error("invalid")?;
        fixture.expect_message("jobs", "b").requeue_with_error("timeout")?;
        fixture.wait_for_counts("failed", [2, 0, 0, 0]);
        fixture.restart()?;
        let messages = fixture.peek_messages("failed")?;
        assert_eq!(Vec::from_iter(messages.iter().map(get_last_error)), [Some("invalid"), Some("timeout")]);

        fixture.redrive("failed", Selection::All)?;
        let delivery = fixture.expect_message("jobs", "a");
        assert_eq!(delivery.last_error().as_deref(), Some("invalid"));
        delivery.reject_with_error("still invalid")?;
        assert_eq!(fixture.expect_message("failed", "a").last_error().as_deref(), Some("still invalid"));
        Ok(())
    });
}

#[test]
fn error_texts_survive_a_restart_in_every_state() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_jobs(&["unacked", "ready", "delayed", "held"])?;
        let [unacked, ready, delayed, held] =
            ["unacked", "ready", "delayed", "held"].map(|body| fixture.expect_message("jobs", body));
        unacked.requeue_with_error("replaced")?;
        fixture.expect_message("jobs", "unacked").requeue_with_error("1")?;
        let _unacked = fixture.expect_message("jobs", "unacked");
        ready.requeue_with_error("2")?;
        fixture.update_queue("jobs", QueueUpdate::new().retry(Backoff::new(HOUR, HOUR)))?;
        delayed.requeue_with_error("3")?;
        fixture.update_queue("jobs", QueueUpdate::new().delivery_limit(9, "missing"))?;
        held.reject_with_error("4")?;
        fixture.wait_for_counts("jobs", [1, 1, 1, 1]);
        for _ in 0..3 {
            let messages = fixture.peek_messages("jobs")?;
            assert_eq!(Vec::from_iter(messages.iter().map(get_last_error)), ["1", "2", "3", "4"].map(Some));
            fixture.restart()?;
        }
        assert_eq!(fixture.expect_message("jobs", "unacked").last_error().as_deref(), Some("1"));
        fixture.update_queue("jobs", QueueUpdate::new().dead_letter_queue("failed"))?;
        assert_eq!(fixture.expect_message("failed", "held").last_error().as_deref(), Some("4"));
        Ok(())
    });
}

#[test]
fn texts_on_disk_reach_their_own_messages_in_peeks_deliveries_and_dead_letters() {
    const COUNT: usize = 1500;
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.dead_letter_queue("failed"))?;
        for number in 0..COUNT {
            fixture.start_publish("", "jobs", Message::new(number.to_string()))?;
        }
        let spec = || ConsumeSpec::new("jobs").prefetch(COUNT as u32);
        let deliveries = fixture.consume(spec())?.take(COUNT).collect::<Result<Vec<_>, _>>()?;
        // In reverse, so that the texts are not in the order of their messages.
        for delivery in deliveries.into_iter().rev() {
            let error = format_long_error(delivery.body());
            delivery.requeue_with_error(&error)?;
        }
        fixture.wait_for_counts("jobs", [COUNT as u64, 0, 0, 0]);
        fixture.restart()?;

        let mut peeked_count = 0;
        let mut next = Some(0);
        while let Some(from) = next {
            let mut spec = PeekSpec::default();
            (spec.from, spec.limit) = (from, 1000);
            let page = fixture.peek("jobs", spec)?;
            for peeked in &page.messages {
                assert_eq!(get_last_error(peeked), Some(&*format_long_error(&peeked.message.body)));
            }
            peeked_count += page.messages.len();
            next = page.next;
        }
        assert_eq!(peeked_count, COUNT);

        for queue in ["jobs", "failed"] {
            let consumer = fixture.consume(ConsumeSpec::new(queue).prefetch(COUNT as u32))?;
            let deliveries = consumer.take(COUNT).collect::<Result<Vec<_>, _>>()?;
            for (number, delivery) in deliveries.into_iter().enumerate() {
                assert_eq!(delivery.last_error(), Some(format_long_error(number.to_string().as_bytes())));
                delivery.reject()?;
            }
        }
        Ok(())
    });
}

#[test]
fn failed_message_past_the_delivery_limit_is_held_without_a_dead_letter_exchange() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.argument("x-delivery-limit", 1))?;
        fixture.publish_jobs(&["a", "b"])?;
        fixture.expect_message("jobs", "a").requeue_with_error("timeout")?;
        fixture.expect_message("jobs", "a").requeue()?;
        fixture.expect_message("jobs", "b").reject_with_error("dropped as by any reject")?;
        fixture.wait_for_counts("jobs", [0, 0, 0, 1]);
        fixture.restart()?;
        assert_eq!(fixture.get_counts("jobs"), [0, 0, 0, 1]);
        assert_eq!(get_last_error(&fixture.peek_messages("jobs")?[0]), Some("timeout"));
        Ok(())
    });
}

#[test]
fn transaction_stores_error_texts_only_if_it_commits() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_jobs(&["a", "b", "c", "d"])?;
        let channel = fixture.connection.open_channel()?;
        channel.select_transactions()?;
        let get = || channel.get("jobs").map(Option::unwrap);
        get()?.requeue_with_error("rolled back")?;
        channel.rollback()?;
        assert_eq!(get_last_error(&fixture.peek_messages("jobs")?[0]), None);

        get()?.requeue()?;
        get()?.requeue_with_error("1")?;
        get()?.requeue()?;
        get()?.requeue_with_error("2")?;
        channel.commit()?;
        let messages = fixture.peek_messages("jobs")?;
        assert_eq!(Vec::from_iter(messages.iter().map(get_last_error)), [None, Some("1"), None, Some("2")]);
        Ok(())
    });
}

#[test]
fn automatically_acked_delivery_cannot_fail() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_jobs(&["a"])?;
        let delivery = expect_delivery(&mut fixture.consume(ConsumeSpec::new("jobs").auto_ack())?, "a");
        assert!(matches!(delivery.requeue_with_error("late"), Err(Error::Invalid(_))));
        Ok(())
    });
}
