//! A stream whose messages are in segments: reads, seeks and retention.

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hutchmq::{
    ConsumeSpec, Consumer, Message, PeekSpec, QueueSpec, QueueUpdate, Result, StreamInfo, StreamOffset,
};

use crate::fixture::{Fixture, decode_text, receive_delivery, run_each_restart_mode, run_each_transport};
use crate::support::wait_until;

const BODY_BYTES: u64 = 2000;
const SEGMENT_BYTES: u64 = 10 * BODY_BYTES;

fn create_spec() -> QueueSpec {
    QueueSpec::stream("events").max_segment_bytes(SEGMENT_BYTES)
}

fn format_body(offset: u64) -> String {
    format!("{offset:width$}", width = BODY_BYTES as usize)
}

fn append_messages(fixture: &Fixture, mut offsets: Range<u64>) -> Result<()> {
    offsets.try_for_each(|offset| fixture.publish("", "events", Message::new(format_body(offset))))
}

fn consume_from(fixture: &Fixture, offset: StreamOffset) -> Result<Consumer> {
    fixture.consume(ConsumeSpec::new("events").offset(offset).prefetch(7))
}

#[track_caller]
fn assert_receives(consumer: &mut Consumer, offsets: Range<u64>) {
    for offset in offsets {
        let delivery = receive_delivery(consumer);
        assert_eq!(delivery.offset(), Some(offset));
        assert_eq!(decode_text(delivery.body()), format_body(offset));
        delivery.ack().unwrap();
    }
}

fn get_stream_info(fixture: &Fixture) -> StreamInfo {
    fixture.queue("events").unwrap().stream.unwrap()
}

/// Returns a time between all earlier and all later enqueues. It is a whole second, as in an AMQP timestamp.
fn wait_for_time_boundary() -> SystemTime {
    let margin = Duration::from_millis(20);
    let seconds = (SystemTime::now() + margin).duration_since(UNIX_EPOCH).unwrap().as_secs();
    let boundary = UNIX_EPOCH + Duration::from_secs(seconds + 1);
    wait_until("the clock", || SystemTime::now() > boundary + margin);
    boundary
}

#[test]
fn consumers_read_across_segments_into_new_messages_while_another_is_stalled() {
    run_each_restart_mode(|fixture| {
        fixture.declare_queue(create_spec())?;
        append_messages(fixture, 0..60)?;
        fixture.restart()?;
        let _stalled = consume_from(fixture, StreamOffset::First)?;
        let mut consumers = Vec::new();
        for start in [0, 9, 10, 33, 59, 60] {
            consumers.push((start, consume_from(fixture, StreamOffset::Offset(start))?));
        }
        append_messages(fixture, 60..90)?;
        for (start, mut consumer) in consumers {
            assert_receives(&mut consumer, start..90);
        }
        Ok(())
    });
}

#[test]
fn time_selects_the_first_later_message_in_segments_and_in_memory() {
    run_each_restart_mode(|fixture| {
        fixture.declare_queue(create_spec())?;
        let mut boundaries = Vec::new();
        for offsets in [0..13, 13..44, 44..45] {
            boundaries.push((offsets.start, wait_for_time_boundary()));
            append_messages(fixture, offsets)?;
        }
        for _ in 0..2 {
            for &(offset, time) in &boundaries {
                assert_receives(
                    &mut consume_from(fixture, StreamOffset::Timestamp(time))?,
                    offset..offset + 1,
                );
            }
            fixture.restart()?;
        }
        Ok(())
    });
}

#[test]
fn size_retention_keeps_the_newest_messages_and_their_offsets() {
    run_each_restart_mode(|fixture| {
        fixture.declare_queue(create_spec().max_length_bytes(4 * SEGMENT_BYTES))?;
        append_messages(fixture, 0..120)?;
        wait_until("the retention", || get_stream_info(fixture).first_offset >= 60);
        fixture.restart()?;
        let info = get_stream_info(fixture);
        assert!((60..=100).contains(&info.first_offset), "{info:?}");
        assert_eq!(info.next_offset, 120);
        append_messages(fixture, 120..121)?;
        let mut consumer = consume_from(fixture, StreamOffset::Offset(0))?;
        let first_offset = receive_delivery(&mut consumer).offset().unwrap();
        assert!(first_offset >= info.first_offset);
        assert_receives(&mut consumer, first_offset + 1..121);
        Ok(())
    });
}

#[test]
fn size_retention_removes_only_the_excess_of_a_segment_that_exceeds_the_segment_size() {
    run_each_transport(|fixture| {
        fixture.declare_queue(QueueSpec::stream("events"))?;
        append_messages(fixture, 0..100)?;
        fixture.restart()?;
        assert_eq!(get_stream_info(fixture).segments, 1);
        let limits = QueueUpdate::new().max_segment_bytes(SEGMENT_BYTES).max_length_bytes(5 * SEGMENT_BYTES);
        fixture.update_queue("events", limits)?;
        let first_offset = get_stream_info(fixture).first_offset;
        assert!((50..=60).contains(&first_offset), "{first_offset}");
        assert_receives(&mut consume_from(fixture, StreamOffset::First)?, first_offset..100);
        Ok(())
    });
}

#[test]
fn age_retention_removes_all_segments_but_the_newest_without_a_publish() {
    run_each_transport(|fixture| {
        fixture.declare_queue(create_spec().max_age(Duration::from_secs(1)))?;
        append_messages(fixture, 0..45)?;
        wait_until("the retention", || {
            let info = get_stream_info(fixture);
            info.segments == 1 && info.first_offset >= 20
        });
        let page = fixture.peek("events", PeekSpec::default())?;
        assert_eq!(decode_text(&page.messages.last().unwrap().message.body), format_body(44));
        assert_eq!(page.next, None);
        Ok(())
    });
}
