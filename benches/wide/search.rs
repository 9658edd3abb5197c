//! Searches a backlog of a million messages.

use std::thread;
use std::time::{Duration, Instant};

use hutchmq::{Message, MessageFilter, PeekSpec};

use crate::fixture::{
    Fixture, QUEUE, Result, build_sized_message, get_message_number, publish_messages, receive_delivery,
    start_consumer,
};
use crate::targets::{Measurement, build_time_measurement, get_quantile, run_with_background_loop};

const MESSAGE_COUNT: u64 = 1_000_000;
const BODY_BYTES: usize = 256;

fn build_message(number: u64) -> Message {
    let mut body = build_sized_message(number, 8).body.to_vec();
    body.extend(format!("{:>1$}", format!("user-{number}@example.com"), BODY_BYTES - 8).bytes());
    Message::new(body).id(format!("job-{number}")).header("order", number.to_string())
}

/// Finds the last message by each kind of condition, and times deliveries from the same queue meanwhile.
pub fn measure_search() -> Result<Vec<Measurement>> {
    let fixture = Fixture::start()?;
    publish_messages(&fixture.channel, QUEUE, 0..MESSAGE_COUNT, build_message)?;
    let last_number = MESSAGE_COUNT - 1;
    let last_id = format!("job-{last_number}");
    let by_text = MessageFilter::new().contains(format!("user-{last_number}@"));
    let search = |filter: &MessageFilter| -> Result<Duration> {
        let started_at = Instant::now();
        let page = fixture.channel.peek(QUEUE, PeekSpec::default().filter(filter.clone()))?;
        let bodies: Vec<_> = page.messages.into_iter().map(|peeked| peeked.message.body).collect();
        assert_eq!((bodies, page.next), (vec![build_message(last_number).body], None));
        Ok(started_at.elapsed())
    };
    let mut measurements = Vec::new();
    for (metric, filter) in [
        ("by id", &MessageFilter::new().id(&last_id)),
        ("by header", &MessageFilter::new().header("order", last_number)),
        ("by text", &by_text),
    ] {
        measurements.push(build_time_measurement(metric, search(filter)?, Some(1000.0)));
    }

    let channel = fixture.connect()?.open_channel()?;
    let mut consumer = start_consumer(&channel, QUEUE, 1)?;
    let mut delivery = receive_delivery(&mut consumer)?;
    let mut latencies = Vec::new();
    let time_deliveries = || {
        for number in 1..=2_000 {
            thread::sleep(Duration::from_micros(500));
            let started_at = Instant::now();
            delivery.ack()?;
            delivery = receive_delivery(&mut consumer)?;
            latencies.push(started_at.elapsed());
            assert_eq!(get_message_number(&delivery), number);
        }
        Ok(delivery.ack()?)
    };
    run_with_background_loop(|| search(&by_text).map(drop), time_deliveries)?;
    let latency = get_quantile(&mut latencies, 0.99);
    measurements.push(build_time_measurement(
        "ack to next delivery during searches, p99",
        latency,
        Some(10.0),
    ));

    let started_at = Instant::now();
    assert_eq!(fixture.channel.delete_matching(QUEUE, by_text)?.removed, 1);
    measurements.push(build_time_measurement("delete by text", started_at.elapsed(), Some(1000.0)));
    Ok(measurements)
}
