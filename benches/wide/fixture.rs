//! Shared by the benchmarks: a server, numbered messages, and exactly-once verification.

use std::ops::Range;
use std::thread;
use std::time::Instant;

use hutchmq::{
    BindingSpec, Channel, Connection, ConsumeSpec, Consumer, Definitions, Delivery, Message, QueueSpec,
};

use crate::support::{Server, WAIT_TIMEOUT};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The queue name for benchmarks that use one queue.
pub const QUEUE: &str = "work";

pub struct Rate {
    pub label: &'static str,
    pub per_second: f64,
}

/// Runs `work`, which performs `count` operations, and returns their rate.
pub fn measure_rate(label: &'static str, count: u64, work: impl FnOnce() -> Result<()>) -> Result<Rate> {
    let started_at = Instant::now();
    work()?;
    Ok(Rate { label, per_second: count as f64 / started_at.elapsed().as_secs_f64() })
}

/// A new server, and a channel to it.
pub struct Fixture {
    // Declared before `server`, so that it is dropped while the server is still running.
    pub channel: Channel,
    pub server: Server,
}

impl Fixture {
    pub fn start() -> Result<Self> {
        Self::start_with(QueueSpec::new(QUEUE), &[])
    }

    /// `flags` are passed to `hutchmq serve`.
    pub fn start_with(queue: QueueSpec, flags: &[&str]) -> Result<Self> {
        let server = Server::start_with(flags);
        let channel = Connection::open(&server.url())?.open_channel()?;
        channel.declare_queue(queue)?;
        Ok(Self { channel, server })
    }

    pub fn connect(&self) -> Result<Connection> {
        Ok(Connection::open(&self.server.url())?)
    }

    /// Imports `queues` durable queues, each with the binding that `bind` returns for its number.
    pub fn import_queues(&self, queues: u64, bind: impl Fn(u64) -> Option<BindingSpec>) -> Result<()> {
        for first in (0..queues).step_by(10_000) {
            let numbers = first..queues.min(first + 10_000);
            let mut definitions = Definitions::default();
            definitions.queues.extend(
                numbers.clone().map(|number| ("/".into(), QueueSpec::new(format_queue_name(number)))),
            );
            definitions.bindings.extend(numbers.filter_map(&bind).map(|binding| ("/".into(), binding)));
            self.connect()?.admin().import_definitions(definitions)?;
        }
        Ok(())
    }

    /// Publishes to [`QUEUE`] while a second connection consumes from it.
    pub fn publish_and_consume(
        &self,
        count: u64,
        build_message: impl Fn(u64) -> Message + Send,
        check: impl FnMut(&Delivery),
    ) -> Result<()> {
        let channel = self.connect()?.open_channel()?;
        run_concurrently(
            || publish_messages(&self.channel, QUEUE, 0..count, build_message),
            || drain_queue(&channel, QUEUE, count, check),
        )
    }
}

pub fn format_queue_name(number: u64) -> String {
    format!("queue-{number}")
}

/// Returns a persistent message whose body is `bytes` long and starts with `number`.
pub fn build_sized_message(number: u64, bytes: usize) -> Message {
    let mut body = vec![0; bytes];
    body[..8].copy_from_slice(&number.to_le_bytes());
    Message::new(body)
}

pub fn build_small_message(number: u64) -> Message {
    build_sized_message(number, 16)
}

pub fn build_kibibyte_message(number: u64) -> Message {
    build_sized_message(number, 1024)
}

pub fn get_message_number(delivery: &Delivery) -> u64 {
    u64::from_le_bytes(*delivery.body().first_chunk().expect("a body starts with its number"))
}

/// Publishes, and waits for the confirms.
pub fn publish_messages(
    channel: &Channel,
    queue: &str,
    numbers: Range<u64>,
    build_message: impl Fn(u64) -> Message,
) -> Result<()> {
    for number in numbers {
        channel.start_publish("", queue, build_message(number))?;
    }
    Ok(channel.wait_for_confirms()?)
}

pub fn start_consumer(channel: &Channel, queue: &str, prefetch: u64) -> Result<Consumer> {
    Ok(channel.consume(ConsumeSpec::new(queue).prefetch(prefetch.try_into()?))?)
}

pub fn receive_delivery(consumer: &mut Consumer) -> Result<Delivery> {
    Ok(consumer.next_timeout(WAIT_TIMEOUT)?.ok_or("timed out waiting for a delivery")?)
}

/// Acks the messages numbered `0..count`, and asserts that each is delivered exactly once.
pub fn drain_queue(
    channel: &Channel,
    queue: &str,
    count: u64,
    mut check: impl FnMut(&Delivery),
) -> Result<()> {
    let mut consumer = start_consumer(channel, queue, 4096)?;
    let mut is_received = vec![false; count as usize];
    for _ in 0..count {
        let delivery = receive_delivery(&mut consumer)?;
        assert!(
            !std::mem::replace(&mut is_received[get_message_number(&delivery) as usize], true),
            "duplicate delivery"
        );
        check(&delivery);
        delivery.ack()?;
    }
    assert_empty(channel, queue)
}

/// Returns a check for [`drain_queue`] that asserts ascending message numbers.
pub fn create_order_check() -> impl FnMut(&Delivery) {
    let mut numbers = 0..;
    move |delivery| {
        assert_eq!(Some(get_message_number(delivery)), numbers.next(), "a message was delivered out of order")
    }
}

pub fn assert_empty(channel: &Channel, queue: &str) -> Result<()> {
    let queue = channel.queue(queue)?;
    assert_eq!([queue.ready, queue.unacked, queue.delayed, queue.held], [0; 4], "the queue is not empty");
    Ok(())
}

/// Runs `background` on another thread concurrently with `work`.
pub fn run_concurrently<T>(
    background: impl FnOnce() -> Result<()> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    thread::scope(|scope| {
        let background = scope.spawn(background);
        let outcome = work();
        background.join().expect("the other thread does not panic").and(outcome)
    })
}

/// Runs `work` on a thread for each item.
pub fn run_in_parallel<T: Sync>(items: &[T], work: impl Fn(u64, &T) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> =
            (0..).zip(items).map(|(index, item)| scope.spawn(move || work(index, item))).collect();
        for thread in threads {
            thread.join().expect("no thread panics")?;
        }
        Ok(())
    })
}
