//! Frames: a big-endian `u32` length, then one encoded request or response.

use std::mem;

use byteorder::{BigEndian, ByteOrder};
use bytes::{Buf, Bytes, BytesMut};
use prost::Message;

use super::{MAX_BATCH, Request, RequestKind};
use crate::model::{Envelope, Error, Reader, Result, Writer};
use crate::net::OutputBuffer;

/// The size of the length prefix.
pub(crate) const HEADER_BYTES: usize = 4;

/// An empty frame.
pub(crate) const HEARTBEAT: &[u8] = &[0; HEADER_BYTES];

/// The limit on the first frame in each direction.
pub(crate) const MAX_HANDSHAKE_BYTES: usize = 16 * 1024;

/// The limit on every request except `publish` and those with definitions. A decoded list of empty
/// items takes about 30 times its encoded size, so `max_frame_bytes` would be too high here.
pub(crate) const MAX_CONTROL_REQUEST_BYTES: usize = 1024 * 1024;

/// Protobuf's wire types.
const VARINT: usize = 0;
const LENGTH_DELIMITED: usize = 2;

/// Appends a frame.
pub(crate) fn encode(output: &mut Vec<u8>, message: &impl Message) {
    let length = message.encoded_len();
    output.reserve(HEADER_BYTES + length);
    Writer(output).write_u32(length as u32);
    message.encode(output).expect("a vector grows as needed");
}

/// As [`encode`], but shares the large envelopes of a publish instead of copying them.
pub(crate) fn encode_request(output: &mut OutputBuffer, mut request: Request) {
    const PUBLISH_MESSAGES_FIELD: u8 = 1;

    match request.kind.take() {
        Some(RequestKind::Publish(mut publish)) => {
            let envelopes = mem::take(&mut publish.messages);
            encode_batch(output, &request, &publish, PUBLISH_MESSAGES_FIELD, envelopes.iter());
        }
        kind => encode(&mut output.inline, &Request { kind, ..request }),
    }
}

/// Appends a frame of `header` with the kind `deliver` and the messages `envelopes`. It shares the large ones
/// instead of copying them.
#[cfg(feature = "broker")]
pub(crate) fn encode_deliver<'a>(
    output: &mut OutputBuffer,
    header: &super::Response,
    deliver: &super::pb::Deliver,
    envelopes: impl Iterator<Item = &'a Bytes> + Clone,
) {
    const DELIVER_MESSAGES_FIELD: u8 = 3;

    encode_batch(output, header, deliver, DELIVER_MESSAGES_FIELD, envelopes);
}

/// Appends a frame of `header`, whose kind is `batch`, whose field `envelopes_field` is `envelopes`. It relies on
/// protobuf decoding a concatenation as one message with the fields of all its parts.
fn encode_batch<'a>(
    output: &mut OutputBuffer,
    header: &impl Message,
    batch: &impl Message,
    envelopes_field: u8,
    envelopes: impl Iterator<Item = &'a Bytes> + Clone,
) {
    /// The number of both `Request.publish` and `Response.deliver`.
    const BATCH_FIELD: u8 = 3;

    let get_field_length = |length| 1 + prost::length_delimiter_len(length) + length;
    let encode_field_header = |output: &mut Vec<u8>, field: u8, length| {
        output.push(field << 3 | LENGTH_DELIMITED as u8);
        prost::encode_length_delimiter(length, output).expect("a vector grows as needed");
    };
    let envelopes_length: usize = envelopes.clone().map(|envelope| get_field_length(envelope.len())).sum();
    let batch_length = batch.encoded_len() + envelopes_length;
    Writer(&mut output.inline).write_u32((header.encoded_len() + get_field_length(batch_length)) as u32);
    header.encode(&mut output.inline).expect("a vector grows as needed");
    encode_field_header(&mut output.inline, BATCH_FIELD, batch_length);
    batch.encode(&mut output.inline).expect("a vector grows as needed");
    for envelope in envelopes {
        encode_field_header(&mut output.inline, envelopes_field, envelope.len());
        if envelope.len() >= OutputBuffer::MIN_SHARED_BYTES {
            output.append_shared(envelope.clone());
        } else {
            output.inline.extend_from_slice(envelope);
        }
    }
}

/// Returns the payload of the first frame in `bytes`, or `None` if that frame is incomplete.
pub(crate) fn peek_payload(bytes: &[u8], limit: usize) -> Result<Option<&[u8]>> {
    let Some((length, rest)) = split_header(bytes) else { return Ok(None) };
    if length <= limit {
        return Ok(rest.get(..length));
    }
    Err(Error::Protocol(match bytes {
        [b'A', b'M', b'Q', b'P', ..] => "the peer speaks AMQP, not hutchmq's native protocol".into(),
        [b'H', b'T', b'T', b'P', ..] | [b'G', b'E', b'T', b' ', ..] => {
            "the peer speaks HTTP, not hutchmq's native protocol".into()
        }
        [0x15 | 0x16, 0x03, ..] => {
            "only one peer uses TLS: hutchs:// requires a TLS port, and hutch:// a plaintext port".into()
        }
        _ => format!("a frame is {length} bytes long, but the limit is {limit}"),
    }))
}

/// Returns how many bytes of the first frame in `bytes` have not arrived, or 0 without its header.
#[cfg(feature = "broker")]
pub(crate) fn count_missing_bytes(bytes: &[u8]) -> usize {
    split_header(bytes).map_or(0, |(length, payload)| length.saturating_sub(payload.len()))
}

/// Returns the payload length and the bytes after the header, or `None` if the header is incomplete.
#[inline]
fn split_header(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let (header, rest) = bytes.split_at_checked(HEADER_BYTES)?;
    Some((BigEndian::read_u32(header) as usize, rest))
}

/// Decodes a payload. Only envelopes up to [`Envelope::MAX_SHARED_BYTES`] share an allocation.
pub(crate) fn decode<M: Message + Default>(payload: &[u8]) -> Result<M> {
    M::decode(PayloadBuffer { unread: payload, arena: BytesMut::new() }).map_err(to_protocol_error)
}

/// Whether a request may be longer than [`MAX_CONTROL_REQUEST_BYTES`].
pub(crate) fn is_bulk_request(kind: &RequestKind) -> bool {
    matches!(
        kind,
        RequestKind::Publish(_) | RequestKind::ImportDefinitions(_) | RequestKind::ValidateDefinitions(_)
    )
}

/// As [`decode`], but first rejects a request that would use much more memory than its frame.
#[cfg_attr(not(feature = "broker"), expect(dead_code, reason = "only the broker reads requests"))]
pub(crate) fn decode_request(payload: &[u8]) -> Result<Request> {
    const PUBLISH: usize = 3;
    const IMPORT_DEFINITIONS: usize = 67;
    const VALIDATE_DEFINITIONS: usize = 400;

    if payload.len() > MAX_CONTROL_REQUEST_BYTES {
        let mut message_count = 0;
        visit_length_delimited_fields(payload, |number, nested| match number {
            PUBLISH => visit_length_delimited_fields(nested, |_, _| {
                message_count += 1;
                if message_count > MAX_BATCH {
                    return Err(Error::Protocol(format!(
                        "a publish contains more than {MAX_BATCH} messages"
                    )));
                }
                Ok(())
            }),
            IMPORT_DEFINITIONS | VALIDATE_DEFINITIONS => Ok(()),
            _ => {
                Err(Error::Protocol(format!("this request is limited to {MAX_CONTROL_REQUEST_BYTES} bytes")))
            }
        })?;
    }
    decode(payload)
}

/// Calls `visit` with the field number and the bytes of each length-delimited protobuf field.
fn visit_length_delimited_fields(
    mut fields: &[u8],
    mut visit: impl FnMut(usize, &[u8]) -> Result<()>,
) -> Result<()> {
    let read_varint = |bytes: &mut &[u8]| prost::decode_length_delimiter(bytes).map_err(to_protocol_error);
    while !fields.is_empty() {
        let key = read_varint(&mut fields)?;
        let value = read_varint(&mut fields)?;
        match key & 7 {
            VARINT => {}
            LENGTH_DELIMITED => {
                let mut reader = Reader(fields);
                visit(key >> 3, reader.read_bytes(value)?)?;
                fields = reader.0;
            }
            wire_type => {
                return Err(Error::Protocol(format!(
                    "unsupported protobuf wire type {wire_type} in a bulk request"
                )));
            }
        }
    }
    Ok(())
}

fn to_protocol_error(error: prost::DecodeError) -> Error {
    Error::Protocol(error.to_string())
}

/// Copies each `bytes` field out of a payload: small ones into a shared arena, large ones separately.
struct PayloadBuffer<'a> {
    unread: &'a [u8],
    arena: BytesMut,
}

impl Buf for PayloadBuffer<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        self.unread.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self.unread
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.unread = &self.unread[count..];
    }

    #[inline]
    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        const MAX_ARENA_BYTES: usize = 60 * 1024;

        if length > Envelope::MAX_SHARED_BYTES {
            return self.unread.copy_to_bytes(length);
        }
        if self.arena.capacity() < length {
            self.arena = BytesMut::with_capacity(self.unread.len().min(MAX_ARENA_BYTES));
        }
        self.arena.extend_from_slice(&self.unread[..length]);
        self.advance(length);
        self.arena.split().freeze()
    }
}

#[cfg(all(test, feature = "broker"))]
mod tests {
    use super::*;
    use crate::wire::{Response, ResponseKind, pb};

    #[test]
    fn publish_shares_large_envelopes() {
        let messages = vec![vec![1; 10].into(), vec![2; 100_000].into()];
        let publish = pb::Publish { messages, allow_unroutable: true, no_confirm: true };
        let request = Request { id: 0, channel: 2, kind: Some(RequestKind::Publish(publish)) };
        let mut output = OutputBuffer::default();
        encode_request(&mut output, request.clone());
        assert_eq!(output.len() - output.inline.len(), 100_000);
        let frame: Vec<u8> = output.slices_from(0).flat_map(|slice| slice.to_vec()).collect();
        let payload = peek_payload(&frame, usize::MAX).unwrap().unwrap();
        assert_eq!(payload.len() + HEADER_BYTES, frame.len());
        assert!(decode_request(payload).unwrap() == request);
    }

    #[test]
    fn delivery_shares_large_envelopes() {
        let messages: Vec<Bytes> = vec![vec![1; 100_000].into(), vec![2; 10].into(), vec![3; 50_000].into()];
        let deliver = pb::Deliver {
            consumer_tag: "tag".into(),
            first_tag: 7,
            messages: Vec::new(),
            redelivered: vec![1],
        };
        let header = Response { id: 5, channel: 2, kind: None };
        let mut output = OutputBuffer::default();
        encode_deliver(&mut output, &header, &deliver, messages.iter());
        let response =
            Response { kind: Some(ResponseKind::Deliver(pb::Deliver { messages, ..deliver })), ..header };
        assert_eq!(output.len() - output.inline.len(), 150_000);
        let frame: Vec<u8> = output.slices_from(0).flat_map(|slice| slice.to_vec()).collect();
        let payload = peek_payload(&frame, usize::MAX).unwrap().unwrap();
        assert_eq!(payload.len() + HEADER_BYTES, frame.len());
        assert!(decode::<Response>(payload).unwrap() == response);
    }
}
