//! The native protocol for both client and broker: the requests and responses of `proto/`, their
//! frames, and their conversions to and from the model. `docs/protocol.md` specifies it.

mod convert;
mod error;
mod failure;
pub(crate) mod frame;
mod payload;

pub(crate) use convert::Wire;
pub(crate) use payload::ResponsePayload;
pub(crate) use pb::request::Kind as RequestKind;
pub(crate) use pb::response::Kind as ResponseKind;
pub(crate) use pb::{Request, Response};

/// The types generated from `proto/`.
#[allow(dead_code, clippy::large_enum_variant, reason = "generated code")]
pub(crate) mod pb {
    include!(concat!(env!("OUT_DIR"), "/hutch.rs"));
}

/// The implemented protocol version.
pub(crate) const VERSION: u32 = 1;

/// The maximum number of messages in one `Publish`, and of tags that this client puts in one `Settle`.
pub(crate) const MAX_BATCH: usize = 4096;

/// The payload of the requests and responses that carry no data.
pub(crate) const EMPTY: pb::Empty = pb::Empty {};

/// The credit cost of a `Publish`, excluding its envelopes.
pub(crate) const PUBLISH_COST: u64 = 1024;

/// The minimum heartbeat interval, unless heartbeats are disabled.
pub(crate) const MIN_HEARTBEAT: std::time::Duration = std::time::Duration::from_millis(100);

/// Returns the credit cost of publishing `envelope`.
#[inline]
pub(crate) fn envelope_cost(envelope: &[u8]) -> u64 {
    envelope.len() as u64 + 64
}
