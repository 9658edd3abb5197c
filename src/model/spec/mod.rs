//! Specifications of queues, exchanges, bindings and consumers. Typed options become the
//! arguments that AMQP clients send, so declarations are equivalent in both protocols.

mod binding;
mod consumer;
mod exchange;
mod queue;

pub use binding::{BindingSpec, Destination};
pub use consumer::ConsumeSpec;
pub use exchange::{ExchangeKind, ExchangeSpec};
pub use queue::{Backoff, Overflow, QueueSpec, QueueType, QueueUpdate, RetryType};

/// The conditions under which a queue or an exchange may be deleted. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeleteIf {
    /// Only if the queue has no consumers, or the exchange has no bindings.
    pub unused: bool,
    /// Only if the queue has no ready or delayed messages.
    pub empty: bool,
}
