//! Dead-letter routing, the `x-death` history, and targets that reject messages.

use std::time::Duration;

use hutchmq::{BindingSpec, Error, Message, Overflow, QueueSpec, Result, Selection, Table, Value};

use crate::fixture::{
    Fixture, SHORT_DELAY, expect_delivery, get_dead_letter_reason, run_each_restart_mode, run_each_transport,
};
use crate::support::{wait_for, wait_until};

#[test]
fn rejected_dead_letters_are_held_across_a_restart_and_then_moved_in_order() {
    run_each_restart_mode(|fixture| {
        fixture.declare_queue(QueueSpec::new("small").max_length(1).overflow(Overflow::Refuse))?;
        fixture.declare_jobs(|spec| spec.dead_letter_queue("small"))?;
        fixture.publish("", "small", Message::new("in the way"))?;
        fixture.publish_jobs(&["a", "b", "alive"])?;
        for body in ["a", "b"] {
            fixture.expect_message("jobs", body).reject()?;
        }
        fixture.restart()?;
        assert_eq!(fixture.get_counts("jobs"), [1, 0, 0, 2]);
        assert_eq!(fixture.drain_queue("jobs")?, ["alive"]);
        fixture.expect_message("small", "in the way").ack()?;
        let dead_letters = ["a", "b"].map(|body| fixture.expect_message("small", body));
        assert_eq!(dead_letters.each_ref().map(get_dead_letter_reason), ["rejected"; 2]);
        assert_eq!(fixture.get_counts("jobs"), [0; 4]);
        Ok(())
    });
}

#[test]
fn held_rejected_publish_is_not_ready_after_a_restart() {
    run_each_restart_mode(|fixture| {
        fixture.declare_queue(QueueSpec::new("shut").max_length(0).overflow(Overflow::Refuse))?;
        fixture.declare_jobs(|spec| {
            spec.max_length(0).overflow(Overflow::RefuseAndDeadLetter).dead_letter_queue("shut")
        })?;
        assert!(matches!(fixture.publish_jobs(&["refused"]), Err(Error::Refused { .. })));
        fixture.restart()?;
        assert_eq!(fixture.get_counts("jobs"), [0, 0, 0, 1]);
        Ok(())
    });
}

#[test]
fn cycle_with_a_consumer_rejection_continues_and_is_counted() {
    run_each_transport(|fixture| {
        fixture
            .declare_queue(QueueSpec::new("wait").message_ttl(SHORT_DELAY / 10).dead_letter_queue("jobs"))?;
        fixture.declare_jobs(|spec| spec.dead_letter_queue("wait"))?;
        fixture.publish_jobs(&["job"])?;
        for _ in 0..3 {
            fixture.expect_message("jobs", "job").reject()?;
        }
        let Some(Value::Array(deaths)) = fixture.expect_message("jobs", "job").header("x-death") else {
            panic!()
        };
        let summary = deaths.iter().map(|death| {
            let Value::Table(death) = death else { panic!("{death}") };
            let get_text = |field| death.get(field).and_then(Value::as_str);
            (get_text("queue"), get_text("reason"), death.get("count").and_then(Value::as_i64))
        });
        let expected = [(Some("wait"), Some("expired"), Some(3)), (Some("jobs"), Some("rejected"), Some(3))];
        assert_eq!(summary.collect::<Vec<_>>(), expected);
        Ok(())
    });
}

#[test]
fn cycle_without_a_consumer_rejection_drops_the_message() {
    run_each_transport(|fixture| {
        fixture
            .declare_queue(QueueSpec::new("back").message_ttl(SHORT_DELAY / 10).dead_letter_queue("jobs"))?;
        fixture.declare_jobs(|spec| spec.message_ttl(SHORT_DELAY / 10).dead_letter_queue("back"))?;
        fixture.publish_jobs(&["round"])?;
        let totals = || fixture.connection.admin().status().unwrap().totals;
        wait_until("the drop", || totals().dead_dropped == 1);
        assert_eq!(
            (totals().dead_lettered, fixture.get_counts("jobs"), fixture.get_counts("back")),
            (1, [0; 4], [0; 4])
        );
        Ok(())
    });
}

#[test]
fn cycle_is_detected_for_a_deeply_nested_cc_header() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.message_ttl(SHORT_DELAY / 10).dead_letter_exchange(""))?;
        let nested = (0..63).fold(Value::from(1), |value, _| Value::Array(vec![value]));
        fixture.publish("", "jobs", Message::new("round").header("CC", nested))?;
        wait_until("the drop", || count_discards(fixture) == 1);
        Ok(())
    });
}

#[test]
fn later_dead_letter_does_not_overtake_a_held_one() {
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::new("small").max_length(1).overflow(Overflow::Refuse))?;
        fixture.declare_jobs(|spec| spec.dead_letter_queue("small"))?;
        let dead_letters = ["a", "b", "c", "d", "e"];
        fixture.publish_jobs(&dead_letters)?;
        for body in &dead_letters[..2] {
            fixture.expect_message("jobs", body).reject()?;
        }
        for (oldest, newest) in dead_letters.iter().zip(&dead_letters[2..]) {
            wait_until("a pending dead letter", || {
                fixture.get_counts("jobs")[3] == 1 && fixture.get_counts("small")[0] == 1
            });
            fixture.expect_message("small", oldest).ack()?;
            fixture.expect_message("jobs", newest).reject()?;
        }
        for body in &dead_letters[3..] {
            fixture.expect_message("small", body).ack()?;
        }
        Ok(())
    });
}

fn declare_full_queue(fixture: &Fixture, name: &str) -> Result<()> {
    fixture.declare_queue(QueueSpec::new(name).max_length(1).overflow(Overflow::Refuse))?;
    fixture.publish("", name, Message::new("filler"))
}

fn count_discards(fixture: &Fixture) -> u64 {
    fixture.connection.admin().status().unwrap().totals.dead_dropped
}

#[test]
fn each_target_receives_each_dead_letter_once_and_in_order_across_a_restart() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.dead_letter_exchange("amq.fanout"))?;
        for name in ["first", "second"] {
            declare_full_queue(fixture, name)?;
        }
        for name in ["first", "second", "failed"] {
            fixture.bind(BindingSpec::queue(name, "amq.fanout"))?;
        }
        fixture.publish_jobs(&["a", "b", "c"])?;
        let [a, b, c] = ["a", "b", "c"].map(|body| fixture.expect_message("jobs", body));
        for delivery in [c, a, b] {
            delivery.reject()?;
        }
        fixture.wait_for_counts("failed", [3, 0, 0, 0]);
        fixture.restart()?;
        for name in ["second", "first"] {
            for body in ["filler", "c", "a", "b"] {
                let delivery = fixture.expect_message(name, body);
                assert_eq!(delivery.header("x-hutchmq-target"), None);
                delivery.ack()?;
            }
        }
        assert_eq!(fixture.drain_queue("failed")?, ["c", "a", "b"]);
        assert_eq!(fixture.get_counts("jobs"), [0; 4]);
        Ok(())
    });
}

#[test]
fn thousands_of_held_dead_letters_block_no_other_target_and_move_in_order() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.message_ttl(Duration::ZERO).dead_letter_exchange("amq.direct"))?;
        fixture.declare_queue(QueueSpec::new("small").max_length(100).overflow(Overflow::Refuse))?;
        for name in ["small", "failed"] {
            fixture.bind(BindingSpec::queue("jobs", "amq.topic").key(name))?;
            fixture.bind(BindingSpec::queue(name, "amq.direct").key(name))?;
        }
        let bodies: Vec<_> = (0..5000).map(|index| index.to_string()).collect();
        for body in &bodies {
            drop(fixture.start_publish("amq.topic", "small", Message::new(body.clone()).transient())?);
        }
        fixture.publish("amq.topic", "failed", Message::new("last"))?;
        fixture.expect_message("failed", "last").ack()?;
        let mut consumer = fixture.consume("small")?;
        for body in &bodies {
            expect_delivery(&mut consumer, body).ack()?;
        }
        Ok(())
    });
}

#[test]
fn held_dead_letters_follow_a_change_of_bindings() {
    run_each_transport(|fixture| {
        let at_least_once = |spec: QueueSpec| {
            spec.argument("x-queue-type", "quorum")
                .argument("x-dead-letter-strategy", "at-least-once")
                .overflow(Overflow::Refuse)
        };
        fixture.declare_jobs(|spec| at_least_once(spec).dead_letter_exchange("amq.fanout"))?;
        declare_full_queue(fixture, "full")?;
        fixture.bind(BindingSpec::queue("full", "amq.fanout"))?;
        fixture.publish_jobs(&["a", "b", "c"])?;
        fixture.expect_message("jobs", "a").reject()?;
        fixture.unbind(BindingSpec::queue("full", "amq.fanout"))?;
        fixture.expect_message("jobs", "b").reject()?;
        fixture.wait_for_counts("jobs", [1, 0, 0, 2]);
        fixture.bind(BindingSpec::queue("failed", "amq.fanout"))?;
        fixture.expect_message("jobs", "c").reject()?;
        for body in ["a", "b", "c"] {
            fixture.expect_message("failed", body).ack()?;
        }
        Ok(())
    });
}

#[test]
fn at_least_once_holds_a_dead_letter_whose_only_target_is_a_cycle() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| {
            spec.argument("x-queue-type", "quorum")
                .argument("x-dead-letter-strategy", "at-least-once")
                .argument("x-message-ttl", 0)
                .overflow(Overflow::Refuse)
                .dead_letter_exchange("amq.fanout")
        })?;
        fixture.bind(BindingSpec::queue("jobs", "amq.fanout"))?;
        fixture.publish_jobs(&["expired"])?;
        fixture.wait_for_counts("jobs", [0, 0, 0, 1]);
        // A redrive first tries to move every pending dead letter. This one selects no message.
        fixture.redrive("jobs", Selection::Ids(vec!["absent".into()]))?;
        fixture.bind(BindingSpec::queue("failed", "amq.fanout"))?;
        fixture.expect_message("failed", "expired").ack()
    });
}

#[test]
fn full_queues_that_dead_letter_to_each_other_do_not_deadlock() {
    run_each_transport(|fixture| {
        let limit = |spec: QueueSpec| spec.max_length(1).overflow(Overflow::Refuse);
        fixture.declare_queue(limit(QueueSpec::new("wait")).dead_letter_queue("jobs"))?;
        fixture.declare_jobs(|spec| limit(spec).dead_letter_queue("wait"))?;
        let mut deliveries = Vec::new();
        for queue in ["jobs", "wait"] {
            for body in ["a", "b"] {
                fixture.publish("", queue, Message::new(body))?;
                deliveries.push(fixture.expect_message(queue, body));
            }
            fixture.publish("", queue, Message::new("filler"))?;
        }
        for delivery in deliveries {
            delivery.reject()?;
        }
        for queue in ["jobs", "wait"] {
            // A redrive of no message waits until the pending dead letters are held.
            fixture.redrive(queue, Selection::Ids(Vec::new()))?;
        }
        for queue in ["jobs", "wait"] {
            fixture.expect_message(queue, "filler").ack()?;
        }
        for _ in 0..30 {
            let get_any = || fixture.get("wait").unwrap().or_else(|| fixture.get("jobs").unwrap());
            wait_for("a ready message", get_any).reject()?;
        }
        assert_eq!(count_discards(fixture), 0);
        Ok(())
    });
}

#[test]
fn purge_and_deletion_move_rejected_messages_first() {
    run_each_restart_mode(|fixture| {
        for _ in 0..20 {
            fixture.declare_jobs(|spec| spec.dead_letter_queue("failed"))?;
            fixture.publish_jobs(&["purged"])?;
            fixture.expect_message("jobs", "purged").reject()?;
            fixture.purge_queue("jobs")?;
            fixture.publish_jobs(&["deleted"])?;
            fixture.expect_message("jobs", "deleted").reject()?;
            fixture.delete_queue("jobs")?;
        }
        fixture.restart()?;
        assert_eq!(fixture.get_counts("failed"), [40, 0, 0, 0]);
        Ok(())
    });
}

#[test]
fn automatic_deletion_moves_rejected_messages_first() {
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::new("failed"))?;
        for index in 0..40 {
            let connection = fixture.open_connection()?;
            let channel = connection.open_channel()?;
            let spec = QueueSpec::new(format!("jobs-{index}")).dead_letter_queue("failed");
            let name = channel
                .declare_queue(if index % 2 == 0 { spec.exclusive() } else { spec.auto_delete() })?
                .name;
            channel.publish("", &name, Message::new("job"))?;
            expect_delivery(&mut channel.consume(name.as_str())?, "job").reject()?;
            connection.close()?;
        }
        fixture.wait_for_counts("failed", [40, 0, 0, 0]);
        wait_until("the deletions", || fixture.queues().unwrap().len() == 1);
        Ok(())
    });
}

#[test]
fn purged_and_deleted_held_dead_letters_are_counted() {
    run_each_transport(|fixture| {
        declare_full_queue(fixture, "full")?;
        fixture.declare_jobs(|spec| spec.dead_letter_queue("full"))?;
        fixture.publish_jobs(&["a"])?;
        fixture.expect_message("jobs", "a").reject()?;
        assert_eq!(fixture.purge_queue("jobs")?, 1);
        fixture.publish_jobs(&["b"])?;
        fixture.expect_message("jobs", "b").reject()?;
        assert_eq!(fixture.delete_queue("jobs")?, 1);
        assert_eq!(count_discards(fixture), 2);
        assert_eq!(fixture.drain_queue("full")?, ["filler"]);
        Ok(())
    });
}

#[test]
fn republished_x_death_is_kept_but_not_used_for_cycle_detection() {
    run_each_restart_mode(|fixture| {
        fixture.declare_queue(QueueSpec::new("wait").dead_letter_queue("jobs"))?;
        fixture.declare_jobs(|spec| spec.max_length(1).dead_letter_queue("failed"))?;
        let death = Table::new().with("queue", "failed").with("reason", "expired").with("count", 7_i64);
        let history = Value::Array(vec![Value::Table(death)]);
        fixture.publish_job(
            Message::new("job").header("x-death", history.clone()).header("x-hutchmq-target", "wait"),
        )?;
        fixture.restart()?;
        let headers = fixture.peek_messages("jobs")?[0].message.properties.headers.clone();
        assert_eq!(headers, Some(Table::new().with("x-death", history)));

        fixture.publish_jobs(&["next"])?;
        let dead_letter = fixture.expect_message("failed", "job");
        let Some(Value::Array(deaths)) = dead_letter.header("x-death") else { panic!("no x-death header") };
        assert_eq!((deaths.len(), get_dead_letter_reason(&dead_letter)), (1, "maxlen".into()));
        Ok(())
    });
}
