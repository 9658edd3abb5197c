//! Benchmarks of consuming and settling messages on a queue with default settings.

use std::sync::mpsc;

use hutchmq::{ConsumeSpec, Consumer, Delivery};

use crate::fixture::{
    Fixture, QUEUE, Rate, Result, assert_empty, build_small_message, create_order_check, drain_queue,
    get_message_number, measure_rate, publish_messages, receive_delivery, run_concurrently, start_consumer,
};
use crate::support::WAIT_TIMEOUT;

pub fn measure_many_headers(headers: u64) -> Result<Vec<Rate>> {
    const MESSAGES: u64 = 20_000;
    let fixture = Fixture::start()?;
    let mut message = (0..headers).fold(build_small_message(0), |message, index| {
        message.header(format!("header-{index}"), "some value")
    });
    let channel = fixture.connect()?.open_channel()?;
    let last_header = format!("header-{}", headers - 1);
    let publish = || {
        for number in 0..MESSAGES {
            message.body = build_small_message(number).body;
            fixture.channel.start_publish("", QUEUE, &message)?;
        }
        Ok(fixture.channel.wait_for_confirms()?)
    };
    let receive = || {
        drain_queue(&channel, QUEUE, MESSAGES, |delivery| assert!(delivery.header(&last_header).is_some()))
    };
    Ok(vec![measure_rate("headers", MESSAGES * headers, || run_concurrently(publish, receive))?])
}

pub fn measure_prefetch_one(count: u64) -> Result<Vec<Rate>> {
    let fixture = create_filled_fixture(count)?;
    let mut consumer = start_consumer(&fixture.channel, QUEUE, 1)?;
    measure_sequential_acks(&fixture, count, || receive_delivery(&mut consumer))
}

pub fn measure_get(count: u64) -> Result<Vec<Rate>> {
    let fixture = create_filled_fixture(count)?;
    measure_sequential_acks(&fixture, count, || {
        Ok(fixture.channel.get(QUEUE)?.ok_or("the queue has fewer than `count` messages")?)
    })
}

pub fn measure_many_consumers(consumers: u64) -> Result<Vec<Rate>> {
    const MESSAGES: u64 = 200_000;
    let fixture = Fixture::start()?;
    let channel = fixture.connect()?.open_channel()?;
    let (sender, receiver) = mpsc::channel();
    let mut subscriptions = Vec::new();
    let subscribe = measure_rate("consumers started", consumers, || {
        for sender in std::iter::repeat_n(sender, consumers as usize) {
            let forward = move |delivery| sender.send(delivery).expect("the receiver outlives the run");
            subscriptions.push(channel.consume_with(ConsumeSpec::new(QUEUE).prefetch(10), forward)?);
        }
        Ok(())
    })?;
    let deliver = measure_rate("messages", MESSAGES, || {
        publish_messages(&fixture.channel, QUEUE, 0..MESSAGES, build_small_message)?;
        let mut sum = 0;
        for _ in 0..MESSAGES {
            let delivery = receiver.recv_timeout(WAIT_TIMEOUT)?;
            sum += get_message_number(&delivery);
            delivery.ack()?;
        }
        assert_eq!(sum, (0..MESSAGES).sum::<u64>());
        assert_empty(&channel, QUEUE)
    })?;
    let cancel = measure_rate("consumers cancelled", consumers, || {
        for subscription in subscriptions {
            subscription.cancel()?;
        }
        Ok(())
    })?;
    assert_eq!(channel.queue(QUEUE)?.consumers, 0);
    Ok(vec![subscribe, deliver, cancel])
}

pub fn measure_acks_out_of_order(count: u64) -> Result<Vec<Rate>> {
    let fixture = create_filled_fixture(count)?;
    let mut consumer = start_consumer(&fixture.channel, QUEUE, count)?;
    let deliveries = take_shuffled(&mut consumer, count)?;
    let ack = || {
        for delivery in deliveries {
            delivery.ack()?;
        }
        assert_empty(&fixture.channel, QUEUE)
    };
    Ok(vec![measure_rate("acks", count, ack)?])
}

pub fn measure_mass_requeue(count: u64) -> Result<Vec<Rate>> {
    const ROUNDS: u64 = 3;
    let fixture = create_filled_fixture(count)?;
    let mut consumer = start_consumer(&fixture.channel, QUEUE, count)?;
    let requeue_rate = measure_rate("requeues", count * ROUNDS, || {
        for _ in 0..ROUNDS {
            for delivery in take_shuffled(&mut consumer, count)? {
                delivery.requeue()?;
            }
        }
        Ok(())
    })?;
    consumer.cancel()?;
    drain_queue(&fixture.channel, QUEUE, count, |delivery| assert!(delivery.redelivered()))?;
    Ok(vec![requeue_rate])
}

fn create_filled_fixture(count: u64) -> Result<Fixture> {
    let fixture = Fixture::start()?;
    publish_messages(&fixture.channel, QUEUE, 0..count, build_small_message).map(|()| fixture)
}

fn measure_sequential_acks(
    fixture: &Fixture,
    count: u64,
    mut take_delivery: impl FnMut() -> Result<Delivery>,
) -> Result<Vec<Rate>> {
    let mut check = create_order_check();
    let work = || {
        for _ in 0..count {
            take_delivery().inspect(&mut check)?.ack()?;
        }
        assert_empty(&fixture.channel, QUEUE)
    };
    Ok(vec![measure_rate("messages", count, work)?])
}

fn take_shuffled(consumer: &mut Consumer, count: u64) -> Result<Vec<Delivery>> {
    let mut deliveries = (0..count).map(|_| receive_delivery(consumer)).collect::<Result<Vec<_>>>()?;
    fastrand::Rng::with_seed(1).shuffle(&mut deliveries);
    Ok(deliveries)
}
