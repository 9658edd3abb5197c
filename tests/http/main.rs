//! The HTTP front end of the real binary, over real sockets.

#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
mod support;

mod access;
mod audit;
mod client;
mod definitions;
mod diagnosis;
mod dry_run;
mod health;
mod history;
mod lists;
mod messages;
mod metrics;
mod monitoring;
mod own_access;
mod pause;
mod protocol;
mod queue_fields;
mod restrictions;
mod schedules;
mod search;
mod shovels;
mod streams;
mod tools;
mod topology;
mod users;
mod vhosts;
