//! Queues with settings: priorities, expiry, dead letters, delays, deduplication and groups.

use std::cmp::Reverse;
use std::time::Duration;

use hutchmq::{Delivery, QueueSpec};

use crate::fixture::{
    Fixture, QUEUE, Rate, Result, build_small_message, create_order_check, drain_queue, get_message_number,
    measure_rate, publish_messages, receive_delivery, run_concurrently, start_consumer,
};
use crate::support::wait_until;

fn create_fixture(settings: impl FnOnce(QueueSpec) -> QueueSpec) -> Result<Fixture> {
    Fixture::start_with(settings(QueueSpec::new(QUEUE)), &[])
}

/// Returns a pseudo-random duration from 1 to 20 ms.
fn pick_short_duration(number: u64) -> Duration {
    Duration::from_millis(1 + number * 7 % 20)
}

pub fn measure_priorities(count: u64) -> Result<Vec<Rate>> {
    let fixture = create_fixture(|queue| queue.max_priority(9))?;
    let priority = |number| (number * 7 % 10) as u8;
    let mut last = None;
    let check = |delivery: &Delivery| {
        let rank = Some((Reverse(priority(get_message_number(delivery))), get_message_number(delivery)));
        assert!(std::mem::replace(&mut last, rank) < rank, "a message was delivered out of order");
    };
    let work = || {
        publish_messages(&fixture.channel, QUEUE, 0..count, |number| {
            build_small_message(number).priority(priority(number))
        })?;
        drain_queue(&fixture.channel, QUEUE, count, check)
    };
    Ok(vec![measure_rate("messages", count, work)?])
}

/// Every message except the first expires, so expiry never happens at the head of the queue.
pub fn measure_ttl(count: u64) -> Result<Vec<Rate>> {
    let fixture = Fixture::start()?;
    fixture.channel.publish("", QUEUE, build_small_message(0))?;
    let work = || {
        publish_messages(&fixture.channel, QUEUE, 1..count + 1, |number| {
            build_small_message(number).ttl(pick_short_duration(number))
        })?;
        wait_until("the expiry", || fixture.channel.queue(QUEUE).is_ok_and(|queue| queue.ready == 1));
        drain_queue(&fixture.channel, QUEUE, 1, create_order_check())
    };
    Ok(vec![measure_rate("messages", count, work)?])
}

pub fn measure_dead_letters(count: u64) -> Result<Vec<Rate>> {
    let fixture = create_fixture(|queue| queue.dead_letter_queue("dead"))?;
    fixture.channel.declare_queue(QueueSpec::new("dead"))?;
    publish_messages(&fixture.channel, QUEUE, 0..count, build_small_message)?;
    let mut consumer = start_consumer(&fixture.channel, QUEUE, 4096)?;
    let channel = fixture.connect()?.open_channel()?;
    let reject = || (0..count).try_for_each(|_| Ok(receive_delivery(&mut consumer)?.reject()?));
    let collect =
        || drain_queue(&channel, "dead", count, |delivery| assert!(delivery.header("x-death").is_some()));
    Ok(vec![measure_rate("messages", count, || run_concurrently(reject, collect))?])
}

pub fn measure_delays(count: u64) -> Result<Vec<Rate>> {
    let fixture = Fixture::start()?;
    let work = || {
        fixture.publish_and_consume(
            count,
            |number| build_small_message(number).delay(pick_short_duration(number)),
            |_| (),
        )
    };
    Ok(vec![measure_rate("messages", count, work)?])
}

pub fn measure_deduplication(keys: u64) -> Result<Vec<Rate>> {
    let fixture = create_fixture(|queue| queue.deduplicate(Duration::from_secs(3600)))?;
    let work = || {
        publish_messages(&fixture.channel, QUEUE, 0..2 * keys, |number| {
            build_small_message(number).id(format!("key-{}", number % keys))
        })?;
        drain_queue(&fixture.channel, QUEUE, keys, create_order_check())
    };
    Ok(vec![measure_rate("messages, half of them duplicates", 2 * keys, work)?])
}

pub fn measure_groups(groups: u64) -> Result<Vec<Rate>> {
    const MESSAGES: u64 = 200_000;
    let fixture = create_fixture(QueueSpec::ordered_groups)?;
    let mut expected_numbers: Vec<_> = (0..groups).collect();
    let check = |delivery: &Delivery| {
        let expected_numbers = &mut expected_numbers[(get_message_number(delivery) % groups) as usize];
        assert_eq!(
            get_message_number(delivery),
            *expected_numbers,
            "a group's messages was delivered out of order"
        );
        *expected_numbers += groups;
    };
    let build_message = |number| build_small_message(number).group(format!("group-{}", number % groups));
    Ok(vec![measure_rate("messages", MESSAGES, || {
        fixture.publish_and_consume(MESSAGES, build_message, check)
    })?])
}
