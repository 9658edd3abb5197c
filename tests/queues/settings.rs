//! The sources of a queue's settings: its declaration, updates and policies.

use hutchmq::{Error, Message, Policy, PolicyTarget, QueueSpec, QueueUpdate, Table, Value};

use crate::fixture::{
    HOUR, SHORT_DELAY, expect_delivery, get_dead_letter_reason, run_each_restart_mode, run_each_transport,
};

fn build_policy(name: &str, priority: i32, definition: Table) -> Policy {
    Policy::new(name, "^jobs$", definition).apply_to(PolicyTarget::Queues).priority(priority)
}

#[test]
fn invalid_value_is_rejected_by_name_and_changes_nothing() {
    let invalid_arguments: [(&str, Value); 17] = [
        ("x-message-ttl", (-1).into()),
        ("x-expires", 0.into()),
        ("x-max-length", "ten".into()),
        ("x-max-length-bytes", 1.5.into()),
        ("x-overflow", "drop-tail".into()),
        ("x-dead-letter-exchange", 1.into()),
        ("x-dead-letter-routing-key", "without an exchange".into()),
        ("x-max-priority", 256.into()),
        ("x-single-active-consumer", "yes".into()),
        ("x-delayed-retry-min", i64::MAX.into()),
        ("x-delayed-retry-max", 1000.into()),
        ("x-delayed-retry-multiplier", 0.5.into()),
        ("x-delivery-limit", "none".into()),
        ("x-message-deduplication", 1.into()),
        ("x-cache-ttl", 0.into()),
        ("x-consumer-timeout", true.into()),
        ("x-ordered-groups", "true".into()),
    ];
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        for (name, value) in invalid_arguments.clone() {
            let declared = fixture.declare_queue(QueueSpec::new("new").argument(name, value.clone()));
            for outcome in [declared, fixture.update_queue("jobs", QueueUpdate::new().argument(name, value))]
            {
                let names_argument =
                    matches!(&outcome, Err(Error::Invalid(reason)) if reason.contains(&format!("'{name}'")));
                assert!(names_argument, "{name}: {outcome:?}");
            }
        }
        assert!(fixture.queue("new").is_err() && fixture.queue("jobs")?.settings.is_empty());
        Ok(())
    });
}

#[test]
fn update_keeps_messages_and_consumers() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_jobs(&["before"])?;
        let mut consumer = fixture.consume("jobs")?;
        let before = expect_delivery(&mut consumer, "before");
        fixture.update_queue("jobs", QueueUpdate::new().delivery_limit(0, "failed"))?;
        before.requeue()?;
        fixture.expect_message("failed", "before").ack()?;
        fixture.publish_jobs(&["after"])?;
        expect_delivery(&mut consumer, "after").ack()
    });
}

#[test]
fn update_is_durable_and_the_original_declaration_still_succeeds() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.max_length(10))?;
        fixture.publish_jobs(&["a", "b", "c"])?;
        fixture.update_queue("jobs", QueueUpdate::new().max_length(2))?;
        fixture.restart()?;
        fixture.declare_jobs(|spec| spec.max_length(10))?;
        fixture.declare_jobs(|spec| spec.max_length(2))?;
        assert!(matches!(fixture.declare_jobs(|spec| spec.max_length(3)), Err(Error::Conflict { .. })));
        fixture.publish_jobs(&["d"])?;
        assert_eq!(fixture.drain_queue("jobs")?, ["c", "d"]);
        Ok(())
    });
}

#[test]
fn shorter_ttl_applies_to_previously_delivered_messages() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.message_ttl(HOUR).dead_letter_queue("failed"))?;
        fixture.publish_jobs(&["returned", "in hand"])?;
        let returned = fixture.expect_message("jobs", "returned");
        let unacked = fixture.expect_message("jobs", "in hand");
        returned.requeue()?;
        fixture.update_queue("jobs", QueueUpdate::new().message_ttl(SHORT_DELAY))?;
        fixture.expect_message("failed", "returned").ack()?;
        unacked.requeue()?;
        fixture.expect_message("failed", "in hand").ack()
    });
}

#[test]
fn highest_policy_applies_until_it_is_deleted() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.max_length(3))?;
        fixture.set_policy(build_policy("low", 0, Table::new().with("max-length", 100)))?;
        fixture.set_policy(build_policy("high", 1, Table::new().with("max-length", 1)))?;
        fixture.restart()?;
        fixture.publish_jobs(&["a", "b"])?;
        assert_eq!(fixture.queue("jobs")?.policy.as_deref(), Some("high"));
        fixture.delete_policy("high")?;
        fixture.publish_jobs(&["c", "d", "e"])?;
        assert_eq!(fixture.drain_queue("jobs")?, ["c", "d", "e"], "the lower of two limits holds");
        Ok(())
    });
}

#[test]
fn policy_applies_job_settings_to_a_queue_declared_later() {
    run_each_transport(|fixture| {
        let definition = Table::new()
            .with("delivery-limit", 0)
            .with("message-deduplication", true)
            .with("cache-ttl", 60_000);
        let definition =
            definition.with("dead-letter-exchange", "").with("dead-letter-routing-key", "failed");
        fixture.set_policy(build_policy("jobs", 0, definition))?;
        fixture.declare_jobs(|spec| spec)?;
        for _ in 0..2 {
            fixture.publish_job(Message::new("once").id("1"))?;
        }
        fixture.expect_message("jobs", "once").requeue()?;
        assert_eq!(get_dead_letter_reason(&fixture.expect_message("failed", "once")), "delivery_limit");
        assert_eq!(fixture.get_counts("jobs"), [0; 4]);
        Ok(())
    });
}
