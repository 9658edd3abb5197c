//! Tests a queue's entries against a [`MessageFilter`].

use foldhash::HashSet;
use memchr::memmem::Finder;

use crate::model::{MessageFilter, MessageState, RawValue, Value, argument};
use crate::store::{Entry, Position};

/// The id of one copy of a message. It includes the enqueue time, because a position can be reused
/// after a crash.
pub(crate) fn format_handle(position: Position, entry: &Entry) -> String {
    let delayed_handle = entry.envelope.properties().header(argument::HANDLE).map(|handle| handle.decode());
    if let Some(handle) = delayed_handle.as_ref().and_then(Value::as_str) {
        return handle.to_owned();
    }
    format!("@{:x}.{:x}", position.0, entry.enqueued_at.0)
}

/// A filter, prepared for testing many entries.
pub(super) struct Matcher<'a> {
    filter: &'a MessageFilter,
    ids: Option<IdSet<'a>>,
    body_finders: Vec<Finder<'a>>,
}

impl<'a> Matcher<'a> {
    pub fn new(filter: &'a MessageFilter) -> Self {
        let body_finders = filter.body_substrings.iter().map(Finder::new).collect();
        Self { filter, ids: filter.ids.is_some().then(|| IdSet::new(filter)), body_finders }
    }

    pub fn matches_state(&self, state: MessageState) -> bool {
        self.filter.state.is_none_or(|requested| requested == state)
    }

    /// Tests every condition except the state.
    pub fn matches_entry(&self, position: Position, entry: &Entry) -> bool {
        let has_header = |(name, expected): &(String, String)| {
            // A peek does not show these headers, so a search must not reveal their values.
            let is_hidden = || name == argument::BCC || argument::is_internal_header(name.as_bytes());
            entry.envelope.properties().header(name).is_some_and(|value| is_equal(value, expected))
                && !is_hidden()
        };
        self.ids.as_ref().is_none_or(|ids| ids.contains_entry(position, entry))
            && self.filter.headers.iter().all(has_header)
            && self.body_finders.iter().all(|finder| finder.find(entry.envelope.body()).is_some())
    }
}

fn is_equal(value: RawValue<'_>, expected: &str) -> bool {
    match value.as_text() {
        Some(text) => text == expected.as_bytes(),
        None => MessageFilter::format_header_value(&value.decode()).is_some_and(|text| text == expected),
    }
}

/// The message ids and handles of a filter.
pub(crate) struct IdSet<'a> {
    ordered: &'a [String],
    remaining: HashSet<&'a [u8]>,
    /// Formatting an entry's handle allocates, so it is skipped if no id can be a handle.
    has_handles: bool,
}

impl<'a> IdSet<'a> {
    pub fn new(filter: &'a MessageFilter) -> Self {
        let ordered = filter.ids.as_deref().unwrap_or_default();
        Self {
            ordered,
            remaining: ordered.iter().map(String::as_bytes).collect(),
            has_handles: ordered.iter().any(|id| id.starts_with('@')),
        }
    }

    fn contains_entry(&self, position: Position, entry: &Entry) -> bool {
        entry.envelope.properties().message_id().is_some_and(|id| self.remaining.contains(id))
            || self.has_handles && self.remaining.contains(format_handle(position, entry).as_bytes())
    }

    /// Removes the message id and the handle of each of `entries`.
    pub fn remove_entries(&mut self, entries: &[(Position, Entry)]) {
        for (position, entry) in entries {
            if let Some(id) = entry.envelope.properties().message_id() {
                self.remaining.remove(id);
            }
            if self.has_handles {
                self.remaining.remove(format_handle(*position, entry).as_bytes());
            }
        }
    }

    /// Returns each remaining id once, in the filter's order.
    pub fn into_remaining(mut self) -> Vec<String> {
        let mut ids = Vec::new();
        for id in self.ordered {
            if self.remaining.remove(id.as_bytes()) {
                ids.push(id.clone());
            }
        }
        ids
    }
}
