//! The ways to wait for input, alone and beside other threads of the same connection.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use hutchmq::*;

use crate::fixture::*;
use crate::proxy::Proxy;
use crate::support::{WAIT_TIMEOUT, wait_until};

test_each_transport!(
    next_batch_returns_at_most_max_count_deliveries_in_order,
    select_ready_returns_consumers_that_have_a_delivery_or_have_ended,
    select_ready_requires_consumers_of_one_connection,
    nonblocking_calls_see_input_after_blocking_calls,
    threads_that_share_a_connection_each_get_their_responses,
);

/// Enough blocking calls that the caller, and not the reader thread, reads the last responses.
fn make_round_trips(channel: &Channel) -> Result<()> {
    (0..20).try_for_each(|_| channel.queue("jobs").map(drop))
}

fn next_batch_returns_at_most_max_count_deliveries_in_order(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["a", "b", "c", "d", "e"])?;
    let mut consumer = channel.consume("jobs")?;
    assert!(consumer.next_batch(0, WAIT_TIMEOUT)?.is_empty());
    let mut bodies = Vec::new();
    while bodies.len() < 5 {
        let batch = consumer.next_batch(2, WAIT_TIMEOUT)?;
        assert!(matches!(batch.len(), 1..=2), "{batch:?}");
        bodies.extend(batch.iter().map(format_delivery));
        Delivery::ack_all(batch)?;
    }
    assert_eq!(bodies, ["a", "b", "c", "d", "e"]);
    assert!(consumer.next_batch(2, Duration::from_millis(1))?.is_empty());
    channel.delete_queue("jobs")?;
    assert_error!(consumer.next_batch(2, WAIT_TIMEOUT), Error::Cancelled(_));
    Ok(())
}

fn select_ready_returns_consumers_that_have_a_delivery_or_have_ended(fixture: &Fixture) -> Result<()> {
    let publisher = fixture.create_jobs_queue(&[])?;
    publisher.declare_queue(QueueSpec::new("mail"))?;
    let channel = fixture.open_channel()?;
    let mut consumers = [channel.consume("jobs")?, channel.consume("mail")?];
    assert!(Consumer::select_ready(&mut consumers, Duration::from_millis(1))?.is_empty());

    publisher.start_publish("", "mail", Message::new("a"))?;
    assert_eq!(Consumer::select_ready(&mut consumers, WAIT_TIMEOUT)?, [1]);
    consumers[0].canceller().cancel()?;
    assert_eq!(Consumer::select_ready(&mut consumers, WAIT_TIMEOUT)?, [0, 1]);
    assert_eq!(consumers[1].try_next()?.as_ref().map(format_delivery).as_deref(), Some("a"));
    Ok(())
}

fn select_ready_requires_consumers_of_one_connection(fixture: &Fixture) -> Result<()> {
    let mut consumers =
        [fixture.create_jobs_queue(&[])?.consume("jobs")?, fixture.open_channel()?.consume("jobs")?];
    assert_error!(Consumer::select_ready(&mut consumers, WAIT_TIMEOUT), Error::Invalid(_));
    assert_error!(Consumer::select_ready(&mut [], WAIT_TIMEOUT), Error::Invalid(_));
    Ok(())
}

fn nonblocking_calls_see_input_after_blocking_calls(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let mut consumer = channel.consume("jobs")?;
    make_round_trips(&channel)?;
    let receipt = channel.start_publish("", "jobs", Message::new("a"))?;
    wait_until("the confirm has arrived", || receipt.try_wait() == Some(Ok(())));
    wait_until("the delivery has arrived", || consumer.try_next().is_ok_and(|delivery| delivery.is_some()));
    Ok(())
}

fn threads_that_share_a_connection_each_get_their_responses(fixture: &Fixture) -> Result<()> {
    let connection = fixture.connect()?;
    let exchange_messages = || -> Result<()> {
        let channel = connection.open_channel()?;
        let queue = channel.declare_queue(QueueSpec::temporary())?.name;
        let mut consumer = channel.consume(ConsumeSpec::new(&queue).prefetch(1))?;
        for index in 0..200 {
            publish_text(&channel, &queue, &index.to_string())?;
            let delivery = receive_delivery(&mut consumer);
            assert_eq!(format_delivery(&delivery), index.to_string());
            delivery.ack()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|_| scope.spawn(exchange_messages)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn callback_runs_after_the_last_blocking_call() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let channel = fixture.create_jobs_queue(&[])?;
    make_round_trips(&channel)?;
    let (sender, bodies) = mpsc::channel();
    let _subscription = channel.consume_with(ConsumeSpec::new("jobs").auto_ack(), move |delivery| {
        sender.send(format_delivery(&delivery)).unwrap();
    })?;
    make_round_trips(&channel)?;
    publish_text(&fixture.open_channel()?, "jobs", "a")?;
    assert_eq!(bodies.recv_timeout(WAIT_TIMEOUT).as_deref(), Ok("a"));
    Ok(())
}

#[test]
fn disconnect_is_detected_after_the_last_blocking_call() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    fixture.create_jobs_queue(&[])?;
    let proxy = Proxy::start(fixture.address());
    let (connection, events) = EventReceiver::connect(ConnectOptions::new(), &proxy.url())?;
    let channel = connection.open_channel()?;
    make_round_trips(&channel)?;
    proxy.disconnect_all();
    events.wait_until_restored();
    make_round_trips(&channel)
}

#[test]
fn heartbeat_timeout_elapses_while_a_consumer_waits_with_short_timeouts() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    fixture.create_jobs_queue(&[])?;
    let proxy = Proxy::start(fixture.address());
    let options = ConnectOptions::new().no_reconnect().heartbeat(Duration::from_millis(500));
    let channel = options.open(&proxy.url())?.open_channel()?;
    let mut consumer = channel.consume("jobs")?;
    make_round_trips(&channel)?;
    proxy.set_paused(true);
    let started_at = Instant::now();
    let error = loop {
        assert!(started_at.elapsed() < WAIT_TIMEOUT, "the heartbeat timeout did not elapse");
        if let Err(error) = consumer.next_timeout(Duration::from_millis(1)) {
            break error;
        }
    };
    assert!(error.to_string().contains("heartbeat"), "{error}");
    Ok(())
}
