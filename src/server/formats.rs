//! The text formats of setting values, for use in `#[serde(with = "…")]`.
//!
//! Every source supplies text, so a value has the same syntax and range in the configuration file,
//! in an environment variable and in a flag.

use std::ffi::OsString;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use bytesize::MIB;
use log::LevelFilter;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::memory::MemoryLimit;
use super::size::{format_size, parse_size};

/// A lossless conversion between `T` and text.
pub trait TextFormat<T> {
    /// The error describes the expected syntax and range.
    fn parse(text: &str) -> Result<T, String>;

    fn format(value: &T) -> String;

    fn serialize<S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Self::format(value))
    }

    fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

/// An integer in `MIN..=MAX`.
pub struct Integer<const MIN: u64, const MAX: u64>;

impl<T: TryFrom<u64> + ToString, const MIN: u64, const MAX: u64> TextFormat<T> for Integer<MIN, MAX> {
    fn parse(text: &str) -> Result<T, String> {
        let number = text.trim().replace('_', "").parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number
            .and_then(|number| T::try_from(number).ok())
            .ok_or_else(|| format!("an integer from {MIN} to {MAX}"))
    }

    fn format(value: &T) -> String {
        value.to_string()
    }
}

/// A byte count in `MIN..=MAX`, such as `16 MiB`.
pub struct Size<const MIN: u64, const MAX: u64>;

impl<T: TryFrom<u64> + TryInto<u64> + Copy, const MIN: u64, const MAX: u64> TextFormat<T> for Size<MIN, MAX> {
    fn parse(text: &str) -> Result<T, String> {
        let byte_count = parse_size(text)?;
        match T::try_from(byte_count) {
            Ok(value) if (MIN..=MAX).contains(&byte_count) => Ok(value),
            _ => Err(format!("a size from {} to {}", format_size(MIN), format_size(MAX))),
        }
    }

    fn format(value: &T) -> String {
        format_size((*value).try_into().unwrap_or(u64::MAX))
    }
}

/// A byte count, or a percentage of the memory available to the process.
pub struct SizeOrPercent;

impl TextFormat<MemoryLimit> for SizeOrPercent {
    fn parse(text: &str) -> Result<MemoryLimit, String> {
        let limit = match text.trim().strip_suffix('%') {
            Some(percent) => Integer::<1, 100>::parse(percent).map(MemoryLimit::Percent),
            None => Size::<MIB, { u64::MAX }>::parse(text).map(MemoryLimit::Bytes),
        };
        limit.map_err(|_| {
            "a share from 1% to 100%, or a size of at least 1 MiB with an unabbreviated unit".into()
        })
    }

    fn format(value: &MemoryLimit) -> String {
        match *value {
            MemoryLimit::Percent(percent) => format!("{percent}%"),
            MemoryLimit::Bytes(byte_count) => format_size(byte_count),
        }
    }
}

/// `HOST:PORT`. The host is resolved when the listener starts.
pub struct Address;

impl TextFormat<String> for Address {
    fn parse(text: &str) -> Result<String, String> {
        match text.trim().rsplit_once(':') {
            Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
                Ok(text.trim().into())
            }
            _ => Err("HOST:PORT (such as 127.0.0.1:8085 or [::]:8085)".into()),
        }
    }

    fn format(value: &String) -> String {
        value.clone()
    }
}

/// Deserializes a list of [`Address`] values.
pub fn deserialize_addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let parse = |text: &String| {
        Address::parse(text).map_err(|expected| D::Error::custom(format!("{text:?} must be {expected}")))
    };
    Vec::deserialize(deserializer)?.iter().map(parse).collect()
}

/// Any string.
pub struct PlainText;

impl TextFormat<String> for PlainText {
    fn parse(text: &str) -> Result<String, String> {
        Ok(text.into())
    }

    fn format(value: &String) -> String {
        value.clone()
    }
}

/// A log level, or a list of filters in the syntax of `RUST_LOG`.
pub struct LogFilter;

impl TextFormat<String> for LogFilter {
    fn parse(text: &str) -> Result<String, String> {
        let is_level = |word: &str| word.trim().parse::<LevelFilter>().is_ok();
        let (directives, message_filter) = text.split_once('/').unwrap_or((text, ""));
        let is_valid = |directive: &str| match directive.split_once('=') {
            Some((_, level)) => level.trim().is_empty() || is_level(level),
            // A single other word is probably a misspelled level, which would be treated as a module's name.
            None => is_level(directive) || directive == "hutchmq" || directives.contains([',', ':']),
        };
        if directives.split(',').all(is_valid) && !message_filter.contains('/') {
            return Ok(text.into());
        }
        Err("error, warn, info, debug, or a list of MODULE=LEVEL".into())
    }

    fn format(value: &String) -> String {
        value.clone()
    }
}

/// The syntax of the log's lines.
#[derive(Clone, Copy, PartialEq)]
pub enum LogFormat {
    Text,
    Json,
}

impl TextFormat<Self> for LogFormat {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("text or json".into()),
        }
    }

    fn format(value: &Self) -> String {
        match value {
            Self::Text => "text".into(),
            Self::Json => "json".into(),
        }
    }
}

/// `true` or `false`, or one of their usual synonyms.
pub struct Boolean;

impl TextFormat<bool> for Boolean {
    fn parse(text: &str) -> Result<bool, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err("true or false".into()),
        }
    }

    fn format(value: &bool) -> String {
        value.to_string()
    }
}

/// The text that represents `None` in an [`Optional`] format.
pub trait Keyword {
    const TEXT: &str;
}

pub struct Off;
pub struct Auto;
pub struct Empty;

impl Keyword for Off {
    const TEXT: &str = "off";
}

impl Keyword for Auto {
    const TEXT: &str = "auto";
}

impl Keyword for Empty {
    const TEXT: &str = "";
}

/// A value in format `F`, or the keyword `K` for `None`.
pub struct Optional<F, K>(PhantomData<(F, K)>);

impl<T, F: TextFormat<T>, K: Keyword> TextFormat<Option<T>> for Optional<F, K> {
    fn parse(text: &str) -> Result<Option<T>, String> {
        if text.trim().eq_ignore_ascii_case(K::TEXT) {
            return Ok(None);
        }
        F::parse(text).map(Some).map_err(|expected| format!("{expected}, or {:?}", K::TEXT))
    }

    fn format(value: &Option<T>) -> String {
        value.as_ref().map_or_else(|| K::TEXT.into(), F::format)
    }
}

/// The serialized form of a path. The builder accepts paths that have no valid text form, such as
/// those that are not UTF-8, and they must survive serialization unchanged.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum SerializedPath {
    Text(String),
    Verbatim(OsString),
}

impl SerializedPath {
    fn from_path(path: &Path) -> Self {
        match path.to_str() {
            Some(text) if !text.trim().is_empty() && !text.starts_with("~/") => Self::Text(text.into()),
            _ => Self::Verbatim(path.into()),
        }
    }

    fn into_path(self) -> Result<PathBuf, &'static str> {
        match self {
            Self::Text(text) if text.is_empty() => Err("a path"),
            // Without expansion, this would create a directory named `~`.
            Self::Text(text) if text.starts_with("~/") => Err("a path without ~, which only a shell expands"),
            Self::Text(text) => Ok(text.into()),
            Self::Verbatim(path) => Ok(path.into()),
        }
    }
}

/// The path of a file or a directory.
pub struct RequiredPath;

impl RequiredPath {
    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        SerializedPath::from_path(path).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        SerializedPath::deserialize(deserializer)?.into_path().map_err(D::Error::custom)
    }
}

/// A path, or the empty string for `None`.
pub struct OptionalPath;

impl OptionalPath {
    pub fn serialize<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
        match path {
            Some(path) => RequiredPath::serialize(path, serializer),
            None => serializer.serialize_str(""),
        }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
        match SerializedPath::deserialize(deserializer)? {
            SerializedPath::Text(text) if text.trim().is_empty() => Ok(None),
            path => path.into_path().map(Some).map_err(D::Error::custom),
        }
    }
}
