//! The actions that the state machine asks its driver to perform.

use super::confirms::ResolvedBatch;
use super::consumer::EndReason;
use super::delivery_batch::DeliveryBatch;
use crate::client::event::Event;
use crate::model::Result;
use crate::wire::ResponseKind;

/// `B` is the driver's handle to a consumer's delivery buffer.
#[allow(clippy::large_enum_variant, reason = "boxing the response would allocate on every call")]
pub(crate) enum Effect<B> {
    /// Return `result` to the caller that waits for `request_id`.
    CompleteCall { request_id: u64, result: Result<ResponseKind> },
    /// Store the outcomes of a publish batch in its slot.
    ResolvePublishes(ResolvedBatch),
    /// Append `batch` to a consumer's buffer.
    Deliver { buffer: B, batch: DeliveryBatch },
    /// Remove the unsettled messages from a consumer's buffer. The broker has requeued them.
    DiscardDeliveries(B),
    /// Mark a consumer's buffer as ended.
    EndConsumer { buffer: B, reason: EndReason },
    /// Wake the threads that wait for credit or for a phase change.
    WakeWaiters,
    /// Pass an event to the application's listener.
    Emit(Event),
}
