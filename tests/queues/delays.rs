//! Delayed messages.

use std::time::Instant;

use hutchmq::{Error, ExchangeKind, ExchangeSpec, Message, Overflow, Selection, Value};

use crate::fixture::{
    HOUR, SHORT_DELAY, expect_delivery, get_dead_letter_reason, run_each_restart_mode, run_each_transport,
};

#[test]
fn delayed_message_is_delivered_after_its_delay_with_x_delay_negated() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let mut consumer = fixture.consume("jobs")?;
        let started = Instant::now();
        fixture.publish_job(Message::new("next year").delay(HOUR * 24 * 365))?;
        fixture.publish_job(Message::new("soon").delay(SHORT_DELAY))?;
        let delivery = expect_delivery(&mut consumer, "soon");
        assert!(started.elapsed() >= SHORT_DELAY);
        assert_eq!(delivery.header("x-delay").and_then(|value| value.as_i64()), Some(-100));
        assert_eq!(fixture.get_counts("jobs"), [0, 1, 1, 0]);
        assert_eq!(fixture.queue("jobs")?.published.total, 2);
        Ok(())
    });
}

#[test]
fn delayed_message_keeps_its_due_time_across_a_restart() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_job(Message::new("later").delay(HOUR))?;
        let due_at = fixture.peek_messages("jobs")?[0].due_at;
        let started = Instant::now();
        fixture.publish_job(Message::new("soon").delay(SHORT_DELAY * 5))?;
        fixture.restart()?;
        expect_delivery(&mut fixture.consume("jobs")?, "soon").ack()?;
        assert!(started.elapsed() >= SHORT_DELAY * 4, "the clocks of two runs may differ a little");
        fixture.restart()?;
        assert_eq!(fixture.get_counts("jobs"), [0, 0, 1, 0]);
        assert!(due_at.is_some() && fixture.peek_messages("jobs")?[0].due_at == due_at);
        Ok(())
    });
}

#[test]
fn deletion_and_purge_of_delayed_messages_are_durable() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        for id in ["a", "b", "c"] {
            fixture.publish_job(Message::new(id).id(id).delay(HOUR))?;
        }
        assert_eq!(fixture.delete_messages("jobs", Selection::Ids(vec!["b".into()]))?, 1);
        fixture.restart()?;
        assert_eq!(fixture.purge_queue("jobs")?, 2);
        fixture.restart()?;
        assert_eq!(fixture.get_counts("jobs"), [0; 4]);
        Ok(())
    });
}

#[test]
fn due_message_is_ordered_by_its_priority() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.max_priority(5))?;
        fixture.publish_job(Message::new("low").priority(1))?;
        fixture.publish_job(Message::new("high").priority(4).delay(SHORT_DELAY))?;
        fixture.wait_for_counts("jobs", [2, 0, 0, 0]);
        assert_eq!(fixture.drain_queue("jobs")?, ["high", "low"]);
        Ok(())
    });
}

#[test]
fn ttl_starts_when_the_delay_ends() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.message_ttl(SHORT_DELAY).dead_letter_queue("failed"))?;
        let started = Instant::now();
        fixture.publish_job(Message::new("later").delay(HOUR))?;
        fixture.publish_job(Message::new("soon").delay(SHORT_DELAY * 2))?;
        assert_eq!(get_dead_letter_reason(&fixture.expect_message("failed", "soon")), "expired");
        assert!(started.elapsed() >= SHORT_DELAY * 3);
        assert_eq!(fixture.get_counts("jobs"), [0, 0, 1, 0]);
        Ok(())
    });
}

#[test]
fn due_messages_wait_in_order_for_capacity_in_a_reject_publish_queue() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.max_length(1).max_length_bytes(10).overflow(Overflow::Refuse))?;
        fixture.publish_job(Message::new("first"))?;
        for body in ["too large to ever fit", "a", "b", "c"] {
            fixture.publish_job(Message::new(body).delay(SHORT_DELAY))?;
        }
        assert_eq!(fixture.get_counts("jobs"), [1, 0, 4, 0]);
        for body in ["first", "a", "b", "c"] {
            fixture.expect_message("jobs", body).ack()?;
        }
        assert_eq!(fixture.get_counts("jobs"), [0, 0, 1, 0]);
        Ok(())
    });
}

#[test]
fn delayed_exchange_routes_immediately_by_its_delayed_type() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let exchange = ExchangeSpec::new("later", ExchangeKind::Delayed);
        let untyped = fixture.declare_exchange(exchange.clone()).unwrap_err();
        assert!(untyped.to_string().contains("x-delayed-type"), "{untyped}");
        fixture.declare_exchange(exchange.argument("x-delayed-type", "topic"))?;
        fixture.bind_queue("jobs", "later", "mail.*")?;
        fixture.publish("later", "mail.send", Message::new("m").delay(HOUR))?;
        let unroutable = fixture.publish("later", "other", Message::new("m").delay(HOUR));
        assert!(matches!(unroutable, Err(Error::Unroutable { .. })));
        assert_eq!(fixture.get_counts("jobs"), [0, 0, 1, 0]);
        Ok(())
    });
}

#[test]
fn delay_is_rejected_if_too_long_or_non_numeric_on_a_delayed_exchange() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        let delayed = ExchangeSpec::new("later", ExchangeKind::Delayed).argument("x-delayed-type", "fanout");
        fixture.declare_exchange(delayed)?;
        for (exchange, delay) in
            [("later", Value::from("soon")), ("later", true.into()), ("", i64::MAX.into())]
        {
            let error =
                fixture.publish(exchange, "jobs", Message::new("m").header("x-delay", delay)).unwrap_err();
            assert!(error.to_string().contains("x-delay"), "{error}");
        }
        fixture.publish_job(Message::new("ordinary").header("x-delay", "soon"))?;
        let delivery = fixture.expect_message("jobs", "ordinary");
        assert_eq!(delivery.header("x-delay"), Some("soon".into()));
        delivery.ack()?;
        fixture.publish_job(Message::new("republished").header("x-delay", -5000))?;
        assert_eq!(fixture.get_counts("jobs"), [1, 0, 0, 0]);
        Ok(())
    });
}
