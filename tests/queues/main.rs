//! The behaviour of queues and exchanges, through the Rust client.
//!
//! Each test runs against an embedded broker and against the binary. A test that restarts its broker also
//! runs with `kill -9`.

#![cfg(feature = "cli")]

mod backlogs;
mod consumer_timeouts;
mod consumers;
mod dead_letters;
mod deduplication;
mod delays;
mod delivery_control;
mod error_texts;
mod fixture;
mod groups;
mod limits;
mod message_admin;
mod policies;
mod quorum;
mod recipes;
mod retries;
mod retry_timing;
mod routing;
mod schedules;
mod search;
mod settings;
mod stream_consumers;
mod stream_declarations;
mod stream_routing;
mod stream_storage;
#[path = "../support/mod.rs"]
mod support;
mod transactions;
mod types;
