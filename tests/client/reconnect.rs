//! Timeouts and reconnection, with network faults and a killed server.

use std::thread;
use std::time::Duration;

use hutchmq::*;

use crate::fixture::*;
use crate::proxy::Proxy;
use crate::support::{Server, wait_until};

const SHORT_TIMEOUT: Duration = Duration::from_millis(100);

fn build_fast_reconnect_options() -> ConnectOptions {
    ConnectOptions::new().reconnect(Backoff::new(Duration::from_millis(10), Duration::from_millis(80)))
}

/// A client that is connected to its broker through a [`Proxy`].
struct ProxiedClient {
    channel: Channel,
    connection: Connection,
    events: EventReceiver,
    proxy: Proxy,
    /// Connected to the broker directly.
    observer: Channel,
    _fixture: Fixture,
}

impl ProxiedClient {
    fn with_jobs(bodies: &[&str]) -> Result<Self> {
        let fixture = Fixture::start(Transport::Socket)?;
        let observer = fixture.create_jobs_queue(bodies)?;
        let proxy = Proxy::start(fixture.address());
        let (connection, events) = EventReceiver::connect(build_fast_reconnect_options(), &proxy.url())?;
        Ok(Self {
            channel: connection.open_channel()?,
            connection,
            events,
            proxy,
            observer,
            _fixture: fixture,
        })
    }

    fn disconnect_and_restore(&self) -> Vec<Event> {
        self.proxy.disconnect_all();
        self.events.wait_until_restored()
    }
}

#[test]
fn consumers_and_transient_topology_are_restored_after_a_server_kill() -> Result<()> {
    let mut server = Server::start();
    let (connection, events) = EventReceiver::connect(build_fast_reconnect_options(), &server.url())?;
    let channel = connection.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    channel.declare_exchange(ExchangeSpec::fanout("news").transient())?;
    let inbox = channel.declare_queue(QueueSpec::temporary())?.name;
    channel.bind_queue(&inbox, "news", "")?;
    let mut jobs = channel.consume("jobs")?;
    let mut news = channel.consume(&inbox)?;
    publish_text(&channel, "jobs", "confirmed")?;
    let stale = receive_delivery(&mut jobs);

    server.restart();
    let event_log = events.wait_until_restored();
    assert!(matches!(event_log[..2], [Event::Lost(_), Event::Retrying { attempt: 1, .. }]), "{event_log:?}");
    assert!(event_log.contains(&Event::Reconnected));
    assert!(event_log.iter().any(|event| matches!(event, Event::QueueRenamed { old, .. } if *old == inbox)));
    assert_error!(stale.extend(SHORT_TIMEOUT), Error::StaleDelivery);
    assert_error!(stale.ack(), Error::StaleDelivery);
    assert_eq!(receive_delivery(&mut jobs).body(), b"confirmed");
    channel.publish("news", "", Message::new("back"))?;
    assert_eq!(format_delivery(&receive_delivery(&mut news)), "back");
    Ok(())
}

#[test]
fn every_confirmed_message_is_consumed_despite_repeated_disconnects() -> Result<()> {
    let client = ProxiedClient::with_jobs(&[])?;
    let mut consumer = client.channel.consume("jobs")?;
    let mut receipts = Vec::new();
    for index in 0..2000 {
        receipts.push(client.channel.start_publish("", "jobs", Message::new(index.to_string()))?);
        if index % 400 == 200 {
            client.disconnect_and_restore();
        }
    }
    publish_text(&client.channel, "jobs", "end")?;
    let mut received = std::collections::HashSet::new();
    while !received.contains("end") {
        let delivery = receive_delivery(&mut consumer);
        assert!(received.insert(String::from_utf8_lossy(delivery.body()).into_owned()), "duplicate delivery");
        delivery.ack()?;
    }
    for (index, receipt) in receipts.iter().enumerate() {
        match receipt.wait() {
            Ok(()) => {
                // The broker may detect the old connection's EOF, and requeue its messages, only now.
                while !received.contains(&index.to_string()) {
                    let delivery = receive_delivery(&mut consumer);
                    received.insert(String::from_utf8_lossy(delivery.body()).into_owned());
                    delivery.ack()?;
                }
            }
            unknown => assert_error!(unknown, Error::OutcomeUnknown(_)),
        }
    }
    Ok(())
}

#[test]
fn interrupted_publish_has_an_unknown_outcome_and_is_not_resent() -> Result<()> {
    let client = ProxiedClient::with_jobs(&[])?;
    client.proxy.set_paused(true);
    let receipt = client.channel.start_publish("", "jobs", Message::new("lost"))?;
    client.disconnect_and_restore();
    assert_error!(receipt.wait(), Error::OutcomeUnknown(_));
    publish_text(&client.channel, "jobs", "later")?;
    assert_eq!(drain_queue(&client.observer, "jobs")?, ["later"]);
    Ok(())
}

#[test]
fn calls_wait_for_reconnection_until_their_timeout() -> Result<()> {
    let client = ProxiedClient::with_jobs(&[])?;
    client.proxy.set_rejecting(true);
    client.proxy.disconnect_all();
    let event_log = client.events.wait_for_event(|event| matches!(event, Event::Retrying { attempt: 5, .. }));
    let delays = event_log.iter().filter_map(|event| match event {
        Event::Retrying { delay, .. } => Some(delay.as_millis()),
        _ => None,
    });
    for (delay, max_delay) in delays.zip([10, 20, 40, 80, 80]) {
        assert!((max_delay / 2..=max_delay).contains(&delay), "{event_log:?}");
    }
    assert_error!(
        publish_text(&client.channel.with_timeout(SHORT_TIMEOUT), "jobs", "never sent"),
        Error::Timeout(_)
    );
    assert_error!(client.channel.with_timeout(SHORT_TIMEOUT).queue("jobs"), Error::Timeout(_));

    let channel = client.channel.clone();
    let publisher = thread::spawn(move || publish_text(&channel, "jobs", "waited"));
    client.proxy.set_rejecting(false);
    publisher.join().unwrap()?;
    assert_eq!(drain_queue(&client.observer, "jobs")?, ["waited"]);
    Ok(())
}

#[test]
fn timed_out_calls_leak_no_delivery_consumer_or_channel() -> Result<()> {
    let client = ProxiedClient::with_jobs(&["one"])?;
    let short_timeout_channel = client.channel.with_timeout(SHORT_TIMEOUT);
    client.proxy.set_paused(true);
    assert_error!(short_timeout_channel.get("jobs"), Error::Timeout(_));
    assert_error!(short_timeout_channel.consume("jobs"), Error::Timeout(_));
    assert_error!(client.connection.with_timeout(SHORT_TIMEOUT).open_channel(), Error::Timeout(_));
    assert_error!(publish_text(&short_timeout_channel, "jobs", "two"), Error::OutcomeUnknown(_));
    client.proxy.set_paused(false);

    assert_eq!(client.channel.queue("jobs")?.consumers, 0);
    assert_eq!(client.connection.admin().status()?.channels, 2);
    wait_for_counts(&client.observer, "jobs", 2, 0);
    assert_eq!(drain_queue(&client.observer, "jobs")?, ["one", "two"]);
    Ok(())
}

#[test]
fn close_during_a_cancel_marks_no_message_redelivered() -> Result<()> {
    let client = ProxiedClient::with_jobs(&[])?;
    let mut consumer = client.channel.consume("jobs")?;
    client.proxy.set_paused(true);
    publish_text(&client.observer, "jobs", "on its way")?;
    wait_for_counts(&client.observer, "jobs", 0, 1);
    let canceller = consumer.canceller();
    let cancelling = thread::spawn(move || canceller.cancel());
    assert!(consumer.next().is_none());
    client.proxy.set_paused(false);
    client.connection.close()?;
    cancelling.join().unwrap()?;
    assert_eq!(drain_queue(&client.observer, "jobs")?, ["on its way"]);
    Ok(())
}

#[test]
fn deleted_topology_is_not_restored() -> Result<()> {
    let client = ProxiedClient::with_jobs(&["1", "2", "3"])?;
    let channel = &client.channel;
    for name in ["kept", "deleted"] {
        channel.declare_queue(QueueSpec::new(name).exclusive())?;
        channel.bind_queue(name, "amq.topic", "kept")?;
        channel.bind_queue(name, "amq.topic", "unbound")?;
    }
    channel.delete_queue("deleted")?;
    channel.unbind(BindingSpec::queue("kept", "amq.topic").key("unbound"))?;
    channel.declare_queue(QueueSpec::new("brief").auto_delete())?;
    channel.consume("brief")?.cancel()?;
    let _consumer = channel.consume(ConsumeSpec::new("jobs").prefetch(1))?;
    channel.set_prefetch(2)?;

    client.disconnect_and_restore();
    let names: Vec<_> = channel.queues()?.into_iter().map(|queue| queue.name).collect();
    assert_eq!(names, ["jobs", "kept"]);
    assert_eq!(channel.bindings()?, [BindingSpec::queue("kept", "amq.topic").key("kept")]);
    wait_for_counts(channel, "jobs", 1, 2);
    Ok(())
}

#[test]
fn consumer_that_cannot_be_restored_fails_with_the_cause() -> Result<()> {
    let client = ProxiedClient::with_jobs(&[])?;
    let mut consumer = client.channel.consume("jobs")?;
    client.proxy.set_paused(true);
    client.observer.delete_queue("jobs")?;
    let event_log = client.disconnect_and_restore();
    assert!(event_log.iter().any(|event| matches!(event, Event::NotRestored { .. })), "{event_log:?}");
    assert_error!(consumer.next().expect("an error"), Error::NotFound { .. });
    client.channel.declare_queue(QueueSpec::new("jobs")).map(drop)
}

#[test]
fn restore_retries_while_an_exclusive_queue_is_locked() -> Result<()> {
    let client = ProxiedClient::with_jobs(&[])?;
    let spec = QueueSpec::new("mine").exclusive();
    client.channel.declare_queue(spec.clone())?;
    client.proxy.set_rejecting(true);
    client.proxy.disconnect_all();
    // For the client, this is equivalent to its old connection still being open in the broker.
    wait_until("the queue to be free", || client.observer.declare_queue(spec.clone()).is_ok());
    client.proxy.set_rejecting(false);
    client.events.wait_for_event(|event| matches!(event, Event::Retrying { cause: Error::Locked(_), .. }));
    client.observer.delete_queue("mine")?;
    client.events.wait_until_restored();
    client.channel.consume("mine").map(drop)
}

#[test]
fn transaction_interrupted_by_a_disconnect_is_not_committed() -> Result<()> {
    let client = ProxiedClient::with_jobs(&[])?;
    client.channel.select_transactions()?;
    publish_text(&client.channel, "jobs", "first half")?;
    client.disconnect_and_restore();
    publish_text(&client.channel, "jobs", "second half")?;
    assert_error!(client.channel.commit(), Error::Io(reason) if reason.contains("rolled back"));
    publish_text(&client.channel, "jobs", "complete")?;
    client.channel.commit()?;
    assert_eq!(drain_queue(&client.observer, "jobs")?, ["complete"]);
    Ok(())
}

#[test]
fn close_during_an_outage_fails_and_wakes_the_consumers() -> Result<()> {
    let client = ProxiedClient::with_jobs(&[])?;
    let consumer = client.channel.consume("jobs")?;
    let waiting = thread::spawn(|| consumer.count());
    client.proxy.set_rejecting(true);
    client.proxy.disconnect_all();
    client.events.wait_for_event(|event| matches!(event, Event::Lost(_)));
    assert!(client.connection.close().is_err());
    assert_eq!(waiting.join().unwrap(), 0);
    wait_until("the consumer to be cancelled", || client.observer.queue("jobs").unwrap().consumers == 0);
    Ok(())
}

#[test]
fn acks_are_on_disk_once_the_last_handle_is_dropped() -> Result<()> {
    let mut server = Server::start();
    let channel = Connection::open(&server.url())?.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    for body in ["acked", "left"] {
        publish_text(&channel, "jobs", body)?;
    }
    channel.get("jobs")?.expect("a message").ack()?;
    drop(channel);
    server.restart();
    let channel = Connection::open(&server.url())?.open_channel()?;
    assert_eq!(channel.queue("jobs")?.ready, 1);
    Ok(())
}
