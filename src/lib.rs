//! A message broker with RabbitMQ's model that is as easy to run as SQLite.
//!
//! A [`Connection`] connects to a broker over a socket, or inside this process. Its [`Channel`]s
//! declare, publish and consume. The API is synchronous and needs no async runtime.
//!
//! ```
//! use hutchmq::{Broker, Message, QueueSpec};
//!
//! let broker = Broker::temporary()?; // Or `Connection::open("hutch://…")`, for a server.
//! let channel = broker.connect()?.open_channel()?;
//! channel.declare_queue(QueueSpec::new("jobs"))?;
//! channel.publish("", "jobs", Message::new("resize 42"))?; // `Ok` means that it is on disk.
//!
//! for delivery in channel.consume("jobs")?.take(1) {
//!     let delivery = delivery?;
//!     assert_eq!(delivery.body(), b"resize 42");
//!     delivery.ack()?;
//! }
//! # broker.shutdown()?;
//! # Ok::<(), hutchmq::Error>(())
//! ```
//!
//! | Feature | Builds |
//! |---|---|
//! | none | The client |
//! | `tls` | TLS, for the client and the listeners |
//! | `serde` | `JobQueue`: typed jobs and their worker |
//! | `broker` | `Broker`, with the native and AMQP listeners |
//! | `http` | The management API, the console and metrics too |
//! | `cluster` | Replication between several brokers too |
//! | `cli` (default) | All of it, and the `hutchmq` binary |

// With fewer features, parts of the shared layers are unused. The full build checks for dead code.
#![cfg_attr(not(feature = "http"), expect(dead_code))]

#[cfg(feature = "broker")]
mod amqp;
#[cfg(feature = "broker")]
mod broker;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod client;
#[cfg(feature = "cluster")]
mod cluster;
#[cfg(all(feature = "cli", any(test, fuzzing)))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "broker")]
mod json;
mod memory;
mod model;
#[cfg(feature = "broker")]
mod native;
mod net;
#[cfg(feature = "broker")]
mod queue;
#[cfg(feature = "broker")]
mod routing;
#[cfg(feature = "broker")]
mod server;
#[cfg(feature = "broker")]
mod shovel;
#[cfg(all(test, feature = "cli"))]
mod simulation;
#[cfg(feature = "broker")]
mod store;
mod threads;
mod wire;

pub use bytes::Bytes;
pub use client::public::*;
pub use model::public::*;
#[cfg(feature = "broker")]
pub use server::public::*;
