//! `hutchmq consume`: prints messages, and acks each only when it has reached its [`Destination`].
//!
//! A reader such as `head` reads all available input and discards what it does not use, so it receives one
//! message at a time. A pipe is written in batches only with `--count`.
//!
//! With a command, [`runner`] processes the messages instead.

mod destination;
mod runner;
mod stream_flags;
#[cfg(target_os = "linux")]
mod unix_socket;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::iterator::Signals;

use self::destination::Destination;
use self::runner::RunnerSettings;
use self::stream_flags::StreamFlags;
use super::failure::{Failure, Result};
use super::options::Options;
use super::{output, record, signals, values};
use crate::{Canceller, ConsumeSpec, Consumer, Delivery, Error, Worker};

#[derive(clap::Args)]
pub struct Consume {
    /// The queue or stream to consume from
    queue: String,
    /// Exit after this many messages, without consuming any others
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<u64>,
    /// Exit after this long without a delivery
    #[arg(long, value_name = "TIME", value_parser = values::parse_nonzero_duration)]
    idle: Option<Duration>,
    /// Terminate each message with a NUL byte instead of a newline
    #[arg(short = '0', long)]
    null: bool,
    /// Print no terminator after each message
    #[arg(long, conflicts_with = "null")]
    raw: bool,
    /// The maximum number of unacked messages; 1 distributes work evenly among consumers
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..))]
    prefetch: u32,
    /// The consumer priority; lower priorities receive messages only while higher ones are at their
    /// prefetch
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Consume exclusively, as the queue's only consumer
    #[arg(long)]
    exclusive: bool,
    /// Reconnect after a lost connection; a message may be printed twice. A URL with several hosts implies it
    #[arg(long)]
    reconnect: bool,
    /// How many commands run at once [default: 1]
    #[arg(long, value_name = "N", requires = "command", value_parser = clap::value_parser!(u16).range(1..=Worker::MAX_CONCURRENCY as i64))]
    concurrency: Option<u16>,
    /// Run this program for each message instead of printing it, with the body on standard input and the
    /// properties in HUTCHMQ_MESSAGE_* variables. Exit status 0 acks, 65 rejects, and any other retries
    #[arg(last = true, conflicts_with_all = ["null", "raw", "prefetch"])]
    command: Vec<OsString>,
    #[command(flatten)]
    stream: StreamFlags,
}

/// How long the reader has, after a signal or an error, to read the messages already written.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

impl Consume {
    pub fn run(self, options: &Options) -> Result<()> {
        if self.command.is_empty() {
            // Otherwise `-- $UNSET_VARIABLE` would ack every message without processing it.
            if std::env::args_os().next_back().is_some_and(|argument| argument == "--") {
                return Err(Failure::usage("expected a command after --"));
            }
            return self.print_messages(options);
        }
        let settings = RunnerSettings {
            consumer: self.build_consume_spec(),
            command: self.command,
            concurrency: self.concurrency.unwrap_or(1).into(),
            max_job_count: self.count,
            idle_timeout: self.idle,
        };
        runner::run_commands(settings, options)
    }

    fn build_consume_spec(&self) -> ConsumeSpec {
        let spec = ConsumeSpec { exclusive: self.exclusive, ..ConsumeSpec::new(&self.queue) };
        let spec = self.stream.add_arguments(spec);
        match self.priority {
            Some(priority) => spec.priority(priority),
            None => spec,
        }
    }

    fn print_messages(self, options: &Options) -> Result<()> {
        let mut printer = Printer::new(options, &self)?;
        let connection = if self.reconnect || options.has_several_hosts() {
            options.connect_options().open(&options.url())?
        } else {
            options.connect()?
        };
        let prefetch = self.count.unwrap_or(u64::MAX).clamp(1, self.prefetch.into()) as u32;
        let spec = self.build_consume_spec().prefetch(prefetch);
        let signals = signals::register_stop_signals()?;
        let mut consumer = connection.open_channel()?.consume(spec)?;
        let stopped = spawn_stop_watchers(signals, consumer.canceller(), &printer.destination)?;
        let result = self.print_deliveries(&mut consumer, &mut printer, &stopped);
        // Cancel before the final acks, which would otherwise free prefetch for more deliveries.
        let cancelled = {
            let _guard = stopped.lock();
            consumer.cancel()
        };
        let result = result.and_then(|()| printer.wait_for_reader(&stopped));
        let _guard = stopped.lock();
        let finished = printer.finish();
        let closed = connection.close();
        result.and(cancelled.and(closed).map_err(Failure::from)).and(finished)
    }

    fn print_deliveries(
        &self,
        consumer: &mut Consumer,
        printer: &mut Printer,
        stopped: &Mutex<bool>,
    ) -> Result<()> {
        let destination = &printer.destination;
        let is_batched = !destination.has_reader() || destination.is_pipe() && self.count.is_some();
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            if !is_batched {
                printer.wait_for_reader(stopped)?;
            }
            let next = match consumer.try_next() {
                Ok(None) => self.wait_for_delivery(consumer, printer)?,
                next => next,
            };
            match next {
                Ok(Some(delivery)) => printer.print(delivery)?,
                Err(error) if !*stopped.lock() => return Err(error.into()),
                _ => break,
            }
        }
        Ok(())
    }

    /// Returns the next delivery, or `None` after the idle timeout. The outer error is the printer's, and
    /// the inner one the consumer's.
    fn wait_for_delivery(
        &self,
        consumer: &mut Consumer,
        printer: &mut Printer,
    ) -> Result<crate::Result<Option<Delivery>>> {
        printer.flush()?;
        // The idle timeout starts after the last ack: with a full prefetch, no delivery can arrive.
        for interval in create_backoff() {
            printer.ack_received()?;
            if printer.unacked.is_empty() {
                break;
            }
            match consumer.next_timeout(interval) {
                Ok(None) => {}
                next => return Ok(next),
            }
        }
        Ok(match self.idle {
            Some(idle) => consumer.next_timeout(idle),
            None => consumer.next().transpose(),
        })
    }
}

const MIN_POLL_INTERVAL: Duration = Duration::from_micros(50);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Returns exponentially increasing poll intervals. A pipe has no event that reports a read.
fn create_backoff() -> impl Iterator<Item = Duration> {
    std::iter::successors(Some(MIN_POLL_INTERVAL), |interval| Some(MAX_POLL_INTERVAL.min(*interval * 2)))
}

/// On a signal, or when the reader closes the output, cancels the consumer and sets the returned flag.
fn spawn_stop_watchers(
    mut signals: Signals,
    canceller: Canceller,
    destination: &Destination,
) -> Result<Arc<Mutex<bool>>> {
    let stopped = Arc::new(Mutex::new(false));
    let flag = Arc::clone(&stopped);
    let waker = signals.handle();
    // Both threads run until the process exits.
    if destination.has_reader() {
        thread::Builder::new().name("output".into()).spawn(move || {
            while !wait_for_reader_close(None) {}
            waker.close();
        })?;
    }
    thread::Builder::new().name("signals".into()).spawn(move || {
        let signal = signals.forever().next();
        // The lock is held until the cancel is acknowledged: an earlier close would count as a consumer
        // failure.
        if let Some(mut flag) = flag.try_lock_for(DRAIN_TIMEOUT) {
            *flag = true;
            // An error here is a connection error, which the main thread reports.
            let _ = canceller.cancel();
        }
        if let Some(signal) = signal {
            // Terminates the process if the main thread is blocked in a write that is never read.
            thread::sleep(DRAIN_TIMEOUT * 3);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(stopped)
}

/// Returns whether the reader closes the output within `timeout`. `None` waits indefinitely.
fn wait_for_reader_close(timeout: Option<Duration>) -> bool {
    let timeout = timeout.and_then(|time| Timespec::try_from(time).ok());
    poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], timeout.as_ref()).is_ok_and(|ready| ready > 0)
}

enum Format {
    Exact,
    Escaped,
    Json,
}

struct Printer {
    destination: Destination,
    format: Format,
    terminator: &'static [u8],
    buffer: Vec<u8>,
    /// Each delivery, with the output offset at which it ends.
    unacked: VecDeque<(u64, Delivery)>,
}

impl Printer {
    const BUFFER_BYTES: usize = 32 * 1024;
    /// Bounds the memory of the deliveries that wait for an fsync of the output file.
    const MAX_UNSYNCED_BYTES: u64 = 8 * 1024 * 1024;

    fn new(options: &Options, flags: &Consume) -> Result<Self> {
        let destination = Destination::open_stdout()?;
        let format = if options.json {
            Format::Json
        } else if destination.is_terminal() {
            Format::Escaped
        } else {
            Format::Exact
        };
        let terminator: &[u8] = if flags.raw {
            b""
        } else if flags.null {
            b"\0"
        } else {
            b"\n"
        };
        Ok(Self { destination, format, terminator, buffer: Vec::new(), unacked: VecDeque::new() })
    }

    fn print(&mut self, delivery: Delivery) -> Result<()> {
        match self.format {
            Format::Exact => self.buffer.extend_from_slice(delivery.body()),
            Format::Escaped => self.buffer.extend(output::escape(delivery.body()).bytes()),
            Format::Json => {
                self.buffer.extend(output::format_json_line(&record::encode_delivery(&delivery)).bytes())
            }
        }
        self.buffer.extend_from_slice(self.terminator);
        self.unacked.push_back((self.destination.written_bytes() + self.buffer.len() as u64, delivery));
        if self.buffer.len() >= Self::BUFFER_BYTES {
            self.flush()?;
            if self.destination.has_reader() || self.destination.pending_bytes() >= Self::MAX_UNSYNCED_BYTES {
                self.ack_received()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let written = self.destination.write_all(&self.buffer);
        self.buffer.clear();
        written
    }

    /// Blocks until every printed message is received and acked, or the consumer is stopped.
    fn wait_for_reader(&mut self, stopped: &Mutex<bool>) -> Result<()> {
        self.flush()?;
        let started = Instant::now();
        let mut intervals = create_backoff();
        loop {
            self.ack_received()?;
            if self.unacked.is_empty() || *stopped.lock() {
                return Ok(());
            }
            if started.elapsed() < MIN_POLL_INTERVAL {
                thread::yield_now();
            } else {
                thread::sleep(intervals.next().unwrap_or(MAX_POLL_INTERVAL));
            }
        }
    }

    fn ack_received(&mut self) -> Result<()> {
        let received_bytes = self.destination.count_received_bytes()?;
        let count = self.unacked.partition_point(|(end, _)| *end <= received_bytes);
        match Delivery::ack_all(self.unacked.drain(..count).map(|(_, delivery)| delivery).collect()) {
            // The broker has requeued these deliveries, and the reconnection was already reported.
            Err(Error::StaleDelivery) => Ok(()),
            other => Ok(other?),
        }
    }

    /// Acks the messages that are received within [`DRAIN_TIMEOUT`], and releases the others.
    fn finish(mut self) -> Result<()> {
        let mut result = self.flush();
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        for interval in create_backoff() {
            let is_final = self.unacked.is_empty()
                || !self.destination.has_reader()
                || wait_for_reader_close(Some(interval))
                || Instant::now() >= deadline;
            result = result.and(self.ack_received());
            if is_final {
                break;
            }
        }
        for (_, delivery) in self.unacked {
            match delivery.release() {
                Ok(()) | Err(Error::StaleDelivery) => {}
                Err(error) => return Err(error.into()),
            }
        }
        result
    }
}
