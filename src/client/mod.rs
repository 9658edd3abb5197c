//! The blocking client, in layers. Each uses only those below it.
//!
//! | Layer | Responsibility |
//! |---|---|
//! | `jobs` | Typed jobs |
//! | `worker` | The threads that run jobs and settle them |
//! | [`handles`] | The public types, which close what they own when they are dropped |
//! | [`driver`] | Locks, threads, timeouts, the transport and reconnection |
//! | [`state`] | The protocol's state machine, without I/O |
//!
//! Lock order: `ConnectionInner::send_lock`, the `DriverState` mutex, one `DeliveryBuffer`. The
//! `ReaderLease` is locked alone. No lock is held while application code runs, and no handle is
//! dropped under a lock.

mod driver;
mod event;
mod handles;
#[cfg(feature = "serde")]
mod jobs;
mod once_slot;
mod options;
mod state;
mod url;
#[cfg(feature = "serde")]
mod worker;

#[cfg(feature = "cluster")]
pub(crate) use self::driver::{Connector, Dialer};
#[cfg(feature = "cli")]
pub(crate) use self::worker::{JobOutcome, WorkerState};
#[cfg(feature = "broker")]
pub(crate) use self::{
    driver::{ConnectionInner, Transport, deadline_after},
    public::*,
    state::AfterDisconnect,
    url::{BrokerUrl, HostAddress},
};

/// The part of this module that the crate exports.
pub(crate) mod public {
    pub use super::event::Event;
    pub use super::handles::{
        Admin, Canceller, Channel, Connection, Consumer, Delivery, Receipt, Subscription,
    };
    #[cfg(feature = "serde")]
    pub use super::jobs::{Job, JobError, JobQueue, JobResult, WorkerBuilder};
    pub use super::options::ConnectOptions;
    #[cfg(feature = "serde")]
    pub use super::worker::Worker;
}
