//! The AMQP 0-9-1 wire format, with RabbitMQ's errata and extensions, for both ends of a connection.
//!
//! Methods that carry a message are a [`ContentMethod`], which borrows from the frame and
//! allocates nothing. All others are a [`Method`]. The model encodes properties and tables.

mod close_reason;
mod field;
mod frame;
mod method;
mod method_id;
#[cfg(test)]
mod tests;

pub(crate) use close_reason::CloseReason;
pub(crate) use field::Route;
pub(crate) use frame::{
    ContentHeader, Frame, FrameKind, HEARTBEAT, OVERHEAD_BYTES, PROTOCOL_HEADER, encode_content,
    encode_envelope_content, get_max_properties_bytes,
};
pub(crate) use method::{ContentMethod, Method};
pub(crate) use method_id::MethodId;
