//! What a stream accepts and refuses: flags, arguments, policies, consumers and operations.

use std::time::{Duration, UNIX_EPOCH};

use hutchmq::{
    ConsumeSpec, Error, Message, Policy, PolicyTarget, QueueSpec, QueueType, QueueUpdate, Result, Selection,
    StreamOffset, Table, Value, VhostMetadata,
};

use crate::fixture::{HOUR, expect_delivery, run_each_restart_mode, run_each_transport};
use crate::support::{WAIT_TIMEOUT, wait_for};

#[track_caller]
fn assert_invalid<T>(result: Result<T>, cause: &str) {
    let error = result.err();
    assert!(matches!(&error, Some(Error::Invalid(reason)) if reason.contains(cause)), "{cause}: {error:?}");
}

#[track_caller]
fn assert_unsupported<T>(result: Result<T>) {
    let error = result.err();
    assert!(matches!(error, Some(Error::Unsupported(_))), "{error:?}");
}

#[test]
fn invalid_argument_is_named_by_a_declaration_and_an_update() {
    let cases: [(&str, Value); 11] = [
        ("x-message-ttl", 1000.into()),
        ("x-max-length", 5.into()),
        ("x-single-active-consumer", true.into()),
        ("x-rate-limit", 5.into()),
        ("x-queue-mode", "lazy".into()),
        ("x-max-age", "0s".into()),
        ("x-max-age", "99999999999999Y".into()),
        ("x-max-age", 60.into()),
        ("x-stream-max-segment-size-bytes", 3_000_000_001_i64.into()),
        ("x-stream-filter-size-bytes", 15.into()),
        ("x-initial-cluster-size", 0.into()),
    ];
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::stream("events"))?;
        for (name, value) in cases.clone() {
            assert_invalid(
                fixture.declare_queue(QueueSpec::stream("new").argument(name, value.clone())),
                name,
            );
            assert_invalid(fixture.update_queue("events", QueueUpdate::new().argument(name, value)), name);
        }
        assert_eq!(fixture.queues()?.len(), 1);
        Ok(())
    });
}

#[test]
fn invalid_consumer_argument_is_named() {
    let cases: [(&str, Value); 8] = [
        ("x-stream-offset", "oldest".into()),
        ("x-stream-offset", (-1).into()),
        ("x-stream-offset", Value::Timestamp(u64::MAX)),
        ("x-stream-filter", 1.into()),
        ("x-stream-filter", Value::Array(vec!["red".into(), 1.into()])),
        ("x-stream-match-unfiltered", "yes".into()),
        ("x-stream-consumer-name", "".into()),
        ("x-priority", 1.into()),
    ];
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::stream("events"))?;
        for (name, value) in cases.clone() {
            let mut spec = ConsumeSpec::new("events");
            spec.arguments.insert(name, value);
            assert_invalid(fixture.consume(spec), name);
        }
        assert_invalid(fixture.consume(ConsumeSpec::new("events").prefetch(0)), "prefetch");
        assert_eq!(fixture.queue("events")?.consumers, 0);

        fixture.declare_queue(QueueSpec::new("jobs"))?;
        assert_invalid(
            fixture.consume(ConsumeSpec::new("jobs").consumer_name("a")),
            "x-stream-consumer-name",
        );
        Ok(())
    });
}

#[test]
fn offsets_parse_and_become_rabbitmq_arguments() {
    let cases: [(&str, Value); 6] = [
        ("first", "first".into()),
        ("last", "last".into()),
        ("next", "next".into()),
        ("42", 42_i64.into()),
        ("120s", "2m".into()),
        ("1M", "30D".into()),
    ];
    let to_argument =
        |offset| ConsumeSpec::new("events").offset(offset).arguments.get("x-stream-offset").cloned();
    for (text, expected) in cases {
        assert_eq!(to_argument(text.parse().unwrap()), Some(expected));
    }
    assert_eq!(to_argument(StreamOffset::Interval(Duration::from_millis(1500))), Some("2s".into()));
    assert_eq!(to_argument(StreamOffset::Timestamp(UNIX_EPOCH + HOUR)), Some(Value::Timestamp(3600)));
    for text in ["", "s", "-1", "0m", "5w", "1.5h"] {
        assert!(text.parse::<StreamOffset>().is_err(), "{text}");
    }
}

#[test]
fn operations_that_remove_messages_are_unsupported() {
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::stream("events"))?;
        fixture.publish("", "events", Message::new("kept"))?;
        assert_unsupported(fixture.get("events"));
        assert_unsupported(fixture.purge_queue("events"));
        assert_unsupported(fixture.delete_messages("events", Selection::All));
        assert_unsupported(fixture.redrive("events", Selection::All));
        assert_eq!(fixture.peek_messages("events")?.len(), 1);
        Ok(())
    });
}

#[test]
fn policy_overrides_retention_arguments_unless_it_has_a_key_that_streams_lack() {
    run_each_restart_mode(|fixture| {
        fixture.declare_queue(QueueSpec::stream("events").max_age(HOUR).max_length_bytes(1000))?;
        fixture.declare_queue(QueueSpec::new("jobs"))?;
        let retention = Table::new().with("max-age", "7D").with("max-length-bytes", 2000);
        fixture.set_policy(Policy::new("retention", ".*", retention).apply_to(PolicyTarget::Streams))?;
        fixture.set_policy(Policy::new("ttl", ".*", Table::new().with("message-ttl", 1000)).priority(1))?;
        assert_invalid(
            fixture.set_policy(Policy::new("x", ".*", Table::new().with("max-age", "7"))),
            "max-age",
        );
        fixture.restart()?;

        let info = fixture.queue("events")?;
        assert_eq!(info.policy.as_deref(), Some("retention"));
        assert_eq!(info.settings.get("x-max-age"), Some(&"7D".into()));
        assert_eq!(info.settings.get("x-max-length-bytes").and_then(Value::as_i64), Some(2000));
        assert_eq!(fixture.queue("jobs")?.policy.as_deref(), Some("ttl"));
        Ok(())
    });
}

#[test]
fn retention_policy_applies_to_the_messages_of_an_existing_stream() {
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::stream("events").max_segment_bytes(100_000))?;
        for _ in 0..20 {
            fixture.publish("", "events", Message::new(vec![0; 50_000]))?;
        }
        fixture.set_policy(Policy::new("size", ".*", Table::new().with("max-length-bytes", 300_000)))?;
        let stream = wait_for("retention", || {
            fixture.queue("events").unwrap().stream.filter(|stream| stream.first_offset >= 10)
        });
        assert_eq!(stream.next_offset, 20);
        Ok(())
    });
}

#[test]
fn default_queue_type_and_definitions_create_streams() {
    run_each_transport(|fixture| {
        let admin = fixture.connection.admin();
        admin.set_vhost("/", VhostMetadata::new().default_queue_type(QueueType::Stream))?;
        assert!(fixture.declare_queue(QueueSpec::new("events"))?.stream.is_some());
        assert!(fixture.declare_queue(QueueSpec::temporary())?.stream.is_none());

        let definitions = admin.export_definitions()?;
        fixture.delete_queue("events")?;
        admin.import_definitions(definitions)?;
        assert!(fixture.queue("events")?.stream.is_some());
        Ok(())
    });
}

#[test]
fn consumer_is_reported_and_then_cancelled_by_the_deletion_of_its_stream() {
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::stream("events"))?;
        let mut consumer = fixture.consume(ConsumeSpec::new("events").prefetch(1).timeout(HOUR))?;
        fixture.publish("", "events", Message::new("a"))?;
        fixture.publish("", "events", Message::new("b"))?;
        let _unacked = expect_delivery(&mut consumer, "a");
        let admin = fixture.connection.admin();
        let info = &admin.consumers()?[0];
        assert_eq!((info.unacked, info.lag, info.timeout), (1, Some(2), None));
        let status = admin.status()?;
        assert_eq!((status.ready, status.retained, status.unacked, status.consumers), (0, 2, 1, 1));

        assert_eq!(fixture.delete_queue("events")?, 2);
        assert!(matches!(consumer.next_timeout(WAIT_TIMEOUT), Err(Error::Cancelled(_))));
        Ok(())
    });
}
