//! The options of an embedded connection, and the manual clock.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use hutchmq::*;

use crate::fixture::{Fixture, Transport, publish_text, receive_delivery, wait_for_counts};
use crate::support::wait_until;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn embedded_connection_uses_its_options() -> Result<()> {
    const CALLBACK_COUNT: usize = 8;
    let broker = Broker::temporary()?;
    let admin = broker.connect()?.admin();
    admin.create_vhost("shop")?;
    let options = ConnectOptions::new().vhost("shop").name("mailer").callback_threads(CALLBACK_COUNT);
    let channel = broker.connect_with(options)?.open_channel()?;
    assert!(format!("{:?}", admin.connections()?).contains("mailer"));
    assert_eq!(channel.declare_queue(QueueSpec::new("jobs"))?.vhost, "shop");

    let barrier = Arc::new(Barrier::new(CALLBACK_COUNT));
    let subscription = channel.consume_with("jobs", move |delivery| {
        barrier.wait();
        delivery.ack().unwrap();
    })?;
    for _ in 0..CALLBACK_COUNT {
        publish_text(&channel, "jobs", "job")?;
    }
    wait_for_counts(&channel, "jobs", 0, 0);
    subscription.cancel()
}

#[test]
fn vhost_in_the_url_overrides_the_option() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    fixture.connect()?.admin().create_vhost("shop")?;
    let options = ConnectOptions::new().vhost("shop");
    assert_eq!(options.open(&fixture.url())?.vhost(), "shop");
    assert_eq!(options.open(&format!("{}%2F", fixture.url()))?.vhost(), "/");
    Ok(())
}

#[test]
fn manual_clock_skips_a_back_off() -> Result<()> {
    let clock = ManualClock::new();
    let fixture = Fixture::start_with(Builder::temporary().manual_clock(&clock), Transport::Socket)?;
    let channel = fixture.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs").retry(Backoff::new(HOUR, HOUR)))?;
    publish_text(&channel, "jobs", "retried")?;
    let mut consumer = channel.consume("jobs")?;
    receive_delivery(&mut consumer).requeue()?;
    wait_until("the back-off", || channel.queue("jobs").unwrap().delayed == 1);

    clock.advance(HOUR / 2);
    publish_text(&channel, "jobs", "new")?;
    let first = receive_delivery(&mut consumer);
    assert_eq!(first.body(), b"new");
    clock.advance(HOUR / 2);
    assert_eq!(receive_delivery(&mut consumer).body(), b"retried");
    Ok(())
}
