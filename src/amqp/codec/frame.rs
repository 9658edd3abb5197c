//! Frames, and how a message is split into them.
//!
//! ```text
//! u8 kind | u16 channel | u32 length | payload | 0xCE
//! ```

use byteorder::{BigEndian, ByteOrder};

use crate::model::{Envelope, Error, Reader, Result};
use crate::net::OutputBuffer;

/// The first bytes that a client sends.
pub(crate) const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
/// A complete heartbeat frame.
pub(crate) const HEARTBEAT: &[u8; 8] = &[FrameKind::Heartbeat as u8, 0, 0, 0, 0, 0, 0, FRAME_END];

const HEADER_BYTES: usize = 7;
/// The bytes that a frame adds to its payload. `frame_max` includes it.
pub(crate) const OVERHEAD_BYTES: usize = HEADER_BYTES + 1;
const FRAME_END: u8 = 0xCE;
/// The only class whose methods carry content.
const BASIC_CLASS: u16 = 60;
/// The class, the weight and the body size.
const CONTENT_HEADER_FIXED_BYTES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Removes the first frame from `input`, if it is complete. An invalid kind or size is rejected
    /// without waiting for the payload.
    #[inline]
    pub fn split(input: &mut &'a [u8], frame_max: usize) -> Result<Option<Self>> {
        let Some((header, rest)) = input.split_first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        let kind = header[0];
        let length = BigEndian::read_u32(&header[3..]) as usize;
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 if length == 0 => FrameKind::Heartbeat,
            _ => return Err(build_frame_error(format_args!("no frame has type {kind} and {length} bytes"))),
        };
        // Some clients exclude the overhead from `frame_max`, which RabbitMQ allows.
        if length > frame_max {
            return Err(build_frame_error(format_args!(
                "a frame has {length} bytes, but frame_max is {frame_max}"
            )));
        }
        match rest.split_at_checked(length) {
            Some((payload, [FRAME_END, rest @ ..])) => {
                *input = rest;
                Ok(Some(Self { kind, channel: BigEndian::read_u16(&header[1..]), payload }))
            }
            Some((_, [end, ..])) => {
                Err(build_frame_error(format_args!("a frame ends in {end:#04x}, not in 0xce")))
            }
            _ => Ok(None),
        }
    }
}

#[cold]
fn build_frame_error(message: std::fmt::Arguments<'_>) -> Error {
    Error::Protocol(message.to_string())
}

/// The payload of a header frame.
pub(crate) struct ContentHeader<'a> {
    pub is_basic: bool,
    pub body_bytes: u64,
    /// Still encoded, and not yet validated.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self> {
        let mut reader = Reader(payload);
        let is_basic = reader.read_u16()? == BASIC_CLASS;
        let _weight = reader.read_u16()?;
        Ok(Self { is_basic, body_bytes: reader.read_u64()?, properties: reader.0 })
    }
}

/// The largest encoded properties that fit in a header frame, which cannot be split.
#[inline]
pub(crate) fn get_max_properties_bytes(frame_max: usize) -> usize {
    frame_max - OVERHEAD_BYTES - CONTENT_HEADER_FIXED_BYTES
}

/// Appends the header frame and the body frames that follow a [`ContentMethod`](super::ContentMethod).
#[inline]
pub(crate) fn encode_content(
    output: &mut Vec<u8>,
    channel: u16,
    properties: &[u8],
    body: &[u8],
    frame_max: usize,
) {
    encode_content_header(output, channel, properties, body.len());
    let chunk_bytes = frame_max - OVERHEAD_BYTES;
    if body.len() > chunk_bytes {
        output.reserve(body.len() + body.len().div_ceil(chunk_bytes) * OVERHEAD_BYTES);
    }
    for chunk in body.chunks(chunk_bytes) {
        encode_frame(output, FrameKind::Body, channel, |output| output.extend_from_slice(chunk));
    }
}

/// As [`encode_content`], but shares a large body with `envelope` instead of copying it.
#[inline]
pub(crate) fn encode_envelope_content(
    output: &mut OutputBuffer,
    channel: u16,
    envelope: &Envelope,
    frame_max: usize,
) {
    let properties = envelope.properties().as_bytes();
    let body = envelope.body();
    if body.len() < OutputBuffer::MIN_SHARED_BYTES {
        return encode_content(&mut output.inline, channel, properties, body, frame_max);
    }
    encode_content_header(&mut output.inline, channel, properties, body.len());
    for chunk in body.chunks(frame_max - OVERHEAD_BYTES) {
        output.inline.extend_from_slice(&encode_frame_header(FrameKind::Body, channel, chunk.len()));
        output.append_shared(envelope.as_bytes().slice_ref(chunk));
        output.inline.push(FRAME_END);
    }
}

#[inline]
fn encode_content_header(output: &mut Vec<u8>, channel: u16, properties: &[u8], body_bytes: usize) {
    encode_frame(output, FrameKind::Header, channel, |output| {
        let mut fixed_fields = [0; CONTENT_HEADER_FIXED_BYTES];
        BigEndian::write_u16(&mut fixed_fields, BASIC_CLASS);
        BigEndian::write_u64(&mut fixed_fields[4..], body_bytes as u64);
        output.extend_from_slice(&fixed_fields);
        output.extend_from_slice(properties);
    });
}

#[inline]
fn encode_frame_header(kind: FrameKind, channel: u16, payload_bytes: usize) -> [u8; HEADER_BYTES] {
    let mut header = [kind as u8, 0, 0, 0, 0, 0, 0];
    BigEndian::write_u16(&mut header[1..], channel);
    BigEndian::write_u32(&mut header[3..], payload_bytes as u32);
    header
}

#[inline]
pub(super) fn encode_frame(
    output: &mut Vec<u8>,
    kind: FrameKind,
    channel: u16,
    encode_payload: impl FnOnce(&mut Vec<u8>),
) {
    output.extend_from_slice(&encode_frame_header(kind, channel, 0));
    let start = output.len();
    encode_payload(output);
    let length = (output.len() - start) as u32;
    BigEndian::write_u32(&mut output[start - 4..start], length);
    output.push(FRAME_END);
}
