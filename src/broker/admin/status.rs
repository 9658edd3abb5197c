//! Queue lists and broker-wide statistics, limited to the vhosts that the principal may see.

use std::cmp::Reverse;

use super::{Admin, AdminServices};
use crate::broker::access::Role;
use crate::broker::diagnosis::{describe_symptoms, diagnose_broker};
use crate::broker::message_sizes::MessageSizes;
use crate::broker::stall::StallCause;
use crate::broker::topology::QueueKind;
use crate::broker::topology_manager::QueueHandle;
use crate::model::{Activity, QueueInfo, Severity, Status, Totals};
use crate::queue::{QueueCounters, Symptom};
use crate::store::{Store, StoreOptions, SyncLatency};
use crate::threads::Clock;

/// The number of queues whose findings a status has.
const MAX_DIAGNOSED_QUEUES: usize = 10;

impl Admin {
    /// Sorted by vhost and name.
    pub fn list_queues(&self) -> Vec<QueueInfo> {
        let mut queues = self.list_queue_handles(None);
        queues.sort_unstable_by(|left, right| left.full_name().cmp(&right.full_name()));
        queues.iter().map(QueueHandle::get_info).collect()
    }

    /// Unsorted.
    pub fn list_queue_handles(&self, only_vhost: Option<&str>) -> Vec<QueueHandle> {
        self.collect_visible(|vhost, queues| {
            if only_vhost.is_none_or(|name| name == vhost.name) {
                queues.extend(vhost.iter_standard_queues().cloned().map(QueueHandle));
            }
        })
    }

    pub fn get_sync_latency(&self) -> SyncLatency {
        self.services.store.sync_latency.snapshot()
    }

    pub fn message_sizes(&self) -> &MessageSizes {
        &self.services.metrics.message_sizes
    }

    /// The connections and requests, in all vhosts, whose publishes have stalled because of `cause`.
    pub fn count_stalled_publishers(&self, cause: StallCause) -> u64 {
        self.services.stall_monitor.count_stalled(cause)
    }

    /// A status with only the version, the uptime, the resources and the stall. It waits for no vhost or queue.
    pub fn get_resource_status(&self) -> Status {
        let AdminServices { store, store_options, clock, .. } = &*self.services;
        let stall_cause = StallCause::ALL.into_iter().find(|cause| self.count_stalled_publishers(*cause) > 0);
        Status {
            stall_reason: stall_cause.map(|cause| cause.reason().into()),
            ..get_resource_status(Some(store), store_options, clock)
        }
    }

    pub fn get_status(&self) -> Status {
        self.get_status_with_counters().0
    }

    /// Also returns the sum of the queues' counters, of which the status has only some.
    pub fn get_status_with_counters(&self) -> (Status, QueueCounters) {
        let services = &self.services;
        let sessions = self.list_visible_sessions();
        let is_monitor = self.has_role(Role::Monitoring);
        // Read before the queues, so that a concurrently deleted queue is not counted twice.
        let mut counters =
            if is_monitor { *services.metrics.deleted_queue_counts.lock() } else { QueueCounters::default() };
        let mut exchange_count = 0;
        let mut entries = Vec::new();
        let mut publishes = Activity::default();
        let now = services.clock.now();
        // The status must report a stall, so it cannot wait for the same lock.
        let is_topology_stalled = || self.count_stalled_publishers(StallCause::Topology) > 0;
        let omitted_vhosts = services.topology.visit_vhosts_unless(is_topology_stalled, |vhost| {
            if is_monitor || vhost.create_authorizer(&self.principal).can_access_vhost() {
                exchange_count += vhost.exchanges.len() as u64;
                let Activity { total, per_second } = vhost.history.measure_publishes(now);
                publishes.total += total;
                publishes.per_second += per_second;
                entries.extend(vhost.queues.iter().cloned());
            }
        });
        let mut status = Status {
            connections: sessions.len() as u64,
            channels: sessions.iter().map(|session| session.channels.lock().len() as u64).sum(),
            exchanges: exchange_count,
            omitted_vhosts,
            publish_rate: publishes.per_second,
            cluster: services.cluster.get_status().filter(|_| is_monitor),
            ..self.get_resource_status()
        };
        let mut affected_queues = Vec::new();
        for entry in entries {
            let summary = entry.queue.get_summary();
            status.queues += u64::from(entry.definition.kind == QueueKind::Standard);
            status.consumers += summary.consumer_count as u64;
            if entry.queue.as_standard().is_some() {
                status.ready += summary.ready;
                status.ready_rate += summary.ready_rate;
            } else {
                status.retained += summary.ready;
            }
            status.unacked += summary.unacked;
            status.delayed += summary.delayed;
            status.held += summary.held;
            status.stopped_queues += u64::from(summary.is_corrupt);
            status.deliver_rate += summary.deliver_rate;
            status.deliver_for_ack_rate += summary.deliver_for_ack_rate;
            status.redeliver_rate += summary.redeliver_rate;
            status.ack_rate += summary.ack_rate;
            status.unacked_rate += summary.unacked_rate;
            counters += summary.counters;
            let severity = summary.symptoms.iter().map(Symptom::severity).max();
            if severity > Some(Severity::Info) {
                let rank = (summary.is_corrupt, severity, summary.ready + summary.unacked + summary.held);
                affected_queues.push((Reverse(rank), entry.queue, summary.symptoms));
            }
        }
        status.attention_queues = affected_queues.len() as u64;
        status.findings = diagnose_broker(&status, services.health.check().err());
        affected_queues.sort_by_key(|(rank, ..)| *rank);
        for (_, queue, symptoms) in affected_queues.into_iter().take(MAX_DIAGNOSED_QUEUES) {
            status.findings.extend(describe_symptoms(&queue, symptoms));
        }
        if is_monitor {
            counters = services.metrics.clamp_queue_totals(counters);
        }
        let queue_totals = Totals { received: publishes.total, ..to_totals(counters) };
        status.totals = if is_monitor { self.add_broker_totals(queue_totals) } else { queue_totals };
        (status, counters)
    }

    /// Adds the counters that span all vhosts, which require the monitoring role.
    fn add_broker_totals(&self, queue_totals: Totals) -> Totals {
        let metrics = &self.services.metrics;
        Totals {
            connections_opened: metrics.connections_opened.get(),
            channels_opened: metrics.channels_opened.get(),
            queues_declared: metrics.queues_declared.get(),
            queues_created: metrics.queues_created.get(),
            queues_deleted: metrics.queues_deleted.get(),
            received: metrics.received.get(),
            received_to_confirm: metrics.received_to_confirm.get(),
            confirmed: metrics.confirmed.get(),
            unroutable_dropped: metrics.unroutable_dropped.get(),
            unroutable_returned: metrics.unroutable_returned.get(),
            get_empty: metrics.get_empty.get(),
            ..queue_totals
        }
    }
}

/// Returns a status with only the version, the uptime, memory, disk space and their alarms. Without a `store`, the
/// free disk space is zero.
pub(in crate::broker) fn get_resource_status(
    store: Option<&Store>,
    options: &StoreOptions,
    clock: &Clock,
) -> Status {
    Status {
        version: env!("CARGO_PKG_VERSION").into(),
        uptime: clock.uptime(),
        memory_bytes: read_resident_bytes().unwrap_or(0),
        memory_limit_bytes: options.memory_limit_bytes,
        memory_alarm: store.is_some_and(|store| store.flow_control.has_memory_alarm()),
        disk_free_bytes: store.map_or(0, |store| store.disk_monitor.free_bytes()),
        disk_free_limit_bytes: options.disk_free_limit_bytes,
        disk_alarm: store.is_some_and(|store| {
            store.flow_control.has_disk_alarm() || store.flow_control.has_peer_disk_alarm()
        }),
        ..Status::default()
    }
}

/// The totals that queues count.
fn to_totals(counters: QueueCounters) -> Totals {
    Totals {
        routed: counters.published,
        delivered: counters.delivered,
        delivered_for_ack: counters.delivered_for_ack,
        redelivered: counters.redelivered,
        acked: counters.acked,
        dead_lettered: counters.dead_lettered,
        dead_dropped: counters.dead_letters_discarded,
        duplicates: counters.duplicates,
        consumer_timeouts: counters.consumer_timeouts,
        ..Totals::default()
    }
}

fn read_resident_bytes() -> Option<u64> {
    let pages: u64 = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}
