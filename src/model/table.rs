//! Tables of headers and arguments, encoded as AMQP field tables with RabbitMQ's type tags.

use std::borrow::Cow;
use std::fmt;

use super::{Error, Reader, Result, Text, Writer};

/// The maximum nesting depth of tables and arrays. It bounds every recursion over a value.
const MAX_DEPTH: usize = 64;

/// Named values, in insertion order.
#[derive(Clone, Default, PartialEq)]
pub struct Table(Vec<(Text, Value)>);

/// A header or an argument: any of AMQP's field types.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the numeric variants are self-explanatory")]
pub enum Value {
    /// No value.
    Void,
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    /// `digits` divided by ten to the power of `scale`.
    Decimal {
        scale: u8,
        digits: u32,
    },
    /// A string.
    Text(Text),
    /// Binary data.
    Bytes(Vec<u8>),
    /// Seconds since the Unix epoch.
    Timestamp(u64),
    /// A list.
    Array(Vec<Value>),
    /// A nested table.
    Table(Table),
}

impl Table {
    /// Creates an empty table.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Returns this table with `name` set to `value`.
    #[must_use]
    pub fn with(mut self, name: impl Into<Text>, value: impl Into<Value>) -> Self {
        self.insert(name, value);
        self
    }

    /// Sets `name` to `value`. An existing field keeps its index.
    pub fn insert(&mut self, name: impl Into<Text>, value: impl Into<Value>) {
        let name = name.into();
        let value = value.into();
        match self.0.iter_mut().find(|(field_name, _)| *field_name == name) {
            Some((_, existing)) => *existing = value,
            None => self.0.push((name, value)),
        }
    }

    /// Returns the value of `name`.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&Value> {
        self.iter().find(|(field_name, _)| field_name.as_bytes() == name.as_ref()).map(|(_, value)| value)
    }

    /// Removes `name` and returns the value it had.
    pub fn remove(&mut self, name: impl AsRef<[u8]>) -> Option<Value> {
        let removed: Vec<_> =
            self.0.extract_if(.., |(field_name, _)| field_name.as_bytes() == name.as_ref()).collect();
        removed.into_iter().next().map(|(_, value)| value)
    }

    /// Iterates over the names and values.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Value)> {
        self.0.iter().map(|(name, value)| (name, value))
    }

    /// Returns the number of fields.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns whether the table has no fields.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Decodes a table's fields. `fields` excludes the table's length prefix.
    pub(crate) fn decode(fields: &[u8]) -> Result<Self> {
        Self::decode_at_depth(fields, 0)
    }

    /// Returns the encoded fields, without the table's length prefix.
    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        self.encode_fields(&mut output, 0)?;
        Ok(output)
    }

    /// Appends the table's length and its fields.
    pub(crate) fn encode(&self, output: &mut Vec<u8>) -> Result<()> {
        Writer(output).write_length_prefixed(|output| self.encode_fields(output, 0))
    }

    fn decode_at_depth(fields: &[u8], depth: usize) -> Result<Self> {
        let mut reader = Reader(fields);
        let mut table = Vec::new();
        while !reader.is_empty() {
            table.push((
                reader.read_short_string()?.into(),
                RawValue::read(&mut reader)?.decode_at_depth(depth)?,
            ));
        }
        Ok(Self(table))
    }

    fn encode_fields(&self, output: &mut Vec<u8>, depth: usize) -> Result<()> {
        for (name, value) in self.iter() {
            Writer(output).write_short_string("a header or argument name", name.as_bytes())?;
            value.encode(output, depth)?;
        }
        Ok(())
    }
}

impl<N: Into<Text>, V: Into<Value>> FromIterator<(N, V)> for Table {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(fields: I) -> Self {
        Self(fields.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Value {
    /// Returns the number, if this is an integer of any width.
    pub fn as_i64(&self) -> Option<i64> {
        Some(match *self {
            Self::I8(number) => number.into(),
            Self::U8(number) => number.into(),
            Self::I16(number) => number.into(),
            Self::U16(number) => number.into(),
            Self::I32(number) => number.into(),
            Self::U32(number) => number.into(),
            Self::I64(number) => number,
            _ => return None,
        })
    }

    /// Returns the number, if this is a float or an integer.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::F32(number) => Some(number.into()),
            Self::F64(number) => Some(number),
            Self::Decimal { scale, digits } => Some(f64::from(digits) / 10f64.powi(scale.into())),
            _ => self.as_i64().map(|number| number as f64),
        }
    }

    /// Returns the value of a finite number, or of text that parses as one.
    pub(crate) fn to_number(&self) -> Option<f64> {
        self.as_f64().or_else(|| self.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
    }

    /// Returns the string, if this is valid UTF-8 text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => text.as_str(),
            _ => None,
        }
    }

    /// Compares two values, ignoring the width of numbers, because clients choose different widths.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        match (self.as_i64(), other.as_i64()) {
            (Some(left), Some(right)) => left == right,
            _ => self == other || self.as_f64().is_some_and(|left| other.as_f64() == Some(left)),
        }
    }

    /// Returns the octet that precedes the value in a field table.
    fn get_type_tag(&self) -> u8 {
        match self {
            Self::Void => b'V',
            Self::Bool(_) => b't',
            Self::I8(_) => b'b',
            Self::U8(_) => b'B',
            Self::I16(_) => b's',
            Self::U16(_) => b'u',
            Self::I32(_) => b'I',
            Self::U32(_) => b'i',
            Self::I64(_) => b'l',
            Self::F32(_) => b'f',
            Self::F64(_) => b'd',
            Self::Decimal { .. } => b'D',
            Self::Timestamp(_) => b'T',
            Self::Text(_) => b'S',
            Self::Bytes(_) => b'x',
            Self::Array(_) => b'A',
            Self::Table(_) => b'F',
        }
    }

    pub(super) fn encode(&self, output: &mut Vec<u8>, depth: usize) -> Result<()> {
        let mut writer = Writer(output);
        writer.write_u8(self.get_type_tag());
        match self {
            Self::Void => {}
            Self::Bool(value) => writer.write_u8((*value).into()),
            Self::I8(value) => writer.write_u8(value.cast_unsigned()),
            Self::U8(value) => writer.write_u8(*value),
            Self::I16(value) => writer.write_u16(value.cast_unsigned()),
            Self::U16(value) => writer.write_u16(*value),
            Self::I32(value) => writer.write_u32(value.cast_unsigned()),
            Self::U32(value) => writer.write_u32(*value),
            Self::I64(value) => writer.write_u64(value.cast_unsigned()),
            Self::F32(value) => writer.write_u32(value.to_bits()),
            Self::F64(value) => writer.write_u64(value.to_bits()),
            Self::Decimal { scale, digits } => {
                writer.write_u8(*scale);
                writer.write_u32(*digits);
            }
            Self::Timestamp(seconds) => writer.write_u64(*seconds),
            Self::Text(text) => writer.write_long_string(text.as_bytes()),
            Self::Bytes(bytes) => writer.write_long_string(bytes),
            Self::Array(items) => writer.write_length_prefixed(|output| {
                let depth = increment_depth(depth)?;
                for item in items {
                    item.encode(output, depth)?;
                }
                Ok(())
            })?,
            Self::Table(table) => {
                writer
                    .write_length_prefixed(|output| table.encode_fields(output, increment_depth(depth)?))?;
            }
        }
        Ok(())
    }
}

/// Text is quoted and escaped, so the result is safe in a log or a terminal.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.as_i64(), self.as_f64()) {
            (_, Some(integer), _) => write!(f, "{integer}"),
            (_, _, Some(float)) => write!(f, "{float}"),
            (Self::Bool(boolean), ..) => write!(f, "{boolean}"),
            (Self::Text(text), ..) => write!(f, "{text:?}"),
            (other, ..) => write!(f, "{other:?}"),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )*};
}
value_from!(
    bool => Bool, i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64,
    f32 => F32, f64 => F64, &str => Text, String => Text, &String => Text, Text => Text,
    Vec<Value> => Array, Table => Table
);

/// An encoded value, which can be inspected without allocating.
#[derive(Clone, Copy)]
pub(crate) struct RawValue<'a> {
    kind: u8,
    /// The value's bytes, without its type or length.
    pub bytes: &'a [u8],
}

impl<'a> RawValue<'a> {
    #[inline(always)]
    pub(super) fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let kind = reader.read_u8()?;
        let bytes = match kind {
            b'V' => &[],
            b't' | b'b' | b'B' => reader.read_bytes(1)?,
            b's' | b'u' => reader.read_bytes(2)?,
            b'I' | b'i' | b'f' => reader.read_bytes(4)?,
            b'D' => reader.read_bytes(5)?,
            b'l' | b'L' | b'd' | b'T' => reader.read_bytes(8)?,
            b'S' | b'x' | b'A' | b'F' => reader.read_long_string()?,
            _ => return Err(Error::Protocol(format!("unknown field type {kind:#04x}"))),
        };
        Ok(Self { kind, bytes })
    }

    #[inline]
    pub(super) fn from_text(text: &'a [u8]) -> Self {
        Self { kind: b'S', bytes: text }
    }

    /// Iterates over a table's validated fields. `fields` excludes the table's length prefix.
    #[inline]
    pub(super) fn read_fields(fields: &'a [u8]) -> impl Iterator<Item = (&'a [u8], Self)> {
        let mut reader = Reader(fields);
        std::iter::from_fn(move || {
            if reader.is_empty() {
                return None;
            }
            Some((reader.read_short_string().ok()?, Self::read(&mut reader).ok()?))
        })
    }

    /// Returns the bytes, if this is a string.
    pub fn as_text(self) -> Option<&'a [u8]> {
        (self.kind == b'S').then_some(self.bytes)
    }

    pub fn is_table(self) -> bool {
        self.kind == b'F'
    }

    /// Iterates over a table's fields. Any other value has none.
    pub fn fields(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        Self::read_fields(if self.is_table() { self.bytes } else { &[] })
    }

    pub fn get_field(self, name: &str) -> Option<Self> {
        self.fields().find(|(field_name, _)| *field_name == name.as_bytes()).map(|(_, value)| value)
    }

    /// Iterates over an array's items. Any other value has none.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut reader = Reader(if self.kind == b'A' { self.bytes } else { &[] });
        std::iter::from_fn(move || if reader.is_empty() { None } else { Self::read(&mut reader).ok() })
    }

    /// Appends the bytes that [`Self::read`] consumed.
    #[inline]
    pub(super) fn encode(self, output: &mut Vec<u8>) {
        let mut writer = Writer(output);
        writer.write_u8(self.kind);
        match self.kind {
            b'S' | b'x' | b'A' | b'F' => writer.write_long_string(self.bytes),
            _ => writer.write_bytes(self.bytes),
        }
    }

    /// Validates the nested values of an array or table.
    pub(super) fn validate(self, depth: usize) -> Result<()> {
        let mut reader = Reader(self.bytes);
        if !matches!(self.kind, b'A' | b'F') {
            return Ok(());
        }
        let depth = increment_depth(depth)?;
        while !reader.is_empty() {
            if self.kind == b'F' {
                reader.read_short_string()?;
            }
            Self::read(&mut reader)?.validate(depth)?;
        }
        Ok(())
    }

    /// Returns bytes that identify the value. Equal integers of different widths have the same key.
    pub fn as_key(self) -> Cow<'a, [u8]> {
        let integer = (!matches!(self.kind, b'S' | b'x')).then(|| self.decode().as_i64()).flatten();
        integer.map_or(self.bytes.into(), |integer| integer.to_string().into_bytes().into())
    }

    /// Decodes a header value that was validated with its message.
    pub fn decode(self) -> Value {
        self.decode_at_depth(0).unwrap_or(Value::Void)
    }

    fn decode_at_depth(self, depth: usize) -> Result<Value> {
        let mut reader = Reader(self.bytes);
        Ok(match self.kind {
            b't' => Value::Bool(reader.read_u8()? != 0),
            b'b' => Value::I8(reader.read_u8()?.cast_signed()),
            b'B' => Value::U8(reader.read_u8()?),
            b's' => Value::I16(reader.read_u16()?.cast_signed()),
            b'u' => Value::U16(reader.read_u16()?),
            b'I' => Value::I32(reader.read_u32()?.cast_signed()),
            b'i' => Value::U32(reader.read_u32()?),
            b'l' | b'L' => Value::I64(reader.read_u64()?.cast_signed()),
            b'f' => Value::F32(f32::from_bits(reader.read_u32()?)),
            b'd' => Value::F64(f64::from_bits(reader.read_u64()?)),
            b'D' => Value::Decimal { scale: reader.read_u8()?, digits: reader.read_u32()? },
            b'T' => Value::Timestamp(reader.read_u64()?),
            b'S' => Value::Text(self.bytes.into()),
            b'x' => Value::Bytes(self.bytes.into()),
            b'F' => Value::Table(Table::decode_at_depth(self.bytes, increment_depth(depth)?)?),
            b'A' => {
                let mut items = Vec::new();
                while !reader.is_empty() {
                    items.push(Self::read(&mut reader)?.decode_at_depth(increment_depth(depth)?)?);
                }
                Value::Array(items)
            }
            _ => Value::Void,
        })
    }
}

fn increment_depth(depth: usize) -> Result<usize> {
    if depth == MAX_DEPTH {
        return Err(Error::OverLimit(format!(
            "tables and arrays exceed the maximum nesting depth of {MAX_DEPTH}"
        )));
    }
    Ok(depth + 1)
}
