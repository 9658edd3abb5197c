//! Appends big-endian fields to a buffer: the counterpart of [`Reader`](super::Reader).

use byteorder::{BigEndian, ByteOrder};

use super::{Result, check_name_length};

/// Unlike `byteorder::WriteBytesExt`, integer writes return no `io::Result`: a `Vec` cannot fail.
pub(crate) struct Writer<'a>(pub &'a mut Vec<u8>);

impl Writer<'_> {
    #[inline]
    pub fn write_bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    #[inline]
    pub fn write_u8(&mut self, value: u8) {
        self.0.push(value);
    }

    #[inline]
    pub fn write_u16(&mut self, value: u16) {
        let mut bytes = [0; 2];
        BigEndian::write_u16(&mut bytes, value);
        self.write_bytes(&bytes);
    }

    #[inline]
    pub fn write_u32(&mut self, value: u32) {
        let mut bytes = [0; 4];
        BigEndian::write_u32(&mut bytes, value);
        self.write_bytes(&bytes);
    }

    #[inline]
    pub fn write_u64(&mut self, value: u64) {
        let mut bytes = [0; 8];
        BigEndian::write_u64(&mut bytes, value);
        self.write_bytes(&bytes);
    }

    /// Writes a `u8` length and `bytes`. Fails, naming `field_name`, if they are too long.
    #[inline]
    pub fn write_short_string(&mut self, field_name: &str, bytes: &[u8]) -> Result<()> {
        self.write_u8(check_name_length(field_name, bytes)?);
        self.write_bytes(bytes);
        Ok(())
    }

    /// Writes `exchange` and `routing_key` as short strings, as envelopes and AMQP's methods have them.
    #[inline]
    pub fn write_route(&mut self, exchange: &[u8], routing_key: &[u8]) -> Result<()> {
        self.write_short_string("the exchange name", exchange)?;
        self.write_short_string("the routing key", routing_key)
    }

    /// Writes a `u32` length and `bytes`.
    #[inline]
    pub fn write_long_string(&mut self, bytes: &[u8]) {
        self.write_u32(bytes.len() as u32);
        self.write_bytes(bytes);
    }

    /// Writes a `u32` length, followed by the content that `write_content` appends.
    #[inline]
    pub fn write_length_prefixed(
        &mut self,
        write_content: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let length_offset = self.0.len();
        self.write_u32(0);
        let content_offset = self.0.len();
        write_content(self.0)?;
        let length = (self.0.len() - content_offset) as u32;
        BigEndian::write_u32(&mut self.0[length_offset..], length);
        Ok(())
    }
}
