//! Slab indexes into a vhost. An index is reused after a deletion, so it is valid only while the
//! topology lock is held.

pub(in crate::broker) type QueueIndex = usize;
pub(in crate::broker) type ExchangeIndex = usize;

/// The destination of a binding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::broker) enum Target {
    Queue(QueueIndex),
    Exchange(ExchangeIndex),
}
