//! Streams together with standard queues, in fan-outs, transactions and dead-lettering.

use hutchmq::{BindingSpec, ConsumeSpec, Error, Message, Overflow, QueueSpec, Result, StreamOffset};

use crate::fixture::{Fixture, decode_text, expect_delivery, run_each_restart_mode, run_each_transport};

fn read_bodies(fixture: &Fixture, queue: &str) -> Result<Vec<String>> {
    Ok(fixture.peek_messages(queue)?.iter().map(|peeked| decode_text(&peeked.message.body)).collect())
}

#[test]
fn fanout_reaches_streams_and_standard_queues() {
    run_each_restart_mode(|fixture| {
        let specs =
            [QueueSpec::stream("a"), QueueSpec::new("b"), QueueSpec::stream("c"), QueueSpec::new("d")];
        for spec in specs {
            let name = fixture.declare_queue(spec)?.name;
            fixture.bind(BindingSpec::queue(&name, "amq.fanout"))?;
        }
        fixture.publish("amq.fanout", "", Message::new("persistent"))?;
        fixture.publish("amq.fanout", "", Message::new("transient").transient())?;
        fixture.restart()?;
        for stream in ["a", "c"] {
            assert_eq!(read_bodies(fixture, stream)?, ["persistent", "transient"]);
        }
        for queue in ["b", "d"] {
            assert_eq!(read_bodies(fixture, queue)?, ["persistent"]);
        }
        Ok(())
    });
}

#[test]
fn full_queue_aborts_a_transaction_before_a_stream_assigns_an_offset() {
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::stream("events"))?;
        fixture.declare_jobs(|spec| spec.max_length(0).overflow(Overflow::Refuse))?;
        let channel = fixture.connection.open_channel()?;
        channel.select_transactions()?;
        channel.publish("", "events", Message::new("aborted"))?;
        channel.publish("", "jobs", Message::new("aborted"))?;
        assert!(matches!(channel.commit(), Err(Error::Refused { .. })));
        fixture.publish("", "events", Message::new("first"))?;
        assert_eq!(read_bodies(fixture, "events")?, ["first"]);
        assert_eq!(fixture.queue("events")?.stream.unwrap().next_offset, 1);
        Ok(())
    });
}

#[test]
fn transaction_stores_a_named_offset_together_with_its_publishes() {
    run_each_restart_mode(|fixture| {
        fixture.declare_queue(QueueSpec::stream("input"))?;
        fixture.declare_queue(QueueSpec::stream("output"))?;
        for body in ["a", "b"] {
            fixture.publish("", "input", Message::new(body))?;
        }
        let spec = ConsumeSpec::new("input").consumer_name("worker").offset(StreamOffset::First);
        let channel = fixture.connection.open_channel()?;
        channel.select_transactions()?;
        let mut consumer = channel.consume(spec.clone())?;
        expect_delivery(&mut consumer, "a").ack()?;
        channel.publish("", "output", Message::new("committed"))?;
        channel.commit()?;
        expect_delivery(&mut consumer, "b").ack()?;
        channel.publish("", "output", Message::new("uncommitted"))?;
        fixture.restart()?;

        assert_eq!(read_bodies(fixture, "output")?, ["committed"]);
        expect_delivery(&mut fixture.consume(spec)?, "b");
        Ok(())
    });
}

#[test]
fn dead_letter_moves_into_a_stream() {
    run_each_restart_mode(|fixture| {
        fixture.declare_queue(QueueSpec::stream("failures"))?;
        fixture.declare_jobs(|spec| spec.dead_letter_queue("failures"))?;
        let mut consumer = fixture.consume("failures")?;
        fixture.publish_job(Message::new("job").transient())?;
        fixture.expect_message("jobs", "job").reject()?;
        expect_delivery(&mut consumer, "job").ack()?;
        fixture.restart()?;
        assert_eq!(read_bodies(fixture, "failures")?, ["job"]);
        assert_eq!(fixture.get_counts("jobs"), [0; 4]);
        Ok(())
    });
}
