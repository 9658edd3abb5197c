//! Backoff after a requeue, and the delivery limit.

use std::time::{Instant, SystemTime};

use hutchmq::{Backoff, ConsumeSpec, Message, QueueSpec, QueueUpdate};

use crate::fixture::{
    HOUR, SHORT_DELAY, expect_delivery, get_dead_letter_reason, run_each_restart_mode, run_each_transport,
};

#[test]
fn each_retry_waits_longer_and_increments_the_delivery_count() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.retry(Backoff::new(SHORT_DELAY / 2, HOUR)))?;
        fixture.publish_jobs(&["job"])?;
        let mut consumer = fixture.consume("jobs")?;
        let mut delivery = expect_delivery(&mut consumer, "job");
        for (count, wait) in [(1, SHORT_DELAY / 2), (2, SHORT_DELAY), (3, SHORT_DELAY * 2)] {
            let started = Instant::now();
            delivery.requeue()?;
            delivery = expect_delivery(&mut consumer, "job");
            assert!(started.elapsed() >= wait);
            assert_eq!((delivery.delivery_count(), delivery.redelivered()), (count, true));
        }
        Ok(())
    });
}

#[test]
fn backoff_is_capped_at_its_maximum() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.retry(Backoff::new(SHORT_DELAY / 10, HOUR).multiplier(1e9)))?;
        fixture.publish_jobs(&["job"])?;
        for _ in 0..2 {
            fixture.expect_message("jobs", "job").requeue()?;
        }
        let wait =
            fixture.peek_messages("jobs")?[0].due_at.unwrap().duration_since(SystemTime::now()).unwrap();
        assert!(wait > HOUR / 2 && wait < HOUR + HOUR / 2, "{wait:?}");
        Ok(())
    });
}

#[test]
fn message_in_backoff_blocks_no_other_and_stays_delayed_after_a_restart() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.retry(Backoff::new(HOUR, HOUR)))?;
        fixture.publish_jobs(&["fails", "next"])?;
        fixture.expect_message("jobs", "fails").requeue()?;
        fixture.expect_message("jobs", "next").release()?;
        fixture.restart()?;
        assert_eq!((fixture.get_counts("jobs"), fixture.queue("jobs")?.ready_bytes), ([1, 0, 1, 0], 4));
        assert_eq!(fixture.drain_queue("jobs")?, ["next"]);
        Ok(())
    });
}

#[test]
fn messages_in_backoff_do_not_count_towards_a_length_limit() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.retry(Backoff::new(HOUR, HOUR)).max_length_bytes(5))?;
        for body in ["first", "again", "third"] {
            fixture.publish_job(Message::new(body))?;
            fixture.expect_message("jobs", body).requeue()?;
        }
        assert_eq!(fixture.get_counts("jobs"), [0, 0, 3, 0]);
        Ok(())
    });
}

#[test]
fn delivery_count_survives_restarts_without_being_incremented() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.delivery_limit(2, "failed"))?;
        fixture.publish_jobs(&["poison"])?;
        fixture.expect_message("jobs", "poison").requeue()?;
        let _unacked = fixture.expect_message("jobs", "poison");
        fixture.restart()?;
        for count in [1, 2] {
            let delivery = fixture.expect_message("jobs", "poison");
            assert_eq!(delivery.delivery_count(), count);
            delivery.requeue()?;
        }
        fixture.restart()?;
        assert_eq!(get_dead_letter_reason(&fixture.expect_message("failed", "poison")), "delivery_limit");
        assert_eq!(fixture.get_counts("jobs"), [0; 4]);
        Ok(())
    });
}

#[test]
fn channel_close_increments_the_count_only_of_messages_the_application_received() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.delivery_limit(0, "failed"))?;
        fixture.publish_jobs(&["poison", "prefetched"])?;
        let channel = fixture.connection.open_channel()?;
        let mut consumer = channel.consume(ConsumeSpec::new("jobs").prefetch(2))?;
        let _unacked = expect_delivery(&mut consumer, "poison");
        channel.close()?;
        fixture.expect_message("failed", "poison").ack()?;
        assert!(!fixture.expect_message("jobs", "prefetched").redelivered());
        Ok(())
    });
}

#[test]
fn message_over_the_delivery_limit_is_held_until_its_target_exists() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.delivery_limit(0, "not yet"))?;
        fixture.publish_jobs(&["poison"])?;
        fixture.expect_message("jobs", "poison").requeue()?;
        fixture.restart()?;
        assert_eq!(fixture.get_counts("jobs"), [0, 0, 0, 1]);
        fixture.declare_queue(QueueSpec::new("not yet"))?;
        fixture.expect_message("not yet", "poison").ack()
    });
}

#[test]
fn message_over_the_delivery_limit_without_a_target_is_dropped_and_counted() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.argument("x-delivery-limit", 0))?;
        fixture.publish_jobs(&["poison"])?;
        fixture.expect_message("jobs", "poison").requeue()?;
        assert_eq!(fixture.get_counts("jobs"), [0; 4]);
        assert_eq!(fixture.connection.admin().status()?.totals.dead_dropped, 1);
        Ok(())
    });
}

#[test]
fn message_expires_during_backoff() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.retry(Backoff::new(HOUR, HOUR)))?;
        fixture.publish_jobs(&["job"])?;
        fixture.expect_message("jobs", "job").requeue()?;
        fixture.restart()?;
        fixture
            .update_queue("jobs", QueueUpdate::new().message_ttl(SHORT_DELAY).dead_letter_queue("failed"))?;
        assert_eq!(get_dead_letter_reason(&fixture.expect_message("failed", "job")), "expired");
        Ok(())
    });
}
