//! The interface that a socket and the embedded broker both implement.

use crate::wire::Request;

/// Carries requests to a broker. No method blocks. The transport's receiving side passes responses
/// to `ConnectionInner::handle_responses`.
pub(crate) trait Transport: Send + Sync {
    fn send(&self, requests: Vec<Request>);

    /// Makes another thread call `ConnectionInner::run_scheduled_flush` after its current work.
    fn schedule_flush(&self);

    fn disconnect(&self);
}
