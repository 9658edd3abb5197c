//! The metrics of each queue.

use std::fmt;
use std::time::Duration;

use prometheus_client::metrics::MetricType::{Counter, Gauge};

use super::scope::{Scope, Selector};
use super::writer::{Metric, MetricSource, MetricWriter, Value};
use crate::broker::{Admin, QueueCounters};
use crate::model::{FindingKind, QueueInfo, QueueType};

const QUEUE_METRICS: Selector = Selector::Common(&["queue_metrics"]);

/// A name, a help text and a getter. The aggregated page has the sum over the queues.
type SummedGauge = (&'static str, &'static str, fn(&QueueInfo) -> u64);

#[rustfmt::skip]
const SUMMED_GAUGES: &[(Selector, &[SummedGauge])] = &[
    (Selector::Common(&["queue_coarse_metrics"]), &[
        ("rabbitmq_queue_messages", "Ready and unacked messages", QueueInfo::count_messages),
        ("rabbitmq_queue_messages_ready", "Messages ready for delivery", |queue| queue.ready),
        ("rabbitmq_queue_messages_unacked", "Messages delivered and not settled", |queue| queue.unacked),
    ]),
    (Selector::Common(&["queue_consumer_count", "queue_metrics"]), &[
        ("rabbitmq_queue_consumers", "Consumers", |queue| queue.consumers.into()),
    ]),
    (QUEUE_METRICS, &[
        ("hutchmq_queue_messages_delayed", "Messages waiting for a delay or a retry", |queue| queue.delayed),
        ("hutchmq_queue_messages_held", "Dead letters that their target has not accepted", |queue| queue.held),
        ("hutchmq_queue_paused", "Queues whose deliveries are paused", |queue| queue.paused.into()),
        ("hutchmq_queue_stuck", "Queues with a hung consumer, a poison message or a stall", |queue| is_stuck(queue).into()),
        ("hutchmq_queue_damaged", "Queues stopped because their files are corrupt", |queue| queue.damage.is_some().into()),
    ]),
];

#[rustfmt::skip]
const PER_OBJECT_METRICS: &[(&[&str], &[Metric<Queue>])] = &[
    (&["queue_metrics"], &[
        ("rabbitmq_queue_messages_bytes", Gauge, "Body size of the ready and unacked messages", |queue| (queue.info.ready_bytes + queue.info.unacked_bytes).into()),
        ("rabbitmq_queue_messages_ready_bytes", Gauge, "Body size of the ready messages", |queue| queue.info.ready_bytes.into()),
        ("rabbitmq_queue_messages_unacked_bytes", Gauge, "Body size of the unacked messages", |queue| queue.info.unacked_bytes.into()),
        ("rabbitmq_queue_consumer_capacity", Gauge, "Fraction of the time in which no message waited for consumer credit", |queue| queue.info.consumer_capacity.into()),
        ("rabbitmq_queue_consumer_utilisation", Gauge, "The consumer capacity", |queue| queue.info.consumer_capacity.into()),
        ("rabbitmq_queue_head_message_timestamp", Gauge, "The timestamp property of the oldest message", |queue| queue.info.head_timestamp.into()),
    ]),
    (&["queue_exchange_metrics"], &[
        ("rabbitmq_queue_exchange_messages_published", Counter, "Messages enqueued, from all exchanges", |queue| queue.counters.published.into()),
    ]),
    (&["queue_delivery_metrics"], &[
        ("rabbitmq_queue_messages_delivered_ack", Counter, "Deliveries to consumers without auto-ack", |queue| queue.counters.delivered_for_ack.into()),
        ("rabbitmq_queue_messages_delivered", Counter, "Deliveries to consumers with auto-ack", |queue| queue.counters.delivered_with_auto_ack.into()),
        ("rabbitmq_queue_get_ack", Counter, "Messages returned by gets without auto-ack", |queue| queue.counters.fetched_for_ack.into()),
        ("rabbitmq_queue_get", Counter, "Messages returned by gets with auto-ack", |queue| queue.counters.fetched_with_auto_ack.into()),
        ("rabbitmq_queue_get_empty", Counter, "Gets that found no message", |queue| queue.counters.empty_gets.into()),
        ("rabbitmq_queue_messages_redelivered", Counter, "Repeated deliveries", |queue| queue.counters.redelivered.into()),
        ("rabbitmq_queue_messages_acked", Counter, "Messages that clients have acked", |queue| queue.counters.acked.into()),
    ]),
];

/// Its vhost label is `queue_vhost`.
#[rustfmt::skip]
const PUBLISHED_METRIC: Metric<Queue> =
    ("rabbitmq_queue_messages_published", Counter, "Messages enqueued, from all channels and exchanges", |queue| queue.counters.published.into());

pub(super) struct QueueMetrics(Vec<Queue>);

struct Queue {
    info: QueueInfo,
    counters: QueueCounters,
}

impl QueueMetrics {
    pub fn collect(admin: &Admin, scope: &Scope) -> Self {
        let mut handles = admin.list_queue_handles(None);
        handles.retain(|handle| scope.includes_vhost(handle.full_name().0));
        handles.sort_unstable_by(|left, right| left.full_name().cmp(&right.full_name()));
        Self(
            handles
                .iter()
                .map(|handle| Queue { info: handle.get_info(), counters: handle.get_counters() })
                .collect(),
        )
    }

    fn iter_infos(&self) -> impl Iterator<Item = &QueueInfo> {
        self.0.iter().map(|queue| &queue.info)
    }

    fn write_summed_gauges(&self, writer: &mut MetricWriter) -> fmt::Result {
        for &(selector, gauges) in SUMMED_GAUGES {
            for &(name, help, get_value) in gauges {
                if writer.scope.is_aggregated() {
                    let sum: u64 = self.iter_infos().map(get_value).sum();
                    writer.write_metric(selector, name, Gauge, help, [([], sum.into())])?;
                } else {
                    let series = self.iter_infos().map(|queue| (get_labels(queue), get_value(queue).into()));
                    writer.write_metric(selector, name, Gauge, help, series)?;
                }
            }
        }
        Ok(())
    }

    fn write_per_object_metrics(&self, writer: &mut MetricWriter) -> fmt::Result {
        for &(families, metrics) in PER_OBJECT_METRICS {
            writer.write_objects(Selector::PerObject(families), metrics, &self.0, |queue| {
                get_labels(&queue.info)
            })?;
        }
        let selector = Selector::PerObject(&["channel_queue_exchange_metrics"]);
        writer.write_objects(selector, &[PUBLISHED_METRIC], &self.0, |Queue { info, .. }| {
            [("queue_vhost", info.vhost.as_str()), ("queue", info.name.as_str())]
        })?;
        let label_sets = self.iter_infos().map(|queue| {
            let [vhost_label, queue_label] = get_labels(queue);
            [vhost_label, queue_label, ("queue_type", get_type_label(queue)), ("membership", "leader")]
        });
        let selector =
            Selector::PerObject(&["queue_coarse_metrics", "queue_consumer_count", "queue_metrics"]);
        writer.write_info(selector, "rabbitmq_queue", "A queue's type", label_sets)
    }

    fn write_lags(&self, writer: &mut MetricWriter) -> fmt::Result {
        let name = "hutchmq_stream_consumer_lag";
        let help = "Messages of a stream after a named consumer's stored offset";
        let selector = Selector::Common(&["stream_consumer_metrics"]);
        let consumers = self.iter_infos().flat_map(|queue| {
            let consumers = queue.stream.iter().flat_map(|stream| &stream.named_consumers);
            consumers.map(move |consumer| (queue, consumer))
        });
        if writer.scope.is_aggregated() {
            let max_lag = consumers.map(|(_, consumer)| consumer.lag).max().unwrap_or(0);
            return writer.write_metric(selector, name, Gauge, help, [([], max_lag.into())]);
        }
        let series = consumers.map(|(queue, consumer)| {
            let [vhost_label, queue_label] = get_labels(queue);
            ([vhost_label, queue_label, ("consumer", consumer.name.as_str())], consumer.lag.into())
        });
        writer.write_metric(selector, name, Gauge, help, series)
    }

    fn write_ages(&self, writer: &mut MetricWriter) -> fmt::Result {
        let name = "hutchmq_queue_oldest_message_age_seconds";
        let help = "Age of the oldest ready message";
        let ages = self
            .iter_infos()
            .filter(|queue| queue.stream.is_none())
            .filter_map(|queue| Some((queue, get_oldest_message_age(queue)?.as_secs_f64())));
        if writer.scope.is_aggregated() {
            let max_age = ages.map(|(_, age)| age).fold(0.0, f64::max);
            return writer.write_metric(QUEUE_METRICS, name, Gauge, help, [([], Value::Float(max_age))]);
        }
        let series = ages.map(|(queue, age)| (get_labels(queue), age.into()));
        writer.write_metric(QUEUE_METRICS, name, Gauge, help, series)
    }
}

impl MetricSource for QueueMetrics {
    fn write_metrics(&self, writer: &mut MetricWriter) -> fmt::Result {
        self.write_summed_gauges(writer)?;
        self.write_lags(writer)?;
        self.write_ages(writer)?;
        self.write_per_object_metrics(writer)
    }
}

fn get_labels(queue: &QueueInfo) -> [(&str, &str); 2] {
    [("vhost", &queue.vhost), ("queue", &queue.name)]
}

fn get_type_label(queue: &QueueInfo) -> &'static str {
    match QueueType::from_arguments(&queue.spec.arguments) {
        QueueType::Classic => "rabbit_classic_queue",
        QueueType::Quorum => "rabbit_quorum_queue",
        QueueType::Stream => "rabbit_stream_queue",
    }
}

/// Returns zero for an empty queue, and `None` while its oldest message is only on disk.
fn get_oldest_message_age(queue: &QueueInfo) -> Option<Duration> {
    let age = queue.oldest_ready.map(|since| since.elapsed().unwrap_or_default());
    age.or((queue.ready == 0).then_some(Duration::ZERO))
}

fn is_stuck(queue: &QueueInfo) -> bool {
    let stuck_kinds = [FindingKind::HungConsumer, FindingKind::PoisonMessage, FindingKind::Stalled];
    queue.findings.iter().any(|finding| stuck_kinds.contains(&finding.kind))
}
