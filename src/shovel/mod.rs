//! Runs the shovels, which move messages between queues and exchanges of this broker and of others.
//!
//! The `supervisor` keeps one `worker` thread for each shovel that is not paused. A worker connects the two ends
//! (`connect`), each `local` or `remote`, runs a `transfer` between them, and reconnects after a failure.

mod connect;
mod control;
mod delivery_queue;
mod end;
mod local;
mod remote;
mod rewriter;
mod state;
mod stream_position;
mod supervisor;
mod transfer;
mod worker;

pub(crate) use supervisor::ShovelSupervisor;
