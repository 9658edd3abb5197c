//! The conditions by which messages in a queue are found, deleted or redriven.

use super::{Error, MessageState, Result, Value};

/// Bounds the work per message.
const MAX_CONDITIONS: usize = 32;

/// Conditions on a queued message. A message matches if it meets all of them.
///
/// ```
/// # use hutchmq::MessageFilter;
/// let filter = MessageFilter::new().header("tenant", "acme").contains("ann@example.com");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MessageFilter {
    /// An empty list matches no message.
    pub(crate) ids: Option<Vec<String>>,
    /// Names and values.
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body_substrings: Vec<Vec<u8>>,
    pub(crate) state: Option<MessageState>,
}

impl MessageFilter {
    /// Creates a filter without conditions, which a delete or a redrive refuses.
    pub fn new() -> Self {
        Self::default()
    }

    /// Requires that the message id or the handle is `id`, or another id of this filter.
    #[must_use]
    pub fn id(self, id: impl Into<String>) -> Self {
        self.ids([id])
    }

    /// As [`id`](Self::id) for each of `ids`. A filter whose list of ids is empty matches no message.
    #[must_use]
    pub fn ids(mut self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.ids.get_or_insert_default().extend(ids.into_iter().map(Into::into));
        self
    }

    /// Requires the header `name` with `value`. Values are compared as text, so `3` and `"3"` are equal.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    /// Requires that the body contains exactly the bytes of `text`.
    #[must_use]
    pub fn contains(mut self, text: impl AsRef<[u8]>) -> Self {
        self.body_substrings.push(text.as_ref().into());
        self
    }

    /// Requires that the message is in `state`.
    #[must_use]
    pub fn state(self, state: MessageState) -> Self {
        Self { state: Some(state), ..self }
    }

    /// As [`header`](Self::header), but fails if `value` has no text form.
    pub(crate) fn with_header_value(self, name: &str, value: &Value) -> Result<Self> {
        let text = Self::format_header_value(value).ok_or_else(|| {
            Error::Invalid(format!("the filter's header {name:?} must be a string, a number or a boolean"))
        })?;
        Ok(self.header(name, text))
    }

    /// Returns the text as which a header's `value` is compared. Tables, arrays and void have none.
    pub(crate) fn format_header_value(value: &Value) -> Option<String> {
        match value {
            Value::Void | Value::Array(_) | Value::Table(_) => None,
            Value::Text(text) => text.as_str().map(str::to_owned),
            Value::Bytes(bytes) => String::from_utf8(bytes.clone()).ok(),
            Value::Timestamp(seconds) => Some(seconds.to_string()),
            Value::F32(number) => Some(number.to_string()),
            scalar => Some(scalar.to_string()),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses the empty values that an unset variable produces, and too many conditions.
    pub(crate) fn validate(&self) -> Result<()> {
        let condition_count = self.headers.len() + self.body_substrings.len();
        let reason = if self.ids.iter().flatten().any(String::is_empty) {
            "the filter has an empty id".into()
        } else if self.headers.iter().any(|(name, _)| name.is_empty()) {
            "the filter has an empty header name".into()
        } else if self.body_substrings.iter().any(Vec::is_empty) {
            "the filter's \"contains\" is empty, which every message would match".into()
        } else if condition_count > MAX_CONDITIONS {
            format!("the filter has {condition_count} headers and texts, but the limit is {MAX_CONDITIONS}")
        } else {
            return Ok(());
        };
        Err(Error::Invalid(reason))
    }

    /// As [`Self::validate`], for a delete or a redrive.
    pub(crate) fn validate_for_removal(&self) -> Result<()> {
        if self.is_empty() {
            return Err(Error::Invalid("the filter is empty: set an id, a header, a text or a state".into()));
        }
        if self.state == Some(MessageState::Unacked) {
            return Err(Error::Invalid(
                "messages in the state \"unacked\" cannot be deleted or redriven".into(),
            ));
        }
        self.validate()
    }
}

/// The result of deleting or redriving the messages that match a [`MessageFilter`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Removal {
    /// The number of messages deleted, or moved back by a redrive.
    pub removed: u64,
    /// The number that a redrive did not move, because they are not dead letters or their original queue is
    /// deleted or full.
    pub skipped: u64,
    /// The filter's ids that no removed or skipped message has, in the filter's order.
    pub missing_ids: Vec<String>,
}
