//! Publishing without confirms, and consuming without acks.

use hutchmq::*;

use crate::fixture::*;
use crate::proxy::Proxy;
use crate::support::WAIT_TIMEOUT;

test_each_transport!(
    unconfirmed_publishes_arrive_in_order_without_ids,
    unconfirmed_publishes_continue_beyond_the_initial_credit,
    confirms_match_their_messages_among_unconfirmed_publishes,
    unconfirmed_publish_takes_part_in_a_transaction,
    consumer_without_acks_ignores_the_prefetch_and_requeues_nothing,
);

fn unconfirmed_publishes_arrive_in_order_without_ids(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let mut consumer = fixture.open_channel()?.consume("jobs")?;
    for index in 0..100 {
        channel.publish_unconfirmed("", "jobs", Message::new(index.to_string()))?;
    }
    for index in 0..100 {
        let delivery = receive_delivery(&mut consumer);
        assert_eq!(format_delivery(&delivery), index.to_string());
        assert_eq!(delivery.id(), None);
        delivery.ack()?;
    }
    Ok(())
}

fn unconfirmed_publishes_continue_beyond_the_initial_credit(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let message = Message::new(vec![7; 100_000]);
    for _ in 0..100 {
        channel.publish_unconfirmed("", "jobs", &message)?;
    }
    channel.wait_for_confirms()?;
    assert_eq!(fixture.open_channel()?.queue("jobs")?.ready, 100);
    Ok(())
}

fn confirms_match_their_messages_among_unconfirmed_publishes(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    channel.publish_unconfirmed("", "jobs", Message::new("a"))?;
    let first = channel.start_publish("", "jobs", Message::new("b"))?;
    channel.publish_unconfirmed("", "missing", Message::new("lost"))?;
    let second = channel.start_publish("", "jobs", Message::new("c"))?;
    channel.publish_unconfirmed("", "jobs", Message::new("d"))?;
    assert_error!(channel.publish("", "other", Message::new("lost")), Error::Unroutable { .. });
    first.wait()?;
    second.wait()?;
    assert_error!(channel.wait_for_confirms(), Error::Unroutable { routing_key, .. } if routing_key == "missing");

    channel.publish_unconfirmed("", "last", Message::new("lost"))?;
    assert_error!(channel.wait_for_confirms(), Error::Unroutable { routing_key, .. } if routing_key == "last");
    channel.wait_for_confirms()?;
    assert_eq!(drain_queue(&channel, "jobs")?, ["a", "b", "c", "d"]);
    Ok(())
}

fn unconfirmed_publish_takes_part_in_a_transaction(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    channel.select_transactions()?;
    channel.publish_unconfirmed("", "jobs", Message::new("discarded"))?;
    channel.rollback()?;
    channel.publish_unconfirmed("", "jobs", Message::new("a"))?;
    publish_text(&channel, "jobs", "b")?;
    channel.commit()?;
    assert_eq!(drain_queue(&fixture.open_channel()?, "jobs")?, ["a", "b"]);
    Ok(())
}

fn consumer_without_acks_ignores_the_prefetch_and_requeues_nothing(fixture: &Fixture) -> Result<()> {
    let observer = fixture.create_jobs_queue(&["a", "b", "c"])?;
    let channel = fixture.open_channel()?;
    let mut consumer = channel.consume_without_acks(ConsumeSpec::new("jobs").prefetch(1))?;
    wait_for_counts(&observer, "jobs", 0, 0);
    assert_eq!(format_delivery(&receive_delivery(&mut consumer)), "a");
    assert_error!(receive_delivery(&mut consumer).requeue(), Error::Invalid(_));
    channel.close()?;
    assert_eq!(observer.queue("jobs")?.ready, 0);
    Ok(())
}

#[test]
fn reconnection_keeps_deliveries_without_acks_and_reports_unconfirmed_publishes() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let observer = fixture.create_jobs_queue(&["a", "b"])?;
    let proxy = Proxy::start(fixture.address());
    let (connection, events) = EventReceiver::connect(ConnectOptions::new(), &proxy.url())?;
    let channel = connection.open_channel()?;
    let mut consumers = [channel.consume_without_acks("jobs")?];
    assert_eq!(Consumer::select_ready(&mut consumers, WAIT_TIMEOUT)?, [0]);
    proxy.set_paused(true);
    channel.publish_unconfirmed("", "missing", Message::new("lost"))?;

    proxy.disconnect_all();
    events.wait_until_restored();
    assert_error!(channel.wait_for_confirms(), Error::OutcomeUnknown(_));
    assert_eq!(format_delivery(&receive_delivery(&mut consumers[0])), "a");
    publish_text(&observer, "jobs", "c")?;
    wait_for_counts(&observer, "jobs", 0, 0);
    Ok(())
}
