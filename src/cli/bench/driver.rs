//! Runs a plan against a target, with one thread per producer and consumer. The calling thread reports
//! progress.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use indicatif::ProgressBar;
use parking_lot::Mutex;

use super::check::{self, DeliveryChecker, MessageChecksum};
use super::stamp::Stamp;
use super::workload::{Plan, Route};
use super::{BenchConsumer, BenchPublisher, Target};
use crate::cli::failure::{Failure, Result};
use crate::cli::output::{self, format_number};

/// The results of a verified run.
pub struct Measurements {
    pub published: u64,
    /// The time until the last confirm.
    pub publish_duration: Duration,
    pub delivered: u64,
    /// The time until the last delivery, from the first publish or, with `--backlog`, from when the
    /// consumers start.
    pub delivery_duration: Duration,
    pub latency_nanos: Histogram<u64>,
}

/// If no delivery arrives for `delivery_timeout`, the remaining messages count as lost.
pub(super) fn run_benchmark(
    target: &dyn Target,
    plan: &Plan,
    delivery_timeout: Duration,
    interrupted: &AtomicBool,
) -> Result<Measurements> {
    let topology = plan.build_topology();
    let run = RunState {
        plan,
        interrupted,
        epoch: Instant::now(),
        published: AtomicU64::new(0),
        delivered: AtomicU64::new(0),
        is_finished: AtomicBool::new(false),
        failure: Mutex::new(None),
        progress: output::create_progress_bar(1000).with_message("declaring"),
    };
    let outcome = target.declare_topology(&topology).and_then(|()| {
        thread::scope(|scope| {
            let outcome = run.run_workers(scope, target, delivery_timeout);
            run.is_finished.store(true, Relaxed);
            outcome
        })
    });
    let deleted = target.delete_topology(&topology);
    run.failure.lock().take().map_or(outcome, Err).and_then(|outcome| deleted.map(|()| outcome))
}

/// The state that the threads share. They access it once per batch.
struct RunState<'a> {
    plan: &'a Plan,
    interrupted: &'a AtomicBool,
    epoch: Instant,
    published: AtomicU64,
    delivered: AtomicU64,
    is_finished: AtomicBool,
    failure: Mutex<Option<Failure>>,
    progress: ProgressBar,
}

/// A thread that returns its result and when it finished its work, or `None` after a failure.
type Worker<'scope, T> = ScopedJoinHandle<'scope, Option<(T, Instant)>>;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

impl<'a> RunState<'a> {
    fn run_workers<'scope>(
        &'a self,
        scope: &'scope Scope<'scope, 'a>,
        target: &dyn Target,
        delivery_timeout: Duration,
    ) -> Result<Measurements> {
        let flags = &self.plan.flags;
        let connect =
            |number| Ok((number, target.create_publisher(self.plan)?, self.plan.build_routes(number)));
        let publishers: Vec<_> = (0..flags.producers).map(connect).collect::<Result<_>>()?;
        let early_consumers = (!flags.backlog).then(|| self.start_consumers(scope, target)).transpose()?;

        let started_at = Instant::now();
        let start = |(number, publisher, routes): (_, _, Vec<_>)| {
            self.spawn_worker(scope, "producer", move || {
                self.publish_messages(number, publisher, &routes, started_at)
            })
        };
        let producers: Vec<_> = publishers.into_iter().map(start).collect::<Result<_>>()?;
        while !producers.iter().all(Worker::is_finished) {
            let by_time = started_at.elapsed().div_duration_f64(flags.duration);
            self.update_progress_and_sleep(
                flags.count.map_or(by_time, |total| self.published.load(Relaxed) as f64 / total as f64),
                started_at,
            );
        }
        let (checksums, published_at) = join_workers(producers)?;
        let published = checksums.into_iter().fold(MessageChecksum::default(), MessageChecksum::merge);

        if let Some(delay) = flags.consume_delay {
            self.wait_before_consuming(delay);
        }
        let consume_started_at = if flags.backlog { Instant::now() } else { started_at };
        let consumers = early_consumers.map_or_else(|| self.start_consumers(scope, target), Ok)?;
        self.wait_for_deliveries(
            published.count * self.plan.copy_count(),
            delivery_timeout,
            consume_started_at,
        );
        let (checkers, delivered_at) = join_workers(consumers)?;
        let delivered = checkers
            .iter()
            .map(|checker| checker.checksum)
            .fold(MessageChecksum::default(), MessageChecksum::merge);
        published.verify(self.plan.copy_count(), delivered)?;
        Ok(Measurements {
            published: published.count,
            publish_duration: published_at - started_at,
            delivered: delivered.count,
            delivery_duration: delivered_at - consume_started_at,
            latency_nanos: checkers
                .iter()
                .fold(check::create_histogram(), |total, checker| total + &checker.latency_nanos),
        })
    }

    /// Sleeps for `delay`, or until the run is interrupted.
    fn wait_before_consuming(&self, delay: Duration) {
        let message =
            format!("publishing is complete; consuming starts in {}", output::format_duration(delay));
        self.progress.suspend(|| output::print_diagnostic(message));
        let started_at = Instant::now();
        while started_at.elapsed() < delay && !self.interrupted.load(Relaxed) {
            thread::sleep(PROGRESS_INTERVAL);
        }
    }

    fn start_consumers<'scope>(
        &'a self,
        scope: &'scope Scope<'scope, 'a>,
        target: &dyn Target,
    ) -> Result<Vec<Worker<'scope, DeliveryChecker<'a>>>> {
        let consumers = self.plan.flags.consumers;
        let start = |number| {
            let queues = self.plan.assign_consumer_queues(number);
            let names: Vec<_> = queues.iter().map(|queue| self.plan.queue_name(*queue)).collect();
            let consumer = target.create_consumer(self.plan, &names)?;
            self.spawn_worker(scope, "consumer", move || {
                self.consume_messages(consumer, DeliveryChecker::new(self.plan, queues, self.epoch))
            })
        };
        (0..consumers).map(start).collect()
    }

    /// Spawns a thread for `work`. The first failure of any thread ends the run.
    fn spawn_worker<'scope, T: Send + 'scope>(
        &'a self,
        scope: &'scope Scope<'scope, 'a>,
        name: &str,
        work: impl FnOnce() -> Result<(T, Instant)> + Send + 'scope,
    ) -> Result<Worker<'scope, T>> {
        let fail = |failure| {
            self.failure.lock().get_or_insert(failure);
            self.is_finished.store(true, Relaxed);
        };
        Ok(thread::Builder::new().name(name.into()).spawn_scoped(scope, move || work().map_err(fail).ok())?)
    }

    fn publish_messages(
        &self,
        number: u32,
        mut publisher: Box<dyn BenchPublisher>,
        routes: &[Route],
        started_at: Instant,
    ) -> Result<(MessageChecksum, Instant)> {
        let flags = &self.plan.flags;
        let producers = u64::from(flags.producers);
        let quota = flags.count.map_or(u64::MAX, |total| (total + u64::from(number)) / producers);
        let window = if flags.window == 0 { u64::MAX } else { flags.window.into() };
        let max_batch_size = (64 * 1024 / (flags.size as u64 + 64)).max(1);
        let interval_seconds = flags.rate.map(|rate| producers as f64 / rate as f64);
        let mut checksum = MessageChecksum::default();
        let mut unconfirmed = 0;
        let mut routes = routes.iter().cycle();
        while checksum.count < quota && !self.is_finished.load(Relaxed) && !self.interrupted.load(Relaxed) {
            let now = Instant::now();
            if flags.count.is_none() && now - started_at >= flags.duration {
                break;
            }
            let mut batch = max_batch_size.min(quota - checksum.count).min(window - unconfirmed);
            if let Some(interval) = interval_seconds {
                // Producers are staggered, so that their messages are evenly spaced.
                let position = checksum.count as f64 + f64::from(number) / producers as f64;
                let lag_seconds = (now - started_at).as_secs_f64() - position * interval;
                if lag_seconds < 0.0 {
                    thread::sleep(Duration::from_secs_f64(-lag_seconds).min(PROGRESS_INTERVAL));
                    continue;
                }
                batch = batch.min((lag_seconds / interval) as u64 + 1);
            }
            let sent_nanos = (now - self.epoch).as_nanos() as u64;
            for route in routes.by_ref().take(batch as usize) {
                let stamp = Stamp::new(number, checksum.count + 1, sent_nanos);
                publisher.publish(&route.key, stamp)?;
                checksum.add(stamp, route.weight);
            }
            unconfirmed = publisher.flush(window)?;
            self.published.fetch_add(batch, Relaxed);
        }
        publisher.flush(1)?;
        let finished_at = Instant::now();
        // Without confirms, only a completed close shows that the broker has received every message.
        publisher.finish().map(|()| (checksum, if flags.window == 0 { Instant::now() } else { finished_at }))
    }

    fn consume_messages(
        &self,
        mut consumer: Box<dyn BenchConsumer>,
        mut checker: DeliveryChecker<'a>,
    ) -> Result<(DeliveryChecker<'a>, Instant)> {
        let mut last_delivery = self.epoch;
        while !self.is_finished.load(Relaxed) {
            let previous_count = checker.checksum.count;
            consumer.receive(&mut checker)?;
            if checker.checksum.count > previous_count {
                last_delivery = Instant::now();
                self.delivered.fetch_add(checker.checksum.count - previous_count, Relaxed);
            }
        }
        consumer.finish().map(|()| (checker, last_delivery))
    }

    /// Ends the run after `expected` deliveries, or after `delivery_timeout` without a delivery.
    fn wait_for_deliveries(&self, expected: u64, delivery_timeout: Duration, since: Instant) {
        let mut delivered_count = 0;
        let mut last_delivery_at = Instant::now();
        while delivered_count < expected
            && last_delivery_at.elapsed() < delivery_timeout
            && !self.is_finished.load(Relaxed)
        {
            self.update_progress_and_sleep(delivered_count as f64 / expected as f64, since);
            let delivered = self.delivered.load(Relaxed);
            if delivered > delivered_count {
                delivered_count = delivered;
                last_delivery_at = Instant::now();
            }
        }
        self.is_finished.store(true, Relaxed);
    }

    /// Updates the progress bar, and sleeps for [`PROGRESS_INTERVAL`].
    fn update_progress_and_sleep(&self, fraction_done: f64, since: Instant) {
        let published = self.published.load(Relaxed);
        let delivered = self.delivered.load(Relaxed);
        let rate = if delivered > 0 { delivered } else { published } as f64 / since.elapsed().as_secs_f64();
        let [published, delivered, rate] = [published, delivered, rate as u64].map(format_number);
        self.progress.set_position((fraction_done * 1000.0) as u64);
        self.progress.set_message(format!("{rate}/s  published {published}  delivered {delivered}"));
        thread::sleep(PROGRESS_INTERVAL);
    }
}

/// Returns the workers' results, and when the last one finished its work.
fn join_workers<T>(workers: Vec<Worker<'_, T>>) -> Result<(Vec<T>, Instant)> {
    let joined: Option<(Vec<_>, Vec<_>)> = workers.into_iter().map(|worker| worker.join().ok()?).collect();
    let finished = joined.and_then(|(results, times)| Some((results, times.into_iter().max()?)));
    finished.ok_or_else(|| Failure::new("a benchmark thread failed"))
}
