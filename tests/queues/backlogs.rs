//! Queue features applied to messages that are only on disk, as all are after a clean restart.

use hutchmq::{Message, QueueUpdate, Result, Selection};

use crate::fixture::{Fixture, HOUR, SHORT_DELAY, decode_text, receive_delivery, run_each_restart_mode};

const MESSAGE_COUNT: u64 = 5000;

/// Publishes [`MESSAGE_COUNT`] numbered messages, which is more than a queue without consumers keeps in
/// memory.
fn publish_backlog(fixture: &Fixture, customize: impl Fn(u64, Message) -> Message) -> Result<()> {
    for number in 0..MESSAGE_COUNT {
        let message = Message::new(format!("{number:500}")).id(number.to_string());
        fixture.start_publish("", "jobs", customize(number, message))?;
    }
    fixture.wait_for_confirms()
}

/// Consumes `count` messages, and returns their numbers.
fn consume_numbers(fixture: &Fixture, queue: &str, count: u64) -> Result<Vec<u64>> {
    let mut consumer = fixture.consume(queue)?;
    let numbers = (0..count).map(|_| {
        let delivery = receive_delivery(&mut consumer);
        let number = decode_text(delivery.body()).trim().parse().unwrap();
        delivery.ack().map(|()| number)
    });
    numbers.collect()
}

#[test]
fn priorities_and_deletions_apply_to_a_backlog_on_disk() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.max_priority(1))?;
        publish_backlog(fixture, |number, message| message.priority(number as u8 % 2))?;
        assert_eq!(fixture.delete_messages("jobs", Selection::Ids(vec!["2".into()]))?, 1);
        fixture.restart()?;
        let expected =
            (1..MESSAGE_COUNT).step_by(2).chain((0..MESSAGE_COUNT).step_by(2)).filter(|number| *number != 2);
        assert!(consume_numbers(fixture, "jobs", MESSAGE_COUNT - 1)?.into_iter().eq(expected));
        Ok(())
    });
}

#[test]
fn delayed_messages_are_delivered_exactly_once() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        publish_backlog(fixture, |number, message| {
            message.delay(if number % 2 == 0 { SHORT_DELAY * (number % 9 + 1) as u32 } else { HOUR })
        })?;
        fixture.restart()?;
        let mut received = consume_numbers(fixture, "jobs", MESSAGE_COUNT / 2)?;
        received.sort_unstable();
        assert!(received.into_iter().eq((0..MESSAGE_COUNT).step_by(2)));
        assert_eq!(fixture.get_counts("jobs"), [0, 0, MESSAGE_COUNT / 2, 0]);
        Ok(())
    });
}

#[test]
fn expired_backlog_is_dead_lettered_in_order_and_redriven() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.dead_letter_queue("failed"))?;
        publish_backlog(fixture, |_, message| message)?;
        fixture.update_queue("jobs", QueueUpdate::new().message_ttl(SHORT_DELAY))?;
        fixture.restart()?;
        fixture.wait_for_counts("failed", [MESSAGE_COUNT, 0, 0, 0]);
        fixture.update_queue("jobs", QueueUpdate::new().remove("x-message-ttl"))?;
        assert_eq!(fixture.redrive("failed", Selection::All)?.moved, MESSAGE_COUNT);
        assert!(consume_numbers(fixture, "jobs", MESSAGE_COUNT)?.into_iter().eq(0..MESSAGE_COUNT));
        Ok(())
    });
}

#[test]
fn lowered_limit_keeps_the_newest() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        publish_backlog(fixture, |_, message| message)?;
        fixture.restart()?;
        assert_eq!(fixture.update_queue("jobs", QueueUpdate::new().max_length(2))?.ready, 2);
        assert_eq!(consume_numbers(fixture, "jobs", 2)?, [MESSAGE_COUNT - 2, MESSAGE_COUNT - 1]);
        Ok(())
    });
}

#[test]
fn idle_group_is_delivered_behind_a_busy_group_and_its_keys_are_deduplicated() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec.ordered_groups().deduplicate(HOUR))?;
        let grouped = |number, message: Message| {
            message.group(if number < MESSAGE_COUNT - 1 { "busy" } else { "free" })
        };
        publish_backlog(fixture, grouped)?;
        fixture.restart()?;
        publish_backlog(fixture, grouped)?;
        let first = fixture.get("jobs")?.unwrap();
        assert_eq!(consume_numbers(fixture, "jobs", 1)?, [MESSAGE_COUNT - 1]);
        first.ack()?;
        assert!(consume_numbers(fixture, "jobs", 300)?.into_iter().eq(1..=300));
        fixture.wait_for_counts("jobs", [MESSAGE_COUNT - 302, 0, 0, 0]);
        Ok(())
    });
}
