//! Which policy applies to a queue, and how it merges with the queue's arguments.

use hutchmq::{Backoff, Message, Policy, QueueSpec, QueueType, Table, Value};

use crate::fixture::{HOUR, SHORT_DELAY, run_each_restart_mode, run_each_transport};

#[test]
fn policy_with_a_key_that_the_type_lacks_is_skipped_for_the_next() {
    let cases: [(&str, Value, [&str; 2]); 7] = [
        ("max-age", "7D".into(), ["low", "low"]),
        ("queue-mode", "lazy".into(), ["high", "low"]),
        ("ha-mode", "all".into(), ["high", "low"]),
        ("max-priority", 5.into(), ["high", "low"]),
        ("dead-letter-strategy", "at-least-once".into(), ["low", "high"]),
        ("delivery-limit", 2.into(), ["low", "high"]),
        ("queue-leader-locator", "balanced".into(), ["high", "high"]),
    ];
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::new("classic"))?;
        fixture.declare_queue(QueueSpec::new("quorum").queue_type(QueueType::Quorum))?;
        fixture.set_policy(Policy::new("low", ".*", Table::new().with("max-length", 9)))?;
        for (key, value, expected) in cases.clone() {
            fixture.set_policy(Policy::new("high", ".*", Table::new().with(key, value)).priority(1))?;
            let actual = ["classic", "quorum"].map(|queue| fixture.queue(queue).unwrap().policy.unwrap());
            assert_eq!(actual, expected, "{key}");
        }
        Ok(())
    });
}

#[test]
fn delivery_limit_policy_applies_to_a_classic_queue_with_a_dead_letter_exchange() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.dead_letter_queue("failed"))?;
        fixture.set_policy(Policy::new("poison", ".*", Table::new().with("delivery-limit", 2)))?;
        assert_eq!(
            [fixture.queue("jobs")?.policy, fixture.queue("failed")?.policy],
            [Some("poison".into()), None]
        );
        Ok(())
    });
}

#[test]
fn policy_and_argument_have_the_precedence_of_the_queue_type() {
    let cases: [(QueueType, &str, Value, Value, Value); 6] = [
        (QueueType::Classic, "overflow", "drop-head".into(), "reject-publish".into(), "drop-head".into()),
        (QueueType::Quorum, "overflow", "drop-head".into(), "reject-publish".into(), "reject-publish".into()),
        (QueueType::Quorum, "dead-letter-exchange", "own".into(), "other".into(), "own".into()),
        (QueueType::Quorum, "delivery-limit", (-2).into(), 5.into(), 5.into()),
        (QueueType::Quorum, "delivery-limit", 5.into(), (-1).into(), 5.into()),
        (QueueType::Classic, "consumer-timeout", 9000.into(), 5000.into(), 5000.into()),
    ];
    run_each_transport(|fixture| {
        for (queue_type, key, own, by_policy, expected) in cases.clone() {
            let name = format!("x-{key}");
            fixture.set_policy(Policy::new("all", ".*", Table::new().with(key, by_policy)))?;
            let queue = fixture
                .declare_queue(QueueSpec::new("jobs").queue_type(queue_type).argument(name.as_str(), own))?;
            assert_eq!(queue.settings.get(&name), Some(&expected), "{key} of a {queue_type} queue");
            fixture.delete_queue("jobs")?;
        }
        Ok(())
    });
}

#[test]
fn conflicting_key_is_reported_and_the_other_keys_apply() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.retry(Backoff::new(HOUR, HOUR)))?;
        fixture.set_policy(Policy::new(
            "limits",
            ".*",
            Table::new().with("delayed-retry-max", 1000).with("max-length", 2),
        ))?;
        fixture.publish_jobs(&["a", "b", "c"])?;
        assert_eq!(fixture.queue("jobs")?.policy_conflicts, ["delayed-retry-max"]);
        assert_eq!(fixture.drain_queue("jobs")?, ["b", "c"]);
        Ok(())
    });
}

#[test]
fn invalid_dead_letter_strategy_is_rejected() {
    run_each_transport(|fixture| {
        let result =
            fixture.set_policy(Policy::new("all", ".*", Table::new().with("dead-letter-strategy", "always")));
        assert!(result.is_err_and(|error| error.to_string().contains("dead-letter-strategy")));
        Ok(())
    });
}

#[test]
fn message_ttl_policy_does_not_expire_earlier_messages() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.dead_letter_queue("failed"))?;
        fixture.publish_jobs(&["earlier"])?;
        fixture.set_policy(Policy::new("ttl", "^jobs$", Table::new().with("message-ttl", 50)))?;
        fixture.restart()?;
        // A delayed message's arrival in `failed` shows that more than the TTL has elapsed.
        fixture.publish("", "failed", Message::new("timer").delay(SHORT_DELAY))?;
        fixture.expect_message("failed", "timer").ack()?;
        fixture.expect_message("jobs", "earlier").ack()?;

        fixture.publish_jobs(&["later"])?;
        fixture.expect_message("failed", "later").ack()
    });
}
