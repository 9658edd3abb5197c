//! The native front end. `command` translates requests into broker commands, whether they come from a
//! [`socket`] or from a client [in this process](in_process). `encoder` and `sink` encode the responses.

mod command;
mod credit;
mod encoder;
mod in_process;
mod operations;
mod sink;
mod socket;

pub(crate) use in_process::InProcessConnection;
pub(crate) use sink::Peer;
#[cfg(feature = "cluster")]
pub(crate) use socket::serve_embedded;
pub(crate) use socket::{encode_rejection, serve};

use crate::broker::Limits;
use crate::wire::{self, pb};

pub(crate) fn build_welcome(limits: &Limits) -> pb::Welcome {
    const ROUTE_AND_FIELDS_BYTES: u64 = 4096;
    /// Leaves capacity for definitions, however low the message size limit is.
    const MIN_FRAME_LIMIT_BYTES: u64 = 16 * 1024 * 1024;

    let max_body_bytes = limits.message_bytes as u64;
    let max_properties_bytes = limits.header_bytes as u64;
    let frame_bytes =
        max_body_bytes.saturating_add(max_properties_bytes).saturating_add(ROUTE_AND_FIELDS_BYTES);
    let max_frame_bytes = frame_bytes.max(MIN_FRAME_LIMIT_BYTES);
    pb::Welcome {
        version: wire::VERSION,
        credit: credit::PUBLISH_CREDIT_BYTES,
        max_body_bytes,
        max_properties_bytes,
        max_frame_bytes,
        supports_failures: true,
    }
}
