//! Clusters of the real binary, over real sockets.

#![cfg(feature = "cli")]

#[allow(dead_code, reason = "shared with the `cli` tests")]
#[path = "../cli/command_runner.rs"]
mod command_runner;
#[allow(dead_code, reason = "shared with the `http` tests")]
#[path = "../http/client.rs"]
mod http_client;
#[path = "../support/mod.rs"]
mod support;

mod audit;
mod clients;
mod commands;
mod embedded;
mod error_texts;
mod fixture;
mod http;
mod pause;
mod reload;
mod restrictions;
mod schedules;
mod shovels;
mod streams;
mod worker;
