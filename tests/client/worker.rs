//! `JobQueue` and its worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use hutchmq::*;

use crate::fixture::{
    EventReceiver, Fixture, Transport, assert_error, publish_text, receive_delivery, wait_for_counts,
};
use crate::proxy::Proxy;
use crate::support::{WAIT_TIMEOUT, wait_until};

test_each_transport!(
    each_job_runs_once,
    handlers_run_concurrently_up_to_the_limit,
    errors_and_panics_are_retried_until_the_limit,
    permanent_failure_and_invalid_payload_are_dead_lettered,
    retry_after_replaces_the_backoff,
    failed_job_without_a_target_is_held,
    deadline_is_extended_while_running_and_draining,
    slow_job_releases_the_jobs_prefetched_behind_it,
    shutdown_reports_running_jobs_and_can_be_repeated,
    handler_sees_the_shutdown,
    deleted_queue_ends_the_worker,
    invalid_values_are_refused,
    existing_queues_keep_their_settings,
);

fn declare_jobs(fixture: &Fixture) -> Result<(JobQueue<u32>, Channel)> {
    declare_jobs_with(fixture, |spec| spec)
}

fn declare_jobs_with(
    fixture: &Fixture,
    configure: impl FnOnce(QueueSpec) -> QueueSpec,
) -> Result<(JobQueue<u32>, Channel)> {
    Ok((JobQueue::declare_with(&fixture.connect()?, "jobs", configure)?, fixture.open_channel()?))
}

#[track_caller]
fn receive_value<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(WAIT_TIMEOUT).expect("a handler sends a value")
}

/// A worker whose handler reports each payload and attempt, and then blocks until it receives a permit.
struct BlockingWorker {
    // Declared first, so that a failing test unblocks the handlers before it drops the worker.
    permits: Sender<()>,
    started_jobs: Receiver<(u32, u32)>,
    worker: Worker,
}

impl BlockingWorker {
    fn start(queue: &JobQueue<u32>, concurrency: usize) -> Result<Self> {
        let (permits, permit_receiver) = unbounded();
        let (sender, started_jobs) = unbounded();
        let worker = queue.worker().concurrency(concurrency).start(move |job: &Job<u32>| -> JobResult {
            sender.send((*job.payload(), job.attempt()))?;
            Ok(permit_receiver.recv()?)
        })?;
        Ok(Self { permits, started_jobs, worker })
    }

    fn finish_jobs(&self, count: usize) {
        for _ in 0..count {
            self.permits.send(()).unwrap();
        }
    }
}

fn each_job_runs_once(fixture: &Fixture) -> Result<()> {
    let (jobs, channel) = declare_jobs(fixture)?;
    let (sender, payloads) = unbounded();
    let worker = jobs.worker().concurrency(8).start(move |job: &Job<u32>| sender.send(*job.payload()))?;
    jobs.enqueue_all(0..20_000)?;
    let mut numbers: Vec<_> = (0..20_000).map(|_| receive_value(&payloads)).collect();
    worker.shutdown(WAIT_TIMEOUT)?;
    numbers.extend(payloads.try_iter());
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..20_000));
    let queue = channel.queue("jobs")?;
    assert_eq!((queue.ready, queue.unacked, queue.delayed, queue.consumers), (0, 0, 0, 0));
    Ok(())
}

fn handlers_run_concurrently_up_to_the_limit(fixture: &Fixture) -> Result<()> {
    let (jobs, channel) = declare_jobs(fixture)?;
    jobs.enqueue_all(0..20)?;
    let blocking = BlockingWorker::start(&jobs, 6)?;
    let mut numbers: Vec<_> = (0..6).map(|_| receive_value(&blocking.started_jobs).0).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, [0, 1, 2, 3, 4, 5]);
    wait_for_counts(&channel, "jobs", 14, 6);
    assert!(blocking.started_jobs.is_empty());
    blocking.finish_jobs(20);
    wait_for_counts(&channel, "jobs", 0, 0);
    blocking.worker.shutdown(WAIT_TIMEOUT)
}

fn errors_and_panics_are_retried_until_the_limit(fixture: &Fixture) -> Result<()> {
    let backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(5));
    let (jobs, channel) =
        declare_jobs_with(fixture, |spec| spec.retry(backoff).delivery_limit(2, "jobs.failed"))?;
    let (sender, last_errors) = unbounded();
    let worker = jobs.worker().start(move |job: &Job<u32>| {
        sender.send(job.delivery().last_error()).unwrap();
        assert!(job.attempt() != 2, "expected by the test");
        Err(format!("attempt {} failed", job.attempt()))
    })?;
    jobs.enqueue(&7)?;
    let dead_letter = receive_delivery(&mut channel.consume("jobs.failed")?);
    assert_eq!(dead_letter.body(), b"7");
    assert_eq!(dead_letter.last_error().as_deref(), Some("attempt 3 failed"));
    let expected = [None, Some("attempt 1 failed"), Some("the handler panicked: expected by the test")];
    assert_eq!(Vec::from_iter(last_errors.try_iter()), expected.map(|error| error.map(String::from)));
    worker.shutdown(WAIT_TIMEOUT)
}

fn permanent_failure_and_invalid_payload_are_dead_lettered(fixture: &Fixture) -> Result<()> {
    let (jobs, channel) = declare_jobs(fixture)?;
    let worker = jobs.worker().start(|_: &Job<u32>| Err(JobError::permanent("no such user")))?;
    let mut dead_letters = channel.consume("jobs.failed")?;
    jobs.enqueue(&7)?;
    let rejected = receive_delivery(&mut dead_letters);
    assert_eq!(rejected.last_error().as_deref(), Some("no such user"));
    rejected.ack()?;
    publish_text(&channel, "jobs", "\"seven\"")?;
    let error = receive_delivery(&mut dead_letters).last_error().unwrap();
    assert!(error.starts_with("cannot parse the payload: invalid type: string \"seven\""), "{error}");
    worker.shutdown(WAIT_TIMEOUT)
}

fn retry_after_replaces_the_backoff(fixture: &Fixture) -> Result<()> {
    let hour = Duration::from_secs(3600);
    let (jobs, _channel) = declare_jobs_with(fixture, |spec| spec.retry(Backoff::new(hour, hour)))?;
    let delay = Duration::from_millis(100);
    let (sender, start_times) = unbounded();
    let worker = jobs.worker().start(move |job: &Job<u32>| {
        sender.send(Instant::now())?;
        if job.attempt() == 1 { Err(JobError::retry_after(delay, "rate limited")) } else { Ok(()) }
    })?;
    jobs.enqueue(&7)?;
    let first_started_at = receive_value(&start_times);
    assert!(receive_value(&start_times) - first_started_at >= delay);
    worker.shutdown(WAIT_TIMEOUT)
}

fn failed_job_without_a_target_is_held(fixture: &Fixture) -> Result<()> {
    let channel = fixture.create_jobs_queue(&["7"])?;
    let jobs = JobQueue::<u32>::open(&fixture.connect()?, "jobs")?;
    let worker = jobs.worker().start(|_: &Job<u32>| Err(JobError::permanent("no such user")))?;
    wait_until("the job is held", || channel.queue("jobs").is_ok_and(|queue| queue.held == 1));
    worker.shutdown(WAIT_TIMEOUT)
}

fn deadline_is_extended_while_running_and_draining(fixture: &Fixture) -> Result<()> {
    let timeout = Duration::from_secs(1);
    let (jobs, channel) = declare_jobs_with(fixture, |spec| spec.consumer_timeout(timeout))?;
    let blocking = BlockingWorker::start(&jobs, 2)?;
    jobs.enqueue(&7)?;
    assert_eq!(receive_value(&blocking.started_jobs), (7, 1));
    assert!(blocking.started_jobs.recv_timeout(timeout * 3 / 2).is_err());
    assert_error!(blocking.worker.shutdown(timeout * 3 / 2), Error::Timeout(_));
    blocking.finish_jobs(1);
    blocking.worker.wait()?;
    let queue = channel.queue("jobs")?;
    assert_eq!((queue.ready, queue.unacked, queue.delayed), (0, 0, 0));
    assert_eq!(fixture.connect()?.admin().status()?.totals.consumer_timeouts, 0);
    Ok(())
}

fn slow_job_releases_the_jobs_prefetched_behind_it(fixture: &Fixture) -> Result<()> {
    let (jobs, channel) = declare_jobs(fixture)?;
    jobs.enqueue_all(0..10_000)?;
    let (permit, permit_receiver) = unbounded::<()>();
    let started_count = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&started_count);
    let worker = jobs.worker().start(move |job: &Job<u32>| -> JobResult {
        if counter.fetch_add(1, SeqCst) == 5_000 {
            permit_receiver.recv_timeout(WAIT_TIMEOUT)?;
        }
        if job.delivery().redelivered() { Err(JobError::permanent("redelivered")) } else { Ok(()) }
    })?;
    wait_for_counts(&channel, "jobs", 4_999, 1);
    permit.send(()).unwrap();
    wait_for_counts(&channel, "jobs", 0, 0);
    worker.shutdown(WAIT_TIMEOUT)?;
    assert_eq!((started_count.load(SeqCst), channel.queue("jobs.failed")?.ready), (10_000, 0));
    Ok(())
}

fn shutdown_reports_running_jobs_and_can_be_repeated(fixture: &Fixture) -> Result<()> {
    let (jobs, channel) = declare_jobs(fixture)?;
    jobs.enqueue_with(&1, |message| message.id("report-1"))?;
    jobs.enqueue(&2)?;
    let blocking = BlockingWorker::start(&jobs, 1)?;
    receive_value(&blocking.started_jobs);
    let error = blocking.worker.shutdown(Duration::from_millis(10)).unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"timed out after 10ms waiting for 1 running job of queue "jobs": "report-1""#
    );
    blocking.finish_jobs(1);
    blocking.worker.shutdown(WAIT_TIMEOUT)?;
    let remaining = channel.get("jobs")?.expect("the second job has not run");
    assert_eq!((remaining.body(), remaining.redelivered()), (&b"2"[..], false));
    Ok(())
}

fn handler_sees_the_shutdown(fixture: &Fixture) -> Result<()> {
    let (jobs, channel) = declare_jobs(fixture)?;
    let (sender, shutdown_flags) = unbounded();
    let worker = jobs.worker().start(move |job: &Job<u32>| -> JobResult {
        sender.send(job.is_shutting_down())?;
        wait_until("the shutdown begins", || job.is_shutting_down());
        Ok(())
    })?;
    jobs.enqueue(&7)?;
    assert!(!receive_value(&shutdown_flags));
    drop(worker);
    let queue = channel.queue("jobs")?;
    assert_eq!((queue.ready, queue.unacked, queue.delayed), (0, 0, 0));
    Ok(())
}

fn deleted_queue_ends_the_worker(fixture: &Fixture) -> Result<()> {
    let (jobs, channel) = declare_jobs(fixture)?;
    let blocking = BlockingWorker::start(&jobs, 2)?;
    channel.delete_queue("jobs")?;
    assert_error!(blocking.worker.wait(), Error::Cancelled(_));
    Ok(())
}

fn invalid_values_are_refused(fixture: &Fixture) -> Result<()> {
    let connection = fixture.connect()?;
    assert_error!(JobQueue::<u32>::declare(&connection, ""), Error::Invalid(_));
    assert_error!(JobQueue::<u32>::open(&connection, "missing"), Error::NotFound { .. });
    let jobs = JobQueue::<u32>::declare(&connection, "jobs")?;
    let result = jobs.worker().concurrency(0).start(|_: &Job<u32>| JobResult::Ok(()));
    assert_error!(result, Error::Invalid(text) if text.starts_with("concurrency is 0"));
    let payload = std::collections::BTreeMap::from([((1, 2), 3)]);
    let result = JobQueue::open(&connection, "jobs")?.enqueue(&payload);
    assert_error!(result, Error::Invalid(text) if text.contains("key must be a string"));
    Ok(())
}

fn existing_queues_keep_their_settings(fixture: &Fixture) -> Result<()> {
    let connection = fixture.connect()?;
    let channel = connection.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs.failed").max_length(5))?;
    JobQueue::<u32>::declare(&connection, "jobs")?;
    JobQueue::<u32>::declare(&connection, "jobs")?;
    assert!(channel.queue("jobs.failed")?.settings.get("x-max-length").is_some());
    JobQueue::<u32>::declare_with(&connection, "mail", |spec| spec.dead_letter_queue("jobs.failed"))?;
    assert_error!(channel.queue("mail.failed"), Error::NotFound { .. });
    Ok(())
}

#[test]
fn job_that_was_running_at_a_disconnect_runs_again() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let proxy = Proxy::start(fixture.address());
    let (connection, events) = EventReceiver::connect(ConnectOptions::new(), &proxy.url())?;
    let backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(1));
    let jobs = JobQueue::<u32>::declare_with(&connection, "jobs", |spec| spec.retry(backoff))?;
    let blocking = BlockingWorker::start(&jobs, 1)?;
    jobs.enqueue(&7)?;
    assert_eq!(receive_value(&blocking.started_jobs), (7, 1));

    // The second disconnect makes the prefetched redelivery stale, so it must not run.
    let channel = fixture.open_channel()?;
    for delivery_count in [2, 3] {
        proxy.disconnect_all();
        events.wait_until_restored();
        wait_until("the redelivery", || {
            channel.queue("jobs").is_ok_and(|queue| queue.delivered.total >= delivery_count)
        });
    }
    blocking.finish_jobs(2);
    assert_eq!(receive_value(&blocking.started_jobs), (7, 3));
    blocking.worker.shutdown(WAIT_TIMEOUT)?;
    wait_for_counts(&channel, "jobs", 0, 0);
    assert!(blocking.started_jobs.is_empty());
    Ok(())
}
