//! A message's properties, encoded as in AMQP's content header.
//!
//! Sixteen flag bits specify which properties follow, highest bit first.

use byteorder::{BigEndian, ByteOrder};

use super::table::RawValue;
use super::{Error, Reader, Result, Table, TableWriter, Text, Value, Writer, argument};

const CONTENT_TYPE: u16 = 1 << 15;
const CONTENT_ENCODING: u16 = 1 << 14;
const HEADERS: u16 = 1 << 13;
const DELIVERY_MODE: u16 = 1 << 12;
const PRIORITY: u16 = 1 << 11;
const CORRELATION_ID: u16 = 1 << 10;
const REPLY_TO: u16 = 1 << 9;
pub(super) const EXPIRATION: u16 = 1 << 8;
const MESSAGE_ID: u16 = 1 << 7;
const TIMESTAMP: u16 = 1 << 6;
const KIND: u16 = 1 << 5;
const USER_ID: u16 = 1 << 4;
const APP_ID: u16 = 1 << 3;
const CLUSTER_ID: u16 = 1 << 2;

/// The delivery mode of a message that is written to disk.
pub(crate) const PERSISTENT: u8 = 2;

/// All of AMQP's basic properties. Each text field is limited to 255 bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties {
    /// The body's MIME type.
    pub content_type: Option<Text>,
    /// The body's encoding, such as `gzip`.
    pub content_encoding: Option<Text>,
    /// Application-defined fields.
    pub headers: Option<Table>,
    /// 2 is persistent; anything else is transient.
    pub delivery_mode: Option<u8>,
    /// In a priority queue, higher values are delivered first.
    pub priority: Option<u8>,
    /// Matches a reply to its request.
    pub correlation_id: Option<Text>,
    /// The queue to reply to.
    pub reply_to: Option<Text>,
    /// The time to live, in milliseconds, as decimal digits.
    pub expiration: Option<Text>,
    /// The message's id.
    pub message_id: Option<Text>,
    /// Seconds since the Unix epoch.
    pub timestamp: Option<u64>,
    /// The application's name for this kind of message: AMQP's `type`.
    pub kind: Option<Text>,
    /// The publisher's user name, which the broker verifies.
    pub user_id: Option<Text>,
    /// The publishing application.
    pub app_id: Option<Text>,
    /// Reserved by AMQP, and forwarded unchanged.
    pub cluster_id: Option<Text>,
}

impl Properties {
    /// Sets `x-original-route`. On the default exchange, the message then reaches only the queue that its routing
    /// key names, whatever its `CC` and `BCC`, and is stored with `exchange` and `routing_key`.
    pub(crate) fn set_original_route(&mut self, exchange: &[u8], routing_key: &[u8]) {
        let mut route = vec![Value::Text(exchange.into()), Value::Text(routing_key.into())];
        if self.headers.as_ref().is_some_and(Table::is_empty) {
            // Makes the broker keep the empty headers table.
            route.push(true.into());
        }
        self.headers.get_or_insert_default().insert(argument::ORIGINAL_ROUTE, Value::Array(route));
    }

    /// Appends the encoding. `default_id` is used if `message_id` is `None`.
    pub(crate) fn encode(&self, default_id: Option<&[u8]>, output: &mut Vec<u8>) -> Result<()> {
        fn as_bytes(text: &Option<Text>) -> Option<&[u8]> {
            text.as_ref().map(Text::as_bytes)
        }
        let flags_offset = output.len();
        let mut fields = PropertiesWriter { writer: Writer(output), flags: 0 };
        // A placeholder, overwritten below once the flags are known.
        fields.writer.write_u16(0);
        fields.write_text(CONTENT_TYPE, "content_type", as_bytes(&self.content_type))?;
        fields.write_text(CONTENT_ENCODING, "content_encoding", as_bytes(&self.content_encoding))?;
        if let Some(headers) = &self.headers {
            headers.encode(fields.begin_field(HEADERS).0)?;
        }
        if let Some(delivery_mode) = self.delivery_mode {
            fields.begin_field(DELIVERY_MODE).write_u8(delivery_mode);
        }
        if let Some(priority) = self.priority {
            fields.begin_field(PRIORITY).write_u8(priority);
        }
        fields.write_text(CORRELATION_ID, "correlation_id", as_bytes(&self.correlation_id))?;
        fields.write_text(REPLY_TO, "reply_to", as_bytes(&self.reply_to))?;
        fields.write_text(EXPIRATION, "expiration", as_bytes(&self.expiration))?;
        fields.write_text(MESSAGE_ID, "message_id", as_bytes(&self.message_id).or(default_id))?;
        if let Some(timestamp) = self.timestamp {
            fields.begin_field(TIMESTAMP).write_u64(timestamp);
        }
        fields.write_text(KIND, "type", as_bytes(&self.kind))?;
        fields.write_text(USER_ID, "user_id", as_bytes(&self.user_id))?;
        fields.write_text(APP_ID, "app_id", as_bytes(&self.app_id))?;
        fields.write_text(CLUSTER_ID, "cluster_id", as_bytes(&self.cluster_id))?;
        let flags = fields.flags;
        BigEndian::write_u16(&mut output[flags_offset..], flags);
        Ok(())
    }
}

/// Accumulates the flags of the fields that are written.
struct PropertiesWriter<'a> {
    writer: Writer<'a>,
    flags: u16,
}

impl<'a> PropertiesWriter<'a> {
    /// Sets `flag`, and returns the writer for the field's value.
    #[inline]
    fn begin_field(&mut self, flag: u16) -> &mut Writer<'a> {
        self.flags |= flag;
        &mut self.writer
    }

    #[inline]
    fn write_text(&mut self, flag: u16, name: &str, text: Option<&[u8]>) -> Result<()> {
        match text {
            Some(text) => self.begin_field(flag).write_short_string(name, text),
            None => Ok(()),
        }
    }
}

/// Whether a message is written to disk, according to its `delivery_mode`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DeliveryMode {
    Transient,
    Persistent,
}

/// A zero-copy view of encoded properties.
#[derive(Clone, Copy)]
pub(crate) struct PropertiesView<'a>(pub(super) &'a [u8]);

impl<'a> PropertiesView<'a> {
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn priority(self) -> Option<u8> {
        self.find_field(PRIORITY).map(|bytes| bytes[0])
    }

    pub fn reply_to(self) -> Option<&'a [u8]> {
        self.find_field(REPLY_TO)
    }

    pub fn expiration(self) -> Option<&'a [u8]> {
        self.find_field(EXPIRATION)
    }

    pub fn message_id(self) -> Option<&'a [u8]> {
        self.find_field(MESSAGE_ID)
    }

    pub fn user_id(self) -> Option<&'a [u8]> {
        self.find_field(USER_ID)
    }

    pub fn timestamp(self) -> Option<u64> {
        Reader(self.find_field(TIMESTAMP)?).read_u64().ok()
    }

    pub fn correlation_id(self) -> Option<&'a [u8]> {
        self.find_field(CORRELATION_ID)
    }

    pub fn headers(self) -> impl Iterator<Item = (&'a [u8], RawValue<'a>)> {
        RawValue::read_fields(self.find_field(HEADERS).unwrap_or_default())
    }

    pub fn header(self, name: impl AsRef<[u8]>) -> Option<RawValue<'a>> {
        self.headers().find(|(header_name, _)| *header_name == name.as_ref()).map(|(_, value)| value)
    }

    pub fn decode(self) -> Properties {
        let text = |flag| self.find_field(flag).map(Text::from);
        Properties {
            content_type: text(CONTENT_TYPE),
            content_encoding: text(CONTENT_ENCODING),
            headers: self.find_field(HEADERS).and_then(|fields| Table::decode(fields).ok()),
            delivery_mode: self.find_field(DELIVERY_MODE).map(|bytes| bytes[0]),
            priority: self.priority(),
            correlation_id: self.correlation_id().map(Text::from),
            reply_to: self.reply_to().map(Text::from),
            expiration: self.expiration().map(Text::from),
            message_id: self.message_id().map(Text::from),
            timestamp: self.timestamp(),
            kind: text(KIND),
            user_id: self.user_id().map(Text::from),
            app_id: text(APP_ID),
            cluster_id: text(CLUSTER_ID),
        }
    }

    /// Appends a copy that has the headers that `write_headers` writes, and lacks the properties of `removed_flags`.
    pub(super) fn encode_with_headers(
        self,
        removed_flags: u16,
        write_headers: impl FnOnce(&mut TableWriter<'_>) -> Result<()>,
        output: &mut Vec<u8>,
    ) -> Result<()> {
        let mut reader = Reader(self.0);
        let flags = reader.read_u16()?;
        let kept_flags = flags & !removed_flags & !HEADERS;
        Writer(output).write_u16(kept_flags | HEADERS);
        let mut copy_fields = |mut remaining_flags: u16, output: &mut Vec<u8>| -> Result<()> {
            while remaining_flags != 0 {
                let flag = 1 << remaining_flags.ilog2();
                remaining_flags ^= flag;
                let unread = reader.0;
                read_field(flag, &mut reader)?;
                if kept_flags & flag != 0 {
                    output.extend_from_slice(&unread[..unread.len() - reader.0.len()]);
                }
            }
            Ok(())
        };
        let later_flags = HEADERS - 1;
        copy_fields(flags & !later_flags, output)?;
        Writer(output).write_length_prefixed(|output| write_headers(&mut TableWriter(output)))?;
        copy_fields(flags & later_flags, output)
    }

    /// Validates the encoding, calls `visit_header` with each header name, and returns the delivery mode.
    #[inline]
    pub(super) fn validate(self, mut visit_header: impl FnMut(&[u8])) -> Result<DeliveryMode> {
        let mut reader = Reader(self.0);
        let mut flags = reader.read_u16()?;
        let mut delivery_mode = DeliveryMode::Transient;
        while flags >= CLUSTER_ID {
            let flag = 1 << flags.ilog2();
            flags ^= flag;
            let mut field = Reader(read_field(flag, &mut reader)?);
            if flag == DELIVERY_MODE && field.0[0] == PERSISTENT {
                delivery_mode = DeliveryMode::Persistent;
            }
            while flag == HEADERS && !field.is_empty() {
                visit_header(field.read_short_string()?);
                RawValue::read(&mut field)?.validate(0)?;
            }
        }
        if flags != 0 || !reader.is_empty() {
            return Err(Error::Protocol("the encoded properties do not match the property flags".into()));
        }
        Ok(delivery_mode)
    }

    /// Whether a property is set that the broker must validate or act on.
    #[inline]
    pub(super) fn has_control_flags(self) -> bool {
        Reader(self.0).read_u16().is_ok_and(|flags| flags & (REPLY_TO | EXPIRATION | USER_ID) != 0)
    }

    #[inline]
    fn find_field(self, requested_flag: u16) -> Option<&'a [u8]> {
        let mut reader = Reader(self.0);
        let mut flags = reader.read_u16().ok()?;
        while flags & requested_flag != 0 {
            let flag = 1 << flags.ilog2();
            flags ^= flag;
            let field = read_field(flag, &mut reader).ok()?;
            if flag == requested_flag {
                return Some(field);
            }
        }
        None
    }
}

#[inline]
fn read_field<'a>(flag: u16, reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    match flag {
        HEADERS => reader.read_long_string(),
        DELIVERY_MODE | PRIORITY => reader.read_bytes(1),
        TIMESTAMP => reader.read_bytes(8),
        _ => reader.read_short_string(),
    }
}
