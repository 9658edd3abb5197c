//! Counts with their nouns, for messages that people read.

use std::fmt::Display;

/// Formats `count` with `noun`, which must have a regular plural: `1 message`, `2 messages`.
pub(crate) fn format_count(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}
