//! The limits of one user or vhost.

use std::collections::BTreeMap;

use crate::model::{Limit, LimitKind};

#[derive(Clone, Default)]
pub(in crate::broker) struct LimitSet(BTreeMap<LimitKind, Limit>);

impl LimitSet {
    pub fn iter(&self) -> impl Iterator<Item = &Limit> {
        self.0.values()
    }

    pub fn get(&self, kind: LimitKind) -> Option<&Limit> {
        self.0.get(&kind)
    }

    /// Returns `None` if the count is unlimited.
    pub fn get_max_count(&self, kind: LimitKind) -> Option<usize> {
        self.get(kind)?.value.try_into().ok()
    }

    pub(super) fn insert(&mut self, limit: &Limit) {
        self.0.insert(limit.kind, limit.clone());
    }

    pub(super) fn remove(&mut self, kind: LimitKind) {
        self.0.remove(&kind);
    }
}
