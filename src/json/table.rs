//! Headers and arguments as JSON.
//!
//! JSON has fewer types than AMQP. Every integer is read as 64 bits wide, a timestamp is written in
//! seconds, and bytes that are not UTF-8 are written as a string that contains their Base64 encoding.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Json;
use crate::model::{Error, Result, Table, Value};

/// Converts `table` to a JSON object.
pub(crate) fn table_to_json(table: &Table) -> Json {
    table.iter().map(|(name, value)| (name.to_str_lossy(), value_to_json(value))).collect()
}

pub(super) fn table_from_json<'a>(fields: impl Iterator<Item = (&'a str, &'a Json)>) -> Result<Table> {
    fields.map(|(name, value)| Ok((name, value_from_json(value)?))).collect()
}

fn value_to_json(value: &Value) -> Json {
    match value {
        Value::Void => Json::Null,
        Value::Bool(boolean) => (*boolean).into(),
        Value::Text(text) => bytes_to_json(text.as_bytes()),
        Value::Bytes(bytes) => bytes_to_json(bytes),
        Value::Timestamp(seconds) => (*seconds).into(),
        Value::Array(values) => values.iter().map(value_to_json).collect(),
        Value::Table(table) => table_to_json(table),
        number => number.as_i64().map_or_else(|| number.as_f64().into(), Json::from),
    }
}

pub(super) fn bytes_to_json(bytes: &[u8]) -> Json {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)).into(),
    }
}

/// The parser's nesting limit bounds this recursion.
fn value_from_json(json: &Json) -> Result<Value> {
    Ok(match json {
        Json::Null => Value::Void,
        Json::Bool(boolean) => Value::Bool(*boolean),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => Value::I64(integer),
            (None, Some(float)) if number.is_f64() => Value::F64(float),
            _ => return Err(Error::Invalid(format!("{number} does not fit a signed 64-bit integer"))),
        },
        Json::String(text) => text.into(),
        Json::Array(list) => Value::Array(list.iter().map(value_from_json).collect::<Result<_>>()?),
        Json::Object(fields) => {
            Value::Table(table_from_json(fields.iter().map(|(name, value)| (name.as_str(), value)))?)
        }
    })
}
