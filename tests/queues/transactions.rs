//! Atomic publishes and acks.

use hutchmq::{Channel, Error, Message, Overflow, Result};

use crate::fixture::{
    Fixture, HOUR, expect_delivery, receive_delivery, run_each_restart_mode, run_each_transport,
};

fn open_transactional_channel(fixture: &Fixture) -> Result<Channel> {
    let channel = fixture.connection.open_channel()?;
    channel.select_transactions().map(|()| channel)
}

/// Acks the next job, and publishes its result to `failed`.
fn process_job(channel: &Channel, result: &'static str) -> Result<()> {
    channel.get("jobs")?.expect("a job").ack()?;
    channel.publish("", "failed", Message::new(result))
}

#[test]
fn only_committed_operations_survive_a_restart() {
    run_each_restart_mode(|fixture| {
        fixture.declare_jobs(|spec| spec)?;
        fixture.publish_jobs(&["a", "b"])?;
        let channel = open_transactional_channel(fixture)?;
        process_job(&channel, "rolled back")?;
        channel.rollback()?;
        process_job(&channel, "committed")?;
        assert_eq!(fixture.get_counts("failed"), [0; 4]);
        channel.commit()?;
        process_job(&channel, "left open")?;
        fixture.restart()?;
        assert_eq!([fixture.drain_queue("jobs")?, fixture.drain_queue("failed")?], [["b"], ["committed"]]);
        Ok(())
    });
}

#[test]
fn one_full_queue_aborts_the_entire_transaction() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.max_length(1).overflow(Overflow::Refuse))?;
        let channel = open_transactional_channel(fixture)?;
        for queue in ["failed", "jobs", "jobs"] {
            channel.publish("", queue, Message::new("m"))?;
        }
        assert!(matches!(channel.commit(), Err(Error::Refused { .. })));
        assert_eq!([fixture.get_counts("jobs"), fixture.get_counts("failed")], [[0; 4]; 2]);
        Ok(())
    });
}

#[test]
fn delayed_and_duplicate_messages_need_no_capacity() {
    run_each_transport(|fixture| {
        fixture.declare_jobs(|spec| spec.max_length(1).overflow(Overflow::Refuse).deduplicate(HOUR))?;
        fixture.publish_job(Message::new("fills it").id("1"))?;
        let channel = open_transactional_channel(fixture)?;
        channel.publish("", "jobs", Message::new("resent").id("1"))?;
        channel.publish("", "jobs", Message::new("later").delay(HOUR))?;
        channel.commit()?;
        assert_eq!(fixture.get_counts("jobs"), [1, 0, 1, 0]);
        Ok(())
    });
}

#[test]
fn commit_within_the_limit_is_applied_atomically() {
    run_each_transport(|fixture| {
        // With a message blocked behind its group, the byte count for the limit decreases as small messages
        // arrive.
        fixture
            .declare_jobs(|spec| spec.ordered_groups().max_length_bytes(1000).overflow(Overflow::Refuse))?;
        let mut consumer = fixture.consume("jobs")?;
        for body in ["first", "parked"] {
            fixture.publish_job(Message::new(body).group("g"))?;
        }
        let _first = expect_delivery(&mut consumer, "first");
        fixture.publish_jobs(&["behind it"])?;
        expect_delivery(&mut consumer, "behind it").ack()?;
        let channel = open_transactional_channel(fixture)?;
        let sizes = [3000, 1, 1, 1, 1, 1];
        for bytes in &sizes {
            channel.publish("", "jobs", Message::new(vec![0; *bytes]))?;
        }
        channel.commit()?;
        assert_eq!(sizes.map(|_| receive_delivery(&mut consumer).body().len()), sizes);
        Ok(())
    });
}
