//! The targets for memory use, startup time and latency.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use hutchmq::{Connection, QueueSpec};

use crate::fixture::{
    Fixture, QUEUE, Result, build_kibibyte_message, build_sized_message, build_small_message,
    create_order_check, drain_queue, format_queue_name, get_message_number, publish_messages,
    receive_delivery, run_concurrently, start_consumer,
};
use crate::support::Server;

pub struct Measurement {
    pub metric: &'static str,
    pub measured: f64,
    pub unit: &'static str,
    pub limit: Option<f64>,
}

pub fn build_time_measurement(metric: &'static str, time: Duration, limit: Option<f64>) -> Measurement {
    Measurement { metric, measured: time.as_secs_f64() * 1e3, unit: "ms", limit }
}

pub fn get_quantile(times: &mut [Duration], fraction: f64) -> Duration {
    *times.select_nth_unstable(((times.len() - 1) as f64 * fraction) as usize).1
}

/// Runs `task` in a loop on another thread until `work` returns.
pub fn run_with_background_loop<T>(
    mut task: impl FnMut() -> Result<()> + Send,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    /// Stops the loop on drop, so also if `work` panics.
    struct StopGuard<'a>(&'a AtomicBool);
    impl Drop for StopGuard<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    let repeat = || {
        while !done.load(Relaxed) {
            task()?;
        }
        Ok(())
    };
    run_concurrently(repeat, || {
        let _stop_guard = StopGuard(&done);
        work()
    })
}

/// Measures the server's peak anonymous memory during `work`, which excludes the page cache.
fn measure_peak_memory(
    server: &Server,
    limit: f64,
    work: impl FnOnce() -> Result<()>,
) -> Result<Measurement> {
    let path = format!("/proc/{}/status", server.pid());
    let mut peak_kib = 0u32;
    let sample = || {
        let status = fs::read_to_string(&path)?;
        let mut words = status.split_whitespace().skip_while(|word| *word != "RssAnon:");
        peak_kib = peak_kib.max(words.nth(1).ok_or("the server has exited")?.parse()?);
        thread::sleep(Duration::from_millis(10));
        Ok(())
    };
    run_with_background_loop(sample, work)?;
    Ok(Measurement {
        metric: "peak memory",
        measured: f64::from(peak_kib) * 1024e-6,
        unit: "MB",
        limit: Some(limit),
    })
}

/// Readiness is polled every 5 ms, which adds up to 5 ms here and in [`measure_start_after_kill`].
pub fn measure_empty_start() -> Result<Vec<Measurement>> {
    let start = |_| {
        let started_at = Instant::now();
        let server = Server::start();
        Ok(Connection::open(&server.url()).map(|_open| started_at.elapsed())?)
    };
    let mut times = (0..9).map(start).collect::<Result<Vec<_>>>()?;
    Ok(vec![build_time_measurement("until a login, median", get_quantile(&mut times, 0.5), Some(20.0))])
}

pub fn measure_start_after_kill() -> Result<Vec<Measurement>> {
    const QUEUES: u64 = 1_000;
    const MESSAGES_PER_QUEUE: u64 = 10_000;
    const BATCH_SIZE: u64 = 1_000;
    let mut fixture = Fixture::start()?;
    fixture.import_queues(QUEUES, |_| None)?;
    for first in (0..MESSAGES_PER_QUEUE).step_by(BATCH_SIZE as usize) {
        for queue in (0..QUEUES).map(format_queue_name) {
            for number in first..first + BATCH_SIZE {
                fixture.channel.start_publish("", &queue, build_small_message(number)).map(drop)?;
            }
        }
    }
    fixture.channel.wait_for_confirms()?;
    fixture.server.kill();
    let started_at = Instant::now();
    fixture.server.restart();
    let connection = fixture.connect()?;
    let elapsed = started_at.elapsed();
    assert_eq!(connection.admin().status()?.ready, QUEUES * MESSAGES_PER_QUEUE);
    drain_queue(
        &connection.open_channel()?,
        &format_queue_name(7),
        MESSAGES_PER_QUEUE,
        create_order_check(),
    )?;
    Ok(vec![build_time_measurement(
        "until a login, with 10 million messages in 1,000 queues",
        elapsed,
        Some(1000.0),
    )])
}

pub fn measure_backlog(count: u64, megabytes: f64) -> Result<Vec<Measurement>> {
    let fixture = Fixture::start()?;
    let memory = measure_peak_memory(&fixture.server, megabytes, || {
        publish_messages(&fixture.channel, QUEUE, 0..count, |number| build_sized_message(number, 64))
    })?;
    drain_queue(&fixture.channel, QUEUE, count, create_order_check())?;
    Ok(vec![memory])
}

/// Publishes batches of 100 messages of 1 KiB to the queues round-robin, across many checkpoints.
pub fn measure_many_queues() -> Result<Vec<Measurement>> {
    const QUEUES: u64 = 10_000;
    const MESSAGES: u64 = 20 * QUEUES;
    let fixture = Fixture::start()?;
    let mut times = Vec::new();
    fixture.import_queues(QUEUES, |_| None)?;
    let memory = measure_peak_memory(&fixture.server, 128.0, || {
        for first in (0..MESSAGES).step_by(100) {
            let started_at = Instant::now();
            for number in first..first + 100 {
                fixture.channel.start_publish(
                    "",
                    format_queue_name(number % QUEUES),
                    build_kibibyte_message(number / QUEUES),
                )?;
            }
            fixture.channel.wait_for_confirms()?;
            times.push(started_at.elapsed());
        }
        Ok(())
    })?;
    assert_eq!(fixture.connect()?.admin().status()?.ready, MESSAGES);
    drain_queue(&fixture.channel, &format_queue_name(7), MESSAGES / QUEUES, create_order_check())?;
    Ok(vec![
        build_time_measurement("confirm of 100 messages, median", get_quantile(&mut times, 0.5), None),
        build_time_measurement("the same, p99", get_quantile(&mut times, 0.99), Some(25.0)),
        build_time_measurement("the same, longest", get_quantile(&mut times, 1.0), Some(250.0)),
        memory,
    ])
}

/// All messages are delayed at the same time, and become due in pseudo-random order over `spread` ms.
pub fn measure_million_delayed(spread: u64) -> Result<Vec<Measurement>> {
    const MESSAGES: u64 = 1_000_000;
    let fixture = Fixture::start()?;
    let mut lateness = Vec::new();
    let started_at = Instant::now();
    let due = |number| started_at + Duration::from_millis(8_000 + number * 7_919 % spread);
    let memory = measure_peak_memory(&fixture.server, 64.0, || {
        // A delay starts when the broker receives the message, so small batches limit the time in transit.
        for first in (0..MESSAGES).step_by(1_000) {
            let build_message = |number| {
                build_small_message(number).delay(due(number).saturating_duration_since(Instant::now()))
            };
            publish_messages(&fixture.channel, QUEUE, first..first + 1_000, build_message)?;
        }
        assert_eq!(
            fixture.channel.queue(QUEUE)?.delayed,
            MESSAGES,
            "some messages were due before all were sent"
        );
        drain_queue(&fixture.channel, QUEUE, MESSAGES, |delivery| {
            let now = Instant::now();
            let due = due(get_message_number(delivery));
            assert!(now + Duration::from_millis(2) >= due, "a message was delivered before its due time");
            lateness.push(now.saturating_duration_since(due));
        })
    })?;
    Ok(vec![
        build_time_measurement("lateness, p99", get_quantile(&mut lateness, 0.99), None),
        build_time_measurement("lateness, longest", get_quantile(&mut lateness, 1.0), Some(50.0)),
        memory,
    ])
}

/// Measures publish-to-delivery latency on an idle queue, with and without load on another queue.
pub fn measure_latency_under_load() -> Result<Vec<Measurement>> {
    let fixture = Fixture::start()?;
    let load_channel = fixture.connect()?.open_channel()?;
    let mut consumer = start_consumer(&fixture.channel, QUEUE, 100)?;
    load_channel.declare_queue(QueueSpec::new("flooded"))?;
    let mut round_trip = |number| {
        thread::sleep(Duration::from_micros(500));
        let started_at = Instant::now();
        fixture.channel.publish("", QUEUE, build_small_message(number).transient())?;
        receive_delivery(&mut consumer)
            .inspect(|delivery| assert_eq!(get_message_number(delivery), number))?
            .ack()?;
        Ok(started_at.elapsed())
    };
    let mut measure = || (0..1_000).map(&mut round_trip).collect::<Result<Vec<_>>>();
    let mut idle_latencies = measure()?;
    let mut loaded_latencies = run_with_background_loop(
        || publish_messages(&load_channel, "flooded", 0..20_000, build_kibibyte_message),
        measure,
    )?;
    Ok(vec![
        build_time_measurement("latency alone, p99", get_quantile(&mut idle_latencies, 0.99), None),
        build_time_measurement(
            "beside a flood of persistent messages, median",
            get_quantile(&mut loaded_latencies, 0.5),
            None,
        ),
        build_time_measurement("the same, p99", get_quantile(&mut loaded_latencies, 0.99), Some(10.0)),
    ])
}
