//! The embeddable broker: its settings, its listeners, its startup and its shutdown.

mod builder;
#[cfg(test)]
mod clock_tests;
mod config;
mod definitions;
mod embedded;
mod endpoint;
mod formats;
mod front_ends;
mod listeners;
mod manual_clock;
#[cfg(feature = "cluster")]
mod member;
mod memory;
mod overrides;
mod running;
mod size;
mod text_file;
mod tls;

#[cfg(all(test, feature = "cli"))]
pub(crate) use self::member::{Roles, Router};
#[cfg(feature = "cli")]
pub(crate) use self::{
    config::{Config, MAX_MESSAGE_BYTES},
    formats::LogFormat,
    member::read_secret,
    overrides::{find_similar_key, list_values},
    size::parse_size,
    text_file::read_password,
};

/// The items that the crate root re-exports.
pub(crate) mod public {
    pub use super::builder::Builder;
    pub use super::endpoint::Endpoint;
    pub use super::manual_clock::ManualClock;
    pub use super::running::Broker;
}
