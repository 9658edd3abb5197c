//! Overrides the fields of a flat serde struct, one key at a time, from text or from TOML.
//!
//! Each override is validated on its own, so the caller can attribute an error to its source. A
//! field that serializes as a sequence is a list: it takes a TOML array or comma-separated text,
//! and an override replaces the entire list.

use std::collections::BTreeMap;

use figment::Figment;
use figment::providers::Serialized;
use figment::value::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The minimum normalized Damerau-Levenshtein similarity between an unknown key and a suggestion.
const MIN_SIMILARITY: f64 = 0.55;

/// An invalid override. The caller adds the source: the file and line, the variable or the flag.
#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("there is no setting {key:?}: `hutchmq serve --help` lists them all")]
    UnknownKey { key: String },
    #[error("there is no setting {key:?}: did you mean {suggestion}?")]
    MisspelledKey { key: String, suggestion: String },
    #[error("{key} is {value:?}, but must be {}", source.kind)]
    InvalidValue { key: String, value: String, source: Box<figment::Error> },
    #[error("{key} has an invalid list item: {}", source.kind)]
    InvalidListItem { key: String, source: Box<figment::Error> },
    #[error("{key:?} is a list, but this setting takes one value")]
    UnexpectedList { key: String },
    #[error("{key:?} is a section, but this file has none: remove it")]
    UnexpectedSection { key: String },
    /// Omits the parser's own error, which quotes the line, and the line may contain a password.
    #[error("{reason} (write each setting as key = \"value\")")]
    Syntax { reason: String },
}

/// A [`SettingError`] in a TOML document.
#[derive(Debug, thiserror::Error)]
#[error("line {line_number}: {source}")]
pub struct TomlError {
    line_number: usize,
    source: SettingError,
}

/// Sets the field `key` from `text`. On error, `settings` is unchanged.
pub fn apply_text<T>(settings: &mut T, key: &str, text: &str) -> Result<(), SettingError>
where
    T: Serialize + DeserializeOwned,
{
    if is_list(settings, key)? {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        return apply_list(settings, key, items.collect());
    }
    merge_value(settings, key, text.into()).map_err(|source| SettingError::InvalidValue {
        key: key.into(),
        value: text.into(),
        source,
    })
}

/// Sets each field that `document` contains.
pub fn apply_toml<T>(settings: &mut T, document: &str) -> Result<(), TomlError>
where
    T: Serialize + DeserializeOwned,
{
    let locate_error = |offset: usize, source| {
        let line_number = 1 + document.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        TomlError { line_number, source }
    };
    let table = DeTable::parse(document).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        locate_error(offset, SettingError::Syntax { reason: error.message().into() })
    })?;
    for (spanned_key, value) in table.get_ref() {
        let key: &str = spanned_key.get_ref();
        let result = match value.get_ref() {
            DeValue::Table(_) => Err(SettingError::UnexpectedSection { key: key.into() }),
            DeValue::Array(items) => {
                apply_list(settings, key, items.iter().map(|item| get_toml_text(document, item)).collect())
            }
            _ => apply_text(settings, key, get_toml_text(document, value)),
        };
        result.map_err(|source| locate_error(spanned_key.span().start, source))?;
    }
    Ok(())
}

/// Returns every field's key and serialized value.
pub fn list_values(settings: &impl Serialize) -> BTreeMap<String, Value> {
    let fields = Value::serialize(settings).ok().and_then(Value::into_dict);
    fields.expect("settings serialize as a struct").into_iter().collect()
}

/// Returns the key that is most similar to `text`, unless none reaches [`MIN_SIMILARITY`].
pub fn find_similar_key(settings: &impl Serialize, text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase().replace(['-', '.'], "_");
    list_values(settings)
        .into_keys()
        .map(|key| (strsim::normalized_damerau_levenshtein(&key, &text), key))
        .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
        .max_by(|(left, _), (right, _)| left.total_cmp(right))
        .map(|(_, key)| key)
}

fn apply_list<T>(settings: &mut T, key: &str, items: Vec<&str>) -> Result<(), SettingError>
where
    T: Serialize + DeserializeOwned,
{
    if !is_list(settings, key)? {
        return Err(SettingError::UnexpectedList { key: key.into() });
    }
    merge_value(settings, key, items.into())
        .map_err(|source| SettingError::InvalidListItem { key: key.into(), source })
}

fn merge_value<T>(settings: &mut T, key: &str, value: Value) -> Result<(), Box<figment::Error>>
where
    T: Serialize + DeserializeOwned,
{
    let merged = Figment::from(Serialized::defaults(&*settings)).merge(Serialized::default(key, value));
    *settings = merged.extract_lossy()?;
    Ok(())
}

/// Fails if `settings` has no field `key`.
fn is_list(settings: &impl Serialize, key: &str) -> Result<bool, SettingError> {
    if let Some(value) = list_values(settings).get(key) {
        return Ok(value.as_array().is_some());
    }
    Err(match find_similar_key(settings, key) {
        Some(suggestion) => SettingError::MisspelledKey { key: key.into(), suggestion },
        None => SettingError::UnknownKey { key: key.into() },
    })
}

/// Returns a string's content, or the source text of any other value, so that quotes are optional.
fn get_toml_text<'a>(document: &'a str, value: &'a Spanned<DeValue<'_>>) -> &'a str {
    match value.get_ref() {
        DeValue::String(text) => text,
        _ => &document[value.span()],
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    struct ListSettings {
        name: String,
        hosts: Vec<String>,
        ports: Vec<u16>,
    }

    #[test]
    fn list_has_the_same_value_from_toml_and_from_text() {
        let mut from_toml = ListSettings::default();
        apply_toml(&mut from_toml, "name = 'a,b'\nhosts = ['a', 'b']\nports = [1, '2']").unwrap();
        let mut from_text = ListSettings::default();
        for (key, text) in [("name", "a,b"), ("hosts", "a, b"), ("ports", "1,2")] {
            apply_text(&mut from_text, key, text).unwrap();
        }
        let expected =
            ListSettings { name: "a,b".into(), hosts: vec!["a".into(), "b".into()], ports: vec![1, 2] };
        assert_eq!(from_toml, expected);
        assert_eq!(from_text, expected);
    }

    #[test]
    fn override_replaces_the_entire_list() {
        let mut settings = ListSettings { ports: vec![1, 2], ..ListSettings::default() };
        apply_text(&mut settings, "ports", "3").unwrap();
        assert_eq!(settings.ports, [3]);
        apply_toml(&mut settings, "ports = []").unwrap();
        assert!(settings.ports.is_empty());
    }

    #[test]
    fn invalid_list_is_rejected_and_changes_nothing() {
        let mut settings = ListSettings::default();
        let error = apply_text(&mut settings, "ports", "1,x").unwrap_err().to_string();
        assert!(error.starts_with("ports has an invalid list item"), "{error}");
        let error = apply_toml(&mut settings, "\nname = ['a']").unwrap_err().to_string();
        assert_eq!(error, "line 2: \"name\" is a list, but this setting takes one value");
        assert_eq!(settings, ListSettings::default());
    }
}
