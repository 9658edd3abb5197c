//! A published message in encoded form. The encoding is the same in memory, on disk and in the
//! native protocol:
//!
//! ```text
//! u8 length, exchange | u8 length, routing key | u32 length, properties | body
//! ```

use std::fmt;

use byteorder::{BigEndian, ByteOrder};
use bytes::{Bytes, BytesMut};

use super::properties::{DeliveryMode, EXPIRATION};
use super::{
    Error, Message, Properties, PropertiesView, Reader, Result, TableWriter, Value, Writer, argument,
};

/// An encoded message whose structure has been validated. Cloning shares the bytes.
#[derive(Clone)]
pub(crate) struct Envelope {
    bytes: Bytes,
    /// The offsets of the body and of the properties, and three flags, packed into one word. Separate
    /// fields are copied with overlapping loads and stores, which stalls the CPU on every move.
    layout: u64,
}

/// The capacity that is reserved for a copy's new headers. A first dead-lettering adds about 350 bytes.
const ADDED_HEADER_BYTES: usize = 448;

const PROPERTIES_SHIFT: u32 = 32;
const PERSISTENT: u64 = 1 << 48;
const NO_CONTROL_PROPERTIES: u64 = 1 << 49;
/// Set on a small envelope that owns its allocation, so that retaining it requires no copy.
const DEDICATED: u64 = 1 << 50;

impl Envelope {
    /// Up to this size an envelope may be a slice of a shared buffer, so code that retains it must
    /// [copy](EnvelopeArena::copy_envelope) it. A larger one must own its allocation.
    pub const MAX_SHARED_BYTES: usize = 4096;

    /// Validates untrusted bytes as an envelope.
    #[inline]
    pub fn parse(bytes: Bytes) -> Result<Self> {
        let mut reader = Reader(&bytes);
        reader.read_short_string()?; // exchange
        reader.read_short_string()?; // routing key
        let properties = PropertiesView(reader.read_long_string()?);
        let mut has_control_properties = properties.has_control_flags();
        let delivery_mode = properties.validate(|name| has_control_properties |= is_control_header(name))?;
        let Ok(length) = u32::try_from(bytes.len()) else {
            return Err(Error::OverLimit("a message cannot be larger than 4 GiB".into()));
        };
        let body_offset = u64::from(length) - reader.0.len() as u64;
        let properties_offset = body_offset - properties.as_bytes().len() as u64;
        let persistent_flag = if delivery_mode == DeliveryMode::Persistent { PERSISTENT } else { 0 };
        let control_flag = if has_control_properties { 0 } else { NO_CONTROL_PROPERTIES };
        let layout = body_offset | properties_offset << PROPERTIES_SHIFT | persistent_flag | control_flag;
        Ok(Self { bytes, layout })
    }

    /// Encodes a message into a dedicated allocation.
    pub fn new(exchange: &[u8], routing_key: &[u8], properties: &Properties, body: &[u8]) -> Result<Self> {
        let mut header = Vec::new();
        write_header(&mut header, exchange, routing_key, |output| properties.encode(None, output))?;
        Self::parse([&header, body].concat().into())
    }

    /// Returns a copy with `edit` applied to its properties.
    pub fn with_edited_properties(&self, edit: impl FnOnce(&mut Properties)) -> Result<Self> {
        let mut properties = self.properties().decode();
        edit(&mut properties);
        let edited = Self::new(self.exchange(), self.routing_key(), &properties, self.body())?;
        Ok(edited.persistent_if(self.is_persistent()))
    }

    /// Returns a copy whose headers are those that `write_headers` writes. It decodes nothing, so it is several
    /// times faster than [`Self::with_edited_properties`].
    pub fn with_headers(
        &self,
        write_headers: impl FnOnce(&mut TableWriter<'_>) -> Result<()>,
    ) -> Result<Self> {
        self.copy_with_headers(self.exchange(), self.routing_key(), 0, write_headers)
    }

    /// As [`Self::with_headers`], but the copy has another route and no `expiration`.
    pub fn reroute_with_headers(
        &self,
        exchange: &[u8],
        routing_key: &[u8],
        write_headers: impl FnOnce(&mut TableWriter<'_>) -> Result<()>,
    ) -> Result<Self> {
        self.copy_with_headers(exchange, routing_key, EXPIRATION, write_headers)
    }

    fn copy_with_headers(
        &self,
        exchange: &[u8],
        routing_key: &[u8],
        removed_flags: u16,
        write_headers: impl FnOnce(&mut TableWriter<'_>) -> Result<()>,
    ) -> Result<Self> {
        let mut header = Vec::with_capacity(self.body_offset() + ADDED_HEADER_BYTES);
        write_header(&mut header, exchange, routing_key, |output| {
            self.properties().encode_with_headers(removed_flags, write_headers, output)
        })?;
        Ok(Self::parse([&header, self.body()].concat().into())?.persistent_if(self.is_persistent()))
    }

    /// Returns an equal envelope that owns its allocation, so that all queues share it instead of copying it.
    pub fn to_dedicated(&self) -> Self {
        if self.is_dedicated() {
            return self.clone();
        }
        Self { bytes: Bytes::copy_from_slice(&self.bytes), layout: self.layout | DEDICATED }
    }

    /// Whether it is known to own its allocation.
    #[inline]
    pub fn is_dedicated(&self) -> bool {
        self.bytes.len() > Self::MAX_SHARED_BYTES || self.layout & DEDICATED != 0
    }

    /// If `condition` is true, marks the envelope persistent regardless of its encoded `delivery_mode`.
    #[inline]
    pub fn persistent_if(mut self, condition: bool) -> Self {
        self.layout |= if condition { PERSISTENT } else { 0 };
        self
    }

    #[inline]
    pub fn as_bytes(&self) -> &Bytes {
        &self.bytes
    }

    #[inline]
    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// The exchange and the routing key, each length-prefixed, as in AMQP's methods.
    #[inline]
    pub fn route(&self) -> &[u8] {
        &self.bytes[..self.properties_offset() - 4]
    }

    #[inline]
    pub fn exchange(&self) -> &[u8] {
        &self.bytes[1..=usize::from(self.bytes[0])]
    }

    #[inline]
    pub fn routing_key(&self) -> &[u8] {
        &self.route()[usize::from(self.bytes[0]) + 2..]
    }

    #[inline]
    pub fn properties(&self) -> PropertiesView<'_> {
        PropertiesView(&self.bytes[self.properties_offset()..self.body_offset()])
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.bytes[self.body_offset()..]
    }

    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.layout & PERSISTENT != 0
    }

    /// Whether `reply_to`, `expiration`, `user_id` and all headers that the broker acts on are absent.
    /// This is the fast path, on which the broker does not read the properties.
    #[inline]
    pub fn has_no_control_properties(&self) -> bool {
        self.layout & NO_CONTROL_PROPERTIES != 0
    }

    /// Whether a header would change the queues that a publish reaches, or the route that it is stored with.
    #[inline]
    pub fn has_routing_headers(&self) -> bool {
        let names = [argument::CC, argument::BCC, argument::ORIGINAL_ROUTE];
        !self.has_no_control_properties()
            && self.properties().headers().any(|(name, _)| argument::is_one_of(name, names))
    }

    /// The per-message TTL, if `expiration` is an integer number of milliseconds.
    #[inline]
    pub fn ttl_millis(&self) -> Option<u64> {
        if self.has_no_control_properties() {
            None
        } else {
            str::from_utf8(self.properties().expiration()?).ok()?.parse().ok()
        }
    }

    /// The delay, if the broker has resolved one from `x-opt-delivery-time`, or if the `x-delay` header is
    /// a positive number or text that parses as one.
    #[inline]
    pub fn delay_millis(&self) -> Option<u64> {
        if self.has_no_control_properties() {
            return None;
        }
        self.read_positive_millis(argument::RESOLVED_DELAY).max(self.read_positive_millis(argument::DELAY))
    }

    /// The header `name`, rounded up, if it is a positive number or text that parses as one.
    pub fn read_positive_millis(&self, name: &str) -> Option<u64> {
        let millis = self.properties().header(name)?.decode().to_number()?;
        (millis > 0.0).then_some(millis.ceil() as u64)
    }

    /// `x-opt-delivery-time` in milliseconds since the Unix epoch, if it is an AMQP timestamp or an
    /// integer that is not negative.
    pub fn delivery_time_millis(&self) -> Option<u64> {
        match self.properties().header(argument::DELIVERY_TIME)?.decode() {
            Value::Timestamp(seconds) => Some(seconds.saturating_mul(1000)),
            value => value.as_i64()?.try_into().ok(),
        }
    }

    /// Decodes the message. The body is shared, not copied.
    pub fn to_message(&self) -> Message {
        Message { properties: self.properties().decode(), body: self.bytes.slice(self.body_offset()..) }
    }

    #[inline]
    fn properties_offset(&self) -> usize {
        ((self.layout >> PROPERTIES_SHIFT) as u16).into()
    }

    #[inline]
    fn body_offset(&self) -> usize {
        self.layout as u32 as usize
    }
}

impl PartialEq for Envelope {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes && self.is_persistent() == other.is_persistent()
    }
}

impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes for \"{}\"", self.body().len(), self.routing_key().escape_ascii())
    }
}

/// Allocates small envelopes contiguously in shared buffers, avoiding one allocation per message.
///
/// Each buffer's capacity is about half of the bytes allocated so far, so an idle arena wastes little.
#[derive(Default)]
pub(crate) struct EnvelopeArena {
    buffer: BytesMut,
    allocated_bytes: usize,
    header_buffer: Vec<u8>,
}

impl EnvelopeArena {
    const MAX_BUFFER_BYTES: usize = 60 * 1024;

    /// Joins parts that are already encoded. `route` is as [`Envelope::route`] returns it.
    #[inline]
    pub fn join_parts(&mut self, route: &[u8], properties: &[u8], body: &[u8]) -> Result<Envelope> {
        let mut properties_length = [0; 4];
        BigEndian::write_u32(&mut properties_length, properties.len() as u32);
        Envelope::parse(self.concat([route, &properties_length, properties, body]))
    }

    /// Encodes a message. `default_id` is used if it has no `message_id`.
    pub fn encode_message(
        &mut self,
        exchange: &[u8],
        routing_key: &[u8],
        message: &Message,
        default_id: Option<&[u8]>,
    ) -> Result<Envelope> {
        let mut header = std::mem::take(&mut self.header_buffer);
        header.clear();
        write_header(&mut header, exchange, routing_key, |output| {
            message.properties.encode(default_id, output)
        })?;
        let bytes = self.concat([&header, &message.body]);
        self.header_buffer = header;
        Envelope::parse(bytes)
    }

    /// As [`Envelope::with_headers`], but allocates the copy in this arena.
    pub fn copy_with_headers(
        &mut self,
        envelope: &Envelope,
        write_headers: impl FnOnce(&mut TableWriter<'_>) -> Result<()>,
    ) -> Result<Envelope> {
        let mut header = std::mem::take(&mut self.header_buffer);
        header.clear();
        write_header(&mut header, envelope.exchange(), envelope.routing_key(), |output| {
            envelope.properties().encode_with_headers(0, write_headers, output)
        })?;
        let bytes = self.concat([&header, envelope.body()]);
        self.header_buffer = header;
        Ok(Envelope::parse(bytes)?.persistent_if(envelope.is_persistent()))
    }

    /// Returns a copy whose `x-stream-offset` is `offset`, without the headers for which `is_removed` is true.
    pub fn copy_with_stream_offset(
        &mut self,
        envelope: &Envelope,
        offset: u64,
        is_removed: impl Fn(&[u8]) -> bool,
    ) -> Result<Envelope> {
        let is_skipped = |name: &[u8]| is_removed(name) || name == argument::STREAM_OFFSET.as_bytes();
        self.copy_with_headers(envelope, |headers| {
            headers.copy_fields_except(envelope.properties().headers(), is_skipped)?;
            headers.begin_field(argument::STREAM_OFFSET)?.write_value(offset.cast_signed())
        })
    }

    /// Returns a copy that keeps alive only this arena's buffer or its own allocation.
    #[inline]
    pub fn copy_envelope(&mut self, envelope: &Envelope) -> Envelope {
        if envelope.is_dedicated() {
            return envelope.clone();
        }
        Envelope { bytes: self.concat([&envelope.bytes]), ..*envelope }
    }

    /// Allocates a buffer if the current one cannot hold a copy of `envelope`, and returns its capacity.
    /// That is about half of `live_bytes`, regardless of the bytes allocated so far.
    #[inline]
    pub fn reserve_copy(&mut self, envelope: &Envelope, live_bytes: usize) -> Option<usize> {
        let length = envelope.bytes.len();
        (self.buffer.capacity() < length && !envelope.is_dedicated())
            .then(|| self.allocate_buffer(length, live_bytes))
    }

    /// Replaces the buffer with one of about half of `base_bytes`, in multiples of `length`. Returns its capacity.
    fn allocate_buffer(&mut self, length: usize, base_bytes: usize) -> usize {
        let count = (base_bytes / 2).min(Self::MAX_BUFFER_BYTES) / length;
        self.buffer = BytesMut::with_capacity(count.max(1) * length);
        self.allocated_bytes = self.allocated_bytes.saturating_add(self.buffer.capacity());
        self.buffer.capacity()
    }

    #[inline]
    fn concat<const N: usize>(&mut self, parts: [&[u8]; N]) -> Bytes {
        let length = parts.iter().map(|part| part.len()).sum();
        if length > Envelope::MAX_SHARED_BYTES {
            return parts.concat().into();
        }
        if self.buffer.capacity() < length {
            self.allocate_buffer(length, self.allocated_bytes);
        }
        for part in parts {
            self.buffer.extend_from_slice(part);
        }
        self.buffer.split().freeze()
    }
}

#[inline]
fn is_control_header(name: &[u8]) -> bool {
    use argument::{BCC, CC, DEATH, DELAY, DELIVERY_COUNT, DELIVERY_TIME, ORIGINAL_ROUTE};
    argument::is_one_of(name, [CC, BCC, DELAY, DEATH, DELIVERY_COUNT, DELIVERY_TIME, ORIGINAL_ROUTE])
        || argument::is_internal_header(name)
}

/// Appends everything that precedes the body.
#[inline]
fn write_header(
    output: &mut Vec<u8>,
    exchange: &[u8],
    routing_key: &[u8],
    write_properties: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut writer = Writer(output);
    writer.write_route(exchange, routing_key)?;
    writer.write_length_prefixed(write_properties)
}
