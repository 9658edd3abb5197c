//! A typed worker across a failover.

use std::collections::HashSet;

use crossbeam_channel::bounded;
use hutchmq::{Connection, Job, JobQueue, Result};
use rustix::process::Signal;

use crate::fixture::Cluster;
use crate::support::WAIT_TIMEOUT;

#[test]
fn worker_runs_every_job_across_a_failover() -> Result<()> {
    const JOB_COUNT: usize = 500;
    let cluster = Cluster::start();
    let [leader, ..] = cluster.wait_for_roles();
    let jobs = JobQueue::<usize>::declare(&Connection::open(&cluster.url())?, "jobs")?;
    jobs.enqueue_all(0..JOB_COUNT)?;
    // Each handler blocks until its payload is received, so jobs are running when the leader is killed.
    let (sender, payloads) = bounded(0);
    let worker = jobs.worker().concurrency(4).start(move |job: &Job<usize>| sender.send(*job.payload()))?;

    let mut finished_jobs = HashSet::new();
    let mut receive_until = |count| {
        while finished_jobs.len() < count {
            finished_jobs.insert(payloads.recv_timeout(WAIT_TIMEOUT).expect("the worker runs a job"));
        }
    };
    receive_until(100);
    cluster.send_signal(leader, Signal::KILL);
    receive_until(JOB_COUNT);
    drop(payloads);
    worker.shutdown(WAIT_TIMEOUT)
}
