//! Clusters of three and five whole brokers, with a simulated clock, network and disks.
//!
//! A seed decides a [`schedule`] of faults, which [`injection`] applies to the nodes in a [`harness`]. Each
//! leader serves the workload of the crash tests, and the [`history`] checks what it confirmed against the queues
//! of its successor. At the end every node leads once, which compares the replicas.
//!
//! The threads are real, so a seed fixes the faults and the workload's choices, but not the interleaving: a
//! failure may take several runs to repeat. No check depends on timing, except for a generous limit on recovery.

mod disk;
mod harness;
mod history;
mod injection;
mod mutation;
mod network;
mod process;
mod schedule;
mod tests;
