//! Runs a [`ClientState`](super::state::ClientState) over a [`Transport`].
//!
//! [`ConnectionInner`] owns the lock around the state, sends its requests and applies its effects.
//! The public modules implement the blocking operations on top of it.

mod callback_pool;
pub(super) mod channels;
pub(super) mod closing;
mod connector;
pub(super) mod consuming;
mod deadline;
mod delivery_buffer;
mod dialer;
mod flush_policy;
mod inner;
mod login;
pub(super) mod publishing;
mod reader_lease;
mod recovery;
mod response_reader;
mod socket;
pub(super) mod transactions;
mod transport;

pub(crate) use callback_pool::is_callback_thread;
pub(crate) use connector::Connector;
pub(crate) use deadline::deadline_after;
pub(crate) use delivery_buffer::{Callback, DeliveryBuffer};
#[cfg(feature = "cluster")]
pub(crate) use dialer::Dialer;
pub(crate) use inner::ConnectionInner;
#[cfg(feature = "broker")]
pub(crate) use transport::Transport;
