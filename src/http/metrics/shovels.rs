//! The metrics of each shovel.

use std::fmt;

use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::scope::Selector;
use super::writer::{Metric, MetricSource, MetricWriter};
use crate::broker::Admin;
use crate::model::{ShovelInfo, ShovelState};

#[rustfmt::skip]
const METRICS: &[Metric<(String, ShovelInfo)>] = &[
    ("hutchmq_shovel_running", Gauge, "Shovels that are connected and not blocked", |(_, shovel)| (shovel.state == ShovelState::Running).into()),
    ("hutchmq_shovel_blocked", Gauge, "Shovels whose destination blocks or refuses messages", |(_, shovel)| (shovel.state == ShovelState::Blocked).into()),
    ("hutchmq_shovel_terminated", Gauge, "Shovels whose last attempt failed", |(_, shovel)| (shovel.state == ShovelState::Terminated).into()),
    ("hutchmq_shovel_paused", Gauge, "Shovels that wait to be resumed", |(_, shovel)| (shovel.state == ShovelState::Paused).into()),
    ("hutchmq_shovel_pending_messages", Gauge, "Messages that a shovel has received and its destination has not confirmed", |(_, shovel)| shovel.pending.into()),
    ("hutchmq_shovel_forwarded_messages", Counter, "Messages that a shovel's destination has confirmed", |(_, shovel)| shovel.forwarded.into()),
];

/// Each shovel with the name of its vhost.
pub(super) struct ShovelMetrics(Vec<(String, ShovelInfo)>);

impl ShovelMetrics {
    pub fn collect(admin: &Admin) -> Self {
        Self(admin.list_shovels().unwrap_or_default())
    }
}

impl MetricSource for ShovelMetrics {
    /// They are never aggregated: a sum of the counters would decrease when a shovel is deleted.
    fn write_metrics(&self, writer: &mut MetricWriter) -> fmt::Result {
        writer.write_objects(Selector::NOT_DETAILED, METRICS, &self.0, |(vhost, shovel)| {
            [("vhost", vhost.as_str()), ("shovel", shovel.spec.name.as_str())]
        })
    }
}
