//! A live queue with its definition and its policy.

use std::sync::{Arc, Weak};

use crate::broker::diagnosis::describe_symptoms;
use crate::broker::topology::{AppliedPolicy, QueueDefinition, TtlScope, VhostState};
use crate::model::{Error, QueueInfo, QueueType, Result};
use crate::queue::{
    DeliverySink, MessageCounts, Meter, Queue, QueueGuard, QueueRef, QueueServices, QueueSettings, Stream,
    TotalsHistory, VhostMemory,
};
use crate::store::Log;
use crate::threads::Timestamp;

/// When a queue has more earlier TTLs, the oldest two are merged into the longer one.
const MAX_EARLIER_TTLS: usize = 32;

/// Who receives a [`QueueInfo`].
#[derive(Clone, Copy)]
enum InfoPurpose {
    Report,
    Declaration,
}

/// Cheap to clone, so that the queue can be used after the topology lock is released.
#[derive(Clone)]
pub(in crate::broker) struct QueueEntry {
    pub queue: QueueRef,
    /// Shared with the topology.
    pub definition: Arc<QueueDefinition>,
    policy: Option<Arc<AppliedPolicy>>,
}

impl QueueEntry {
    /// Opens a queue on `log`.
    pub(super) fn open(
        services: &Arc<QueueServices>,
        vhost: &VhostState,
        vhost_memory: &Arc<VhostMemory>,
        vhost_history: &Arc<TotalsHistory>,
        definition: Arc<QueueDefinition>,
        log: Log,
    ) -> Result<Self> {
        let policy = vhost.apply_policies(&definition);
        let name = &definition.spec.name;
        let queue = if definition.queue_type() == QueueType::Stream {
            let settings = definition.compute_stream_settings(policy.as_ref())?;
            QueueRef::Stream(Stream::new(services, &vhost.name, vhost_history, name, log, settings)?)
        } else {
            let settings = definition.compute_queue_settings(policy.as_ref())?;
            QueueRef::Standard(Queue::new(
                services,
                &vhost.name,
                vhost_memory,
                vhost_history,
                name,
                log,
                settings,
            )?)
        };
        let entry = Self { queue, definition, policy: policy.map(Arc::new) };
        entry.log_new_conflicts(None);
        Ok(entry)
    }

    /// Configures the live queue with `definition` and the policies of `vhost`, and returns the updated
    /// entry. Its `earlier_ttls` record a shortened TTL that must not apply to the queued messages.
    pub(super) fn reconfigure(
        &self,
        vhost: &VhostState,
        definition: &QueueDefinition,
        ttl_scope: TtlScope,
    ) -> Result<Self> {
        self.configure(definition, vhost.apply_policies(definition), ttl_scope)
    }

    /// Reconfigures the queue if the policies of `vhost` no longer have the same result, and then returns
    /// the updated entry.
    pub(super) fn apply_policies(&self, vhost: &VhostState) -> Result<Option<Self>> {
        let policy = vhost.apply_policies(&self.definition);
        let has_changed = policy.as_ref() != self.policy.as_deref();
        has_changed.then(|| self.configure(&self.definition, policy, TtlScope::LaterMessages)).transpose()
    }

    fn configure(
        &self,
        definition: &QueueDefinition,
        policy: Option<AppliedPolicy>,
        ttl_scope: TtlScope,
    ) -> Result<Self> {
        let mut definition = definition.clone();
        match &self.queue {
            QueueRef::Standard(queue) => {
                let settings = definition.compute_queue_settings(policy.as_ref())?;
                queue.update(|state| configure_queue(state, settings, &mut definition, ttl_scope));
            }
            QueueRef::Stream(stream) => {
                let settings = definition.compute_stream_settings(policy.as_ref())?;
                stream.update(|state| state.configure(settings));
            }
        }
        let entry = Self {
            queue: self.queue.clone(),
            definition: Arc::new(definition),
            policy: policy.map(Arc::new),
        };
        entry.log_new_conflicts(self.policy.as_deref());
        Ok(entry)
    }

    /// Counts the messages in every state.
    pub fn count_messages(&self) -> u64 {
        let summary = self.queue.get_summary();
        match self.queue {
            QueueRef::Standard(_) => summary.ready + summary.unacked + summary.delayed + summary.held,
            QueueRef::Stream(_) => summary.ready,
        }
    }

    pub fn get_info(&self) -> QueueInfo {
        self.build_info(InfoPurpose::Report)
    }

    /// The reply to a declaration. RabbitMQ delivers a message to a waiting consumer before it confirms
    /// it, and clients rely on that, so `ready` excludes the messages that consumers have credit for.
    /// It has no `head_timestamp` or `findings`, which may cause a disk read.
    pub fn get_declaration_info(&self) -> QueueInfo {
        self.build_info(InfoPurpose::Declaration)
    }

    fn build_info(&self, purpose: InfoPurpose) -> QueueInfo {
        let spec = self.definition.current_spec();
        let policy = self.policy.as_deref();
        let mut info = QueueInfo::empty(self.queue.vhost(), spec);
        if let Some(policy) = policy {
            info.policy = policy.name.clone();
            info.operator_policy = policy.operator_name.clone();
            info.policy_definition = policy.definition.clone();
            info.policy_conflicts = policy.conflicts.clone();
            info.settings = policy.arguments.clone();
        }
        info.policy_retained = self.definition.retained_policy.is_some();
        info.paused = self.definition.is_paused;
        let mut active_sink = None;
        let mut exclusive_sink = None;
        let mut symptoms = Vec::new();
        let info = match &self.queue {
            QueueRef::Standard(queue) => queue.update(|state| {
                let now = state.now();
                state.enforce_ttl_and_limits(now);
                let depth = state.depth();
                let (excluded_count, head_timestamp) = match purpose {
                    InfoPurpose::Report => {
                        symptoms = state.list_symptoms(now);
                        (0, state.summarize_heads().timestamp)
                    }
                    InfoPurpose::Declaration => (state.assignable_count(), None),
                };
                active_sink = state.scheduler().get_single_active_sink();
                exclusive_sink = state.scheduler().get_exclusive_sink();
                QueueInfo {
                    delivery_limit: state.settings().delivery_limit,
                    ready: depth.ready - excluded_count,
                    unacked: depth.unacked,
                    delayed: depth.delayed,
                    held: depth.held,
                    ready_bytes: depth.ready_bytes,
                    unacked_bytes: depth.unacked_bytes,
                    consumers: state.scheduler().len() as u32,
                    consumer_capacity: Some(state.measure_consumer_capacity(now)),
                    head_timestamp,
                    oldest_ready: state.find_oldest_ready_time().map(|time| queue.to_system_time(time)),
                    last_active: queue.to_system_time(state.last_active()),
                    damage: state.corruption().map(Error::to_string),
                    ..add_activity(info, state.meter(), state.count_messages(), now)
                }
            }),
            QueueRef::Stream(stream) => stream.inspect(|state| {
                if matches!(purpose, InfoPurpose::Report) {
                    symptoms = state.list_symptoms(state.now());
                }
                QueueInfo {
                    ready: state.message_count(),
                    unacked: state.unacked_count(),
                    ready_bytes: state.body_bytes(),
                    consumers: state.consumer_count() as u32,
                    last_active: state.get_last_active(),
                    damage: state.corruption().map(Error::to_string),
                    stream: Some(state.get_info()),
                    ..add_activity(info, state.meter(), state.count_messages(), state.now())
                }
            }),
        };
        // The queue must be unlocked here, because this may drop the last reference to a consumer.
        let get_tag = |sink: Weak<dyn DeliverySink>| Some(sink.upgrade()?.consumer_tag().to_owned());
        QueueInfo {
            single_active_consumer: active_sink.and_then(get_tag),
            exclusive_consumer: exclusive_sink.and_then(get_tag),
            findings: describe_symptoms(&self.queue, symptoms),
            ..info
        }
    }

    /// Logs the policy's conflicting keys, unless `previous` had the same name and conflicts.
    fn log_new_conflicts(&self, previous: Option<&AppliedPolicy>) {
        if let Some(AppliedPolicy { name, operator_name, conflicts, .. }) = self.policy.as_deref()
            && !conflicts.is_empty()
            && previous.is_none_or(|previous| previous.name != *name || previous.conflicts != *conflicts)
        {
            let name = name.as_deref().or(operator_name.as_deref()).unwrap_or_default();
            log::warn!(
                "keys {conflicts:?} of policy {name:?} conflict with the arguments of queue {:?} in vhost {:?}, and are not applied to it",
                self.queue.name(),
                self.queue.vhost()
            );
        }
    }
}

fn add_activity(info: QueueInfo, meter: &Meter, counts: MessageCounts, now: Timestamp) -> QueueInfo {
    QueueInfo {
        ready_rate: meter.measure_change(now, counts, |counts| counts.ready),
        unacked_rate: meter.measure_change(now, counts, |counts| counts.unacked),
        delivered_for_ack: meter.measure_activity(now, |counters| counters.delivered_for_ack),
        published: meter.measure_activity(now, |counters| counters.published),
        delivered: meter.measure_activity(now, |counters| counters.delivered),
        redelivered: meter.measure_activity(now, |counters| counters.redelivered),
        acked: meter.measure_activity(now, |counters| counters.acked),
        ..info
    }
}

/// Applies `settings`, and updates the `earlier_ttls` of `definition`.
fn configure_queue(
    state: &mut QueueGuard<'_>,
    settings: QueueSettings,
    definition: &mut QueueDefinition,
    ttl_scope: TtlScope,
) {
    let depth = state.depth();
    let is_empty = depth.ready + depth.unacked + depth.delayed + depth.held == 0;
    let previous_ttl = state.settings().message_ttl;
    if ttl_scope == TtlScope::AllMessages || is_empty {
        definition.earlier_ttls.clear();
    } else if settings.message_ttl.is_some_and(|ttl| previous_ttl.is_none_or(|previous| ttl < previous)) {
        push_earlier_ttl(&mut definition.earlier_ttls, state.now().plus(1), previous_ttl);
    }
    state.configure(QueueSettings { earlier_ttls: definition.earlier_ttls.clone(), ..settings });
}

fn push_earlier_ttl(ttls: &mut Vec<(Timestamp, Option<u64>)>, until: Timestamp, ttl: Option<u64>) {
    ttls.push((until, ttl));
    if ttls.len() > MAX_EARLIER_TTLS {
        let (_, oldest) = ttls.remove(0);
        ttls[0].1 = oldest.zip(ttls[0].1).map(|(oldest, next)| oldest.max(next));
    }
}
