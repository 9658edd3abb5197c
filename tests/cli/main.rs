//! The `hutchmq` binary's commands, and the lifecycle of the embedded broker.

#![cfg(feature = "cli")]

mod admin;
mod audit;
mod backup;
mod bench;
mod command_runner;
mod durability;
mod embedding;
mod health;
mod hosts;
mod job_commands;
mod logging;
mod migrate;
mod pipes;
mod proxy;
mod queue_control;
mod queues;
mod reload;
mod restrictions;
mod schedules;
mod search;
mod serving;
mod shovel_bounds;
mod shovel_streams;
mod shovels;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod transfer;
mod users;
