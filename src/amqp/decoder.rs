//! Decodes frames into requests, on the reader thread.
//!
//! Consecutive publishes, or acks, on one channel become one request. A message is copied once,
//! from the read buffer into its envelope.

use std::time::Instant;

use byteorder::{BigEndian, ByteOrder};
use foldhash::HashMap;

use super::codec::{ContentHeader, ContentMethod, Frame, FrameKind, Method, MethodId, OVERHEAD_BYTES, Route};
use super::exception::{Exception, ReplyCode};
use crate::broker::{Limits, Settlement};
use crate::model::{Envelope, EnvelopeArena, Outcome};

/// The maximum ratio of a method's decoded size to its encoded size, reached by a table of tiny values.
const METHOD_EXPANSION_FACTOR: usize = 32;
/// A message's allocation is at most this many times the bytes received of it.
const BODY_GROWTH_FACTOR: usize = 16;
/// How many partially received messages of the maximum size a connection may have at once.
const MAX_PARTIAL_MESSAGES: usize = 4;
const MIN_PARTIAL_BYTES_LIMIT: usize = 64 * 1024 * 1024;

pub(crate) struct Request {
    pub channel: u16,
    /// Reported as the cause if the request fails.
    pub id: MethodId,
    pub action: Action,
    pub read_at: Instant,
}

pub(crate) enum Action {
    Publish {
        messages: Vec<Envelope>,
        mandatory: bool,
    },
    Settle(Vec<Settlement>),
    Call(Method),
    /// A decoding error, which takes effect in request order.
    Fail(Exception),
}

/// Requests, each with its heap size in bytes.
type SizedRequests = Vec<(Request, usize)>;

/// What the reader should do after a batch.
#[derive(Clone, Copy)]
pub(crate) enum StreamState {
    Open,
    /// The peer sent `connection.close`.
    CloseReceived,
    /// The peer sent `connection.close-ok`, or frame boundaries were lost.
    Ended,
}

pub(crate) struct Decoder {
    frame_max: usize,
    limits: Limits,
    /// By channel, the messages whose frames have not all arrived.
    partial_messages: HashMap<u16, PartialMessage>,
    partial_bytes: usize,
    missing_bytes: usize,
    /// After an error that closes the connection, only the closing handshake is read.
    has_failed: bool,
}

enum PartialMessage {
    AwaitingHeader {
        route: Vec<u8>,
        mandatory: bool,
    },
    /// `envelope` has all but the last `missing` bytes of the body.
    AwaitingBody {
        envelope: Vec<u8>,
        missing: usize,
        mandatory: bool,
    },
    /// The message exceeded a size limit, and its body frames are discarded.
    Skipped,
}

/// The requests decoded from one read.
struct DecodedBatch {
    read_at: Instant,
    requests: SizedRequests,
    arena: EnvelopeArena,
}

impl Decoder {
    pub fn new(frame_max: usize, limits: Limits) -> Self {
        Self {
            frame_max,
            limits,
            partial_messages: HashMap::default(),
            partial_bytes: 0,
            missing_bytes: 0,
            has_failed: false,
        }
    }

    /// The minimum number of bytes, after the `buffered` ones, that completes the body that last received a frame.
    pub fn count_missing_bytes(&self, buffered: &[u8]) -> usize {
        if self.missing_bytes == 0 {
            return 0;
        }
        let frame_count = self.missing_bytes.div_ceil(self.frame_max - OVERHEAD_BYTES);
        (self.missing_bytes + frame_count * OVERHEAD_BYTES).saturating_sub(buffered.len())
    }

    /// Decodes the complete frames in `bytes`, and also returns how many bytes they occupy.
    pub fn decode(&mut self, bytes: &[u8]) -> (SizedRequests, usize, StreamState) {
        let mut batch = DecodedBatch {
            read_at: Instant::now(),
            requests: SizedRequests::new(),
            arena: EnvelopeArena::default(),
        };
        let mut input = bytes;
        let mut state = StreamState::Open;
        while !matches!(state, StreamState::Ended) {
            let frame = match Frame::split(&mut input, self.frame_max) {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(error) => {
                    batch.push(0, MethodId::default(), Action::Fail(Exception::from_decode_error(error)), 0);
                    state = StreamState::Ended;
                    break;
                }
            };
            if frame.channel == 0 && frame.kind == FrameKind::Method {
                match MethodId::from_payload(frame.payload) {
                    Ok(MethodId::CLOSE) => state = StreamState::CloseReceived,
                    Ok(MethodId::CLOSE_OK) => state = StreamState::Ended,
                    _ => {}
                }
            }
            if !self.has_failed
                && let Err(exception) = self.decode_frame(frame, &mut input, &mut batch)
            {
                self.push_failure(frame, exception, &mut batch);
            }
        }
        (batch.requests, bytes.len() - input.len(), state)
    }

    #[inline]
    fn decode_frame(
        &mut self,
        frame: Frame<'_>,
        input: &mut &[u8],
        batch: &mut DecodedBatch,
    ) -> Result<(), Exception> {
        let partial = if self.partial_messages.is_empty() {
            None
        } else {
            self.partial_messages.remove(&frame.channel)
        };
        match (frame.kind, partial) {
            (FrameKind::Method, None | Some(PartialMessage::Skipped)) => {
                self.decode_method(frame, input, batch)
            }
            (FrameKind::Header, Some(PartialMessage::AwaitingHeader { route, mandatory })) => {
                self.decode_header(frame, &route, mandatory, batch)
            }
            (FrameKind::Body, Some(PartialMessage::AwaitingBody { envelope, missing, mandatory })) => {
                self.decode_body(frame, envelope, missing, mandatory, batch)
            }
            (FrameKind::Body, Some(PartialMessage::Skipped)) => {
                self.partial_messages.insert(frame.channel, PartialMessage::Skipped);
                Ok(())
            }
            (FrameKind::Heartbeat, None) if frame.channel == 0 => Ok(()),
            (found, partial) => {
                let expected = match partial {
                    None => "a method",
                    Some(PartialMessage::AwaitingHeader { .. }) => "a content header",
                    Some(_) => "a content body",
                };
                let text = format!("expected {expected} on channel {}, got a {found:?} frame", frame.channel);
                Err(ReplyCode::UnexpectedFrame.to_exception(text.to_lowercase()))
            }
        }
    }

    #[inline]
    fn decode_method(
        &mut self,
        frame: Frame<'_>,
        input: &mut &[u8],
        batch: &mut DecodedBatch,
    ) -> Result<(), Exception> {
        let Frame { channel, payload, .. } = frame;
        let id = MethodId::from_payload(payload)?;
        if id == MethodId::PUBLISH
            && let ContentMethod::Publish { route: Route(route), mandatory, immediate } =
                ContentMethod::decode(payload)?
        {
            if immediate {
                return Err(ReplyCode::NotImplemented.to_exception("immediate=true"));
            }
            if let Some((properties, body)) = self.split_complete_content(channel, input) {
                let envelope =
                    batch.arena.join_parts(route, properties, body).map_err(Exception::from_decode_error)?;
                batch.push_publish(channel, envelope, mandatory);
            } else {
                self.partial_messages
                    .insert(channel, PartialMessage::AwaitingHeader { route: route.into(), mandatory });
            }
            return Ok(());
        }
        let to_outcome = |requeue, on_requeue| if requeue { on_requeue } else { Outcome::Reject };
        let (tag, multiple, outcome) = match Method::decode(payload).map_err(Exception::from_decode_error)? {
            Method::Ack { tag, multiple } => (tag, multiple, Outcome::Ack),
            Method::Nack { tag, multiple, requeue } => (tag, multiple, to_outcome(requeue, Outcome::Return)),
            Method::Reject { tag, requeue } => (tag, false, to_outcome(requeue, Outcome::Requeue)),
            method => {
                batch.push(channel, id, Action::Call(method), payload.len() * METHOD_EXPANSION_FACTOR);
                return Ok(());
            }
        };
        batch.push_settlement(channel, id, Settlement { tag, multiple, outcome });
        Ok(())
    }

    /// Removes the properties and the body from `input` if they come next, in one frame each.
    /// All other content, valid or not, is decoded frame by frame.
    #[inline]
    fn split_complete_content<'a>(&self, channel: u16, input: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let mut rest = *input;
        let mut split_payload = |kind| match Frame::split(&mut rest, self.frame_max) {
            Ok(Some(frame)) if frame.kind == kind && frame.channel == channel => Some(frame.payload),
            _ => None,
        };
        let header = ContentHeader::decode(split_payload(FrameKind::Header)?).ok()?;
        let body = if header.body_bytes == 0 { &[] } else { split_payload(FrameKind::Body)? };
        if !header.is_basic || body.len() as u64 != header.body_bytes {
            return None;
        }
        *input = rest;
        Some((header.properties, body))
    }

    fn decode_header(
        &mut self,
        frame: Frame<'_>,
        route: &[u8],
        mandatory: bool,
        batch: &mut DecodedBatch,
    ) -> Result<(), Exception> {
        let ContentHeader { is_basic, body_bytes, properties } = ContentHeader::decode(frame.payload)?;
        if !is_basic {
            return Err(ReplyCode::UnexpectedFrame.to_exception("expected a content header for class 60"));
        }
        if let Err(error) = self.limits.check_message_size(properties.len(), body_bytes) {
            self.partial_messages.insert(frame.channel, PartialMessage::Skipped);
            return Err(error.into());
        }
        // The start of an envelope, in the layout of `EnvelopeArena::join_parts`.
        let mut properties_length = [0; 4];
        BigEndian::write_u32(&mut properties_length, properties.len() as u32);
        let envelope = [route, &properties_length, properties].concat();
        self.partial_bytes += envelope.len();
        self.decode_body(Frame { payload: &[], ..frame }, envelope, body_bytes as usize, mandatory, batch)
    }

    fn decode_body(
        &mut self,
        Frame { channel, payload, .. }: Frame<'_>,
        mut envelope: Vec<u8>,
        missing: usize,
        mandatory: bool,
        batch: &mut DecodedBatch,
    ) -> Result<(), Exception> {
        if payload.len() > missing {
            return Err(ReplyCode::UnexpectedFrame
                .to_exception("the body is longer than the body size in its content header"));
        }
        if envelope.capacity() - envelope.len() < payload.len() {
            envelope.reserve_exact(missing.min((envelope.len() + payload.len()) * BODY_GROWTH_FACTOR));
        }
        envelope.extend_from_slice(payload);
        self.partial_bytes += payload.len();
        let missing = missing - payload.len();
        self.missing_bytes = missing;
        if missing == 0 {
            self.partial_bytes -= envelope.len();
            batch.push_publish(
                channel,
                Envelope::parse(envelope.into()).map_err(Exception::from_decode_error)?,
                mandatory,
            );
            return Ok(());
        }
        let max_partial_bytes =
            self.limits.message_bytes.saturating_mul(MAX_PARTIAL_MESSAGES).max(MIN_PARTIAL_BYTES_LIMIT);
        if self.partial_bytes > max_partial_bytes {
            let text =
                format!("the unfinished messages of all channels take more than {max_partial_bytes} bytes");
            return Err(ReplyCode::ResourceError.to_exception(text));
        }
        self.partial_messages.insert(channel, PartialMessage::AwaitingBody { envelope, missing, mandatory });
        Ok(())
    }

    #[cold]
    fn push_failure(&mut self, frame: Frame<'_>, exception: Exception, batch: &mut DecodedBatch) {
        if !exception.is_channel_exception() {
            self.has_failed = true;
            self.partial_messages = HashMap::default();
            self.missing_bytes = 0;
        }
        let id = match frame.kind {
            FrameKind::Method => MethodId::from_payload(frame.payload).unwrap_or_default(),
            FrameKind::Header | FrameKind::Body => MethodId::PUBLISH,
            FrameKind::Heartbeat => MethodId::default(),
        };
        batch.push(frame.channel, id, Action::Fail(exception), 0);
    }
}

impl DecodedBatch {
    fn push(&mut self, channel: u16, id: MethodId, action: Action, heap_bytes: usize) {
        self.requests.push((Request { channel, id, action, read_at: self.read_at }, heap_bytes));
    }

    #[inline]
    fn push_publish(&mut self, channel: u16, envelope: Envelope, mandatory: bool) {
        let bytes = envelope.as_bytes().len() + size_of::<Envelope>();
        if let Some((last, heap_bytes)) = self.requests.last_mut()
            && let Action::Publish { messages, mandatory: last_mandatory } = &mut last.action
            && (last.channel, *last_mandatory) == (channel, mandatory)
        {
            messages.push(envelope);
            *heap_bytes += bytes;
        } else {
            self.push(
                channel,
                MethodId::PUBLISH,
                Action::Publish { messages: vec![envelope], mandatory },
                bytes,
            );
        }
    }

    #[inline]
    fn push_settlement(&mut self, channel: u16, id: MethodId, settlement: Settlement) {
        if let Some((last, heap_bytes)) = self.requests.last_mut()
            && let Action::Settle(settlements) = &mut last.action
            && (last.channel, last.id) == (channel, id)
        {
            settlements.push(settlement);
            *heap_bytes += size_of::<Settlement>();
        } else {
            self.push(channel, id, Action::Settle(vec![settlement]), size_of::<Settlement>());
        }
    }
}
