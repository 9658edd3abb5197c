//! JSON parsing, and typed access to the fields of an object.

use std::any::type_name;
use std::fmt::Display;
use std::str::FromStr;

use serde_json::Map;

use super::Json;
use super::table::table_from_json;
use crate::model::{Error, Result, Table};

/// Parses JSON in UTF-8, with or without a byte-order mark.
pub(crate) fn parse(text: &[u8]) -> Result<Json> {
    serde_json::from_slice(strip_byte_order_mark(text)).map_err(|error| build_syntax_error(text, &error))
}

pub(super) fn strip_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Reports the encoding of `text` if that is invalid, and otherwise the parser's `error`.
pub(super) fn build_syntax_error(text: &[u8], error: &dyn Display) -> Error {
    Error::Invalid(if text.iter().take(4).any(|byte| *byte == 0) {
        "the JSON is in UTF-16 or is not text: save it as UTF-8".into()
    } else if let Err(utf8_error) = str::from_utf8(text) {
        format!("the JSON is not UTF-8 at byte {}: save it as UTF-8", utf8_error.valid_up_to())
    } else {
        format!("not valid JSON: {error}")
    })
}

/// The fields of a JSON object. A `null` field is treated as missing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Fields<'a>(Option<&'a Map<String, Json>>);

impl<'a> Fields<'a> {
    /// Fails unless `json` is an object.
    pub fn from_json(json: &'a Json) -> Result<Self> {
        match json {
            Json::Object(map) => Ok(Self(Some(map))),
            // Erlang and PHP both serialize an empty object as an empty array.
            Json::Array(list) if list.is_empty() => Ok(Self(None)),
            other => {
                Err(Error::Invalid(format!("expected a JSON object, but found {}", describe_type(other))))
            }
        }
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a str, &'a Json)> {
        self.0.into_iter().flatten().map(|(name, value)| (name.as_str(), value))
    }

    /// Fails if the object has a field that is not one of `known_names`.
    pub fn check_names(self, known_names: &[&str]) -> Result<()> {
        let Some((name, _)) = self.iter().find(|(name, _)| !known_names.contains(name)) else {
            return Ok(());
        };
        Err(Error::Invalid(format!("unknown field {name:?}: expected any of {}", known_names.join(", "))))
    }

    pub fn get(self, name: &str) -> Option<&'a Json> {
        self.0?.get(name).filter(|value| !value.is_null())
    }

    pub fn get_str(self, name: &str) -> Result<Option<&'a str>> {
        self.convert_field(name, "a string", Json::as_str)
    }

    pub fn require_str(self, name: &str) -> Result<&'a str> {
        self.get_str(name)?.ok_or_else(|| Error::Invalid(format!("{name:?} is missing")))
    }

    pub fn get_bool(self, name: &str) -> Result<Option<bool>> {
        self.convert_field(name, "true or false", |value| match value {
            Json::String(text) => text.trim().to_ascii_lowercase().parse().ok(),
            other => other.as_bool(),
        })
    }

    pub fn get_integer<N: FromStr>(self, name: &str) -> Result<Option<N>> {
        self.convert_field(name, &format!("an integer that fits {}", type_name::<N>()), |value| match value {
            Json::String(text) => text.trim().parse().ok(),
            Json::Number(number) => number.to_string().trim_end_matches(".0").parse().ok(),
            _ => None,
        })
    }

    /// Returns an array field, or an empty slice if it is missing.
    pub fn get_array(self, name: &str) -> Result<&'a [Json]> {
        Ok(self.convert_field(name, "a list", Json::as_array)?.map_or(&[], Vec::as_slice))
    }

    /// Returns an array of strings, which is empty if the field is missing.
    pub fn get_strings(self, name: &str) -> Result<Vec<String>> {
        let to_strings =
            |list: &Json| list.as_array()?.iter().map(|item| Some(item.as_str()?.to_owned())).collect();
        Ok(self.convert_field(name, "a list of strings", to_strings)?.unwrap_or_default())
    }

    /// Returns an object field, which is empty if it is missing.
    pub fn get_object(self, name: &str) -> Result<Self> {
        Ok(self.convert_field(name, "an object", |value| Self::from_json(value).ok())?.unwrap_or_default())
    }

    /// Converts an object field to headers or arguments, which are empty if it is missing.
    pub fn get_table(self, name: &str) -> Result<Table> {
        table_from_json(self.get_object(name)?.iter())
    }

    fn convert_field<T>(
        self,
        name: &str,
        expected: &str,
        convert: impl Fn(&'a Json) -> Option<T>,
    ) -> Result<Option<T>> {
        let type_error =
            |value| Error::Invalid(format!("{name:?} must be {expected}, not {}", describe_type(value)));
        self.get(name).map(|value| convert(value).ok_or_else(|| type_error(value))).transpose()
    }
}

/// Describes the type of `value` without its content, which could be a password or very large.
fn describe_type(value: &Json) -> &'static str {
    match value {
        Json::Null => "null",
        Json::Bool(_) => "a boolean",
        Json::Number(_) => "this number",
        Json::String(_) => "this string",
        Json::Array(_) => "this list",
        Json::Object(_) => "an object",
    }
}
