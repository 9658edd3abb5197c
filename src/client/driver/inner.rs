//! The shared core of a connection: it locks the state machine, sends its requests and applies its
//! effects.
//!
//! A caller that waits for a response flushes from its own thread, and reads the socket if it gets the
//! [`ReaderLease`]. For any other caller, [`FlushPolicy`] decides whether to flush or to schedule a flush.
//! Later requests are batched with its own until that flush runs. No timer delays a request.

use std::iter;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::callback_pool::{CallbackPool, mark_callback_thread};
use super::deadline::deadline_after;
use super::delivery_buffer::DeliveryBuffer;
use super::flush_policy::{FlushPolicy, MIN_IDLE_DURATION};
use super::reader_lease::{RENEWAL_INTERVAL, ReadOutcome, ReaderLease};
use super::response_reader::ResponseReader;
use super::transport::Transport;
use crate::client::event::Event;
use crate::client::once_slot::OnceSlot;
use crate::client::options::ConnectOptions;
use crate::client::state::{AfterDisconnect, ClientState, Effect, Phase};
use crate::model::{Error, Result};
use crate::threads::{ThreadGroup, ThreadPool};
use crate::wire::{RequestKind, Response, ResponseKind, ResponsePayload, pb};

pub(super) type State = ClientState<Arc<DeliveryBuffer>>;
pub(super) type DriverGuard<'a> = MutexGuard<'a, DriverState>;
/// The mutex lets the caller move the response out.
type ResponseSlot = OnceSlot<Mutex<Option<Result<ResponseKind>>>>;

/// Shared by all handles and threads of one connection.
pub(crate) struct ConnectionInner {
    pub options: ConnectOptions,
    pub vhost: String,
    driver_state: Mutex<DriverState>,
    /// Notified when the phase changes.
    state_changed: Condvar,
    /// Held from polling requests until the transport has them, which keeps them in order. Contains when
    /// the transport last accepted any.
    send_lock: Mutex<Instant>,
    pub(super) reader_lease: ReaderLease,
    threads: ThreadGroup,
    callback_pool: Arc<CallbackPool>,
    /// One thread, so that the listener receives events in order.
    event_pool: ThreadPool,
}

/// The state machine, and the driver's data that must change atomically with it.
pub(crate) struct DriverState {
    pub state: State,
    /// Whether the application has started to close the connection.
    pub(super) is_close_requested: bool,
    transport: Option<Arc<dyn Transport>>,
    is_flush_scheduled: bool,
    flush_policy: FlushPolicy,
    /// By request id.
    response_slots: HashMap<u64, Arc<ResponseSlot>>,
    /// Set and removed when credit arrives or the phase changes.
    credit_signal: Option<Arc<OnceSlot<()>>>,
}

/// A call whose response has not arrived yet.
pub(super) struct PendingCall {
    request_id: u64,
    response: Arc<ResponseSlot>,
}

impl PendingCall {
    pub fn take_response(&self) -> Option<Result<ResponseKind>> {
        self.response.get()?.lock().take()
    }
}

impl DriverState {
    pub(super) fn start_call(&mut self, channel: u32, kind: RequestKind) -> PendingCall {
        let request_id = self.state.queue_call(channel, kind);
        let response = Arc::new(OnceSlot::new());
        self.response_slots.insert(request_id, Arc::clone(&response));
        PendingCall { request_id, response }
    }

    /// Returns a slot that is set when credit next arrives or the phase next changes.
    pub(super) fn get_credit_signal(&mut self) -> Arc<OnceSlot<()>> {
        Arc::clone(self.credit_signal.get_or_insert_with(|| Arc::new(OnceSlot::new())))
    }
}

/// Construction and locking.
impl ConnectionInner {
    pub fn new(options: ConnectOptions, vhost: &str) -> Arc<Self> {
        let threads = ThreadGroup::new(|panic| log::error!("{panic}"));
        Arc::new(Self {
            vhost: vhost.into(),
            driver_state: Mutex::new(DriverState {
                state: State::new(),
                is_close_requested: false,
                transport: None,
                is_flush_scheduled: false,
                flush_policy: FlushPolicy::default(),
                response_slots: HashMap::default(),
                credit_signal: None,
            }),
            state_changed: Condvar::new(),
            send_lock: Mutex::new(Instant::now()),
            reader_lease: ReaderLease::default(),
            callback_pool: CallbackPool::new(&threads, options.callback_threads),
            event_pool: ThreadPool::elastic("events", &threads, 1),
            threads,
            options,
        })
    }

    pub fn threads(&self) -> &ThreadGroup {
        &self.threads
    }

    #[inline]
    pub fn lock(&self) -> DriverGuard<'_> {
        self.driver_state.lock()
    }

    /// Locks the state once `channel` is usable, waiting until `deadline` for a reconnection.
    pub fn lock_when_open(&self, channel: u32, deadline: Instant) -> Result<DriverGuard<'_>> {
        let mut guard = self.lock();
        self.wait_while(&mut guard, deadline, State::is_reconnecting);
        guard.state.check_open(channel)?;
        if let Phase::Reconnecting(cause) = guard.state.phase() {
            return Err(Error::Timeout(format!("waiting to reconnect: {cause}")));
        }
        Ok(guard)
    }

    /// Blocks while `predicate` is true, until `deadline`. It may depend only on the phase.
    pub(super) fn wait_while(
        &self,
        guard: &mut DriverGuard<'_>,
        deadline: Instant,
        predicate: fn(&State) -> bool,
    ) {
        self.state_changed.wait_while_until(guard, |driver| predicate(&driver.state), deadline);
    }

    /// Lets the callback and event threads exit once they have run their queued jobs.
    pub(super) fn stop_pools(&self) {
        self.callback_pool.stop();
        self.event_pool.stop();
    }
}

/// Waiting for input. The caller must hold no lock.
impl ConnectionInner {
    /// Blocks until `slot` is set, and reads the socket meanwhile if no other thread does. Returns `None` if
    /// `deadline` passes first.
    pub(super) fn wait_for_slot<'a, T: Send + Sync + 'static>(
        &self,
        slot: &'a Arc<OnceSlot<T>>,
        deadline: Instant,
    ) -> Option<&'a T> {
        while slot.get().is_none() {
            let Some(mut reader) = self.reader_lease.take_reader_or_add_waiter(slot) else {
                slot.wait_until(deadline);
                self.reader_lease.remove_waiter(slot);
                break;
            };
            let outcome = self.read_until_set(&mut reader, slot, deadline);
            self.reader_lease.return_reader(reader, outcome);
            if slot.get().is_none() && Instant::now() >= deadline {
                break;
            }
        }
        slot.get()
    }

    /// Handles the input that has arrived, unless another thread is reading. Does not block.
    pub fn poll_input(&self) {
        if let Some(mut reader) = self.reader_lease.try_take_reader() {
            let result = self.read_input(&mut reader, Some(Instant::now()));
            self.reader_lease
                .return_reader(reader, result.map_or_else(ReadOutcome::Failed, |_| ReadOutcome::Unchanged));
        }
    }

    /// Blocks until input arrives, and handles it. Returns false if `return_at` passes first.
    pub(super) fn read_input(&self, reader: &mut ResponseReader, return_at: Option<Instant>) -> Result<bool> {
        let Some(responses) = reader.read_responses(return_at)? else { return Ok(false) };
        self.handle_responses(responses).map(|()| true)
    }

    fn read_until_set<T>(
        &self,
        reader: &mut ResponseReader,
        slot: &OnceSlot<T>,
        deadline: Instant,
    ) -> ReadOutcome {
        let mut outcome = ReadOutcome::Unchanged;
        while slot.get().is_none() {
            let now = Instant::now();
            let idle_at = now + RENEWAL_INTERVAL;
            match self.read_input(reader, Some(idle_at.min(deadline))) {
                Ok(true) if now < deadline => outcome = ReadOutcome::Renewed,
                Ok(false) if idle_at < deadline => return ReadOutcome::Idle,
                Ok(_) => break,
                Err(error) => return ReadOutcome::Failed(error),
            }
        }
        outcome
    }
}

/// Input from the transport. These may run on a worker of the embedded broker, so they never wait.
impl ConnectionInner {
    /// Starts using `transport`. If the connection is already closed, disconnects it and fails.
    pub fn attach_transport(&self, transport: Arc<dyn Transport>) -> Result<()> {
        let mut guard = self.lock();
        if let Err(error) = guard.state.handle_connect() {
            transport.disconnect();
            return Err(error);
        }
        // This may replace the transport of a failed login, which will not run a flush that it has scheduled.
        guard.transport = Some(transport);
        guard.is_flush_scheduled = false;
        Ok(())
    }

    pub fn apply_welcome(&self, welcome: pb::Welcome) {
        self.lock().state.handle_welcome(welcome);
    }

    /// Handles `responses` in order. Fails with the broker's reason if it closes the connection.
    pub fn handle_responses(&self, responses: Vec<Response>) -> Result<()> {
        let mut guard = self.lock();
        let previous_request_count = guard.state.request_count();
        for response in responses {
            guard.state.handle_response(response)?;
            self.apply_effects(&mut guard);
        }
        // The responses may have queued releases. One that joined an existing batch is sent with it.
        if guard.state.request_count() > previous_request_count {
            self.schedule_flush(guard);
        }
        Ok(())
    }

    /// Drops the transport and wakes everything that depends on it. Returns false if the connection
    /// was already closed.
    pub fn handle_disconnect(&self, cause: &Error, next_step: AfterDisconnect) -> bool {
        let mut guard = self.lock();
        let was_active = !matches!(guard.state.phase(), Phase::Closed(_));
        guard.state.handle_disconnect(cause, next_step);
        guard.is_flush_scheduled = false;
        self.apply_effects(&mut guard);
        let transport = guard.transport.take();
        // Unlock first: dropping an embedded transport can call this method again.
        drop(guard);
        if let Some(transport) = transport {
            transport.disconnect();
        }
        self.reader_lease.end_lease();
        was_active
    }

    /// Runs under the lock, so that no delivery can reach a buffer after its consumer was paused.
    pub(super) fn apply_effects(&self, driver: &mut DriverState) {
        while let Some(effect) = driver.state.poll_effect() {
            match effect {
                Effect::CompleteCall { request_id, result } => {
                    if let Some(slot) = driver.response_slots.remove(&request_id) {
                        slot.set(Mutex::new(Some(result)));
                    }
                }
                Effect::ResolvePublishes(batch) => batch.slot.set(batch.outcomes),
                Effect::Deliver { buffer, batch } => {
                    buffer.push_batch(batch, |state, count| {
                        self.callback_pool.submit_jobs(&buffer, state, count)
                    });
                }
                Effect::DiscardDeliveries(buffer) => buffer.discard_unsettled(),
                Effect::EndConsumer { buffer, reason } => buffer.set_ended(reason),
                Effect::WakeWaiters => {
                    self.state_changed.notify_all();
                    if let Some(signal) = driver.credit_signal.take() {
                        signal.set(());
                    }
                }
                Effect::Emit(event) => self.emit_event(event),
            }
        }
    }

    pub(super) fn emit_event(&self, event: Event) {
        log::info!("{event}");
        if let Some(listener) = self.options.on_event.clone() {
            // The pool stops when the connection closes, and later events are dropped.
            let _ = self.event_pool.submit(move || {
                mark_callback_thread();
                listener.0(event);
            });
        }
    }
}

/// Output to the transport.
impl ConnectionInner {
    /// Unlocks the state, and sends the queued requests from this thread.
    pub fn flush(&self, guard: DriverGuard<'_>) {
        let has_requests = guard.state.has_requests();
        drop(guard);
        if has_requests {
            let mut sent_at = self.send_lock.lock();
            send_queued_requests(self.lock(), &mut sent_at);
        }
    }

    /// Unlocks the state, and sends a request of `request_bytes` that was just queued: from this thread or
    /// from another, as [`FlushPolicy`] decides.
    #[inline]
    pub fn flush_or_schedule(&self, mut guard: DriverGuard<'_>, request_bytes: usize) {
        let is_flush_scheduled = guard.is_flush_scheduled;
        // `try_lock`, because `send_lock` precedes the state in the lock order.
        let is_idle = || {
            !is_flush_scheduled
                && self.send_lock.try_lock().is_some_and(|sent_at| sent_at.elapsed() >= MIN_IDLE_DURATION)
        };
        if guard.flush_policy.should_flush_inline(request_bytes, is_idle) {
            self.flush(guard);
        } else {
            self.schedule_flush(guard);
        }
    }

    /// Unlocks the state, and leaves a request of `request_bytes` queued unless enough others are.
    #[inline]
    pub(super) fn flush_if_full(&self, mut guard: DriverGuard<'_>, request_bytes: usize) {
        if guard.flush_policy.add_unsent_bytes(request_bytes) {
            self.flush(guard);
        }
    }

    /// Unlocks the state, and makes another thread send the queued requests.
    #[inline]
    pub fn schedule_flush(&self, mut guard: DriverGuard<'_>) {
        if guard.is_flush_scheduled || !guard.state.has_requests() {
            return;
        }
        let Some(transport) = guard.transport.clone() else { return };
        guard.is_flush_scheduled = true;
        drop(guard);
        transport.schedule_flush();
    }

    /// The transport calls this once for each [`Transport::schedule_flush`].
    pub fn run_scheduled_flush(&self) {
        let mut sent_at = self.send_lock.lock();
        let mut guard = self.lock();
        guard.is_flush_scheduled = false;
        send_queued_requests(guard, &mut sent_at);
    }

    /// Sends a request and blocks for its response, waiting for a reconnection if necessary.
    pub fn call<T: ResponsePayload>(&self, channel: u32, kind: RequestKind, timeout: Duration) -> Result<T> {
        let deadline = deadline_after(timeout);
        let guard = self.lock_when_open(channel, deadline)?;
        T::from_response(self.send_and_wait(guard, channel, kind, deadline)?)
    }

    /// As [`Self::call`], for a caller that must change the state atomically with queueing the request.
    pub fn send_and_wait(
        &self,
        mut guard: DriverGuard<'_>,
        channel: u32,
        kind: RequestKind,
        deadline: Instant,
    ) -> Result<ResponseKind> {
        guard.state.check_request_size(&kind)?;
        let call = guard.start_call(channel, kind);
        self.flush(guard);
        self.wait_for_slot(&call.response, deadline);
        call.take_response().unwrap_or_else(|| self.handle_call_timeout(&call))
    }

    #[cold]
    fn handle_call_timeout(&self, call: &PendingCall) -> Result<ResponseKind> {
        let mut guard = self.lock();
        guard.state.abandon_call(call.request_id);
        guard.response_slots.remove(&call.request_id);
        // The response may have arrived before the lock was acquired. A delivery in it must not be lost.
        if let Some(result) = call.take_response() {
            return result;
        }
        Err(Error::Timeout(match guard.state.blocked_reason() {
            Some(reason) => format!("waiting for the broker, which has blocked publishing: {reason}"),
            None => "waiting for the broker".into(),
        }))
    }
}

/// `sent_at` is the locked `send_lock`. The state is unlocked before the transport is called.
fn send_queued_requests(mut guard: DriverGuard<'_>, sent_at: &mut Instant) {
    guard.flush_policy.record_flush();
    let requests: Vec<_> = iter::from_fn(|| guard.state.poll_request()).collect();
    let transport = guard.transport.clone();
    drop(guard);
    if let Some(transport) = transport
        && !requests.is_empty()
    {
        transport.send(requests);
        *sent_at = Instant::now();
    }
}
