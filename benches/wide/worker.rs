//! The typed worker with an empty handler, on an embedded broker.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;

use hutchmq::{Broker, Job, JobQueue, JobResult};

use crate::fixture::{QUEUE, Rate, Result, assert_empty, measure_rate};
use crate::support::WAIT_TIMEOUT;

pub fn measure_worker(count: u64) -> Result<Vec<Rate>> {
    let directory = tempfile::tempdir()?;
    let broker = Broker::builder(directory.path()).start()?;
    let connection = broker.connect()?;
    let queue = JobQueue::<u64>::declare(&connection, QUEUE)?;
    let enqueue_jobs = || Ok(queue.enqueue_all(0..count)?);

    let mut rates = Vec::new();
    for (label, concurrency) in [("queued jobs, 1 thread", 1), ("queued jobs, 16 threads", 16)] {
        enqueue_jobs()?;
        rates.push(measure_rate(label, count, || run_jobs(&queue, concurrency, count, || Ok(())))?);
    }
    let label = "jobs enqueued and run, 16 threads";
    rates.push(measure_rate(label, count, || run_jobs(&queue, 16, count, enqueue_jobs))?);
    assert_empty(&connection.open_channel()?, QUEUE)?;
    broker.shutdown()?;
    Ok(rates)
}

/// Calls `on_started` while a worker runs the jobs `0..count`. Returns once their acks are on disk.
fn run_jobs(
    queue: &JobQueue<u64>,
    concurrency: usize,
    count: u64,
    on_started: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let has_run: Vec<_> = (0..count).map(|_| AtomicBool::new(false)).collect();
    let finished_count = AtomicU64::new(0);
    let (sender, outcomes) = mpsc::channel();
    let worker = queue.worker().concurrency(concurrency).start(move |job: &Job<u64>| -> JobResult {
        if has_run[*job.payload() as usize].swap(true, Relaxed) {
            sender.send(Err("a job ran twice"))?;
        } else if finished_count.fetch_add(1, Relaxed) + 1 == count {
            sender.send(Ok(()))?;
        }
        Ok(())
    })?;
    on_started()?;
    outcomes.recv_timeout(WAIT_TIMEOUT)??;
    Ok(worker.shutdown(WAIT_TIMEOUT)?)
}
