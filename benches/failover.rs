//! Measures the longest gap between confirms when a three-node cluster loses its leader. Prints Markdown.
//!
//! ```text
//! cargo bench --bench failover
//! ```

#[allow(dead_code, reason = "shared with the tests")]
#[path = "../tests/cli/command_runner.rs"]
mod command_runner;
#[path = "../tests/cluster/fixture.rs"]
mod fixture;
#[allow(dead_code, reason = "shared with the tests")]
#[path = "../tests/http/client.rs"]
mod http_client;
#[path = "../tests/support/mod.rs"]
mod support;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use hutchmq::{Connection, Error, Message, QueueSpec, Result};
use rustix::process::Signal;

use self::fixture::Cluster;

const BACKLOG_COUNTS: [u64; 2] = [0, 3_000_000];
const BACKLOG_BODY_BYTES: usize = 64;
const ROUND_COUNT: usize = 5;
/// How long the probe runs before the fault, and after it.
const WARM_UP_DURATION: Duration = Duration::from_millis(300);
const OBSERVATION_DURATION: Duration = Duration::from_secs(3);
const FAULTS: [(&str, Signal); 3] =
    [("killed", Signal::KILL), ("stopped", Signal::TERM), ("frozen", Signal::STOP)];

fn main() -> Result<()> {
    println!("| The leader is | Queued | Median gap | Longest gap |\n|---|--:|--:|--:|");
    for backlog_count in BACKLOG_COUNTS {
        let mut cluster = Cluster::start();
        fill_backlog(&cluster, backlog_count)?;
        for (name, signal) in FAULTS {
            let mut gaps =
                (0..ROUND_COUNT).map(|_| measure_gap(&mut cluster, signal)).collect::<Result<Vec<_>>>()?;
            gaps.sort();
            println!(
                "| {name} | {backlog_count} | {} ms | {} ms |",
                gaps[ROUND_COUNT / 2].as_millis(),
                gaps[ROUND_COUNT - 1].as_millis()
            );
        }
        assert_eq!(Connection::open(&cluster.url())?.open_channel()?.queue("backlog")?.ready, backlog_count);
    }
    Ok(())
}

fn fill_backlog(cluster: &Cluster, message_count: u64) -> Result<()> {
    let connection = Connection::open(&cluster.url())?;
    let channel = connection.open_channel()?;
    for queue in ["backlog", "probe"] {
        channel.declare_queue(QueueSpec::new(queue))?;
    }
    for _ in 0..message_count {
        channel.start_publish("", "backlog", Message::new(vec![0; BACKLOG_BODY_BYTES]))?;
    }
    channel.wait_for_confirms()
}

/// Sends `signal` to the leader while a client that knows every node publishes one message at a time. Then
/// brings the node back.
fn measure_gap(cluster: &mut Cluster, signal: Signal) -> Result<Duration> {
    let [leader, ..] = cluster.wait_for_roles();
    let connection = Connection::open(&cluster.url())?;
    let channel = connection.open_channel()?;
    let is_stopping = AtomicBool::new(false);
    let gap = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(WARM_UP_DURATION);
            cluster.send_signal(leader, signal);
            thread::sleep(OBSERVATION_DURATION);
            is_stopping.store(true, SeqCst);
        });
        let mut longest_gap = Duration::ZERO;
        let mut confirmed_at = Instant::now();
        loop {
            match channel.publish("", "probe", Message::new("probe")) {
                Ok(()) => longest_gap = longest_gap.max(confirmed_at.elapsed()),
                Err(Error::OutcomeUnknown(_)) => continue,
                Err(error) => return Err(error),
            }
            confirmed_at = Instant::now();
            if is_stopping.load(SeqCst) {
                return Ok(longest_gap);
            }
        }
    });
    if signal == Signal::STOP {
        cluster.send_signal(leader, Signal::CONT);
    } else {
        cluster.nodes[leader].restart();
    }
    gap
}
