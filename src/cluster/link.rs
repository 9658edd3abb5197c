//! The outgoing connections to one peer. Each has a thread, which connects when it has a frame to send.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use prost::Message;

use super::member_file::StartStamp;
use super::network::{Closer, Network, PeerConnection, REPLY_TIMEOUT};
use super::protocol::{Lane, LinkFrame, LinkRequest, Refusal, Request};
use crate::model::{Error, Result};
use crate::threads::ThreadGroup;

/// Further frames are dropped while this many bytes wait for a peer. Raft sends them again.
const MAX_QUEUED_BYTES: usize = 32 * 1024 * 1024;
/// After each failure to connect, the next attempt waits this many ticks longer, up to the maximum.
const RETRY_STEP_TICKS: u64 = 2;
const MAX_RETRY_TICKS: u64 = 25;
/// A connection is replaced after this many ticks without a report from the peer. It may lead nowhere, and TCP
/// retransmits ever more rarely.
const SILENCE_TICKS: u64 = 100;

/// The node that a link belongs to.
pub(super) trait LinkOwner: Send + Sync {
    fn create_link_request(&self, peer_id: u64, lane: Lane) -> LinkRequest;
    /// Entries for the peer were lost.
    fn on_unreachable(&self, peer_id: u64);
    fn on_refused(&self, refusal: &Refusal);
}

/// Dropping it stops its threads.
pub(super) struct PeerLink {
    control: Arc<Sender>,
    entries: Arc<Sender>,
    silent_ticks: u64,
}

struct Sender {
    peer_id: u64,
    address: String,
    lane: Lane,
    state: Mutex<SenderState>,
    has_work: Condvar,
}

#[derive(Default)]
struct SenderState {
    queue: VecDeque<LinkFrame>,
    /// Includes the frame that is being sent.
    queued_bytes: usize,
    /// The term, index and entry count of the last append, until the queue is empty.
    last_append: Option<(u64, u64, usize)>,
    /// `None` if there is no connection, or it must be replaced.
    closer: Option<Closer>,
    /// The start of the peer that accepted the connection. `None` during the handshake.
    peer_start: Option<StartStamp>,
    failure_count: u64,
    /// Frames are dropped until this reaches zero.
    retry_delay_ticks: u64,
    is_stopped: bool,
}

impl PeerLink {
    pub fn start(
        peer_id: u64,
        address: &str,
        owner: &Arc<dyn LinkOwner>,
        network: &Arc<dyn Network>,
        threads: &ThreadGroup,
    ) -> Result<Self> {
        let create_sender = |lane| {
            let address = address.to_owned();
            Arc::new(Sender { peer_id, address, lane, state: Mutex::default(), has_work: Condvar::new() })
        };
        let link = Self {
            control: create_sender(Lane::Control),
            entries: create_sender(Lane::Entries),
            silent_ticks: 0,
        };
        for sender in link.list_senders() {
            let sender = Arc::clone(sender);
            let owner = Arc::clone(owner);
            let network = Arc::clone(network);
            threads.spawn("link", move || sender.run(&*owner, &*network))?;
        }
        Ok(link)
    }

    /// Queues `frame`, or drops it if the peer does not keep up. Never blocks.
    pub fn send(&self, frame: LinkFrame) {
        let sender = if frame.is_append() { &self.entries } else { &self.control };
        let append = frame.raft.as_ref().filter(|_| frame.is_append());
        let append = append.map(|message| (message.term, message.index, message.entries.len()));
        let mut state = sender.state.lock();
        // While it probes, `raft` repeats an append after every heartbeat, however long the first one takes.
        let is_repetition = append.is_some() && append == state.last_append;
        if is_repetition || state.retry_delay_ticks > 0 || state.queued_bytes > MAX_QUEUED_BYTES {
            return;
        }
        state.last_append = append;
        state.queued_bytes += frame.encoded_len();
        state.queue.push_back(frame);
        drop(state);
        sender.has_work.notify_one();
    }

    pub fn handle_tick(&mut self, is_peer_reachable: bool) {
        self.silent_ticks = if is_peer_reachable { 0 } else { self.silent_ticks + 1 };
        for sender in self.list_senders() {
            let mut state = sender.state.lock();
            state.retry_delay_ticks = state.retry_delay_ticks.saturating_sub(1);
            if self.silent_ticks % SILENCE_TICKS == SILENCE_TICKS - 1 {
                state.close_connection();
            }
        }
    }

    /// Replaces the connections to the peer's earlier start. If its address has changed, no reset ends them.
    pub fn handle_peer_restart(&self, start: StartStamp) {
        for sender in self.list_senders() {
            let mut state = sender.state.lock();
            state.retry_delay_ticks = 0;
            // Closing a new control connection would look like this node's exit.
            if sender.lane == Lane::Entries || state.peer_start.is_some_and(|accepted| accepted != start) {
                state.close_connection();
            }
        }
    }

    fn list_senders(&self) -> [&Arc<Sender>; 2] {
        [&self.control, &self.entries]
    }
}

impl Drop for PeerLink {
    fn drop(&mut self) {
        for sender in self.list_senders() {
            let mut state = sender.state.lock();
            state.is_stopped = true;
            state.close_connection();
            sender.has_work.notify_one();
        }
    }
}

impl SenderState {
    fn close_connection(&mut self) {
        self.peer_start = None;
        if let Some(close) = self.closer.take() {
            close();
        }
    }
}

impl Sender {
    fn run(&self, owner: &dyn LinkOwner, network: &dyn Network) {
        let mut connection = None;
        let mut last_error = None;
        while let Some(frame) = self.take_frame(&mut connection) {
            let was_connected = connection.is_some();
            let result =
                connection.take().map_or_else(|| self.connect(owner, network), Ok).and_then(|mut open| {
                    open.send(&frame)?;
                    connection = Some(open);
                    Ok(())
                });
            let mut state = self.state.lock();
            state.queued_bytes -= frame.encoded_len();
            if result.is_ok() {
                state.failure_count = 0;
            } else {
                state.close_connection();
                state.queue.clear();
                state.queued_bytes = 0;
                state.failure_count += u64::from(!was_connected);
                state.retry_delay_ticks = (state.failure_count * RETRY_STEP_TICKS).min(MAX_RETRY_TICKS);
            }
            if state.queue.is_empty() {
                state.last_append = None;
            }
            let is_stopped = state.is_stopped;
            drop(state);
            match self.lane {
                Lane::Entries if result.is_err() => owner.on_unreachable(self.peer_id),
                Lane::Control if !was_connected && !is_stopped => {
                    self.log_change(&mut last_error, result.err())
                }
                _ => {}
            }
        }
    }

    /// Blocks until there is a frame, and drops `connection` if it must be replaced. Returns `None` once stopped.
    fn take_frame(&self, connection: &mut Option<Box<dyn PeerConnection>>) -> Option<LinkFrame> {
        let mut state = self.state.lock();
        self.has_work.wait_while(&mut state, |state| state.queue.is_empty() && !state.is_stopped);
        if state.closer.is_none() {
            *connection = None;
        }
        if state.is_stopped {
            state.close_connection();
            return None;
        }
        state.queue.pop_front()
    }

    fn connect(&self, owner: &dyn LinkOwner, network: &dyn Network) -> Result<Box<dyn PeerConnection>> {
        let mut connection = network.connect(&self.address)?;
        self.state.lock().closer = Some(connection.create_closer());
        let request = Request::Link(owner.create_link_request(self.peer_id, self.lane));
        let reply = connection.call(request, REPLY_TIMEOUT)?;
        let Some(refusal) = reply.refusal else {
            self.state.lock().peer_start = reply.start;
            return Ok(connection);
        };
        owner.on_refused(&refusal);
        Err(Error::Io(format!("it refuses the link: {}", refusal.reason)))
    }

    fn log_change(&self, last_error: &mut Option<Error>, error: Option<Error>) {
        match &error {
            _ if error == *last_error => {}
            Some(error) => log::info!("cannot reach the cluster member at {}: {error}", self.address),
            None => log::info!("reached the cluster member at {} again", self.address),
        }
        *last_error = error;
    }
}
