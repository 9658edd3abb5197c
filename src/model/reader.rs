//! A cursor over untrusted bytes. Integers are big-endian, and every read is bounds-checked.

use byteorder::{BigEndian, ByteOrder};

use super::{Error, Result};

/// Wraps the unread bytes.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn read_bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| truncated_error(count, self.0.len()))
    }

    #[inline]
    pub fn read_u8(&mut self) -> Result<u8> {
        Ok(self.read_bytes(1)?[0])
    }

    #[inline]
    pub fn read_u16(&mut self) -> Result<u16> {
        self.read_bytes(2).map(BigEndian::read_u16)
    }

    #[inline]
    pub fn read_u32(&mut self) -> Result<u32> {
        self.read_bytes(4).map(BigEndian::read_u32)
    }

    #[inline]
    pub fn read_u64(&mut self) -> Result<u64> {
        self.read_bytes(8).map(BigEndian::read_u64)
    }

    /// Reads a `u8` length and that many bytes.
    #[inline]
    pub fn read_short_string(&mut self) -> Result<&'a [u8]> {
        let length = self.read_u8()?;
        self.read_bytes(length.into())
    }

    /// Reads a `u32` length and that many bytes.
    #[inline]
    pub fn read_long_string(&mut self) -> Result<&'a [u8]> {
        let length = self.read_u32()?;
        self.read_bytes(length as usize)
    }
}

#[cold]
fn truncated_error(expected_bytes: usize, remaining_bytes: usize) -> Error {
    Error::Protocol(format!("truncated field: expected {expected_bytes} bytes, but {remaining_bytes} remain"))
}
