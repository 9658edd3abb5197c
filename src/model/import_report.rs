//! The result of validating definitions.

use super::error::{Error, Result};

/// What an import of [`Definitions`](crate::Definitions) would skip and refuse.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImportReport {
    /// A description of each entry or setting that has no effect.
    pub notes: Vec<String>,
    /// A description of each invalid or conflicting entry. An import succeeds only if there is none.
    pub refusals: Vec<String>,
}

impl ImportReport {
    /// Appends the notes and the refusals of `other`.
    pub fn extend(&mut self, other: Self) {
        self.notes.extend(other.notes);
        self.refusals.extend(other.refusals);
    }

    /// Returns the notes, or an [`Error::Invalid`] that lists the refusals if there are any.
    pub fn into_result(self) -> Result<Vec<String>> {
        if self.refusals.is_empty() { Ok(self.notes) } else { Err(Error::Invalid(self.refusals.join("; "))) }
    }
}
