//! `hutchmq consume QUEUE -- COMMAND`: runs a command for each message, and settles by its exit status.

mod environment;
mod process_groups;
mod program;
mod stderr;

use std::ffi::OsString;
use std::io;
use std::process::ExitStatus;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::Signal;
use signal_hook::iterator::Signals;

use self::process_groups::ProcessGroups;
use self::program::Program;
use self::stderr::StderrTail;
use crate::cli::failure::{Failure, Result};
use crate::cli::options::Options;
use crate::cli::{output, signals};
use crate::client::{JobOutcome, WorkerState, deadline_after};
use crate::model::FailureAction;
use crate::{ConsumeSpec, Delivery, Worker};

/// `EX_DATAERR` of `sysexits.h`: the input is invalid, so a retry would fail too.
const REJECT_EXIT_STATUS: i32 = 65;
/// How long commands have between SIGTERM and SIGKILL, and the broker then has to store their results.
const TERMINATION_TIMEOUT: Duration = Duration::from_secs(2);
/// Signals this close together are one request: `timeout` signals its child, and then its process group.
const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_millis(200);

pub struct RunnerSettings {
    pub consumer: ConsumeSpec,
    /// The program, followed by its arguments.
    pub command: Vec<OsString>,
    pub concurrency: usize,
    pub max_job_count: Option<u64>,
    pub idle_timeout: Option<Duration>,
}

struct Runner {
    program: Program,
    queue: String,
    max_job_count: u64,
    process_groups: ProcessGroups,
    progress: Mutex<Progress>,
}

struct Progress {
    started_count: u64,
    running_count: usize,
    last_finished_at: Instant,
    /// Why the runner stopped, if that is an error.
    failure: Option<Failure>,
}

pub fn run_commands(settings: RunnerSettings, options: &Options) -> Result<()> {
    let program = Program::find(settings.command)?;
    let connection = options.connect_options().open(&options.url())?;
    let runner = Arc::new(Runner {
        program,
        queue: settings.consumer.queue.clone(),
        max_job_count: settings.max_job_count.unwrap_or(u64::MAX),
        process_groups: ProcessGroups::default(),
        progress: Mutex::new(Progress {
            started_count: 0,
            running_count: 0,
            last_finished_at: Instant::now(),
            failure: None,
        }),
    });
    let signals = signals::register_every_stop_signal()?;
    let concurrency = runner.max_job_count.max(1).min(settings.concurrency as u64) as usize;
    let handler_runner = Arc::clone(&runner);
    let worker = Worker::start(&connection, settings.consumer, concurrency, move |delivery, state| {
        handler_runner.handle_delivery(delivery, state)
    })?;
    if runner.max_job_count == 0 {
        worker.request_stop();
    }
    let worker = Arc::new(worker);
    spawn_signal_watcher(signals, Arc::clone(&runner), Arc::clone(&worker))?;

    let result = runner.wait_for_worker(&worker, settings.idle_timeout.unwrap_or(Duration::MAX));
    let failure = runner.progress.lock().failure.take();
    match failure {
        Some(failure) => Err(failure),
        None => Ok(result.and(connection.close())?),
    }
}

/// The first signal drains the worker, and the second terminates its commands.
fn spawn_signal_watcher(mut signals: Signals, runner: Arc<Runner>, worker: Arc<Worker>) -> io::Result<()> {
    // The thread runs until the process exits.
    thread::Builder::new().name("signals".into()).spawn(move || {
        signals.forever().next();
        worker.request_stop();
        thread::sleep(DUPLICATE_SIGNAL_WINDOW);
        for _duplicate in signals.pending() {}
        let running_count = runner.progress.lock().running_count as u64;
        if running_count > 0 {
            let commands = output::format_count(running_count, "running command");
            output::print_diagnostic(format!("waiting for {commands}; signal again to terminate"));
        }

        let Some(second_signal) = signals.forever().next() else { return };
        runner.progress.lock().failure = Some(Failure::new("terminated by a second signal"));
        for signal in [Signal::TERM, Signal::KILL] {
            runner.process_groups.send_signal(signal);
            worker.wait_until(deadline_after(TERMINATION_TIMEOUT));
        }
        // The main thread exits first, unless it is blocked on the broker or on standard error.
        thread::sleep(TERMINATION_TIMEOUT);
        let _ = signal_hook::low_level::emulate_default_handler(second_signal);
    })?;
    Ok(())
}

impl Runner {
    /// Blocks until the worker has ended. Stops it after `idle_timeout` without a running command.
    fn wait_for_worker(&self, worker: &Worker, idle_timeout: Duration) -> crate::Result<()> {
        loop {
            let progress = self.progress.lock();
            let idle_duration =
                if progress.running_count > 0 { Duration::ZERO } else { progress.last_finished_at.elapsed() };
            drop(progress);
            if idle_duration >= idle_timeout {
                worker.request_stop();
                return worker.wait();
            }
            if let Some(result) = worker.wait_until(deadline_after(idle_timeout - idle_duration)) {
                return result;
            }
        }
    }

    fn handle_delivery(&self, delivery: &Delivery, worker: &WorkerState) -> JobOutcome {
        let mut progress = self.progress.lock();
        if progress.started_count == self.max_job_count {
            return JobOutcome::NotStarted;
        }
        progress.started_count += 1;
        progress.running_count += 1;
        if progress.started_count == self.max_job_count {
            worker.request_stop();
        }
        drop(progress);

        let outcome = match self.run_command(delivery) {
            Ok((status, _)) if status.success() => JobOutcome::Succeeded,
            Ok((status, stderr_tail)) => {
                let summary = program::describe_exit_status(status);
                let is_rejected = status.code() == Some(REJECT_EXIT_STATUS);
                let action = if is_rejected { FailureAction::Reject } else { FailureAction::Retry };
                output::print_diagnostic(format!("message {} failed: {summary}", delivery.format_id()));
                JobOutcome::Failed { action, error: stderr_tail.format_error(&summary) }
            }
            Err(error) => self.handle_spawn_error(&error, worker),
        };
        let mut progress = self.progress.lock();
        progress.running_count -= 1;
        progress.last_finished_at = Instant::now();
        outcome
    }

    fn run_command(&self, delivery: &Delivery) -> io::Result<(ExitStatus, StderrTail)> {
        let variables = environment::build_variables(&self.queue, delivery);
        let mut child = self.program.spawn(delivery.body(), variables)?;
        let _registration = self.process_groups.register(&child);
        let stderr_tail = stderr::forward_until_exit(&mut child);
        Ok((child.wait()?, stderr_tail))
    }

    /// A shortage of resources retries the message. Any other error would fail every message, so it stops
    /// the runner instead.
    fn handle_spawn_error(&self, error: &io::Error, worker: &WorkerState) -> JobOutcome {
        let message = format!("cannot run {:?}: {error}", self.program.name());
        let transient_errors = [Errno::AGAIN, Errno::NOMEM, Errno::MFILE, Errno::NFILE, Errno::TXTBSY];
        if Errno::from_io_error(error).is_some_and(|errno| transient_errors.contains(&errno)) {
            output::print_diagnostic(&message);
            return JobOutcome::Failed { action: FailureAction::Retry, error: message };
        }
        self.progress.lock().failure.get_or_insert(Failure::new(message));
        worker.request_stop();
        JobOutcome::NotStarted
    }
}
