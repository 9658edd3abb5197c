//! The wire form of errors: a code, and the variant's fields as strings.

use super::pb::{self, error::Code};
use crate::model::{Entity, Error};

macro_rules! impl_error_conversions {
    (reasons: $($tuple_variant:ident)*; fields: $($struct_variant:ident { $($field:ident)* })*) => {
        impl From<Error> for pb::Error {
            fn from(error: Error) -> Self {
                let text = error.to_string();
                let (code, details) = match error {
                    $(Error::$tuple_variant(reason) => (Code::$tuple_variant, vec![reason.to_string()]),)*
                    $(Error::$struct_variant { $($field),* } => (Code::$struct_variant, vec![$($field.to_string()),*]),)*
                    Error::StaleDelivery => (Code::Invalid, vec![text.clone()]),
                };
                Self { code: code.into(), text, details }
            }
        }

        fn decode_error(code: Code, mut details: impl Iterator<Item = String>) -> Option<Error> {
            Some(match code {
                $(Code::$tuple_variant => Error::$tuple_variant(ErrorDetail::parse_detail(details.next()?)?),)*
                $(Code::$struct_variant => Error::$struct_variant { $($field: ErrorDetail::parse_detail(details.next()?)?),* },)*
                Code::Unknown => return None,
            })
        }
    };
}

impl_error_conversions! {
    reasons: Locked LoginRefused AccessRefused Invalid OverLimit UnknownDeliveryTag ConsumerTagInUse Cancelled
        Timeout Closed OutcomeUnknown Protocol Io Storage Damaged Config Unsupported;
    fields:
        NotFound { entity name }
        Conflict { entity name setting existing requested }
        Unroutable { exchange routing_key }
        Refused { queue reason }
}

/// An unknown code from a newer broker becomes `Error::Invalid` with the original text.
impl From<pb::Error> for Error {
    fn from(error: pb::Error) -> Self {
        decode_error(error.code(), error.details.into_iter()).unwrap_or(Self::Invalid(error.text))
    }
}

trait ErrorDetail: Sized {
    fn parse_detail(text: String) -> Option<Self>;
}

impl ErrorDetail for String {
    fn parse_detail(text: String) -> Option<Self> {
        Some(text)
    }
}

impl ErrorDetail for u64 {
    fn parse_detail(text: String) -> Option<Self> {
        text.parse().ok()
    }
}

impl ErrorDetail for Entity {
    fn parse_detail(text: String) -> Option<Self> {
        let entities = [
            Self::Vhost,
            Self::Exchange,
            Self::Queue,
            Self::User,
            Self::Policy,
            Self::Connection,
            Self::Schedule,
            Self::Shovel,
        ];
        entities.into_iter().find(|entity| entity.to_string() == text)
    }
}
