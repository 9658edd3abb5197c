//! Benchmarks of segment files: compaction, and reading with a cold page cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Instant;

use hutchmq::QueueSpec;
use rustix::fs::{Advice, fadvise};

use crate::fixture::{
    Fixture, QUEUE, Rate, Result, assert_empty, build_kibibyte_message, create_order_check, drain_queue,
    get_message_number, measure_rate, publish_messages, receive_delivery, start_consumer,
};
use crate::support::WAIT_TIMEOUT;

/// One queue keeps every tenth message, and another carries traffic until compaction halves the files.
pub fn measure_compaction(count: u64) -> Result<Vec<Rate>> {
    const BATCH_SIZE: u64 = 10_000;
    let fixture = Fixture::start_with(QueueSpec::new(QUEUE), &["--journal-size=4MiB"])?;
    fixture.channel.declare_queue(QueueSpec::new("sparse"))?;
    publish_messages(&fixture.channel, "sparse", 0..count, build_kibibyte_message)?;
    let mut consumer = start_consumer(&fixture.channel, "sparse", count)?;
    let mut unacked = Vec::new();
    let started_at = Instant::now();
    let mut message_count = count;
    for _ in 0..count {
        let delivery = receive_delivery(&mut consumer)?;
        if get_message_number(&delivery).is_multiple_of(10) {
            unacked.push(delivery)
        } else {
            delivery.ack()?
        }
    }
    let size = |path: &PathBuf| path.metadata().map_or(0, |metadata| metadata.len());
    while list_files(&fixture.server.data_dir().join("queues")).iter().map(size).sum::<u64>()
        > count * 1024 / 2
    {
        assert!(started_at.elapsed() < WAIT_TIMEOUT, "the files were not compacted");
        fixture.publish_and_consume(BATCH_SIZE, build_kibibyte_message, create_order_check())?;
        message_count += BATCH_SIZE;
    }
    let per_second = message_count as f64 / started_at.elapsed().as_secs_f64();
    consumer.cancel()?;
    for delivery in unacked {
        delivery.release()?;
    }
    let mut consumer = start_consumer(&fixture.channel, "sparse", count)?;
    for number in (0..count).step_by(10) {
        receive_delivery(&mut consumer)
            .inspect(|delivery| assert_eq!(delivery.body(), build_kibibyte_message(number).body))?
            .ack()?;
    }
    assert_empty(&fixture.channel, "sparse")?;
    Ok(vec![Rate { label: "messages during compaction", per_second }])
}

pub fn measure_cold_backlog(count: u64) -> Result<Vec<Rate>> {
    let mut fixture = Fixture::start()?;
    publish_messages(&fixture.channel, QUEUE, 0..count, build_kibibyte_message)?;
    assert!(fixture.server.stop().success());
    for path in list_files(&fixture.server.data_dir()) {
        fadvise(File::open(path)?, 0, None, Advice::DontNeed)?;
    }
    fixture.server.restart();
    let channel = fixture.connect()?.open_channel()?;
    Ok(vec![measure_rate("messages", count, || drain_queue(&channel, QUEUE, count, create_order_check()))?])
}

/// Lists the files under `dir` recursively. A running broker may delete any of them concurrently.
fn list_files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { list_files(&path) } else { vec![path] }).collect()
}
