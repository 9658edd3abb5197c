//! Consumers, prefetch and settlement.

use std::thread;
use std::time::Duration;

use hutchmq::*;

use crate::fixture::*;

test_each_transport!(
    consumers_share_a_queue_within_their_prefetch,
    changed_prefetch_applies_to_running_consumers,
    ack_requeue_reject_release_and_drop_settle_as_documented,
    ack_all_settles_only_the_given_deliveries,
    auto_ack_covers_only_deliveries_returned_to_the_application,
    closed_channel_requeues_unacked_messages_in_order,
    buffered_deliveries_are_requeued_without_the_redelivered_flag,
    next_single_active_consumer_continues_in_order,
    delivery_can_be_acked_after_its_consumer_and_channel_are_dropped,
    consumer_times_out_on_an_empty_queue,
    consumer_is_cancelled_when_its_queue_is_deleted,
    blocked_consumer_can_be_cancelled_from_another_thread,
    tag_is_unique_on_its_channel_until_cancelled,
    channels_close_independently,
    deadline_can_be_extended,
    direct_reply_reaches_the_requesting_channel,
);

fn consumers_share_a_queue_within_their_prefetch(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let spec = ConsumeSpec::new("jobs").prefetch(2);
    let mut first = channel.consume(spec.clone())?;
    let mut second = fixture.open_channel()?.consume(spec)?;
    for body in ["1", "2", "3", "4", "5"] {
        publish_text(&channel, "jobs", body)?;
    }
    let mut unacked = vec![
        receive_delivery(&mut first),
        receive_delivery(&mut first),
        receive_delivery(&mut second),
        receive_delivery(&mut second),
    ];
    let mut texts: Vec<_> = unacked.iter().map(format_delivery).collect();
    texts.sort();
    assert_eq!(texts, ["1", "2", "3", "4"]);
    wait_for_counts(&channel, "jobs", 1, 4);
    unacked.remove(3).ack()?;
    assert_eq!(format_delivery(&receive_delivery(&mut second)), "5");
    assert!(first.try_next()?.is_none());
    Ok(())
}

fn changed_prefetch_applies_to_running_consumers(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["1", "2", "3", "4", "5"])?;
    let _consumer = channel.consume(ConsumeSpec::new("jobs").prefetch(1))?;
    wait_for_counts(&channel, "jobs", 4, 1);
    channel.set_prefetch(2)?;
    wait_for_counts(&channel, "jobs", 3, 2);
    channel.set_shared_prefetch(3)?;
    channel.set_prefetch(0)?;
    wait_for_counts(&channel, "jobs", 2, 3);
    Ok(())
}

fn ack_requeue_reject_release_and_drop_settle_as_documented(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["acked", "requeued", "rejected", "released", "dropped"])?;
    let [acked, requeued, rejected, released, dropped] =
        [(); 5].map(|()| channel.get("jobs").unwrap().unwrap());
    assert_eq!(dropped.delivery_count(), 0);
    drop(dropped);
    released.release()?;
    rejected.reject()?;
    requeued.requeue()?;
    acked.ack()?;
    let redelivery = channel.get("jobs")?.expect("a message");
    assert_eq!((format_delivery(&redelivery).as_str(), redelivery.delivery_count()), ("requeued*", 1));
    assert_eq!(drain_queue(&channel, "jobs")?, ["released", "dropped*"]);
    Ok(())
}

fn ack_all_settles_only_the_given_deliveries(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["kept", "2", "3", "4"])?;
    let mut consumer = channel.consume("jobs")?;
    let kept = receive_delivery(&mut consumer);
    Delivery::ack_all(consumer.take(3).collect::<Result<Vec<_>>>()?)?;
    drop(kept);
    assert_eq!(drain_queue(&channel, "jobs")?, ["kept*"]);
    Ok(())
}

fn auto_ack_covers_only_deliveries_returned_to_the_application(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["1", "2", "3", "4", "5"])?;
    let mut consumer = channel.consume(ConsumeSpec::new("jobs").auto_ack().prefetch(2))?;
    drop(receive_delivery(&mut consumer));
    assert_error!(receive_delivery(&mut consumer).requeue(), Error::Invalid(_));
    wait_for_counts(&channel, "jobs", 1, 2);
    consumer.cancel()?;
    assert_eq!(drain_queue(&channel, "jobs")?, ["3", "4", "5"]);
    Ok(())
}

fn closed_channel_requeues_unacked_messages_in_order(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["1", "2", "3", "4"])?;
    let closing_channel = fixture.open_channel()?;
    let mut consumer = closing_channel.consume("jobs")?;
    let [first, second, _third] = [(); 3].map(|()| receive_delivery(&mut consumer));
    second.ack()?;
    closing_channel.close()?;
    assert_error!(first.ack(), Error::Closed(_));
    assert!(consumer.next().is_none());
    assert_eq!(drain_queue(&channel, "jobs")?, ["1*", "3*", "4"]);
    Ok(())
}

fn buffered_deliveries_are_requeued_without_the_redelivered_flag(fixture: &Fixture) -> Result<()> {
    let bodies: Vec<_> = (0..600).map(|index| index.to_string()).collect();
    let channel = fixture.create_jobs_queue(&[])?;
    for body in &bodies {
        channel.start_publish("", "jobs", Message::new(body.clone()))?;
    }
    channel.wait_for_confirms()?;
    // Each consumer is cancelled while deliveries to it are in flight.
    for (index, body) in bodies[..30].iter().enumerate() {
        let connection = fixture.connect()?;
        let mut consumer = connection.open_channel()?.consume("jobs")?;
        let delivery = receive_delivery(&mut consumer);
        assert_eq!(format_delivery(&delivery), *body);
        delivery.ack()?;
        if index % 2 == 0 { consumer.cancel() } else { connection.close() }?;
    }
    assert_eq!(drain_queue(&channel, "jobs")?, bodies[30..]);
    Ok(())
}

fn next_single_active_consumer_continues_in_order(fixture: &Fixture) -> Result<()> {
    let channel = fixture.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs").single_active_consumer())?;
    for index in 0..60 {
        publish_text(&channel, "jobs", &index.to_string())?;
    }
    let start_consumer = || -> Result<_> {
        let channel = fixture.open_channel()?;
        Ok((channel.consume(ConsumeSpec::new("jobs").prefetch(5))?, channel))
    };
    let mut active = start_consumer()?;
    for index in 0..20 {
        let (mut consumer, channel) = std::mem::replace(&mut active, start_consumer()?);
        let delivery = receive_delivery(&mut consumer);
        assert_eq!(format_delivery(&delivery), index.to_string());
        delivery.ack()?;
        if index % 2 == 0 { consumer.cancel() } else { channel.close() }?;
    }
    Ok(())
}

fn delivery_can_be_acked_after_its_consumer_and_channel_are_dropped(fixture: &Fixture) -> Result<()> {
    let delivery = receive_delivery(&mut fixture.create_jobs_queue(&["one"])?.consume("jobs")?);
    delivery.ack()?;
    let queue = fixture.open_channel()?.queue("jobs")?;
    assert_eq!((queue.ready, queue.unacked), (0, 0));
    Ok(())
}

fn consumer_times_out_on_an_empty_queue(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    assert!(channel.get("jobs")?.is_none());
    let mut consumer = channel.consume("jobs")?;
    assert!(consumer.try_next()?.is_none());
    assert!(consumer.next_timeout(Duration::from_millis(20))?.is_none());
    publish_text(&channel, "jobs", "late")?;
    assert_eq!(
        consumer.next_timeout(Duration::MAX)?.map(|delivery| format_delivery(&delivery)),
        Some("late".into())
    );
    Ok(())
}

fn consumer_is_cancelled_when_its_queue_is_deleted(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let mut consumer = channel.consume("jobs")?;
    fixture.open_channel()?.delete_queue("jobs")?;
    assert_error!(consumer.next().expect("an error"), Error::Cancelled(_));
    assert!(consumer.next().is_none());
    channel.declare_queue(QueueSpec::new("jobs")).map(drop)
}

fn blocked_consumer_can_be_cancelled_from_another_thread(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let consumer = channel.consume("jobs")?;
    let canceller = consumer.canceller();
    let waiting = thread::spawn(|| consumer.count());
    canceller.cancel()?;
    assert_eq!(waiting.join().unwrap(), 0);
    assert_eq!(channel.queue("jobs")?.consumers, 0);
    canceller.cancel()
}

fn tag_is_unique_on_its_channel_until_cancelled(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let spec = ConsumeSpec::new("jobs").tag("mine");
    let old = channel.consume(spec.clone())?;
    assert_eq!(old.tag(), "mine");
    assert_ne!(channel.consume("jobs")?.tag(), channel.consume("jobs")?.tag());
    assert_error!(channel.consume(spec.clone()), Error::ConsumerTagInUse(_));
    old.canceller().cancel()?;
    let mut new = channel.consume(spec)?;
    drop(old);
    publish_text(&channel, "jobs", "for the new one")?;
    assert_eq!(format_delivery(&receive_delivery(&mut new)), "for the new one");
    Ok(())
}

fn channels_close_independently(fixture: &Fixture) -> Result<()> {
    let connection = fixture.connect()?;
    let channels = (0..50).map(|_| connection.open_channel()).collect::<Result<Vec<_>>>()?;
    channels[0].declare_queue(QueueSpec::new("jobs"))?;
    channels[1].close()?;
    channels[1].close()?;
    assert_error!(publish_text(&channels[1], "jobs", ""), Error::Closed(_));
    for channel in &channels[2..] {
        publish_text(channel, "jobs", "")?;
    }
    assert_eq!(channels[0].queue("jobs")?.ready, 48);
    connection.close()?;
    assert_error!(channels[0].queue("jobs"), Error::Closed(_));
    assert_error!(connection.open_channel(), Error::Closed(_));
    Ok(())
}

fn deadline_can_be_extended(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["slow"])?;
    let mut consumer = channel.consume(ConsumeSpec::new("jobs").timeout(Duration::from_secs(3600)))?;
    let slow = receive_delivery(&mut consumer);
    // Shortening the deadline makes the effect observable without a long wait.
    slow.extend(Duration::from_millis(1))?;
    assert_eq!(format_delivery(&receive_delivery(&mut consumer)), "slow*");
    slow.ack()
}

fn direct_reply_reaches_the_requesting_channel(fixture: &Fixture) -> Result<()> {
    let server = fixture.create_jobs_queue(&[])?;
    let client = fixture.open_channel()?;
    let mut replies = client.consume(ConsumeSpec::direct_replies())?;
    client.publish("", "jobs", Message::new("ping").reply_to(ConsumeSpec::DIRECT_REPLY_TO))?;
    let request = server.get("jobs")?.expect("a request");
    server.publish("", request.reply_to().expect("a reply_to address"), Message::new("pong"))?;
    assert_eq!(format_delivery(&receive_delivery(&mut replies)), "pong");
    Ok(())
}
