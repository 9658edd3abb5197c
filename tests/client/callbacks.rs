//! Callback consumers, and the thread pool that runs them.

use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use hutchmq::*;

use crate::fixture::*;
use crate::support::WAIT_TIMEOUT;

test_each_transport!(
    callbacks_run_concurrently_and_may_call_the_broker,
    panicking_callback_requeues_its_message_and_the_pool_continues,
    close_waits_for_a_running_callback_and_keeps_its_ack,
    callback_can_close_its_own_connection,
    cancel_and_close_report_a_callback_that_exceeds_the_timeout,
    subscription_wait_returns_the_cancellation_error,
);

fn callbacks_run_concurrently_and_may_call_the_broker(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["1", "2", "3"])?;
    channel.declare_queue(QueueSpec::new("done"))?;
    let all_running = Barrier::new(3);
    let inner = channel.clone();
    let subscription = channel.consume_with("jobs", move |job| {
        all_running.wait();
        inner.publish("", "done", job.to_message()).and_then(|()| job.ack()).unwrap();
    })?;
    wait_for_counts(&channel, "done", 3, 0);
    subscription.cancel()?;
    wait_for_counts(&channel, "jobs", 0, 0);
    Ok(())
}

fn panicking_callback_requeues_its_message_and_the_pool_continues(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["1", "2", "3", "4", "5", "6"])?;
    let (sender, receiver) = mpsc::channel();
    let _subscription = channel.consume_with("jobs", move |job| {
        assert!(job.redelivered(), "this callback panics at each first delivery");
        sender.send(format_delivery(&job)).unwrap();
        job.ack().unwrap();
    })?;
    let mut texts = [(); 6].map(|()| receiver.recv_timeout(WAIT_TIMEOUT).unwrap());
    texts.sort();
    assert_eq!(texts, ["1*", "2*", "3*", "4*", "5*", "6*"]);
    Ok(())
}

fn close_waits_for_a_running_callback_and_keeps_its_ack(fixture: &Fixture) -> Result<()> {
    let observer = fixture.create_jobs_queue(&["one"])?;
    let connection = fixture.connect()?;
    let barrier = Arc::new(Barrier::new(2));
    let inner = Arc::clone(&barrier);
    let _subscription = connection.open_channel()?.consume_with("jobs", move |job| {
        inner.wait();
        inner.wait();
        job.ack().unwrap();
    })?;
    barrier.wait();
    let mut idle = connection.open_channel()?.consume("jobs")?;
    let closing = thread::spawn(move || connection.close());
    assert!(idle.next().is_none(), "closing ends the consumers first");
    barrier.wait();
    closing.join().unwrap()?;
    let queue = observer.queue("jobs")?;
    assert_eq!((queue.ready, queue.unacked), (0, 0));
    Ok(())
}

fn cancel_and_close_report_a_callback_that_exceeds_the_timeout(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["one", "two"])?;
    let barrier = Arc::new(Barrier::new(3));
    let subscribe = || {
        let barrier = Arc::clone(&barrier);
        let spec = ConsumeSpec::new("jobs").prefetch(1);
        channel.with_timeout(Duration::from_secs(1)).consume_with(spec, move |_job| {
            barrier.wait();
            barrier.wait();
        })
    };
    let cancelled = subscribe()?;
    let _closed = subscribe()?;
    barrier.wait();
    let outcomes = [cancelled.cancel(), channel.with_timeout(Duration::from_secs(1)).close()];
    barrier.wait();
    for outcome in outcomes {
        assert_error!(outcome, Error::Timeout(text) if text.contains("callback"));
    }
    Ok(())
}

fn callback_can_close_its_own_connection(fixture: &Fixture) -> Result<()> {
    let observer = fixture.create_jobs_queue(&[])?;
    let connection = fixture.connect()?;
    let (sender, closed) = mpsc::channel();
    let subscription = connection.open_channel()?.consume_with("jobs", move |job| {
        sender.send(job.ack().and_then(|()| connection.close())).unwrap();
    })?;
    publish_text(&observer, "jobs", "stop")?;
    subscription.wait()?;
    closed.try_recv().expect("the callback has returned")?;
    assert!(drain_queue(&observer, "jobs")?.is_empty());
    Ok(())
}

fn subscription_wait_returns_the_cancellation_error(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&[])?;
    let subscription = channel.consume_with("jobs", drop)?;
    channel.delete_queue("jobs")?;
    assert_error!(subscription.wait(), Error::Cancelled(_));
    Ok(())
}

#[test]
fn single_callback_thread_keeps_order_and_serves_subscriptions_round_robin() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let channel = ConnectOptions::new().callback_threads(1).open(&fixture.url())?.open_channel()?;
    for (queue, body) in [("busy", "again"), ("jobs", "1"), ("jobs", "2"), ("jobs", "3")] {
        channel.declare_queue(QueueSpec::new(queue))?;
        for _ in 0..if queue == "busy" { 20 } else { 1 } {
            publish_text(&channel, queue, body)?;
        }
    }
    // Each delivery is requeued, so this subscription always has work.
    let _busy = channel.consume_with("busy", drop)?;
    let (sender, receiver) = mpsc::channel();
    let _jobs = channel.consume_with(ConsumeSpec::new("jobs").auto_ack(), move |job| {
        sender.send(format_delivery(&job)).unwrap()
    })?;
    assert_eq!([(); 3].map(|()| receiver.recv_timeout(WAIT_TIMEOUT).unwrap()), ["1", "2", "3"]);
    Ok(())
}
