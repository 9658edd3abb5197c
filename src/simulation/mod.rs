//! Crash tests: the real broker on a simulated disk, with a power loss after every operation.
//!
//! A [`broker_run`] executes a random [`workload`] while the [`disk`] records every operation and the
//! [`model`] records what clients were guaranteed. Replaying a prefix of the operations on a [`disk_state`]
//! yields a crash image, from which a new broker must recover a state that the model allows.

mod broker_run;
mod client;
mod cluster;
mod consumer_cost;
mod disk;
mod disk_state;
mod faults;
mod journal;
mod migration;
mod model;
mod power_loss;
mod resource_use;
mod span;
mod stalls;
mod stream_model;
mod stream_stalls;
mod workload;
