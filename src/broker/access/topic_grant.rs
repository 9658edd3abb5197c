//! A user's permission on one topic exchange, with its patterns compiled.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::pattern::{MAX_PATTERN_BYTES, Pattern};
use crate::model::{Result, TopicPermission};

/// The topic permissions of one user in one vhost, by exchange name.
pub(in crate::broker) type TopicGrants = BTreeMap<String, Arc<TopicGrant>>;

#[derive(Clone, Copy)]
pub(in crate::broker) enum TopicAccess {
    /// Publishing with a routing key.
    Write,
    /// Binding or unbinding with a binding key.
    Read,
}

impl TopicAccess {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

#[derive(Debug)]
pub(in crate::broker) struct TopicGrant {
    pub permission: TopicPermission,
    /// Indexed by [`TopicAccess`].
    patterns: [Pattern; 2],
}

impl TopicGrant {
    pub fn new(permission: TopicPermission) -> Result<Self> {
        Self::with_compiler(permission, Pattern::new)
    }

    /// Compiles a `permission` from the catalog. A pattern that does not compile grants nothing.
    pub fn from_stored(permission: TopicPermission) -> Result<Self> {
        Self::with_compiler(permission, Pattern::from_stored)
    }

    fn with_compiler(
        permission: TopicPermission,
        compile_pattern: fn(&str, &str) -> Result<Pattern>,
    ) -> Result<Self> {
        let compile = |label, pattern| compile_pattern(label, &expand_pattern(pattern, &permission));
        let patterns = [compile("topic write", &permission.write)?, compile("topic read", &permission.read)?];
        Ok(Self { permission, patterns })
    }

    pub(super) fn allows(&self, access: TopicAccess, key: &[u8]) -> bool {
        self.patterns[access as usize].matches(key)
    }
}

/// Replaces `{username}` and `{vhost}`, which are constant for one `permission`.
fn expand_pattern<'a>(pattern: &'a str, permission: &TopicPermission) -> Cow<'a, str> {
    match pattern.len() {
        0 => "^$".into(),
        // The compiler rejects it, and the expansion could be a hundred times as large.
        length if length > MAX_PATTERN_BYTES => pattern.into(),
        _ => pattern
            .replace("{username}", &pcre2::escape(&permission.user))
            .replace("{vhost}", &pcre2::escape(&permission.vhost))
            .into(),
    }
}
