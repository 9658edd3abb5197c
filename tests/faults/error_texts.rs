//! Error texts use disk space instead of memory, and only while their messages exist.

use std::fs;
use std::time::Duration;

use hutchmq::{Backoff, Channel, ConsumeSpec, Delivery, QueueSpec, QueueUpdate, Result};

use crate::fixture::{
    KIB, MIB, build_body, connect, open_channel_with_queue, parse_number, publish_numbers, read_peak_memory,
    read_scale_variable, sum_file_sizes,
};
use crate::support::{Server, wait_until};

fn format_error(number: u64) -> String {
    format!("{number:-<4096}")
}

/// Takes `count` messages from `jobs`, and requeues each with a text of 4 KiB.
fn fail_messages(channel: &Channel, count: u64) -> Result<()> {
    let deliveries = channel.consume(ConsumeSpec::new("jobs").prefetch(count as u32))?.take(count as usize);
    for delivery in deliveries.collect::<Result<Vec<Delivery>>>()? {
        let error = format_error(parse_number(delivery.body()));
        delivery.requeue_with_error(&error)?;
    }
    channel.queue("jobs").map(drop)
}

fn sum_segment_sizes(server: &Server) -> u64 {
    sum_file_sizes(&server.data_dir().join("queues"))
}

#[test]
fn error_texts_far_above_the_memory_limit_stay_out_of_memory_and_the_manifest() -> Result<()> {
    let count = read_scale_variable("FAILED_JOBS", 30_000);
    // A quarter of the limit must hold the index entries of the retries.
    let memory_limit = (count * KIB).max(48 * MIB);
    let mut server = Server::start_with(&[&format!("--memory-limit={memory_limit}")]);
    let channel = connect(&server)?.open_channel()?;
    let hour = Duration::from_secs(3600);
    channel.declare_queue(QueueSpec::new("jobs").retry(Backoff::new(hour, hour)))?;
    publish_numbers(&channel, "jobs", 0..count, 8)?;
    for delivery in channel.consume(ConsumeSpec::new("jobs").prefetch(1000))?.take(count as usize) {
        let delivery = delivery?;
        let error = format_error(parse_number(delivery.body()));
        delivery.requeue_with_error(&error)?;
    }
    channel.close()?;
    let failing_peak_bytes = read_peak_memory(&server);
    server.restart();

    let channel = open_channel_with_queue(&server, "failed")?;
    assert_eq!(channel.queue("jobs")?.delayed, count);
    let manifest_bytes = fs::metadata(server.data_dir().join("journal/manifest")).unwrap().len();
    assert!(manifest_bytes < 32 * count, "the manifest has {manifest_bytes} bytes");
    channel
        .update_queue("jobs", QueueUpdate::new().dead_letter_queue("failed").message_ttl(Duration::ZERO))?;
    for delivery in channel.consume("failed")?.take(count as usize) {
        let delivery = delivery?;
        assert_eq!(delivery.last_error(), Some(format_error(parse_number(delivery.body()))));
        delivery.ack()?;
    }
    let peaks = [failing_peak_bytes, read_peak_memory(&server)];
    println!("peak memory {peaks:?}, limit {memory_limit}, manifest {manifest_bytes}");
    assert!(peaks.iter().all(|bytes| *bytes < memory_limit), "the peak memory is {peaks:?} bytes");
    Ok(())
}

#[test]
fn texts_survive_compaction_and_free_their_space_with_their_messages() -> Result<()> {
    let mut server = Server::start_with(&["--journal-size=256KiB", "--segment-size=256KiB"]);
    let channel = open_channel_with_queue(&server, "jobs")?;
    publish_numbers(&channel, "jobs", 0..1000, 8)?;
    // The second round replaces every text.
    fail_messages(&channel, 1000)?;
    fail_messages(&channel, 1000)?;
    assert!(server.stop().success());
    assert!(sum_segment_sizes(&server) > 4000 * KIB);
    server.restart();

    let channel = connect(&server)?.open_channel()?;
    let deliveries = channel.consume(ConsumeSpec::new("jobs").prefetch(1000))?.take(1000);
    for delivery in deliveries.collect::<Result<Vec<_>>>()? {
        if parse_number(delivery.body()).is_multiple_of(50) { delivery.release()? } else { delivery.ack()? }
    }
    channel.close()?;
    wait_until("the compaction", || sum_segment_sizes(&server) < 500 * KIB);
    server.restart();

    let channel = connect(&server)?.open_channel()?;
    let deliveries = channel.consume("jobs")?.take(20).collect::<Result<Vec<_>>>()?;
    for (number, delivery) in (0..).step_by(50).zip(deliveries) {
        assert_eq!(
            (delivery.body(), delivery.last_error()),
            (&*build_body(number, 8), Some(format_error(number)))
        );
        delivery.release()?;
    }
    assert_eq!(channel.purge_queue("jobs")?, 20);
    wait_until("the removal of all segments", || sum_segment_sizes(&server) == 0);
    Ok(())
}

#[test]
fn disk_alarm_truncates_a_text_and_delays_no_failure() -> Result<()> {
    let mut server = Server::start();
    publish_numbers(&open_channel_with_queue(&server, "jobs")?, "jobs", 0..1, 8)?;
    server.restart_with(&["--disk-free-limit=1000000GiB"]);
    let connection = connect(&server)?;
    wait_until("the disk alarm", || connection.admin().status().unwrap().disk_alarm);
    let channel = connection.open_channel()?;
    fail_messages(&channel, 1)?;
    assert_eq!(channel.get("jobs")?.unwrap().last_error().as_deref(), Some(&format_error(0)[..100]));
    Ok(())
}
