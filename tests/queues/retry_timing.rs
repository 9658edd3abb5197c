//! `x-delayed-retry-jitter`, `x-delayed-retry-type` and `x-opt-delivery-time`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hutchmq::{Backoff, Message, Policy, QueueUpdate, RetryType, Table, Value};

use crate::fixture::{Fixture, HOUR, SHORT_DELAY, run_each_restart_mode, run_each_transport};

const DELIVERY_TIME: &str = "x-opt-delivery-time";

/// The remaining wait of each delayed message of `jobs`, rounded to minutes.
fn list_wait_minutes(fixture: &Fixture) -> Vec<u64> {
    let due_times = fixture.peek_messages("jobs").unwrap().into_iter().filter_map(|message| message.due_at);
    let waits = due_times.map(|due_at| due_at.duration_since(SystemTime::now()).unwrap_or_default());
    waits.map(|wait| (wait.as_secs() + 30) / 60).collect()
}

#[test]
fn jitter_spreads_retries_below_the_backoff() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.retry(Backoff::new(HOUR, HOUR)).retry_jitter(0.5))?;
        fixture.publish_jobs(&["job"; 60])?;
        for _ in 0..60 {
            fixture.expect_message("jobs", "job").requeue()?;
        }
        let minutes = list_wait_minutes(fixture);
        assert!(minutes.iter().all(|wait| (29..=60).contains(wait)), "{minutes:?}");
        assert!(minutes.iter().any(|wait| *wait < 42) && minutes.iter().any(|wait| *wait > 48));
        Ok(())
    });
}

#[test]
fn backoff_with_a_type_is_linear_unless_it_has_a_multiplier() {
    let hour_millis = HOUR.as_millis() as i64;
    let linear = QueueUpdate::new().retry_type(RetryType::All).argument("x-delayed-retry-min", hour_millis);
    let cases = [
        (linear.clone(), 60),
        (linear.clone().argument("x-delayed-retry-max", 9 * hour_millis), 180),
        (linear.clone().argument("x-delayed-retry-max", 2 * hour_millis), 120),
        (linear.retry(Backoff::new(HOUR, 9 * HOUR)), 240),
    ];
    run_each_transport(|fixture| {
        for (update, expected_minutes) in cases.clone() {
            fixture.declare_jobs(|spec| spec)?;
            fixture.publish_jobs(&["job"])?;
            for _ in 0..2 {
                fixture.expect_message("jobs", "job").requeue()?;
            }
            fixture.update_queue("jobs", update)?;
            fixture.expect_message("jobs", "job").requeue()?;
            assert_eq!(list_wait_minutes(fixture), [expected_minutes]);
            fixture.delete_queue("jobs")?;
        }
        Ok(())
    });
}

#[test]
fn ack_timeout_is_a_return_that_is_not_counted() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| {
            let spec = spec.retry(Backoff::new(HOUR, HOUR)).retry_type(RetryType::Returned);
            spec.consumer_timeout(SHORT_DELAY).delivery_limit(0, "failed")
        })?;
        fixture.publish_jobs(&["job"])?;
        let _unacked = fixture.expect_message("jobs", "job");
        fixture.wait_for_counts("jobs", [0, 0, 1, 0]);
        fixture.restart()?;
        assert_eq!(list_wait_minutes(fixture), [60]);
        let message = &fixture.peek_messages("jobs")?[0];
        assert_eq!((message.delivery_count, message.redelivered), (0, true));
        Ok(())
    });
}

#[test]
fn retry_type_of_a_policy_overrides_the_argument() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.retry(Backoff::new(HOUR, HOUR)).retry_type(RetryType::All))?;
        fixture.set_policy(Policy::new(
            "off",
            "jobs",
            Table::new().with("delayed-retry-type", "disabled"),
        ))?;
        fixture.publish_jobs(&["job"])?;
        fixture.expect_message("jobs", "job").requeue()?;
        assert_eq!(fixture.drain_queue("jobs")?, ["job"]);
        Ok(())
    });
}

#[test]
fn message_is_delivered_at_its_delivery_time_with_unchanged_headers() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let time = SystemTime::now() + SHORT_DELAY;
        let message = Message::new("job").deliver_at(time);
        fixture.publish_job(message.clone())?;
        let delivery = fixture.expect_message("jobs", "job");
        assert!(SystemTime::now() >= time);
        assert_eq!(delivery.properties().headers, message.properties.headers);
        delivery.ack()
    });
}

#[test]
fn delivery_time_survives_a_restart_and_the_later_of_it_and_x_delay_applies() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let time = SystemTime::now() + HOUR;
        let seconds = time.duration_since(UNIX_EPOCH).unwrap().as_secs();
        fixture.publish_job(Message::new("").deliver_at(time))?;
        fixture.publish_job(Message::new("").header(DELIVERY_TIME, Value::Timestamp(seconds)))?;
        fixture.publish_job(Message::new("").deliver_at(time).delay(SHORT_DELAY))?;
        fixture.publish_job(Message::new("").deliver_at(time).delay(2 * HOUR))?;
        fixture.restart()?;
        assert_eq!(list_wait_minutes(fixture), [60, 60, 60, 120]);
        Ok(())
    });
}

#[test]
fn past_or_non_integer_delivery_time_is_no_delay_and_a_distant_one_is_refused() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_job(Message::new("").deliver_at(SystemTime::now() - Duration::from_secs(1)))?;
        for value in [Value::from(-1), Value::from(2e12), Value::from("tomorrow")] {
            fixture.publish_job(Message::new("").header(DELIVERY_TIME, value))?;
        }
        assert_eq!(fixture.get_counts("jobs"), [4, 0, 0, 0]);
        let error = fixture.publish_job(Message::new("").header(DELIVERY_TIME, i64::MAX)).unwrap_err();
        assert!(error.to_string().contains(DELIVERY_TIME), "{error}");
        Ok(())
    });
}
