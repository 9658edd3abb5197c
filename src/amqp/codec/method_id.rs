//! The identifier at the start of every method frame.

use super::field::{Field, FieldDecoder, FieldEncoder};
use crate::model::Result;

/// A method's class, and its number in that class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MethodId(pub u16, pub u16);

impl MethodId {
    pub const OPEN: Self = Self(10, 40);
    pub const CLOSE: Self = Self(10, 50);
    pub const CLOSE_OK: Self = Self(10, 51);
    pub const PUBLISH: Self = Self(60, 40);

    /// Decodes the id at the start of a method frame's payload.
    #[inline]
    pub fn from_payload(payload: &[u8]) -> Result<Self> {
        FieldDecoder::new(payload).read()
    }
}

impl Field<'_> for MethodId {
    #[inline]
    fn read(fields: &mut FieldDecoder<'_>) -> Result<Self> {
        Ok(Self(fields.read()?, fields.read()?))
    }

    #[inline]
    fn write(&self, fields: &mut FieldEncoder<'_>) {
        (u32::from(self.0) << 16 | u32::from(self.1)).write(fields);
    }
}
