//! Pausing a queue, and its rate limit.

use std::time::{Duration, Instant};

use hutchmq::{ConsumeSpec, Error, Message, Overflow, Policy, QueueSpec, QueueUpdate, Table, Value};

use crate::fixture::{SHORT_DELAY, expect_delivery, run_each_restart_mode, run_each_transport};
use crate::support::wait_until;

/// One delivery in about three hours.
const LOW_RATE: f64 = 0.0001;

#[test]
fn pause_stops_deliveries_and_gets_but_not_publishes_or_settlements() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_jobs(&["acked", "requeued"])?;
        let mut consumer = fixture.consume("jobs")?;
        let acked = expect_delivery(&mut consumer, "acked");
        let requeued = expect_delivery(&mut consumer, "requeued");

        assert!(fixture.pause_queue("jobs")?.paused);
        acked.ack()?;
        requeued.requeue()?;
        fixture.publish_jobs(&["new"])?;
        assert!(consumer.next_timeout(SHORT_DELAY)?.is_none());
        assert!(fixture.get("jobs")?.is_none());
        assert_eq!(fixture.get_counts("jobs"), [2, 0, 0, 0]);
        assert_eq!(fixture.declare_queue(QueueSpec::new("jobs"))?.ready, 2);

        assert!(!fixture.resume_queue("jobs")?.paused);
        expect_delivery(&mut consumer, "requeued").ack()?;
        expect_delivery(&mut consumer, "new").ack()
    });
}

#[test]
fn pause_survives_updates_policies_and_restarts_until_it_is_resumed() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_jobs(&["job"])?;
        for _ in 0..2 {
            fixture.pause_queue("jobs")?;
        }
        fixture.update_queue("jobs", QueueUpdate::new().max_length(10))?;
        fixture.set_policy(Policy::new("limit", "jobs", Table::new().with("max-length", 5)))?;
        assert!(fixture.get("jobs")?.is_none());
        fixture.restart()?;
        assert!(fixture.queue("jobs")?.paused && fixture.get("jobs")?.is_none());

        fixture.resume_queue("jobs")?;
        fixture.restart()?;
        assert_eq!(fixture.drain_queue("jobs")?, ["job"]);
        assert!(matches!(fixture.pause_queue("missing"), Err(Error::NotFound { .. })));
        Ok(())
    });
}

#[test]
fn consumer_credit_does_not_extend_the_length_limit_or_ttl_of_a_paused_queue() {
    run_each_transport(|fixture| {
        fixture
            .declare_jobs(|spec| spec.max_length(1).overflow(Overflow::Refuse).dead_letter_queue("failed"))?;
        let _consumer = fixture.consume("jobs")?;
        fixture.pause_queue("jobs")?;
        fixture.publish_job(Message::new("expired").ttl(Duration::ZERO))?;
        fixture.expect_message("failed", "expired").ack()?;
        fixture.publish_jobs(&["accepted"])?;
        assert!(fixture.publish_jobs(&["rejected"]).is_err());
        Ok(())
    });
}

#[test]
fn rate_limit_applies_over_all_consumers() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.rate_limit(100))?;
        fixture.publish_jobs(&["job"; 31])?;
        let started = Instant::now();
        let spec = || ConsumeSpec::new("jobs").prefetch(100);
        let _consumers = [fixture.consume(spec())?, fixture.consume(spec())?];
        wait_until("31 deliveries", || fixture.queue("jobs").unwrap().delivered.total == 31);
        assert!(started.elapsed() >= Duration::from_millis(299), "{:?}", started.elapsed());
        Ok(())
    });
}

#[test]
fn rate_limited_queue_delivers_without_further_requests() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.rate_limit(50))?;
        fixture.publish_jobs(&["job"; 5])?;
        let mut consumer = fixture.consume("jobs")?;
        let _unacked = [(); 5].map(|()| expect_delivery(&mut consumer, "job"));
        assert_eq!(fixture.get_counts("jobs"), [0, 5, 0, 0]);
        Ok(())
    });
}

#[test]
fn rate_limit_applies_to_gets_and_changes_at_once() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.rate_limit(LOW_RATE))?;
        fixture.publish_jobs(&["first", "second", "third"])?;
        assert_eq!(fixture.drain_queue("jobs")?, ["first"]);
        let mut consumer = fixture.consume(ConsumeSpec::new("jobs").prefetch(1))?;
        assert!(consumer.next_timeout(SHORT_DELAY)?.is_none());

        fixture.update_queue("jobs", QueueUpdate::new().rate_limit(1000))?;
        let second = expect_delivery(&mut consumer, "second");
        fixture.set_policy(Policy::new("slow", "jobs", Table::new().with("rate-limit", LOW_RATE)))?;
        second.ack()?;
        assert!(consumer.next_timeout(SHORT_DELAY)?.is_none());

        fixture.delete_policy("slow")?;
        expect_delivery(&mut consumer, "third").ack()
    });
}

#[test]
fn invalid_value_is_refused_in_a_declaration_an_update_and_a_policy() {
    let cases: [(&str, Value); 8] = [
        ("rate-limit", 0.into()),
        ("rate-limit", (-1).into()),
        ("rate-limit", f64::INFINITY.into()),
        ("rate-limit", "fast".into()),
        ("delayed-retry-jitter", 1.5.into()),
        ("delayed-retry-jitter", f64::NAN.into()),
        ("delayed-retry-type", "sometimes".into()),
        ("delayed-retry-type", 1.into()),
    ];
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        for (key, value) in cases.clone() {
            let name = format!("x-{key}");
            let errors = [
                fixture.declare_queue(QueueSpec::new("new").argument(&*name, value.clone())).unwrap_err(),
                fixture.update_queue("jobs", QueueUpdate::new().argument(&*name, value.clone())).unwrap_err(),
                fixture.set_policy(Policy::new("new", ".", Table::new().with(key, value))).unwrap_err(),
            ];
            assert!(errors.iter().all(|error| error.to_string().contains(key)), "{errors:?}");
        }
        Ok(())
    });
}
