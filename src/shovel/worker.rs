//! One shovel's thread, which connects, transfers, and reconnects with back-off.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connect::{Connector, Failure};
use super::control::WorkerControl;
use super::rewriter::Rewriter;
use super::state::{OpenSource, Progress};
use super::stream_position::StreamPosition;
use super::transfer::{MAX_WAIT, Transfer, TransferEnd, TransferError};
use crate::broker::{Core, Shovel};
use crate::model::{ShovelState, Table};

/// Consecutive failures double `reconnect-delay` up to this. An attempt that lasts as long resets it.
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(30);

pub(super) struct Worker {
    pub core: Arc<Core>,
    pub vhost: String,
    pub shovel: Arc<Shovel>,
    pub control: Arc<WorkerControl>,
    pub position: Arc<StreamPosition>,
}

impl Worker {
    /// Returns when the shovel is stopped or complete, or fails and does not reconnect.
    pub fn run(&self) {
        let mut source = None;
        self.run_transfers(&mut source);
        close_source(&mut source);
    }

    fn run_transfers<'a>(&'a self, source: &mut Option<OpenSource<'a>>) {
        let mut progress = Progress::default();
        let mut backoff = Duration::ZERO;
        let mut logged_reason = None;
        while !self.control.is_stopping() {
            let started_at = Instant::now();
            let previous_count = progress.forwarded;
            let reason = match self.run_transfer(source, &mut progress) {
                Ok(TransferEnd::Completed) => return self.delete_shovel(progress.forwarded),
                Err(failure) if !self.control.is_stopping() => failure.to_string(),
                Ok(TransferEnd::Stopped) | Err(_) => return,
            };
            let pending_count = source.as_ref().map_or(0, OpenSource::waiting_count);
            self.shovel.set_counts(progress.forwarded, pending_count as u64, progress.remaining);
            self.shovel.set_state(ShovelState::Terminated, Some(&reason));
            if progress.forwarded > previous_count || started_at.elapsed() >= MAX_RECONNECT_DELAY {
                backoff = Duration::ZERO;
                logged_reason = None;
            }
            if logged_reason.as_ref() != Some(&reason) {
                log::warn!("{} failed: {}", self.describe_shovel(), reason.replace(char::is_control, " "));
                logged_reason = Some(reason);
            }
            let Some(delay) = self.shovel.config.reconnect_delay else { return };
            backoff = (backoff * 2).min(MAX_RECONNECT_DELAY).max(delay);
            self.wait_until(Instant::now() + backoff, source);
        }
    }

    /// Blocks until `deadline` or a stop, and meanwhile maintains the heartbeats of `source`.
    fn wait_until(&self, deadline: Instant, source: &mut Option<OpenSource<'_>>) {
        while !self.control.is_stopping() && Instant::now() < deadline {
            let max_wait = match source.as_mut().map(OpenSource::poll) {
                Some(Ok(true)) => Duration::ZERO,
                Some(Ok(false)) => MAX_WAIT,
                Some(Err(_)) | None => {
                    close_source(source);
                    Duration::MAX
                }
            };
            self.control.wait([], (deadline - Instant::now()).min(max_wait));
        }
    }

    /// Opens `kept_source` if it is `None`, and leaves it open only if the destination fails.
    fn run_transfer<'a>(
        &'a self,
        kept_source: &mut Option<OpenSource<'a>>,
        progress: &mut Progress,
    ) -> Result<TransferEnd, Failure> {
        let Self { core, vhost, shovel, control, position } = self;
        let connector = Connector { core, vhost, shovel, control, position };
        // The destination first, so that a new source delivers nothing while that is unreachable.
        let destination = connector.open_destination()?;
        let opened = match kept_source.take() {
            Some(source) => Ok(source),
            None => connector.open_source(&mut progress.remaining).map(OpenSource::new),
        };
        let mut source = match opened {
            Ok(source) => source,
            Err(failure) => {
                // Without a close, the destination would log a warning for each attempt.
                let _ = destination.end.close();
                return Err(failure);
            }
        };
        let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let identity = Table::new()
            .with("shovelled-by", format!("hutchmq@{hostname}"))
            .with("shovel-type", "dynamic")
            .with("shovel-name", shovel.spec.name.as_str())
            .with("shovel-vhost", vhost.as_str())
            .with("src-uri", source.connection.label.uri)
            .with("dest-uri", destination.label.uri);
        let rewriter = Rewriter::new(&shovel.config, identity);
        control.set_transferring(true);
        let result = Transfer::new(shovel, &mut source, destination, rewriter, progress).run(control);
        if let Some(offset) = source.get_resume_offset() {
            position.set_offset(offset);
        }
        let result = match result {
            // A shovel is not deleted while its last acks may be lost.
            Ok(end) => source.close().map(|()| end),
            Err(TransferError::Source(failure)) => {
                let _ = source.close();
                Err(failure)
            }
            Err(TransferError::Destination(failure)) => {
                *kept_source = Some(source);
                Err(failure)
            }
        };
        control.set_transferring(false);
        result
    }

    fn delete_shovel(&self, forwarded_count: u64) {
        log::info!("{} is complete after {forwarded_count} messages", self.describe_shovel());
        if let Err(error) = self.core.shovels().delete_shovel(&self.vhost, &self.shovel) {
            let reason = format!("it is complete, but cannot be deleted: {error}");
            self.shovel.set_state(ShovelState::Terminated, Some(&reason));
        }
    }

    fn describe_shovel(&self) -> String {
        format!("shovel {:?} in vhost {:?}", self.shovel.spec.name, self.vhost)
    }
}

/// An error is ignored, since the unacked messages return to their queue in either case.
fn close_source(source: &mut Option<OpenSource<'_>>) {
    if let Some(source) = source.take() {
        let _ = source.close();
    }
}
