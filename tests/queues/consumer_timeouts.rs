//! Deliveries that are requeued because they were not settled within the consumer timeout.

use std::time::Instant;

use hutchmq::{ConsumeSpec, Error};

use crate::fixture::{
    HOUR, SHORT_DELAY, expect_delivery, get_dead_letter_reason, run_each_restart_mode, run_each_transport,
};

#[test]
fn timed_out_delivery_is_requeued_and_its_late_ack_is_ignored() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.consumer_timeout(SHORT_DELAY))?;
        fixture.restart()?;
        fixture.publish_jobs(&["slow"])?;
        let started = Instant::now();
        let late = fixture.expect_message("jobs", "slow");
        let mut long_timeout_consumer = fixture.consume(ConsumeSpec::new("jobs").timeout(HOUR))?;
        let redelivery = expect_delivery(&mut long_timeout_consumer, "slow");
        assert!(started.elapsed() >= SHORT_DELAY);
        assert_eq!(redelivery.delivery_count(), 1);

        assert!(matches!(late.extend(HOUR), Err(Error::UnknownDeliveryTag(_))));
        late.ack()?;
        assert_eq!(fixture.get_counts("jobs"), [0, 1, 0, 0]);
        redelivery.ack()?;
        assert_eq!(fixture.get_counts("jobs"), [0; 4]);
        fixture.close()
    });
}

#[test]
fn extend_changes_the_deadline_of_only_that_delivery() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.consumer_timeout(HOUR))?;
        fixture.publish_jobs(&["long", "short"])?;
        let long = fixture.expect_message("jobs", "long");
        let short = fixture.expect_message("jobs", "short");
        let started = Instant::now();
        long.extend(HOUR * 2)?;
        short.extend(SHORT_DELAY)?;
        fixture.expect_message("jobs", "short").ack()?;
        assert!(started.elapsed() >= SHORT_DELAY);
        assert_eq!(fixture.get_counts("jobs"), [0, 1, 0, 0]);
        Ok(())
    });
}

#[test]
fn extended_delivery_times_out_after_a_later_one() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.consumer_timeout(SHORT_DELAY * 5))?;
        fixture.publish_jobs(&["long", "stuck"])?;
        // On a loaded machine, the first attempt may time out before it is extended.
        let long = std::iter::repeat_with(|| fixture.expect_message("jobs", "long"))
            .find(|delivery| delivery.extend(HOUR).is_ok());
        let _stuck = fixture.expect_message("jobs", "stuck");
        fixture.wait_for_counts("jobs", [1, 1, 0, 0]);
        long.unwrap().ack()?;
        assert_eq!(fixture.drain_queue("jobs")?, ["stuck"]);
        Ok(())
    });
}

#[test]
fn message_that_always_times_out_reaches_the_delivery_limit() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.consumer_timeout(SHORT_DELAY / 4).delivery_limit(2, "failed"))?;
        fixture.publish_jobs(&["hangs"])?;
        let mut consumer = fixture.consume(ConsumeSpec::new("jobs").prefetch(1))?;
        let unacked = [(); 3].map(|()| expect_delivery(&mut consumer, "hangs"));
        assert_eq!(unacked.each_ref().map(|delivery| delivery.delivery_count()), [0, 1, 2]);
        assert_eq!(get_dead_letter_reason(&fixture.expect_message("failed", "hangs")), "delivery_limit");
        Ok(())
    });
}

#[test]
fn timed_out_message_goes_to_another_consumer_even_of_lower_priority() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let mut hung = fixture.consume(ConsumeSpec::new("jobs").priority(9).timeout(SHORT_DELAY))?;
        let mut other = fixture.consume(ConsumeSpec::new("jobs").prefetch(1))?;
        fixture.publish_jobs(&["a"])?;
        let _late = expect_delivery(&mut hung, "a");
        let retried = expect_delivery(&mut other, "a");
        assert_eq!(retried.delivery_count(), 1);
        assert_eq!(fixture.connection.admin().status()?.totals.consumer_timeouts, 1);

        // The other consumer has no credit left.
        fixture.publish_jobs(&["b"])?;
        expect_delivery(&mut hung, "b").ack()
    });
}

#[test]
fn single_active_consumer_yields_to_its_standby_after_a_timeout() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.single_active_consumer())?;
        let mut active = fixture.consume(ConsumeSpec::new("jobs").prefetch(2).timeout(HOUR))?;
        let mut standby = fixture.consume("jobs")?;
        fixture.publish_jobs(&["a", "b", "c"])?;
        let hung = expect_delivery(&mut active, "a");
        let in_progress = expect_delivery(&mut active, "b");
        hung.extend(SHORT_DELAY)?;
        fixture.wait_for_counts("jobs", [2, 1, 0, 0]);
        in_progress.ack()?;
        for body in ["a", "c"] {
            expect_delivery(&mut standby, body).ack()?;
        }
        Ok(())
    });
}
