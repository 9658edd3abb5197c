//! The Rust client and the native protocol, over real sockets and embedded.

#![cfg(feature = "cli")]

/// Runs each test function twice: over a socket, and embedded.
macro_rules! test_each_transport {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn socket() -> hutchmq::Result<()> {
                super::$test(&crate::fixture::Fixture::start(crate::fixture::Transport::Socket)?)
            }

            #[test]
            fn embedded() -> hutchmq::Result<()> {
                super::$test(&crate::fixture::Fixture::start(crate::fixture::Transport::Embedded)?)
            }
        }
    )*};
}

mod access;
mod admin;
mod callbacks;
mod consuming;
mod embedding;
mod examples;
mod failure_frames;
mod fixture;
mod frames;
mod hosts;
mod lifecycle;
mod proxy;
mod publishing;
mod reconnect;
mod request;
mod restrictions;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod topology;
mod transactions;
mod unconfirmed;
mod waiting;
mod worker;
