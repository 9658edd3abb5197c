//! How a queue's type is determined, and which settings each type rejects.

use hutchmq::{
    BindingSpec, Connection, Definitions, Error, ExchangeSpec, Message, QueueSpec, QueueType, QueueUpdate,
    Result, Value, VhostMetadata,
};

use crate::fixture::{Fixture, get_dead_letter_reason, run_each_restart_mode, run_each_transport};

fn build_quorum_spec(name: &str) -> QueueSpec {
    QueueSpec::new(name).queue_type(QueueType::Quorum)
}

fn is_quorum(fixture: &Fixture, queue: &str) -> Result<bool> {
    Ok(fixture.queue(queue)?.spec.arguments.get("x-queue-type") == Some(&"quorum".into()))
}

fn set_default_type(connection: &Connection, queue_type: QueueType) -> Result<()> {
    connection.admin().set_vhost("/", VhostMetadata::new().default_queue_type(queue_type))
}

fn import_queue(connection: &Connection, spec: QueueSpec) -> Result<()> {
    let mut definitions = Definitions::default();
    definitions.queues.push(("/".into(), spec));
    connection.admin().import_definitions(definitions).map(drop)
}

#[track_caller]
fn assert_rejected<T>(result: Result<T>, cause: &str) {
    let message = result.err().map(|error| error.to_string());
    assert!(message.as_ref().is_some_and(|message| message.contains(cause)), "{cause}: {message:?}");
}

#[test]
fn quorum_queue_rejects_the_flags_of_classic_queues() {
    run_each_transport(|fixture| {
        for (spec, cause) in [
            (build_quorum_spec("jobs").transient(), "non-durable"),
            (build_quorum_spec("jobs").exclusive(), "jobs"),
            (build_quorum_spec("jobs").auto_delete(), "auto-delete"),
            (build_quorum_spec(""), "name"),
        ] {
            assert_rejected(fixture.declare_queue(spec.clone()), cause);
            assert_rejected(import_queue(&fixture.connection, spec), cause);
        }
        assert!(fixture.queues()?.is_empty());
        Ok(())
    });
}

#[test]
fn argument_that_the_type_lacks_is_rejected_by_declaration_update_and_import() {
    let cases: [(QueueType, &str, Value); 7] = [
        (QueueType::Quorum, "x-max-priority", 5.into()),
        (QueueType::Quorum, "x-queue-mode", "lazy".into()),
        (QueueType::Quorum, "x-max-age", "7D".into()),
        (QueueType::Quorum, "x-dead-letter-strategy", "always".into()),
        (QueueType::Classic, "x-dead-letter-strategy", "at-least-once".into()),
        (QueueType::Classic, "x-max-age", "7D".into()),
        (QueueType::Classic, "x-quorum-initial-group-size", 3.into()),
    ];
    run_each_transport(|fixture| {
        for (queue_type, name, value) in cases.clone() {
            let existing = queue_type.name();
            fixture.declare_queue(QueueSpec::new(existing).queue_type(queue_type))?;
            for queue in [existing, "new"] {
                let spec = QueueSpec::new(queue).queue_type(queue_type).argument(name, value.clone());
                assert_rejected(fixture.declare_queue(spec.clone()), name);
                assert_rejected(import_queue(&fixture.connection, spec), name);
            }
            assert_rejected(fixture.update_queue(existing, QueueUpdate::new().argument(name, value)), name);
        }
        Ok(())
    });
}

#[test]
fn type_cannot_change_after_the_declaration() {
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::new("classic").argument("x-queue-type", "undefined"))?;
        fixture.declare_queue(QueueSpec::new("classic").queue_type(QueueType::Classic))?;
        fixture.declare_queue(build_quorum_spec("quorum"))?;
        for result in [
            fixture.declare_queue(build_quorum_spec("classic")),
            fixture.declare_queue(QueueSpec::new("quorum")),
            fixture.update_queue("classic", QueueUpdate::new().argument("x-queue-type", "quorum")),
            fixture.update_queue("quorum", QueueUpdate::new().remove("x-queue-type")),
        ] {
            assert!(
                matches!(&result, Err(Error::Conflict { setting, .. }) if setting == "x-queue-type"),
                "{result:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn default_type_applies_only_to_later_queues_that_can_have_it() {
    run_each_restart_mode(|fixture| {
        fixture.declare_queue(QueueSpec::new("earlier"))?;
        set_default_type(&fixture.connection, QueueType::Quorum)?;
        fixture.restart()?;
        fixture.declare_queue(QueueSpec::new("declared"))?;
        fixture.declare_queue(QueueSpec::new("undefined").argument("x-queue-type", "undefined"))?;
        fixture.declare_queue(QueueSpec::new("auto-delete").auto_delete())?;
        import_queue(&fixture.connection, QueueSpec::new("imported"))?;
        import_queue(&fixture.connection, QueueSpec::new("earlier"))?;
        set_default_type(&fixture.connection, QueueType::Classic)?;
        // `restart` redeclares this queue without a type, which would now mean classic.
        fixture.delete_queue("sync")?;
        fixture.restart()?;
        for (queue, expected) in [
            ("earlier", false),
            ("declared", true),
            ("undefined", true),
            ("auto-delete", false),
            ("imported", true),
        ] {
            assert_eq!(is_quorum(fixture, queue)?, expected, "{queue}");
        }
        Ok(())
    });
}

#[test]
fn export_keeps_a_classic_queue_classic_under_a_quorum_default() {
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::new("jobs"))?;
        set_default_type(&fixture.connection, QueueType::Quorum)?;
        let definitions = fixture.connection.admin().export_definitions()?;
        fixture.delete_queue("jobs")?;
        fixture.connection.admin().import_definitions(definitions)?;
        assert!(!is_quorum(fixture, "jobs")?);
        Ok(())
    });
}

#[test]
fn quorum_queue_has_a_delivery_limit_of_20_unless_it_sets_a_negative_one() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.queue_type(QueueType::Quorum).dead_letter_queue("failed"))?;
        let requeue_job =
            |count| (0..count).try_for_each(|_| fixture.expect_message("jobs", "job").requeue());
        fixture.publish_jobs(&["job"])?;
        requeue_job(21)?;
        assert_eq!(get_dead_letter_reason(&fixture.expect_message("failed", "job")), "delivery_limit");

        fixture.update_queue("jobs", QueueUpdate::new().argument("x-delivery-limit", -2))?;
        fixture.publish_jobs(&["job"])?;
        requeue_job(30)?;
        fixture.expect_message("jobs", "job").ack()
    });
}

#[test]
fn non_durable_exchange_and_its_binding_survive_a_restart() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.declare_exchange(ExchangeSpec::fanout("events").transient())?;
        fixture.bind(BindingSpec::queue("jobs", "events"))?;
        fixture.restart()?;
        assert!(!fixture.exchange("events")?.durable);
        fixture.publish("events", "", Message::new("job"))?;
        assert_eq!(fixture.drain_queue("jobs")?, ["job"]);
        fixture.delete_exchange("events")?;
        fixture.restart()?;
        assert!(fixture.exchange("events").is_err());
        Ok(())
    });
}
