//! Collects the errors of an import's entries, so that one attempt reports all of them.

use super::Result;
use crate::broker::error::TopologyError;
use crate::model::BoundedList;

/// Bounds the size of the error message. Further refusals are only counted.
const MAX_REFUSALS: usize = 1000;

#[derive(Default)]
pub(in crate::broker) struct Refusals(BoundedList<MAX_REFUSALS>);

impl Refusals {
    /// Returns the value of `result`, or records its error for the entry with this `kind`, `name` and `vhost`.
    pub fn check_entry<T>(
        &mut self,
        kind: &str,
        name: &str,
        vhost: Option<&str>,
        result: Result<T>,
    ) -> Option<T> {
        let record_error = |error: &TopologyError| {
            let location = vhost.map(|vhost| format!(" in vhost {vhost:?}")).unwrap_or_default();
            self.push(format!("cannot import {kind} {name:?}{location}: {error}"));
        };
        result.inspect_err(record_error).ok()
    }

    pub fn push(&mut self, description: String) {
        self.0.push(description);
    }

    /// Fails if any entry was refused.
    pub fn into_result(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(TopologyError::Import { refusals: self.0.into_vec() }) }
    }
}
