//! A message's properties as environment variables.
//!
//! No message may make `execve` fail, so a value with a NUL byte or beyond the size limit is omitted.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use crate::json;
use crate::{Delivery, Properties, Text, Value};

pub const VARIABLE_PREFIX: &str = "HUTCHMQ_MESSAGE_";

/// Half of the smallest limit that Linux sets for the arguments and the environment together.
const MAX_TOTAL_BYTES: usize = 64 * 1024;
/// The `=`, the terminator and the pointer.
const VARIABLE_OVERHEAD_BYTES: usize = 2 + size_of::<usize>();
const MAX_OMITTED_LIST_BYTES: usize = 4096;

#[derive(Default)]
struct VariableSet {
    variables: Vec<(String, OsString)>,
    names: HashSet<String>,
    total_bytes: usize,
    /// Separated by spaces.
    omitted_names: String,
}

impl VariableSet {
    /// The first value of a name takes precedence.
    fn add_variable(&mut self, suffix: &str, value: impl AsRef<[u8]>) {
        let name = format!("{VARIABLE_PREFIX}{suffix}");
        let value = value.as_ref();
        if !self.names.insert(name.clone()) {
            return;
        }
        let total_bytes = self.total_bytes + name.len() + value.len() + VARIABLE_OVERHEAD_BYTES;
        if total_bytes <= MAX_TOTAL_BYTES && !value.contains(&0) {
            self.total_bytes = total_bytes;
            self.variables.push((name, OsString::from_vec(value.to_vec())));
        } else if self.omitted_names.len() + name.len() < MAX_OMITTED_LIST_BYTES {
            self.omitted_names.extend([&name, " "]);
        }
    }

    fn into_variables(mut self) -> Vec<(String, OsString)> {
        if !self.omitted_names.is_empty() {
            self.variables.push((format!("{VARIABLE_PREFIX}OMITTED"), self.omitted_names.trim_end().into()));
        }
        self.variables
    }
}

pub fn build_variables(queue: &str, delivery: &Delivery) -> Vec<(String, OsString)> {
    let mut set = VariableSet::default();
    set.add_variable("QUEUE", queue);
    set.add_variable("EXCHANGE", &*delivery.exchange());
    set.add_variable("ROUTING_KEY", delivery.routing_key_bytes());
    set.add_variable("REDELIVERED", delivery.redelivered().to_string());
    set.add_variable("DELIVERY_COUNT", delivery.delivery_count().to_string());
    if let Some(error) = delivery.last_error() {
        set.add_variable("LAST_ERROR", error);
    }
    let properties = delivery.properties();
    add_properties(&mut set, &properties);
    // The headers are last, because only they can reach the size limit.
    if let Some(headers) = &properties.headers {
        let headers_json = json::table_to_json(headers);
        for (name, value) in headers.iter() {
            let suffix = format_header_suffix(name);
            match value {
                Value::Text(text) => set.add_variable(&suffix, text.as_bytes()),
                Value::Bytes(bytes) => set.add_variable(&suffix, bytes),
                _ => set.add_variable(&suffix, headers_json[&*name.to_str_lossy()].to_string()),
            }
        }
        set.add_variable("HEADERS", headers_json.to_string());
    }
    set.into_variables()
}

fn add_properties(set: &mut VariableSet, properties: &Properties) {
    let texts = [
        ("ID", &properties.message_id),
        ("CONTENT_TYPE", &properties.content_type),
        ("CONTENT_ENCODING", &properties.content_encoding),
        ("CORRELATION_ID", &properties.correlation_id),
        ("REPLY_TO", &properties.reply_to),
        ("EXPIRATION", &properties.expiration),
        ("TYPE", &properties.kind),
        ("USER_ID", &properties.user_id),
        ("APP_ID", &properties.app_id),
    ];
    for (suffix, text) in texts {
        if let Some(text) = text {
            set.add_variable(suffix, text.as_bytes());
        }
    }
    let numbers = [
        ("DELIVERY_MODE", properties.delivery_mode.map(u64::from)),
        ("PRIORITY", properties.priority.map(u64::from)),
        ("TIMESTAMP", properties.timestamp),
    ];
    for (suffix, number) in numbers {
        if let Some(number) = number {
            set.add_variable(suffix, number.to_string());
        }
    }
}

/// Returns a name that a shell can expand: `x-trace.id` becomes `HEADER_X_TRACE_ID`.
fn format_header_suffix(name: &Text) -> String {
    let to_name_character =
        |byte: &u8| if byte.is_ascii_alphanumeric() { char::from(byte.to_ascii_uppercase()) } else { '_' };
    "HEADER_".chars().chain(name.as_bytes().iter().map(to_name_character)).collect()
}
