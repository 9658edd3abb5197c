//! Runs the transfers of all queues: once, or repeatedly until it is stopped.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::thread;
use std::time::Duration;

use super::destination::MigrationUser;
use super::queue_mover::move_backlog;
use super::stream_copier::StreamCopier;
use super::transfer::{Transfer, TransferContext, VhostConnections};
use crate::QueueType;
use crate::cli::failure::{ExitStatus, Result};
use crate::cli::output;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Each failed fetch requeues messages, which a quorum queue drops at its delivery limit.
const MAX_FAILED_FETCHES: u32 = 3;

pub struct Runner<'a> {
    context: TransferContext<'a>,
    user: &'a MigrationUser<'a>,
    /// By vhost. Without `--follow`, only the latest.
    connections: BTreeMap<String, VhostConnections>,
    /// By the index of their transfer, between the passes of `--follow`.
    copiers: BTreeMap<usize, StreamCopier>,
}

impl<'a> Runner<'a> {
    pub fn new(context: TransferContext<'a>, user: &'a MigrationUser<'a>) -> Self {
        Self { context, user, connections: BTreeMap::new(), copiers: BTreeMap::new() }
    }

    /// A queue that fails gets a `failure`, and the others continue.
    pub fn run_transfers(&mut self, transfers: &mut [Transfer]) {
        self.run_pass(transfers);
        if self.context.is_following && !self.context.is_stopping() {
            self.print_diagnostic("following the source: press Ctrl-C to stop");
        }
        while self.context.is_following && !self.context.is_stopping() && transfers.iter().any(is_runnable) {
            let needs_retry =
                transfers.iter().any(|transfer| transfer.failure.is_some() && is_runnable(transfer));
            thread::sleep(if needs_retry { RETRY_INTERVAL } else { FOLLOW_INTERVAL });
            self.run_pass(transfers);
        }
        self.context.progress.finish_and_clear();
    }

    /// Deletes the checkpoints that `transfer` no longer needs. Returns its messages at the source and here.
    pub fn finish_transfer(&mut self, transfer: &mut Transfer) -> Result<(u64, u64)> {
        self.use_connections(transfer, |transfer, VhostConnections { client, channel }, _| {
            transfer.checkpoints.delete_if_cleared(channel)?;
            let target = channel.queue(&transfer.queue.name)?;
            let unacked_count = if target.stream.is_some() { 0 } else { target.unacked };
            let source_count = client.count_messages(&transfer.queue.name)?;
            Ok((source_count.into(), target.ready + target.delayed + unacked_count))
        })
    }

    fn run_pass(&mut self, transfers: &mut [Transfer]) {
        for (index, transfer) in transfers.iter_mut().enumerate() {
            if self.context.is_stopping() || !is_runnable(transfer) {
                continue;
            }
            let name = transfer.queue.describe();
            self.context.progress.set_message(output::escape(&name));
            let failure = self.run_transfer(index, transfer).err();
            if let Some(failure) = &failure
                && self.context.is_following
                && transfer.failure.as_ref().is_none_or(|previous| previous.message != failure.message)
            {
                self.print_diagnostic(&format!("{name}: {}", failure.message));
            }
            transfer.is_synchronized = failure.is_none();
            transfer.failure = failure;
        }
    }

    fn run_transfer(&mut self, index: usize, transfer: &mut Transfer) -> Result<()> {
        if transfer.queue.queue_type != QueueType::Stream {
            return self.use_connections(transfer, move_backlog);
        }
        let copier = self.copiers.remove(&index);
        let copier =
            self.use_connections(transfer, |transfer, VhostConnections { channel, .. }, context| {
                let mut copier = copier.map_or_else(|| StreamCopier::open(transfer, channel, context), Ok)?;
                copier.copy_messages(transfer, channel, context).map(|()| copier)
            })?;
        if self.context.is_following {
            self.copiers.insert(index, copier);
            Ok(())
        } else {
            copier.close()
        }
    }

    fn use_connections<T>(
        &mut self,
        transfer: &mut Transfer,
        operation: impl FnOnce(&mut Transfer, &mut VhostConnections, &TransferContext<'_>) -> Result<T>,
    ) -> Result<T> {
        let vhost = transfer.queue.vhost.clone();
        if !self.context.is_following && !self.connections.contains_key(&vhost) {
            self.close_connections();
        }
        let mut entry = match self.connections.entry(vhost) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => {
                let channel = self.user.open_channel(entry.key())?;
                let client = self.context.source.connect(entry.key())?;
                entry.insert_entry(VhostConnections { client, channel })
            }
        };
        let result = operation(transfer, entry.get_mut(), &self.context);
        if result.is_err() {
            // The close waits until the source has requeued the unacked messages. Its failure has the same cause.
            let _ = entry.remove().client.close();
        }
        result
    }

    pub fn close_connections(&mut self) {
        // Nothing is unacked, so a failed close loses nothing.
        for connections in std::mem::take(&mut self.connections).into_values() {
            let _ = connections.client.close();
        }
        for copier in std::mem::take(&mut self.copiers).into_values() {
            let _ = copier.close();
        }
    }

    fn print_diagnostic(&self, line: &str) {
        self.context.progress.suspend(|| output::print_diagnostic(line));
    }
}

/// Only a lost connection is retried.
fn is_runnable(transfer: &Transfer) -> bool {
    transfer.failure.as_ref().is_none_or(|failure| {
        failure.exit_status == ExitStatus::Unreachable && transfer.failed_fetch_count < MAX_FAILED_FETCHES
    })
}
