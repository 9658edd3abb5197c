//! Typed access to an argument table. Each error names the argument, its value and the valid range.

use super::error::QueueError;
use crate::model::{MAX_NAME_BYTES, Table, Value};

/// Each method returns `Ok(None)` if the argument `name` is absent.
pub(crate) struct ArgumentReader<'a>(pub &'a Table);

impl ArgumentReader<'_> {
    pub fn read_integer(&self, name: &str, min: u64, max: u64) -> Result<Option<u64>, QueueError> {
        let convert =
            |value: &Value| u64::try_from(value.as_i64()?).ok().filter(|number| (min..=max).contains(number));
        self.read_with(name, convert, || match i64::try_from(max) {
            Ok(_) => format!("an integer from {min} to {max}"),
            Err(_) => format!("an integer of at least {min}"),
        })
    }

    pub fn read_name(&self, name: &str) -> Result<Option<String>, QueueError> {
        let convert =
            |value: &Value| value.as_str().filter(|text| text.len() <= MAX_NAME_BYTES).map(str::to_owned);
        self.read_with(name, convert, || format!("a string of at most {MAX_NAME_BYTES} bytes"))
    }

    /// Returns the value that `choices` pairs with the argument's string.
    pub fn read_choice<T: Copy, const N: usize>(
        &self,
        name: &str,
        choices: [(&str, T); N],
    ) -> Result<Option<T>, QueueError> {
        let convert = |value: &Value| {
            choices.iter().find(|(label, _)| value.as_str() == Some(label)).map(|(_, choice)| *choice)
        };
        self.read_with(name, convert, || format!("one of {}", choices.map(|(label, _)| label).join(", ")))
    }

    /// Fails if `convert` returns `None`, with `describe_expected` as the valid range.
    pub fn read_with<T>(
        &self,
        name: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
        describe_expected: impl FnOnce() -> String,
    ) -> Result<Option<T>, QueueError> {
        let Some(value) = self.0.get(name) else { return Ok(None) };
        convert(value).map(Some).ok_or_else(|| QueueError::InvalidArgument {
            name: name.to_owned(),
            expected: describe_expected(),
            actual: value.clone(),
        })
    }

    pub(super) fn read_count(&self, name: &str) -> Result<Option<u64>, QueueError> {
        self.read_integer(name, 0, u64::MAX)
    }

    pub(super) fn read_bool(&self, name: &str) -> Result<Option<bool>, QueueError> {
        let convert = |value: &Value| if let Value::Bool(flag) = value { Some(*flag) } else { None };
        self.read_with(name, convert, || "true or false".into())
    }
}
