//! Snapshots of the broker's state.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use super::{ClusterStatus, Finding, QueueSpec, Severity, StreamInfo, Table};

/// A snapshot of a queue.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its virtual host.
    pub vhost: String,
    /// Its name.
    pub name: String,
    /// Its flags, and its arguments with any update applied.
    pub spec: QueueSpec,
    /// The policy that applies to it.
    pub policy: Option<String>,
    /// The operator policy that applies to it.
    pub operator_policy: Option<String>,
    /// The merged definitions of both, including the keys that the queue's arguments override.
    pub policy_definition: Table,
    /// The keys of that definition that are ignored because they conflict with the queue's arguments.
    pub policy_conflicts: Vec<String>,
    /// Whether its policy applies as it did in data format 1, until a matching policy changes.
    pub policy_retained: bool,
    /// The effective arguments, including those from the policy.
    pub settings: Table,
    /// The effective delivery limit, which may be the default of its type.
    pub delivery_limit: Option<u64>,
    /// Whether its deliveries are paused.
    pub paused: bool,
    /// Messages that wait for a consumer, or that a stream retains.
    pub ready: u64,
    /// Messages that were delivered and are not settled.
    pub unacked: u64,
    /// Messages that wait for their delay or their next retry.
    pub delayed: u64,
    /// Pending dead letters, which their target has not yet accepted.
    pub held: u64,
    /// The size of the ready messages' bodies.
    pub ready_bytes: u64,
    /// The size of the unacked messages' bodies. Zero for a stream, whose unacked messages are also ready.
    pub unacked_bytes: u64,
    /// The change of `ready` per second, over the last few seconds.
    pub ready_rate: f64,
    /// The change of `unacked` per second, over the last few seconds.
    pub unacked_rate: f64,
    /// The number of consumers.
    pub consumers: u32,
    /// The fraction of the last few seconds in which no ready message waited for consumer credit. Zero without
    /// consumers, and `None` for a stream.
    pub consumer_capacity: Option<f64>,
    /// The tag of the active consumer, if it has `x-single-active-consumer`.
    pub single_active_consumer: Option<String>,
    /// The tag of its exclusive consumer.
    pub exclusive_consumer: Option<String>,
    /// The `timestamp` property of the oldest ready or unacked message, unless that has not been read from disk yet.
    pub head_timestamp: Option<u64>,
    /// When the oldest ready message arrived, unless that timestamp has not been loaded from disk yet.
    pub oldest_ready: Option<SystemTime>,
    /// When a message was last enqueued or dequeued.
    pub last_active: SystemTime,
    /// Messages that were enqueued.
    pub published: Activity,
    /// Deliveries, including gets.
    pub delivered: Activity,
    /// Deliveries to consumers without auto-ack.
    pub delivered_for_ack: Activity,
    /// Deliveries of a message that was delivered before.
    pub redelivered: Activity,
    /// Messages that clients have acked. Excludes auto-acks.
    pub acked: Activity,
    /// Why the queue is stopped, if its files are corrupt.
    pub damage: Option<String>,
    /// Its offsets and named consumers, if it is a stream.
    pub stream: Option<StreamInfo>,
    /// Why its messages wait, most severe first. Empty in the reply to a declaration.
    pub findings: Vec<Finding>,
}

impl QueueInfo {
    /// Whether it has a finding above [`Severity::Info`].
    pub fn needs_attention(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity > Severity::Info)
    }

    /// Returns the number of ready and unacked messages. A stream's unacked messages are also ready.
    #[cfg(feature = "http")]
    pub(crate) fn count_messages(&self) -> u64 {
        if self.stream.is_some() { self.ready } else { self.ready + self.unacked }
    }

    /// Returns the snapshot of a queue without messages or activity.
    pub(crate) fn empty(vhost: &str, spec: QueueSpec) -> Self {
        Self {
            vhost: vhost.to_owned(),
            name: spec.name.clone(),
            settings: spec.arguments.clone(),
            spec,
            policy: None,
            operator_policy: None,
            policy_definition: Table::new(),
            policy_conflicts: Vec::new(),
            policy_retained: false,
            delivery_limit: None,
            paused: false,
            ready: 0,
            unacked: 0,
            delayed: 0,
            held: 0,
            ready_bytes: 0,
            unacked_bytes: 0,
            ready_rate: 0.0,
            unacked_rate: 0.0,
            consumers: 0,
            consumer_capacity: None,
            single_active_consumer: None,
            exclusive_consumer: None,
            head_timestamp: None,
            oldest_ready: None,
            last_active: SystemTime::now(),
            published: Activity::default(),
            delivered: Activity::default(),
            delivered_for_ack: Activity::default(),
            redelivered: Activity::default(),
            acked: Activity::default(),
            damage: None,
            stream: None,
            findings: Vec::new(),
        }
    }
}

/// A counter and its rate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Activity {
    /// The count since the broker started.
    pub total: u64,
    /// The rate over the last few seconds.
    pub per_second: f64,
}

/// A client's connection.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ConnectionInfo {
    /// Its unique name, such as `127.0.0.1:50312 -> 127.0.0.1:5672`.
    pub name: String,
    /// `AMQP 0-9-1`, `hutch` or `embedded`.
    pub protocol: String,
    /// The authenticated user.
    pub user: String,
    /// Its virtual host.
    pub vhost: String,
    /// The client's address, unless it is embedded.
    pub peer: Option<SocketAddr>,
    /// The broker's address, unless it is embedded.
    pub local: Option<SocketAddr>,
    /// Whether it is encrypted.
    pub tls: bool,
    /// When it was opened.
    pub connected_at: SystemTime,
    /// The properties that the client sent at login.
    pub client_properties: Table,
    /// The number of open channels.
    pub channels: u32,
    /// Whether its publishes are blocked.
    pub blocked: bool,
}

/// A channel of a connection.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ChannelInfo {
    /// Its connection, without the client's properties.
    pub connection: ConnectionInfo,
    /// Its number on that connection.
    pub number: u32,
    /// The number of consumers.
    pub consumers: u32,
    /// The prefetch that was last set for all its consumers.
    pub prefetch: u32,
    /// Deliveries that it has not settled.
    pub unacked: u64,
    /// Publishes that wait for their confirm.
    pub unconfirmed: u64,
    /// The number of messages that it has published.
    pub published: u64,
    /// Whether its publishes are confirmed.
    pub confirms: bool,
    /// Whether it uses transactions.
    pub transactional: bool,
}

/// A consumer of a queue.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its connection, without the client's properties.
    pub connection: ConnectionInfo,
    /// Its channel's number.
    pub channel: u32,
    /// Its settings, including its tag and its current prefetch.
    pub spec: super::ConsumeSpec,
    /// Deliveries that it has not settled.
    pub unacked: u64,
    /// False while it is on standby in a queue with a single active consumer.
    pub active: bool,
    /// Whether only one consumer of its queue is active at a time, or of its name in a stream.
    pub single_active: bool,
    /// How long it may leave a delivery unsettled.
    pub timeout: Option<Duration>,
    /// If its queue is a stream, the number of messages after the offset up to which it has acked.
    pub lag: Option<u64>,
    /// Whether it has unacked messages and has settled none for a minute. False for a stream.
    pub hung: bool,
}

/// A user, without their password.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserInfo {
    /// The login name.
    pub name: String,
    /// Their roles.
    pub tags: Vec<String>,
}

/// A snapshot of the broker.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// The version of hutchmq.
    pub version: String,
    /// The time since it started.
    pub uptime: Duration,
    /// Open connections.
    pub connections: u64,
    /// Open channels.
    pub channels: u64,
    /// Consumers.
    pub consumers: u64,
    /// Queues in all virtual hosts.
    pub queues: u64,
    /// Exchanges in all virtual hosts.
    pub exchanges: u64,
    /// Messages that wait for a consumer.
    pub ready: u64,
    /// Messages that streams retain.
    pub retained: u64,
    /// Messages that were delivered and are not settled.
    pub unacked: u64,
    /// Messages that wait for their delay or their next retry.
    pub delayed: u64,
    /// Pending dead letters, which their target has not yet accepted.
    pub held: u64,
    /// Queues that are stopped because their files are corrupt.
    pub stopped_queues: u64,
    /// Queues that [need attention](QueueInfo::needs_attention).
    pub attention_queues: u64,
    /// The findings about the broker, then those of the ten most affected of these queues.
    pub findings: Vec<Finding>,
    /// Publishes per second, however many queues each has reached.
    pub publish_rate: f64,
    /// Deliveries per second.
    pub deliver_rate: f64,
    /// Deliveries per second to consumers without auto-ack.
    pub deliver_for_ack_rate: f64,
    /// Redeliveries per second.
    pub redeliver_rate: f64,
    /// Acks per second.
    pub ack_rate: f64,
    /// The change of `ready` per second.
    pub ready_rate: f64,
    /// The change of `unacked` per second.
    pub unacked_rate: f64,
    /// The process's resident memory, or zero if the operating system does not report it.
    pub memory_bytes: u64,
    /// The memory that queues may use before publishers are blocked.
    pub memory_limit_bytes: u64,
    /// Whether publishers are blocked for memory.
    pub memory_alarm: bool,
    /// Free space on the data directory's disk.
    pub disk_free_bytes: u64,
    /// The free space below which publishers are blocked.
    pub disk_free_limit_bytes: u64,
    /// Whether publishers are blocked for disk space.
    pub disk_alarm: bool,
    /// Why a publisher has waited for more than a second without an alarm, if any has.
    pub stall_reason: Option<String>,
    /// Virtual hosts that are missing from the other figures, because they were locked during a stall.
    pub omitted_vhosts: u64,
    /// Counts since the start.
    pub totals: Totals,
    /// The cluster that the broker leads, for a user with the tag `monitoring`.
    pub cluster: Option<ClusterStatus>,
}

/// Counts since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Connections opened.
    pub connections_opened: u64,
    /// Channels opened.
    pub channels_opened: u64,
    /// Declarations of a queue, new or not.
    pub queues_declared: u64,
    /// Queues created.
    pub queues_created: u64,
    /// Queues deleted.
    pub queues_deleted: u64,
    /// Messages received from publishers.
    pub received: u64,
    /// Received messages that required a confirm.
    pub received_to_confirm: u64,
    /// Message copies enqueued.
    pub routed: u64,
    /// Confirms sent.
    pub confirmed: u64,
    /// Unroutable messages that were dropped, as their publisher allowed.
    pub unroutable_dropped: u64,
    /// Unroutable messages that were reported to their publisher.
    pub unroutable_returned: u64,
    /// Deliveries.
    pub delivered: u64,
    /// Deliveries to consumers without auto-ack.
    pub delivered_for_ack: u64,
    /// Deliveries of a message that was delivered before.
    pub redelivered: u64,
    /// Acks, excluding auto-acks.
    pub acked: u64,
    /// Gets that found no message.
    pub get_empty: u64,
    /// Messages that moved to a dead-letter exchange.
    pub dead_lettered: u64,
    /// Dead letters that were dropped because they had no target.
    pub dead_dropped: u64,
    /// Messages that were dropped by deduplication.
    pub duplicates: u64,
    /// Deliveries that were requeued because they were not settled within their consumer timeout.
    pub consumer_timeouts: u64,
}

/// The state of a message in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MessageState {
    /// It waits for a consumer.
    Ready,
    /// It waits for its delay or its next retry.
    Delayed,
    /// It was delivered and is not settled.
    Unacked,
    /// It is a pending dead letter, which its target has not yet accepted.
    Held,
}
