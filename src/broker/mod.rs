//! The broker: vhosts, topology, permissions, and the connection and channel logic that all front ends
//! share.
//!
//! Lock order: the administration lock; vhosts, by ascending name; queues, by ascending index; then either the
//! journal, or a channel and its socket writer. No thread waits for a disk or a socket while it holds any of
//! them.

mod access;
mod admin;
mod channel;
mod cluster;
mod connection;
mod core;
mod diagnosis;
mod error;
#[cfg(feature = "cluster")]
mod follower;
mod message_sizes;
mod metrics;
mod mover;
mod publish;
mod scheduler;
mod session;
mod session_context;
mod settings;
mod shovel_registry;
mod sink;
mod stall;
#[cfg(feature = "cluster")]
mod standby;
mod topology;
mod topology_manager;
mod vhost;

#[cfg(feature = "http")]
pub(crate) use self::access::compute_sha256_hash;
pub(crate) use self::access::{LoginOrigin, PeerInfo, Principal};
#[cfg(feature = "http")]
pub(crate) use self::access::{Pattern, Role};
pub(crate) use self::admin::Admin;
pub(crate) use self::channel::Settlement;
#[cfg(feature = "cluster")]
pub(crate) use self::cluster::ClusterControl;
pub(crate) use self::connection::{
    ChannelOperation, Command, CommandError, ConfirmPolicy, Connection, ConnectionOptions, ConsumerPrefetch,
    Encoder, ErrorAction, Operation, OrderingScope, PrefetchSource, PublishFailurePolicy, Reply,
};
pub(crate) use self::core::Core;
#[cfg(feature = "cli")]
pub(crate) use self::core::hash_user_password;
pub(crate) use self::error::BrokerError;
#[cfg(feature = "cluster")]
pub(crate) use self::follower::Follower;
pub(crate) use self::session::{ClientInfo, Session};
pub(crate) use self::settings::{Limits, Settings};
pub(crate) use self::sink::{Confirm, Recipient, Sink};
#[cfg(feature = "http")]
pub(crate) use self::stall::StallCause;
#[cfg(feature = "cluster")]
pub(crate) use self::standby::Standby;
pub(crate) use self::topology::Shovel;
#[cfg(feature = "http")]
pub(crate) use self::topology_manager::QueueHandle;
pub(crate) use self::vhost::Vhost;
#[cfg(all(test, feature = "cli"))]
pub(crate) use self::{channel::Channel, publish::PublishOptions};
pub(crate) use crate::queue::Delivery;
#[cfg(feature = "http")]
pub(crate) use crate::queue::{HistorySnapshot, QueueCounters, RangeEnd, SampleRange, Series};
