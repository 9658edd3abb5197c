//! The interface through which a mailbox executes requests.

use crate::model::Result;
use crate::threads::Pending;

/// Executes the requests of one connection. It is dropped, with no lock held, when its mailbox ends.
pub(crate) trait Handler: Send + Sized + 'static {
    type Request: Send;

    /// Handles a request without blocking.
    fn handle(&mut self, request: Self::Request) -> Step<Self>;

    /// Returns whether `request` may be handled while earlier requests are deferred, as an ack may.
    fn can_bypass_deferred(&self, request: &Self::Request) -> bool;

    /// Called before all deferred requests are retried in their original order.
    fn on_retry(&mut self) {}

    /// Called between requests after [`Waker::notify`](super::Waker::notify), even while requests are
    /// deferred.
    fn on_notify(&mut self) -> Step<Self> {
        Step::Done
    }

    /// Called after each batch and before each blocking step, to flush the socket writer.
    fn flush(&mut self);

    /// Called when deferred requests, of this connection or of others, have blocked the reader for a long
    /// time, so that acks cannot be read. A handler with unacked deliveries, or whose peer reads no
    /// replies, should send a close reason and stop.
    fn on_stall(&mut self) -> Step<Self>;
}

/// The result of handling a request.
#[must_use]
pub(crate) enum Step<H: Handler> {
    Done,
    /// Retry the request after [`Waker::wake`](super::Waker::wake). Later requests are deferred too, unless
    /// they can bypass it.
    Defer(H::Request),
    /// Run this closure on the blocking pool. All later requests wait for it.
    Wait(BlockingWork<H>),
    /// Drop the handler and all remaining requests.
    Stop,
}

type BlockingWork<H> = Box<dyn FnOnce(&mut H) -> Step<H> + Send>;

impl<H: Handler> Step<H> {
    /// Calls `on_result` with the result of `pending`: immediately if it is ready, or else on the blocking
    /// pool.
    pub fn after<T: Send + 'static>(
        handler: &mut H,
        pending: Pending<T>,
        on_result: impl FnOnce(&mut H, Result<T>) -> Self + Send + 'static,
    ) -> Self {
        match pending {
            Pending::Ready(value) => on_result(handler, Ok(value)),
            Pending::Blocking(work) => Self::Wait(Box::new(|handler| on_result(handler, work()))),
        }
    }
}
