//! What a stalled publisher waits for.

use crate::broker::publish::FULL_INDEX_REASON;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StallCause {
    /// The fsync of its commit, or capacity in the journal's buffer.
    Journal,
    /// Capacity in the cache.
    Spill,
    /// The writes of the large messages that it published to many queues.
    Fanout,
    /// The lock of its vhost or of a target queue, or the routing of its batch under those.
    Topology,
    /// Capacity in a target queue's share of the index memory.
    Index,
}

impl StallCause {
    pub const ALL: [Self; 5] = [Self::Journal, Self::Spill, Self::Fanout, Self::Topology, Self::Index];

    /// Its label in metrics and health checks.
    #[cfg(feature = "http")]
    pub fn name(self) -> &'static str {
        match self {
            Self::Journal => "journal",
            Self::Spill => "spill",
            Self::Fanout => "fanout",
            Self::Topology => "topology",
            Self::Index => "index",
        }
    }

    /// The text that clients and operators receive.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Journal => "waiting for the disk to sync the journal",
            Self::Spill => "waiting for queued messages to spill to disk",
            Self::Fanout => "waiting for the disk to write a fan-out of large messages",
            Self::Topology => "waiting for a virtual host's lock or for routing",
            Self::Index => FULL_INDEX_REASON,
        }
    }
}
