//! Messages that are confirmed but not enqueued, because their deduplication key is a duplicate.

use std::time::Instant;

use hutchmq::{Error, Message, Overflow, QueueSpec, Receipt, Selection, Value};

use crate::fixture::{HOUR, SHORT_DELAY, run_each_restart_mode, run_each_transport};
use crate::support::wait_until;

#[test]
fn key_outlives_its_message_and_a_restart() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.deduplicate(HOUR))?;
        fixture.publish_job(Message::new("original").id("1"))?;
        fixture.publish_job(Message::new("resent").id("1"))?;
        assert_eq!(fixture.drain_queue("jobs")?, ["original"]);
        fixture.restart()?;
        fixture.publish_job(Message::new("resent again").id("1"))?;
        fixture.publish_job(Message::new("other").id("2"))?;
        assert_eq!(fixture.drain_queue("jobs")?, ["other"]);
        assert_eq!(fixture.connection.admin().status()?.totals.duplicates, 1);
        Ok(())
    });
}

#[test]
fn receipt_reports_a_message_that_every_queue_dropped() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.deduplicate(HOUR))?;
        let channel = fixture.connection.open_channel()?;
        channel.declare_queue(QueueSpec::new("archive"))?;
        for queue in ["jobs", "archive"] {
            channel.bind_queue(queue, "amq.fanout", "")?;
        }
        let mut receipts = Vec::new();
        for (exchange, id) in [("", "1"), ("", "1"), ("", "2"), ("amq.fanout", "2"), ("", "2")] {
            receipts.push(channel.start_publish(exchange, "jobs", Message::new("job").id(id))?);
        }
        channel.wait_for_confirms()?;
        assert_eq!(
            Vec::from_iter(receipts.iter().map(Receipt::is_duplicate)),
            [false, true, false, false, true]
        );
        Ok(())
    });
}

#[test]
fn header_takes_precedence_over_the_id_unless_it_is_empty() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.deduplicate(HOUR))?;
        fixture.publish_job(Message::new("a").id("1").deduplication_key("k"))?;
        fixture.publish_job(Message::new("same key").id("2").deduplication_key("k"))?;
        fixture.publish_job(Message::new("b").id("1").deduplication_key("l"))?;
        for body in ["c", "d"] {
            fixture.publish_job(Message::new(body).header("x-deduplication-header", Value::Void))?;
        }
        assert_eq!(fixture.drain_queue("jobs")?, ["a", "b", "c", "d"]);
        Ok(())
    });
}

#[test]
fn key_expires_after_its_window_despite_resends() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.deduplicate(SHORT_DELAY))?;
        let started = Instant::now();
        wait_until("a second copy", || {
            fixture.publish_job(Message::new("m").id("1")).unwrap();
            fixture.get_counts("jobs")[0] == 2
        });
        assert!(started.elapsed() >= SHORT_DELAY);
        Ok(())
    });
}

#[test]
fn rejected_publish_records_no_key_and_a_duplicate_needs_no_capacity() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.deduplicate(HOUR).max_length(1).overflow(Overflow::Refuse))?;
        for _ in 0..2 {
            fixture.publish_job(Message::new("first").id("1"))?;
        }
        assert!(matches!(fixture.publish_job(Message::new("second").id("2")), Err(Error::Refused { .. })));
        fixture.restart()?;
        assert_eq!(fixture.drain_queue("jobs")?, ["first"]);
        fixture.publish_job(Message::new("second").id("2"))?;
        assert_eq!(fixture.drain_queue("jobs")?, ["second"]);
        Ok(())
    });
}

#[test]
fn delays_dead_letters_and_redrives_are_not_duplicates() {
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::new("failed").deduplicate(HOUR))?;
        fixture.declare_queue(QueueSpec::new("jobs").deduplicate(HOUR).dead_letter_queue("failed"))?;
        fixture.publish_job(Message::new("job").id("1").delay(SHORT_DELAY))?;
        for _ in 0..2 {
            fixture.expect_message("jobs", "job").reject()?;
            fixture.wait_for_counts("failed", [1, 0, 0, 0]);
            assert_eq!(fixture.redrive("failed", Selection::All)?.moved, 1);
        }
        assert_eq!(fixture.drain_queue("jobs")?, ["job"]);
        Ok(())
    });
}

#[test]
fn each_queue_of_a_fanout_deduplicates_independently() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.deduplicate(HOUR))?;
        fixture.declare_queue(QueueSpec::new("audit"))?;
        for queue in ["failed", "jobs", "audit"] {
            fixture.bind_queue(queue, "amq.fanout", "")?;
        }
        for _ in 0..2 {
            fixture.publish("amq.fanout", "", Message::new("m").id("1"))?;
        }
        fixture.restart()?;
        assert_eq!(fixture.drain_queue("jobs")?, ["m"]);
        assert_eq!([fixture.drain_queue("failed")?, fixture.drain_queue("audit")?], [["m", "m"]; 2]);
        Ok(())
    });
}

#[test]
fn persistent_message_is_not_a_duplicate_of_a_transient_one() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.deduplicate(HOUR))?;
        fixture.publish_job(Message::new("transient").id("1").transient())?;
        fixture.publish_job(Message::new("transient again").id("1").transient())?;
        fixture.publish_job(Message::new("persistent").id("1"))?;
        assert_eq!(fixture.get_counts("jobs"), [2, 0, 0, 0]);
        fixture.restart()?;
        fixture.publish_job(Message::new("transient once more").id("1").transient())?;
        assert_eq!(fixture.drain_queue("jobs")?, ["persistent"]);
        Ok(())
    });
}

#[test]
fn key_without_a_window_is_reserved_only_while_its_message_is_queued() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.argument("x-message-deduplication", true))?;
        let keyed = |body| Message::new(body).deduplication_key("rebuild");
        fixture.publish_job(keyed("original").delay(SHORT_DELAY))?;
        fixture.publish_job(keyed("duplicate of a delayed message"))?;
        fixture.wait_for_counts("jobs", [1, 0, 0, 0]);
        fixture.restart()?;
        let original = fixture.expect_message("jobs", "original");
        fixture.publish_job(keyed("duplicate of an unacked message"))?;
        original.ack()?;
        fixture.restart()?;
        fixture.publish_job(keyed("purged"))?;
        assert_eq!(fixture.purge_queue("jobs")?, 1);
        fixture.publish_job(keyed("next"))?;
        for _ in 0..2 {
            fixture.publish_job(Message::new("same id").id("no key"))?;
        }
        assert_eq!(fixture.drain_queue("jobs")?, ["next", "same id", "same id"]);
        Ok(())
    });
}
