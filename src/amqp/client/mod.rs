//! The outbound AMQP 0-9-1 client, for shovels, `hutchmq migrate` and `hutchmq bench`.
//!
//! An [`AmqpClient`] is one connection with one channel. It has no threads: the caller's calls do all I/O,
//! heartbeats included.

mod confirms;
mod connection;
mod content;
mod handshake;
mod nonblocking;
mod socket;
mod uri;

pub(crate) use connection::{AckMode, AmqpClient, AmqpDelivery, ClientEvent};
pub(crate) use socket::Interrupter;
pub(crate) use uri::AmqpUri;
