//! Results that may require blocking on the disk.

use crate::model::Result;

/// The result of a request, or the blocking work that produces it.
///
/// Workers never block: they submit the work to the blocking pool, and suspend only the connection.
#[must_use = "the request is not complete until it has been waited for"]
pub(crate) enum Pending<T> {
    Ready(T),
    Blocking(Box<dyn FnOnce() -> Result<T> + Send>),
}

impl<T: Send + 'static> Pending<T> {
    pub fn blocking(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self::Blocking(Box::new(work))
    }

    /// Runs the blocking work, if any, on the calling thread.
    pub fn wait(self) -> Result<T> {
        match self {
            Self::Ready(value) => Ok(value),
            Self::Blocking(work) => work(),
        }
    }

    pub fn map<U: Send + 'static>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Pending<U> {
        match self {
            Self::Ready(value) => Pending::Ready(convert(value)),
            Self::Blocking(work) => Pending::blocking(|| work().map(convert)),
        }
    }
}
