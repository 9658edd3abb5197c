//! The time of a request, measured in disk operations.

use super::disk::OperationIndex;

pub const NEVER: OperationIndex = OperationIndex::MAX;

/// The operation indexes of a request and of its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: OperationIndex,
    pub end: OperationIndex,
}

impl Span {
    pub const ALWAYS: Self = Self { start: 0, end: 0 };
    pub const NEVER: Self = Self { start: NEVER, end: NEVER };

    pub fn starting_at(start: OperationIndex) -> Self {
        Self { start, end: NEVER }
    }

    /// Whether the request completed before `crash_span` (`true`) or started after it (`false`). `None` if
    /// they overlap.
    pub fn has_completed_by(self, crash_span: Span) -> Option<bool> {
        (self.end <= crash_span.start || self.start > crash_span.end).then_some(self.end <= crash_span.start)
    }
}
