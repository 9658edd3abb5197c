//! The fields that `channel.close` and `connection.close` share.

use super::field::{Field, FieldDecoder, FieldEncoder};
use super::method_id::MethodId;
use crate::model::Result;

/// Why a channel or a connection is closed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CloseReason {
    pub code: u16,
    pub text: String,
    /// The method that failed, or zeros.
    pub cause: MethodId,
}

impl Field<'_> for CloseReason {
    fn read(fields: &mut FieldDecoder<'_>) -> Result<Self> {
        let code = fields.read()?;
        // Clients truncate long texts in the middle of a UTF-8 sequence.
        let text = String::from_utf8_lossy(fields.bytes().read_short_string()?).into_owned();
        Ok(Self { code, text, cause: fields.read()? })
    }

    fn write(&self, fields: &mut FieldEncoder<'_>) {
        self.code.write(fields);
        self.text.write(fields);
        self.cause.write(fields);
    }
}
