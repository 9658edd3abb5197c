//! The broker-wide gauges, counters and histograms.

use std::fmt;
use std::time::Duration;

use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::scope::Selector;
use super::writer::{Histogram, Metric, MetricSource, MetricWriter};
use crate::broker::{Admin, QueueCounters, StallCause};
use crate::model::Status;

#[rustfmt::skip]
const OBJECT_METRICS: &[Metric<BrokerMetrics>] = &[
    ("rabbitmq_connections", Gauge, "Open connections", |broker| broker.status.connections.into()),
    ("rabbitmq_channels", Gauge, "Open channels", |broker| broker.status.channels.into()),
    ("rabbitmq_queues", Gauge, "Queues", |broker| broker.status.queues.into()),
    ("rabbitmq_consumers", Gauge, "Consumers", |broker| broker.status.consumers.into()),
    ("rabbitmq_global_consumers", Gauge, "Consumers", |broker| broker.status.consumers.into()),
    ("rabbitmq_global_publishers", Gauge, "Open channels that have published", |broker| broker.publisher_count.into()),
];

#[rustfmt::skip]
const CHURN_METRICS: &[Metric<Status>] = &[
    ("rabbitmq_connections_opened", Counter, "Connections opened", |status| status.totals.connections_opened.into()),
    ("rabbitmq_connections_closed", Counter, "Connections closed", |status| status.totals.connections_opened.saturating_sub(status.connections).into()),
    ("rabbitmq_channels_opened", Counter, "Channels opened", |status| status.totals.channels_opened.into()),
    ("rabbitmq_channels_closed", Counter, "Channels closed", |status| status.totals.channels_opened.saturating_sub(status.channels).into()),
    ("rabbitmq_queues_declared", Counter, "Declarations of a queue", |status| status.totals.queues_declared.into()),
    ("rabbitmq_queues_created", Counter, "Queues created", |status| status.totals.queues_created.into()),
    ("rabbitmq_queues_deleted", Counter, "Queues deleted", |status| status.totals.queues_deleted.into()),
];

#[rustfmt::skip]
const MESSAGE_METRICS: &[Metric<Status>] = &[
    ("rabbitmq_global_messages_received", Counter, "Messages published", |status| status.totals.received.into()),
    ("rabbitmq_global_messages_received_confirm", Counter, "Messages published in confirm mode", |status| status.totals.received_to_confirm.into()),
    ("rabbitmq_global_messages_routed", Counter, "Message copies enqueued", |status| status.totals.routed.into()),
    ("rabbitmq_global_messages_confirmed", Counter, "Messages confirmed", |status| status.totals.confirmed.into()),
    ("rabbitmq_global_messages_unroutable_dropped", Counter, "Unroutable messages dropped", |status| status.totals.unroutable_dropped.into()),
    ("rabbitmq_global_messages_unroutable_returned", Counter, "Unroutable messages returned", |status| status.totals.unroutable_returned.into()),
    ("rabbitmq_global_messages_delivered", Counter, "Deliveries", |status| status.totals.delivered.into()),
    ("rabbitmq_global_messages_redelivered", Counter, "Repeated deliveries", |status| status.totals.redelivered.into()),
    ("rabbitmq_global_messages_get_empty", Counter, "Gets that found no message", |status| status.totals.get_empty.into()),
    ("hutchmq_messages_dead_lettered", Counter, "Messages moved to a dead-letter exchange", |status| status.totals.dead_lettered.into()),
    ("hutchmq_messages_dead_dropped", Counter, "Dead letters dropped because they had no destination", |status| status.totals.dead_dropped.into()),
    ("hutchmq_messages_duplicate", Counter, "Messages dropped by deduplication", |status| status.totals.duplicates.into()),
    ("hutchmq_consumer_timeouts", Counter, "Deliveries requeued by a consumer timeout", |status| status.totals.consumer_timeouts.into()),
];

#[rustfmt::skip]
const DELIVERY_METRICS: &[Metric<QueueCounters>] = &[
    ("rabbitmq_global_messages_delivered_consume_manual_ack", Counter, "Deliveries to consumers without auto-ack", |counters| counters.delivered_for_ack.into()),
    ("rabbitmq_global_messages_delivered_consume_auto_ack", Counter, "Deliveries to consumers with auto-ack", |counters| counters.delivered_with_auto_ack.into()),
    ("rabbitmq_global_messages_delivered_get_manual_ack", Counter, "Messages returned by gets without auto-ack", |counters| counters.fetched_for_ack.into()),
    ("rabbitmq_global_messages_delivered_get_auto_ack", Counter, "Messages returned by gets with auto-ack", |counters| counters.fetched_with_auto_ack.into()),
    ("rabbitmq_global_messages_acknowledged", Counter, "Messages that clients have acked", |counters| counters.acked.into()),
];

/// What a standalone broker or a cluster's leader reports.
pub(super) struct BrokerMetrics {
    status: Status,
    queue_counters: QueueCounters,
    publisher_count: u64,
    sync_durations: Histogram,
    message_sizes: Histogram,
    stalled_counts: [(StallCause, u64); StallCause::ALL.len()],
}

impl BrokerMetrics {
    pub fn collect(admin: &Admin) -> Self {
        let (status, queue_counters) = admin.get_status_with_counters();
        let latency = admin.get_sync_latency();
        let to_seconds =
            |bound: Duration| if bound == Duration::MAX { f64::INFINITY } else { bound.as_secs_f64() };
        let sizes = admin.message_sizes();
        let to_bytes = |bound: Option<usize>| bound.map_or(f64::INFINITY, |bytes| bytes as f64);
        Self {
            status,
            queue_counters,
            publisher_count: admin.list_channels().iter().filter(|channel| channel.published > 0).count()
                as u64,
            sync_durations: Histogram {
                buckets: latency.buckets.iter().map(|&(bound, count)| (to_seconds(bound), count)).collect(),
                sum: latency.sum.as_secs_f64(),
            },
            message_sizes: Histogram {
                buckets: sizes.iter_buckets().map(|(bound, count)| (to_bytes(bound), count)).collect(),
                sum: sizes.total_bytes() as f64,
            },
            stalled_counts: StallCause::ALL.map(|cause| (cause, admin.count_stalled_publishers(cause))),
        }
    }

    /// Returns false if a vhost was omitted, because it was locked during a stall.
    pub fn is_complete(&self) -> bool {
        self.status.omitted_vhosts == 0
    }
}

impl MetricSource for BrokerMetrics {
    fn write_metrics(&self, writer: &mut MetricWriter) -> fmt::Result {
        writer.write_object(Selector::NOT_DETAILED, OBJECT_METRICS, self)?;
        let help = "Publishers that have waited for more than a second without an alarm";
        let stalls = self.stalled_counts.map(|(cause, count)| ([("cause", cause.name())], count.into()));
        writer.write_metric(Selector::NOT_DETAILED, "hutchmq_stalled_publishers", Gauge, help, stalls)?;
        // Partial counters would be interpreted as resets.
        if !self.is_complete() {
            return Ok(());
        }
        writer.write_object(Selector::Common(&["connection_churn_metrics"]), CHURN_METRICS, &self.status)?;
        writer.write_object(Selector::NOT_DETAILED, MESSAGE_METRICS, &self.status)?;
        writer.write_object(Selector::NOT_DETAILED, DELIVERY_METRICS, &self.queue_counters)?;
        let help = "Body size of each published message";
        writer.write_histogram("rabbitmq_message_size_bytes", help, &self.message_sizes)?;
        let help = "Duration of each journal write and fsync";
        writer.write_histogram("hutchmq_sync_duration_seconds", help, &self.sync_durations)
    }
}
