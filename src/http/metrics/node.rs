//! What every node reports: its identity, its resources and its view of the cluster.

use std::fmt;

use prometheus_client::metrics::MetricType::{Gauge, Unknown};

use super::scope::Selector;
use super::writer::{Metric, MetricSource, MetricWriter};
use crate::http::host;
use crate::http::node::Node;
use crate::model::{ClusterMember, ClusterStatus, Status};

#[rustfmt::skip]
const USAGE_METRICS: &[Metric<Status>] = &[
    ("rabbitmq_process_resident_memory_bytes", Gauge, "Resident memory", |status| Some(status.memory_bytes).filter(|bytes| *bytes > 0).into()),
    ("rabbitmq_disk_space_available_bytes", Gauge, "Free disk space", |status| Some(status.disk_free_bytes).filter(|bytes| *bytes > 0 || status.disk_alarm).into()),
    ("rabbitmq_process_open_fds", Gauge, "Open file descriptors", |_| host::count_open_descriptors().into()),
];

#[rustfmt::skip]
const LIMIT_METRICS: &[Metric<Status>] = &[
    ("rabbitmq_resident_memory_limit_bytes", Gauge, "Memory use that blocks publishers", |status| status.memory_limit_bytes.into()),
    ("rabbitmq_disk_space_available_limit_bytes", Gauge, "Free disk space that blocks publishers", |status| status.disk_free_limit_bytes.into()),
    ("rabbitmq_process_max_fds", Gauge, "The limit on file descriptors", |_| host::get_descriptor_limit().into()),
    ("rabbitmq_erlang_uptime_seconds", Gauge, "Time since startup, for the node table of RabbitMQ's dashboard", |status| status.uptime.as_secs().into()),
];

#[rustfmt::skip]
const STATE_METRICS: &[Metric<Status>] = &[
    ("rabbitmq_alarms_memory_used_watermark", Gauge, "Whether memory blocks publishers", |status| status.memory_alarm.into()),
    ("rabbitmq_alarms_free_disk_space_watermark", Gauge, "Whether disk space blocks publishers", |status| status.disk_alarm.into()),
    ("hutchmq_uptime_seconds", Gauge, "Time since startup", |status| status.uptime.as_secs().into()),
];

#[rustfmt::skip]
const CLUSTER_METRICS: &[Metric<ClusterStatus>] = &[
    // It has no type, because the suffix `_count` is reserved in the name of a gauge.
    ("rabbitmq_unreachable_cluster_peers_count", Unknown, "Members that this node does not hear from", |cluster| (cluster.members.iter().filter(|member| !member.reachable).count() as u64).into()),
    ("hutchmq_cluster_ready", Gauge, "Whether this node is a voter that has caught up with a leader", |cluster| cluster.ready.into()),
    ("hutchmq_cluster_has_leader", Gauge, "Whether this node knows of a leader", |cluster| cluster.leader.is_some().into()),
    ("hutchmq_cluster_is_leader", Gauge, "Whether this node leads", |cluster| (cluster.leader.as_ref() == Some(&cluster.address)).into()),
    ("hutchmq_cluster_term", Gauge, "The Raft term", |cluster| cluster.term.into()),
];

/// Each member with its id as text.
#[rustfmt::skip]
const MEMBER_METRICS: &[Metric<(String, ClusterMember)>] = &[
    ("hutchmq_cluster_member_voter", Gauge, "Whether the member counts towards a majority", |(_, member)| member.voter.into()),
    ("hutchmq_cluster_member_reachable", Gauge, "Whether this node hears from the member", |(_, member)| member.reachable.into()),
    ("hutchmq_cluster_member_lag_entries", Gauge, "Committed journal entries that the member has not applied", |(_, member)| member.lag.into()),
    ("hutchmq_cluster_member_alarm", Gauge, "Whether the member's disk is full, stalled or corrupt", |(_, member)| member.alarm.is_some().into()),
];

pub(super) struct NodeMetrics {
    status: Status,
    cluster: Option<ClusterStatus>,
}

impl NodeMetrics {
    pub fn collect(node: &dyn Node) -> Self {
        Self { status: node.get_resource_status(), cluster: node.get_cluster_status() }
    }

    /// RabbitMQ's dashboard joins each of its panels on `rabbitmq_identity_info`.
    fn write_identity(&self, writer: &mut MetricWriter) -> fmt::Result {
        let cluster_name = host::format_cluster_name(self.cluster.as_ref());
        let node_name = host::format_own_name(self.cluster.as_ref());
        let version = self.status.version.as_str();
        let identity = [
            ("rabbitmq_cluster", cluster_name.as_str()),
            ("rabbitmq_node", node_name.as_str()),
            ("rabbitmq_endpoint", writer.scope.endpoint_name()),
        ];
        writer.write_info(Selector::Always, "rabbitmq_identity", "This broker", [identity])?;
        let build = [
            ("rabbitmq_version", host::API_VERSION),
            ("product_name", "hutchmq"),
            ("product_version", version),
        ];
        writer.write_info(
            Selector::Always,
            "rabbitmq_build",
            "The version of the API and of the product",
            [build],
        )?;
        writer.write_info(
            Selector::Always,
            "hutchmq_build",
            "This broker's version",
            [[("version", version)]],
        )
    }
}

impl MetricSource for NodeMetrics {
    fn write_metrics(&self, writer: &mut MetricWriter) -> fmt::Result {
        self.write_identity(writer)?;
        writer.write_object(Selector::Common(&["node_coarse_metrics"]), USAGE_METRICS, &self.status)?;
        writer.write_object(Selector::Common(&["node_metrics"]), LIMIT_METRICS, &self.status)?;
        writer.write_object(Selector::NOT_DETAILED, STATE_METRICS, &self.status)?;
        let Some(cluster) = &self.cluster else { return Ok(()) };
        writer.write_object(Selector::NOT_DETAILED, CLUSTER_METRICS, cluster)?;
        // A member shares its address with the one that is replacing it.
        let members: Vec<_> =
            cluster.members.iter().map(|member| (member.id.to_string(), member.clone())).collect();
        writer.write_objects(Selector::NOT_DETAILED, MEMBER_METRICS, &members, |(id, member)| {
            [("member", member.address.as_str()), ("member_id", id.as_str())]
        })
    }
}
