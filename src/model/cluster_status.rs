//! The state of a cluster, as one of its nodes sees it.

/// A node's view of its cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// The advertised address of the node that answered.
    pub address: String,
    /// What that node is doing, in words, such as `following the leader`.
    pub state: String,
    /// Whether that node is a voter that has caught up with a leader.
    pub ready: bool,
    /// The leader's address, if the node knows of one.
    pub leader: Option<String>,
    /// The Raft term, which increases with each election.
    pub term: u64,
    /// In the order in which they joined. Empty while the node is not a member.
    pub members: Vec<ClusterMember>,
}

#[cfg(feature = "broker")]
impl ClusterStatus {
    /// Returns the status of a broker without cluster settings.
    pub(crate) fn for_standalone() -> Self {
        Self { state: "standalone".into(), ready: true, ..Self::default() }
    }
}

/// One member of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterMember {
    /// A random number below 2<sup>53</sup> that belongs to the member's data directory.
    pub id: u64,
    /// Its advertised address.
    pub address: String,
    /// Whether it counts towards a majority. A new member does once it has caught up.
    pub voter: bool,
    /// Whether the node that answered has heard from it within the last second.
    pub reachable: bool,
    /// The number of committed journal entries that it had not applied when it was last heard from.
    pub lag: Option<u64>,
    /// Why it should not lead, such as `low on disk`.
    pub alarm: Option<String>,
}

/// The [`ClusterStatus::state`] of a node that knows that it is no longer a member.
#[cfg(feature = "cluster")]
pub(crate) const REMOVED_STATE: &str =
    "removed from its cluster; empty its data directory to let it join again";

/// Returns the reason with which the node at `address` refuses clients in `state`.
#[cfg(feature = "cluster")]
pub(crate) fn format_refusal_reason(address: &str, state: &str) -> String {
    format!("this cluster node is {state} (cluster address {address})")
}

/// The resource usage and limits of a node's process. The leader requests them from the other members.
#[cfg(feature = "http")]
#[derive(prost::Message)]
pub(crate) struct NodeResources {
    #[prost(int64, tag = 1)]
    pub uptime_millis: i64,
    #[prost(uint32, tag = 2)]
    pub process_id: u32,
    #[prost(uint64, tag = 3)]
    pub processor_count: u64,
    #[prost(uint64, tag = 4)]
    pub queued_job_count: u64,
    #[prost(uint32, tag = 5)]
    pub thread_limit: u32,
    #[prost(uint64, optional, tag = 6)]
    pub descriptor_count: Option<u64>,
    #[prost(uint32, tag = 7)]
    pub descriptor_limit: u32,
    #[prost(uint64, tag = 8)]
    pub memory_bytes: u64,
    #[prost(uint64, tag = 9)]
    pub memory_limit_bytes: u64,
    #[prost(bool, tag = 10)]
    pub memory_alarm: bool,
    #[prost(uint64, tag = 11)]
    pub disk_free_bytes: u64,
    #[prost(uint64, tag = 12)]
    pub disk_free_limit_bytes: u64,
    #[prost(bool, tag = 13)]
    pub disk_alarm: bool,
}
