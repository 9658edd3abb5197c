//! Typed jobs, stored as JSON.

mod job;
mod queue;

pub use job::{Job, JobError, JobResult};
pub use queue::{JobQueue, WorkerBuilder};
