//! A shared value that a reload replaces.

use std::sync::Arc;

use parking_lot::Mutex;

/// Clones share one value. A replacement does not affect what [`Self::get`] has already returned.
pub(crate) struct Replaceable<T>(Arc<Mutex<Arc<T>>>);

impl<T> Replaceable<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(Arc::new(value))))
    }

    pub fn get(&self) -> Arc<T> {
        Arc::clone(&self.0.lock())
    }

    /// Gives this and its clones the current value of `source`.
    pub fn replace(&self, source: &Self) {
        let value = source.get();
        *self.0.lock() = value;
    }
}

impl<T> Clone for Replaceable<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
