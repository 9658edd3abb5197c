//! Priorities, TTLs and length limits.

use std::time::{Duration, Instant};

use hutchmq::{ConsumeSpec, Error, Message, Overflow, QueueSpec, QueueUpdate};

use crate::fixture::{
    HOUR, SHORT_DELAY, expect_delivery, get_dead_letter_reason, run_each_restart_mode, run_each_transport,
};
use crate::support::wait_until;

#[test]
fn higher_priorities_are_delivered_first_and_a_requeue_keeps_its_position() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.max_priority(2))?;
        for (body, priority) in [("low", 0), ("high", 2), ("middle", 1), ("capped", 200)] {
            fixture.publish_job(Message::new(body).priority(priority))?;
        }
        fixture.expect_message("jobs", "high").requeue()?;
        fixture.restart()?;
        assert_eq!(fixture.drain_queue("jobs")?, ["high", "capped", "middle", "low"]);
        Ok(())
    });
}

#[test]
fn per_message_ttl_expires_behind_the_head() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.message_ttl(HOUR).dead_letter_queue("failed"))?;
        fixture.publish_jobs(&["stays"])?;
        fixture.publish_job(Message::new("goes").ttl(SHORT_DELAY * 3))?;
        fixture.restart()?;
        assert_eq!(get_dead_letter_reason(&fixture.expect_message("failed", "goes")), "expired");
        assert_eq!(fixture.drain_queue("jobs")?, ["stays"]);
        Ok(())
    });
}

#[test]
fn zero_ttl_drops_a_message_unless_a_consumer_is_waiting() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.message_ttl(Duration::ZERO))?;
        fixture.publish_jobs(&["missed"])?;
        let mut consumer = fixture.consume("jobs")?;
        let mut delivery = None;
        // Retried, because a consumer has 250 ms to receive each message, which a loaded machine may
        // exceed.
        wait_until("a delivery", || {
            fixture.publish_jobs(&["caught"]).unwrap();
            delivery = consumer.next_timeout(SHORT_DELAY * 5).unwrap();
            delivery.is_some()
        });
        assert_eq!(delivery.unwrap().body(), b"caught");
        Ok(())
    });
}

#[test]
fn unused_queue_is_deleted_and_a_consumed_one_is_not() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let consumer = fixture.consume("jobs")?;
        fixture.update_queue("jobs", QueueUpdate::new().expires(SHORT_DELAY))?;
        fixture.declare_queue(QueueSpec::new("unused").expires(SHORT_DELAY * 2))?;
        wait_until("the unused queue to expire", || fixture.queue("unused").is_err());
        fixture.queue("jobs")?;
        let started = Instant::now();
        consumer.cancel()?;
        wait_until("the consumed queue to expire", || {
            matches!(fixture.queue("jobs"), Err(Error::NotFound { .. }))
        });
        assert!(started.elapsed() >= SHORT_DELAY);
        Ok(())
    });
}

#[test]
fn full_queue_dead_letters_its_oldest_by_count_or_by_size() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.max_length(2).max_length_bytes(6).dead_letter_queue("failed"))?;
        fixture.publish_jobs(&["a", "b", "c", "sixsix"])?;
        fixture.restart()?;
        let letters = ["a", "b", "c"].map(|body| fixture.expect_message("failed", body));
        assert_eq!(letters.each_ref().map(get_dead_letter_reason), ["maxlen"; 3]);
        assert_eq!(fixture.drain_queue("jobs")?, ["sixsix"]);
        Ok(())
    });
}

#[test]
fn full_queue_rejects_publishes_and_does_not_count_unacked_messages() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| {
            spec.max_length(1).overflow(Overflow::RefuseAndDeadLetter).dead_letter_queue("failed")
        })?;
        fixture.publish_jobs(&["a"])?;
        assert!(
            matches!(fixture.publish_jobs(&["refused"]), Err(Error::Refused { queue, .. }) if queue == "jobs")
        );
        assert_eq!(get_dead_letter_reason(&fixture.expect_message("failed", "refused")), "maxlen");
        let _unacked = fixture.expect_message("jobs", "a");
        fixture.publish_jobs(&["b"])?;
        expect_delivery(&mut fixture.consume("jobs")?, "b").ack()
    });
}

#[test]
fn shared_prefetch_exempts_only_its_credit_from_a_length_limit() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.max_length(10).overflow(Overflow::Refuse))?;
        let channel = fixture.connection.open_channel()?;
        channel.set_shared_prefetch(1)?;
        let _consumer = channel.consume(ConsumeSpec::new("jobs").prefetch(0))?;
        for _ in 0..500 {
            fixture.start_publish("", "jobs", Message::new("burst")).map(drop)?;
        }
        assert!(matches!(fixture.wait_for_confirms(), Err(Error::Refused { .. })));
        fixture.wait_for_counts("jobs", [10, 1, 0, 0]);
        Ok(())
    });
}
