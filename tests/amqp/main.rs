//! The AMQP front end of the real binary, over real sockets.

#![cfg(feature = "cli")]

mod client;
#[path = "../support/mod.rs"]
mod support;

mod audit;
mod backpressure;
mod connections;
mod error_texts;
mod malformed;
mod messages;
mod restrictions;
mod tls;
