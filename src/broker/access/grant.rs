//! A user's permission in one vhost, with its patterns compiled.

use super::Pattern;
use crate::model::{Permission, Result};

#[derive(Clone, Copy)]
pub(in crate::broker) enum AccessKind {
    Configure,
    Write,
    Read,
}

impl AccessKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

#[derive(Debug)]
pub(in crate::broker) struct Grant {
    pub permission: Permission,
    /// Indexed by [`AccessKind`].
    patterns: [Pattern; 3],
}

impl Grant {
    pub fn new(permission: Permission) -> Result<Self> {
        Self::with_compiler(permission, Pattern::new)
    }

    /// Compiles a `permission` from the catalog. A pattern that does not compile grants nothing.
    pub fn from_stored(permission: Permission) -> Result<Self> {
        Self::with_compiler(permission, Pattern::from_stored)
    }

    fn with_compiler(
        permission: Permission,
        compile_pattern: fn(&str, &str) -> Result<Pattern>,
    ) -> Result<Self> {
        let compile = |kind: AccessKind, pattern: &str| match pattern {
            "" => Ok(Pattern::MatchNone),
            _ => compile_pattern(kind.name(), pattern),
        };
        let Permission { configure, write, read, .. } = &permission;
        let patterns = [
            compile(AccessKind::Configure, configure)?,
            compile(AccessKind::Write, write)?,
            compile(AccessKind::Read, read)?,
        ];
        Ok(Self { permission, patterns })
    }

    #[inline]
    pub(super) fn allows(&self, kind: AccessKind, name: &str) -> bool {
        self.patterns[kind as usize].matches(name)
    }
}
