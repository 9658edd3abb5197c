//! JSON text that is split into its values without building a tree, which takes up to 50 times the memory.

use serde::de::IgnoredAny;

use super::Json;
use super::fields::{build_syntax_error, parse, strip_byte_order_mark};
use crate::model::{Error, Result};

/// The maximum number of values in one tree that is built from a request or from a definitions file.
pub(crate) const MAX_JSON_VALUES: usize = 100_000;

/// The text of one valid JSON value, without leading whitespace.
#[derive(Clone, Copy)]
pub(super) struct RawJson<'a>(&'a [u8]);

impl<'a> RawJson<'a> {
    /// Validates JSON in UTF-8, with or without a byte-order mark.
    pub fn validate(text: &'a [u8]) -> Result<Self> {
        let value = strip_byte_order_mark(text);
        str::from_utf8(value).map_err(|error| build_syntax_error(text, &error))?;
        serde_json::from_slice::<IgnoredAny>(value).map_err(|error| build_syntax_error(text, &error))?;
        Ok(Self(value.trim_ascii_start()))
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with(b"[")
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    /// Returns the elements of an array, or the alternating keys and values of an object.
    pub fn iter_children(self) -> impl Iterator<Item = Self> {
        let mut unread = self.0;
        std::iter::from_fn(move || {
            // Each child follows the opening bracket, a comma or a colon.
            let [b'[' | b'{' | b',' | b':', rest @ ..] = unread.trim_ascii_start() else { return None };
            let rest = rest.trim_ascii_start();
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
            // This fails only at the closing bracket of an empty array or object.
            values.next()?.ok()?;
            let child;
            (child, unread) = rest.split_at(values.byte_offset());
            Some(Self(child))
        })
    }

    /// Builds the value's tree, and subtracts its number of values from `remaining_values`.
    pub fn parse_within(self, remaining_values: &mut usize) -> Result<Json> {
        *remaining_values = remaining_values
            .checked_sub(count_values(self.0))
            .ok_or_else(|| Error::Invalid(format!("more than {MAX_JSON_VALUES} JSON values")))?;
        parse(self.0)
    }
}

/// Estimates the number of values in `json` by counting commas and opening brackets outside strings.
pub(crate) fn count_values(json: &[u8]) -> usize {
    let mut bytes = json.iter();
    let mut in_string = false;
    let mut value_count = 0;
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !in_string => value_count += 1,
            _ => {}
        }
    }
    value_count
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_children(text: &str) -> Vec<&str> {
        let children = RawJson::validate(text.as_bytes()).unwrap().iter_children();
        children.map(|child| str::from_utf8(child.0).unwrap()).collect()
    }

    #[test]
    fn children_are_split_at_the_top_level_only() {
        assert_eq!(
            split_children(" [ 1,true , \"a,\\\"]\" ,[2, {}],\nnull] "),
            ["1", "true", "\"a,\\\"]\"", "[2, {}]", "null"]
        );
        assert_eq!(
            split_children("\u{feff}{\"a\" : -1.5e3,\"b\":{\"c\":0}}"),
            ["\"a\"", "-1.5e3", "\"b\"", "{\"c\":0}"]
        );
        assert!(split_children("[ ]").is_empty());
        assert!(split_children("{}").is_empty());
    }
}
