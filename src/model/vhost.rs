//! The metadata of a virtual host.

use super::QueueType;

/// A virtual host's description, tags, default queue type and deletion protection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VhostMetadata {
    /// Free text.
    pub description: String,
    /// Labels, which have no effect on the broker.
    pub tags: Vec<String>,
    /// The type of a new queue that specifies none, if it is durable and neither exclusive nor
    /// auto-delete. `None` keeps the current default, which is classic in a new virtual host.
    pub default_queue_type: Option<QueueType>,
    /// Whether deleting the virtual host is refused. `None` keeps the current setting, and is what the broker
    /// reports for an unprotected virtual host.
    pub protected_from_deletion: Option<bool>,
}

impl VhostMetadata {
    /// Creates metadata with no description, no tags, and no change to the other settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the description.
    #[must_use]
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Adds a tag.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Sets the default queue type.
    #[must_use]
    pub fn default_queue_type(self, queue_type: QueueType) -> Self {
        Self { default_queue_type: Some(queue_type), ..self }
    }

    pub(crate) fn is_protected(&self) -> bool {
        self.protected_from_deletion == Some(true)
    }
}
