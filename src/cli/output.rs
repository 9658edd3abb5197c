//! Human-readable output: tables, numbers and progress bars. User-supplied text is escaped here, so that it
//! cannot inject terminal control sequences or table rows.

use std::fmt::{Display, Write as _};
use std::io::{self, Write as _};
use std::time::{Duration, SystemTime};

use comfy_table::{Cell, CellAlignment, Table, presets};
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::failure::{Failure, Result};
use crate::json::Json;
use crate::model;

/// A column heading, and the name of the JSON field that the column shows.
pub type Column = (&'static str, &'static str);

/// Prints a line. Unlike `println!`, it does not panic on a closed pipe.
pub fn print(line: impl Display) -> Result<()> {
    io::stdout().write_all(format!("{line}\n").as_bytes()).map_err(Failure::output)
}

/// Prints one line on standard error.
pub fn print_diagnostic(line: impl Display) {
    // An error on standard error cannot be reported.
    let _ = writeln!(io::stderr(), "hutchmq: {}", escape(line.to_string()));
}

/// Returns `bytes` as one line, with control characters and invalid UTF-8 escaped.
pub fn escape(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_terminal_control(character) {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// Returns the first 60 characters of the escaped `body`.
pub fn format_preview(body: &[u8]) -> String {
    const MAX_CHARS: usize = 60;
    // A character has at most four bytes.
    let text = escape(&body[..body.len().min(4 * MAX_CHARS + 4)]);
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Serializes `json` on one line, and also escapes the control characters that JSON allows unescaped.
pub fn format_json_line(json: &Json) -> String {
    escape_json(serde_json::to_string(json).expect("a JSON value is always serializable"))
}

/// Like [`format_json_line`], but indented.
pub fn format_json_pretty(json: &Json) -> String {
    escape_json(format!("{json:#}"))
}

fn escape_json(text: String) -> String {
    if text.bytes().all(|byte| byte < 0x7f) {
        return text;
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_terminal_control(character) && character != '\n' {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Whether `character` is a control character, a line separator or a bidirectional override.
fn is_terminal_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Formats a table with one row per object.
pub fn format_table(columns: &[Column], rows: impl IntoIterator<Item = Json>) -> String {
    let mut rows = rows.into_iter().peekable();
    let numeric: Vec<_> =
        columns.iter().map(|(_, key)| rows.peek().is_some_and(|row| row[key].is_number())).collect();
    let mut table = Table::new();
    table.set_header(columns.iter().map(|(heading, _)| heading));
    table.add_rows(
        rows.map(|row| columns.iter().map(|(_, key)| format_cell(key, &row[key])).collect::<Vec<_>>()),
    );
    for (column, _) in table.column_iter_mut().zip(numeric).filter(|(_, numeric)| *numeric) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    render_table(table)
}

/// Formats one line per field of `object`.
pub fn format_fields(object: &Json) -> String {
    let mut table = Table::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        let label = key.trim_end_matches("_bytes").trim_end_matches("_seconds").replace('_', " ");
        table.add_row([Cell::new(label), Cell::new(format_cell(key, value))]);
    }
    render_table(table)
}

fn render_table(mut table: Table) -> String {
    table.load_style(presets::NOTHING);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Formats `value` for a table. The suffix of `key` determines a number's unit.
pub fn format_cell(key: &str, value: &Json) -> String {
    match (value, value.as_u64()) {
        (_, Some(bytes)) if key.ends_with("_bytes") => HumanBytes(bytes).to_string(),
        (_, Some(seconds)) if key.ends_with("_seconds") => format_duration(Duration::from_secs(seconds)),
        (_, Some(number)) => format_number(number),
        (Json::Number(rate), _) if key.ends_with("_rate") => {
            format_number(rate.as_f64().unwrap_or(0.0).round() as u64)
        }
        (Json::Null, _) => "-".into(),
        (Json::Bool(flag), _) => if *flag { "yes" } else { "no" }.into(),
        (Json::String(text), _) if text.is_empty() => "\"\"".into(),
        (Json::String(text), _) => escape(text),
        (Json::Array(items), _) => join_with_spaces(items.iter().map(|item| format_cell("", item))),
        (Json::Object(fields), _) => {
            join_with_spaces(fields.iter().map(|(name, value)| escape(format!("{name}={value}"))))
        }
        (Json::Number(number), _) => number.to_string(),
    }
}

fn join_with_spaces(parts: impl Iterator<Item = String>) -> String {
    parts.reduce(|joined, part| joined + " " + &part).unwrap_or_else(|| "-".into())
}

/// Formats `number` with thousands separators.
pub fn format_number(number: u64) -> String {
    HumanCount(number).to_string()
}

/// Like [`model::format_count`], with thousands separators: `2,000 messages`.
pub fn format_count(number: u64, noun: &str) -> String {
    model::format_count(HumanCount(number), noun)
}

/// Formats a duration, as in `2h 5m 3s`.
pub fn format_duration(duration: Duration) -> String {
    format!("{:#}", jiff::SignedDuration::try_from(duration).unwrap_or(jiff::SignedDuration::MAX))
}

/// Formats `time` as RFC 3339, with millisecond precision.
pub fn format_timestamp(time: SystemTime) -> String {
    format!("{:.3}", jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX))
}

/// Creates a progress bar on standard error, if that is a terminal. It is cleared on drop.
pub fn create_progress_bar(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {elapsed}  {wide_msg}");
    let bar = ProgressBar::new(total).with_finish(ProgressFinish::AndClear);
    bar.with_style(style.expect("the template is valid"))
}

/// Like [`create_progress_bar`], for work of unknown length.
pub fn create_spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_changes_only_control_characters_and_invalid_utf8() {
        assert_eq!(escape("größe \"猫\" \\d"), "größe \"猫\" \\d");
        assert_eq!(escape("a\n\x1b[2J\u{9b}\u{202e}"), r"a\n\u{1b}[2J\u{9b}\u{202e}");
        assert_eq!(escape(b"a\xff\xfeb"), r"a\xff\xfeb");
    }
}
