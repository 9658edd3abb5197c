//! Threads, thread pools, the timer and the clock.

#[cfg(feature = "broker")]
mod background_task;
#[cfg(feature = "broker")]
mod clock;
mod elastic_pool;
#[cfg(feature = "broker")]
mod executors;
#[cfg(feature = "broker")]
mod fixed_pool;
#[cfg(feature = "broker")]
mod health;
#[cfg(feature = "broker")]
mod panic_scope;
#[cfg(feature = "broker")]
mod partitioned_pool;
#[cfg(feature = "broker")]
mod pending;
mod thread_group;
mod thread_pool;
#[cfg(feature = "broker")]
mod time_source;
#[cfg(feature = "broker")]
mod timer;

pub(crate) use thread_group::ThreadGroup;
#[cfg(feature = "serde")]
pub(crate) use thread_group::get_panic_message;
pub(crate) use thread_pool::ThreadPool;
#[cfg(feature = "broker")]
pub(crate) use {
    background_task::BackgroundTask,
    clock::{Clock, ClockReading, Timestamp},
    executors::Executors,
    health::Health,
    panic_scope::{contain_panic, run_critical_section},
    pending::Pending,
    time_source::{ManualTimeSource, SystemTimeSource, TimeSource},
    timer::Timer,
};

/// A unit of work for a [`ThreadPool`].
type Job = Box<dyn FnOnce() + Send>;

fn pool_stopped_error() -> crate::model::Error {
    crate::model::Error::Closed("the broker is stopping".into())
}
