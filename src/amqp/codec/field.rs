//! The types of a method's fields, and how each is read and written.

use byteorder::{BigEndian, ByteOrder};

use crate::model::{Error, MAX_NAME_BYTES, Reader, Result, Table};

pub(super) trait Field<'a>: Sized {
    fn read(fields: &mut FieldDecoder<'a>) -> Result<Self>;
    fn write(&self, fields: &mut FieldEncoder<'_>);
}

/// Reads fields in order. Consecutive flags share a byte, least significant bit first.
pub(super) struct FieldDecoder<'a> {
    reader: Reader<'a>,
    /// The unread bits of the last byte, if the previous field was a flag.
    flags: Option<u8>,
}

impl<'a> FieldDecoder<'a> {
    #[inline]
    pub fn new(payload: &'a [u8]) -> Self {
        Self { reader: Reader(payload), flags: None }
    }

    #[inline]
    pub fn read<F: Field<'a>>(&mut self) -> Result<F> {
        F::read(self)
    }

    #[inline]
    pub fn finish(self) -> Result<()> {
        match self.reader.0.len() {
            0 => Ok(()),
            count => Err(Error::Protocol(format!("{count} bytes follow the method's last field"))),
        }
    }

    #[inline]
    pub fn bytes(&mut self) -> &mut Reader<'a> {
        self.flags = None;
        &mut self.reader
    }
}

/// Writes fields in order.
pub(super) struct FieldEncoder<'a> {
    output: &'a mut Vec<u8>,
    /// The number of flags in the last byte. No method has more than eight consecutive flags.
    flag_count: u8,
}

impl<'a> FieldEncoder<'a> {
    #[inline]
    pub fn new(output: &'a mut Vec<u8>) -> Self {
        Self { output, flag_count: 0 }
    }

    #[inline]
    fn bytes(&mut self) -> &mut Vec<u8> {
        self.flag_count = 0;
        self.output
    }
}

impl Field<'_> for u8 {
    #[inline]
    fn read(fields: &mut FieldDecoder<'_>) -> Result<Self> {
        fields.bytes().read_u8()
    }

    #[inline]
    fn write(&self, fields: &mut FieldEncoder<'_>) {
        fields.bytes().push(*self);
    }
}

macro_rules! impl_integer_fields {
    ($($integer:ident: $read:ident, $write:ident;)*) => {$(
        impl Field<'_> for $integer {
            #[inline]
            fn read(fields: &mut FieldDecoder<'_>) -> Result<Self> {
                fields.bytes().$read()
            }

            #[inline]
            fn write(&self, fields: &mut FieldEncoder<'_>) {
                let mut encoded = [0; size_of::<Self>()];
                BigEndian::$write(&mut encoded, *self);
                fields.bytes().extend_from_slice(&encoded);
            }
        }
    )*};
}
impl_integer_fields! {
    u16: read_u16, write_u16;
    u32: read_u32, write_u32;
    u64: read_u64, write_u64;
}

impl Field<'_> for bool {
    #[inline]
    fn read(fields: &mut FieldDecoder<'_>) -> Result<Self> {
        let flags = fields.flags.map_or_else(|| fields.reader.read_u8(), Ok)?;
        fields.flags = Some(flags >> 1);
        Ok(flags & 1 == 1)
    }

    #[inline]
    fn write(&self, fields: &mut FieldEncoder<'_>) {
        match fields.output.last_mut() {
            Some(last) if fields.flag_count > 0 => *last |= u8::from(*self) << fields.flag_count,
            _ => fields.output.push(u8::from(*self)),
        }
        fields.flag_count += 1;
    }
}

/// A short string. Writing truncates it to 255 bytes.
impl<'a> Field<'a> for &'a str {
    #[inline]
    fn read(fields: &mut FieldDecoder<'a>) -> Result<Self> {
        str::from_utf8(fields.bytes().read_short_string()?)
            .map_err(|_| Error::Protocol("a short string is not UTF-8".into()))
    }

    #[inline]
    fn write(&self, fields: &mut FieldEncoder<'_>) {
        let length = self.floor_char_boundary(MAX_NAME_BYTES);
        fields.bytes().push(length as u8);
        fields.bytes().extend_from_slice(&self.as_bytes()[..length]);
    }
}

impl Field<'_> for String {
    fn read(fields: &mut FieldDecoder<'_>) -> Result<Self> {
        fields.read::<&str>().map(Self::from)
    }

    fn write(&self, fields: &mut FieldEncoder<'_>) {
        self.as_str().write(fields);
    }
}

/// A long string.
impl Field<'_> for Vec<u8> {
    fn read(fields: &mut FieldDecoder<'_>) -> Result<Self> {
        fields.bytes().read_long_string().map(Self::from)
    }

    fn write(&self, fields: &mut FieldEncoder<'_>) {
        (self.len() as u32).write(fields);
        fields.bytes().extend_from_slice(self);
    }
}

impl Field<'_> for Table {
    fn read(fields: &mut FieldDecoder<'_>) -> Result<Self> {
        Self::decode(fields.bytes().read_long_string()?)
    }

    fn write(&self, fields: &mut FieldEncoder<'_>) {
        self.encode(fields.bytes()).expect("a method's table is built by the broker or was decoded");
    }
}

/// An exchange and a routing key, each length-prefixed, as an envelope stores them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Route<'a>(pub &'a [u8]);

impl<'a> Field<'a> for Route<'a> {
    #[inline]
    fn read(fields: &mut FieldDecoder<'a>) -> Result<Self> {
        let mut lookahead = fields.reader;
        let length = lookahead.read_short_string()?.len() + lookahead.read_short_string()?.len() + 2;
        fields.bytes().read_bytes(length).map(Self)
    }

    #[inline]
    fn write(&self, fields: &mut FieldEncoder<'_>) {
        fields.bytes().extend_from_slice(self.0);
    }
}
