//! The unit of a queue's length limits.

/// A number of messages and the total size of their bodies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Length {
    pub count: u64,
    pub body_bytes: u64,
}
