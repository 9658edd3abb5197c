//! A stream's consumers: their cursors, filters, credit and stored offsets.

use hutchmq::{ConsumeSpec, Consumer, Delivery, Message, QueueSpec, Result, StreamOffset};

use crate::fixture::{Fixture, expect_delivery, receive_delivery, run_each_restart_mode, run_each_transport};
use crate::support::wait_until;

/// Declares `events` with `count` messages. Each body is its offset.
fn create_stream(fixture: &Fixture, count: u64) -> Result<()> {
    fixture.declare_queue(QueueSpec::stream("events"))?;
    (0..count).try_for_each(|offset| fixture.publish("", "events", Message::new(offset.to_string())))
}

fn create_named_spec() -> ConsumeSpec {
    ConsumeSpec::new("events").consumer_name("billing").offset(StreamOffset::First)
}

fn receive_deliveries<const N: usize>(consumer: &mut Consumer) -> [Delivery; N] {
    std::array::from_fn(|_| receive_delivery(consumer))
}

/// Waits until the only named consumer has the stored offset and the lag in `expected`.
#[track_caller]
fn wait_for_offset_and_lag(fixture: &Fixture, expected: (u64, u64)) {
    wait_until(&format!("the stored offset and lag {expected:?}"), || {
        let stream = fixture.queue("events").unwrap().stream.unwrap();
        stream.named_consumers.iter().map(|named| (named.next_offset, named.lag)).eq([expected])
    });
}

#[test]
fn stored_offset_stops_at_the_first_unacked_delivery() {
    run_each_restart_mode(|fixture| {
        create_stream(fixture, 4)?;
        let mut consumer = fixture.consume(create_named_spec())?;
        let [first, second, third, _fourth] = receive_deliveries(&mut consumer);
        third.ack()?;
        first.ack()?;
        wait_for_offset_and_lag(fixture, (1, 3));
        second.reject()?;
        wait_for_offset_and_lag(fixture, (3, 1));
        fixture.restart()?;
        expect_delivery(&mut fixture.consume(create_named_spec())?, "3");
        Ok(())
    });
}

#[test]
fn requeue_restores_credit_and_holds_the_stored_offset() {
    run_each_transport(|fixture| {
        create_stream(fixture, 4)?;
        let mut consumer = fixture.consume(create_named_spec().prefetch(1))?;
        expect_delivery(&mut consumer, "0").ack()?;
        expect_delivery(&mut consumer, "1").requeue()?;
        expect_delivery(&mut consumer, "2").ack()?;
        expect_delivery(&mut consumer, "3").ack()?;
        consumer.cancel()?;
        expect_delivery(&mut fixture.consume(create_named_spec())?, "1");
        Ok(())
    });
}

#[test]
fn start_of_a_new_name_is_stored_before_its_first_ack() {
    run_each_restart_mode(|fixture| {
        create_stream(fixture, 2)?;
        let spec = create_named_spec().offset(StreamOffset::Next);
        fixture.consume(spec.clone())?.cancel()?;
        fixture.publish("", "events", Message::new("2"))?;
        fixture.restart()?;
        expect_delivery(&mut fixture.consume(spec)?, "2");
        Ok(())
    });
}

#[test]
fn second_consumer_of_a_name_stands_by_and_continues_at_the_stored_offset() {
    run_each_transport(|fixture| {
        create_stream(fixture, 3)?;
        let channel = fixture.connection.open_channel()?;
        let mut active = channel.consume(create_named_spec())?;
        let mut standby = fixture.consume(create_named_spec())?;
        let [first, _second, _third] = receive_deliveries(&mut active);
        first.ack()?;
        wait_for_offset_and_lag(fixture, (1, 2));
        assert!(standby.try_next()?.is_none());
        channel.close()?;
        expect_delivery(&mut standby, "1");
        Ok(())
    });
}

#[test]
fn filter_is_exact_and_skipped_messages_are_no_lag() {
    run_each_transport(|fixture| {
        create_stream(fixture, 1)?;
        for value in ["red", "blue", "green", "re", "redder"] {
            fixture.publish("", "events", Message::new(value).filter_value(value))?;
        }
        let mut filtered = fixture.consume(create_named_spec().filter_values(["red", "green"]))?;
        expect_delivery(&mut filtered, "red").ack()?;
        expect_delivery(&mut filtered, "green").ack()?;
        wait_for_offset_and_lag(fixture, (6, 0));

        let spec = ConsumeSpec::new("events").offset(StreamOffset::First).filter_values(["redder"]);
        let mut with_unfiltered = fixture.consume(spec.match_unfiltered())?;
        expect_delivery(&mut with_unfiltered, "0");
        expect_delivery(&mut with_unfiltered, "redder");
        Ok(())
    });
}

#[test]
fn offset_past_the_end_starts_at_the_next_message_whose_own_offset_header_is_replaced() {
    run_each_transport(|fixture| {
        create_stream(fixture, 2)?;
        let mut consumer =
            fixture.consume(ConsumeSpec::new("events").offset(StreamOffset::Offset(1 << 60)))?;
        fixture.publish("", "events", Message::new("2").header("x-stream-offset", 77))?;
        assert_eq!(expect_delivery(&mut consumer, "2").offset(), Some(2));
        Ok(())
    });
}
