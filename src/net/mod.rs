//! Socket I/O for every front end and for the client, and the hand-off of requests to the workers.
//!
//! A `Listener` spawns a reader thread for each connection, which runs the front end with a
//! `SocketConnection`. That thread decodes from the `SocketReader`, as fast as its `ReadThrottle` allows,
//! and pushes requests to a `Mailbox`. Workers pass them to the mailbox's `Handler`, which executes them
//! and encodes the replies into the `SocketWriter`.
//!
//! A front end without workers calls `SocketWriter::append`, `flush` and `wait_for_capacity` on the reader
//! thread. A client calls `SocketConnection::connect`, and closes with `SocketWriter::finish` or `abort`.
//! An in-process connection uses only a `Mailbox`.

#[cfg(all(feature = "broker", feature = "tls"))]
mod certificate_expiry;
#[cfg(feature = "broker")]
mod client_socket;
#[cfg(feature = "cluster")]
mod cluster_tls;
#[cfg(feature = "broker")]
mod connection_limiter;
#[cfg(feature = "broker")]
mod listener;
#[cfg(feature = "broker")]
mod listener_info;
#[cfg(feature = "broker")]
mod mailbox;
mod output_buffer;
mod output_spooler;
#[cfg(feature = "tls")]
mod pem_files;
mod pending_write;
mod poll;
#[cfg(feature = "broker")]
mod read_throttle;
#[cfg(any(feature = "broker", feature = "tls"))]
mod replaceable;
mod shared_payloads;
mod socket_connection;
mod socket_reader;
mod socket_writer;
mod spool_file;
mod stream;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;

#[cfg(all(feature = "broker", feature = "tls"))]
pub(crate) use certificate_expiry::{check_validity_period, read_expiry_times};
#[cfg(feature = "broker")]
pub(crate) use client_socket::ClientSocket;
#[cfg(feature = "cluster")]
pub(crate) use cluster_tls::{SECRET_MISMATCH_REASON, create_cluster_tls};
#[cfg(feature = "broker")]
pub(crate) use connection_limiter::ConnectionLimiter;
#[cfg(feature = "cluster")]
pub(crate) use listener::LOGIN_TIMEOUT;
#[cfg(feature = "broker")]
pub(crate) use listener::{Listener, Service};
#[cfg(feature = "broker")]
pub(crate) use listener_info::{CertificateFile, ListenerCertificates, ListenerInfo};
#[cfg(feature = "broker")]
pub(crate) use mailbox::{DeferralBudget, Handler, Mailbox, Step, Waker};
pub(crate) use output_buffer::OutputBuffer;
#[cfg(feature = "broker")]
pub(crate) use output_spooler::OutputSpooler;
#[cfg(feature = "broker")]
pub(crate) use read_throttle::ReadThrottle;
#[cfg(feature = "broker")]
pub(crate) use replaceable::Replaceable;
pub(crate) use socket_connection::{SocketConnection, format_address};
pub(crate) use socket_reader::SocketReader;
pub(crate) use socket_writer::SocketWriter;
#[cfg(feature = "broker")]
pub(crate) use spool_file::SpoolFile;
#[cfg(feature = "http")]
pub(crate) use spool_file::SpooledBytes;
pub(crate) use tls::ClientTls;
#[cfg(feature = "broker")]
pub(crate) use tls::ServerTls;
#[cfg(all(feature = "broker", not(feature = "tls")))]
pub(crate) use tls::{check_validity_period, read_expiry_times};
