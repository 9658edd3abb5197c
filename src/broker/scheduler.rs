//! Publishes the ticks of schedules.
//!
//! A tick's message and the schedule's new watermark are in one journal commit, so a restart or a new leader
//! finds both or neither. A tick that no queue can take changes nothing, and is attempted again.

use std::slice;
use std::sync::Arc;

use super::error::{BrokerError, Result};
use super::publish::{
    FULL_INDEX_REASON, MAX_BATCH_COPY_BYTES, PublishContext, PublishOptions, Publisher, RoutedBatch,
    enqueue_routed, update_queues,
};
use super::topology::Schedule;
use super::topology_manager::{TopologyManager, VhostLock, VhostSlot};
use crate::model::{Entity, Error, ScheduleSpec};
use crate::queue::{EnqueueOrigin, SyncMode};
use crate::store::{FlowStatus, PublisherKind, ScheduleProgress, ScheduleProgressRow, Store};
use crate::threads::{BackgroundTask, Executors};

/// The longest pause between two passes over a vhost's schedules. The timer follows the monotonic clock, so this
/// bounds how late a jump of the wall clock is noticed. It is also the retry interval of a failed tick.
const CHECK_INTERVAL_MILLIS: u64 = 1000;

pub(super) struct Scheduler {
    pub topology: Arc<TopologyManager>,
    pub publisher: Arc<Publisher>,
    pub store: Arc<Store>,
    pub executors: Arc<Executors>,
}

impl Scheduler {
    /// Returns the wall-clock seconds since the Unix epoch.
    pub fn read_wall_time(&self) -> i64 {
        self.executors.clock().read_wall_time().as_secs().cast_signed()
    }

    /// Starts the task of each vhost that has schedules.
    pub fn start_tasks(self: &Arc<Self>) {
        let mut names = Vec::new();
        self.topology.visit_vhosts(|vhost| {
            if !vhost.schedules.is_empty() {
                names.push(vhost.name.clone());
            }
        });
        for name in names {
            self.request_pass(&name);
        }
    }

    /// Must be called after a schedule was set in `vhost`. Its task then runs for as long as it has schedules.
    pub fn request_pass(self: &Arc<Self>, vhost: &str) {
        let Ok(lock) = self.topology.find_vhost(vhost) else { return };
        let create_task = || {
            // Weak, because the vhost owns the task.
            let scheduler = Arc::downgrade(self);
            let weak_lock = Arc::downgrade(&lock);
            let pool = self.executors.get_maintenance_pool(vhost);
            BackgroundTask::new(&self.executors.timer, &pool, move |task| {
                if let Some((scheduler, lock)) = scheduler.upgrade().zip(weak_lock.upgrade()) {
                    scheduler.run_pass(&lock, task);
                }
            })
        };
        lock.schedule_task.get_or_init(create_task).request();
    }

    /// Checks that the creator of `schedule` may publish its message now, and that its exchange or queue exists.
    pub fn check_message(&self, lock: &VhostLock, schedule: &Schedule) -> Result<()> {
        self.route_tick(lock, &lock.read(), schedule, self.read_wall_time()).map(drop)
    }

    fn run_pass(&self, lock: &VhostLock, task: &BackgroundTask) {
        // In this order, so that time that elapses between the two readings cannot delay the next pass.
        let started_at = self.executors.now();
        let wall_time = self.executors.clock().read_wall_time();
        let now = wall_time.as_secs().cast_signed();
        let schedules = match lock.read().get_vhost() {
            Ok(vhost) if !vhost.schedules.is_empty() => Vec::from_iter(vhost.schedules.iter().cloned()),
            _ => return,
        };
        let mut pause_millis = CHECK_INTERVAL_MILLIS;
        for schedule in schedules {
            if let Some(tick) = schedule.find_due_tick(now) {
                match self.publish_tick(lock, &schedule, tick) {
                    Ok(()) => {}
                    Err(_) if self.executors.health.is_stopping() => return,
                    Err(error) if schedule.record_failure(&error.to_string()) => {
                        let name = &schedule.spec.name;
                        log::warn!("schedule {name:?} in vhost {:?} cannot publish: {error}", lock.name());
                    }
                    Err(_) => {}
                }
            }
            if let Some(tick) = schedule.get_next_tick().filter(|tick| *tick > now) {
                let remaining_millis = tick.abs_diff(now) * 1000 - u64::from(wall_time.subsec_millis());
                pause_millis = pause_millis.min(remaining_millis);
            }
        }
        task.request_at(started_at.plus(pause_millis));
    }

    /// After an error, no queue has the message and the schedule is unchanged.
    fn publish_tick(&self, lock: &VhostLock, schedule: &Arc<Schedule>, tick: i64) -> Result<()> {
        match self.store.flow_control.poll_publish(PublisherKind::Regular) {
            FlowStatus::Blocked(reason) => return Err(BrokerError::PublishersBlocked { reason }),
            // Busy clients would otherwise starve the schedules. A tick waits at the limits of the broker's moves.
            _ if self.store.flow_control.poll_publish(PublisherKind::Mover) != FlowStatus::Ready => {
                return Err(BrokerError::PublishersBlocked { reason: "waiting for its disk" });
            }
            FlowStatus::Ready | FlowStatus::Throttled => {}
        }
        // Held until the progress is updated, because a replacement inherits it under the write lock.
        let slot = lock.read();
        let vhost = slot.get_vhost()?;
        let spec = &schedule.spec;
        if !vhost.schedules.get(&spec.name).is_some_and(|current| Arc::ptr_eq(current, schedule)) {
            return Ok(());
        }
        let batch = self.route_tick(lock, &slot, schedule, tick)?;
        let targets = &batch.queues[..];
        let entry = match batch.messages.first() {
            Some(message) if !targets.is_empty() => &message.entry,
            _ => return Err(create_unroutable_error(spec).into()),
        };
        let update =
            update_queues(vhost, &self.store, targets.iter().copied(), SyncMode::Immediate, |queues| {
                // Under the queues' locks, so that a shutdown has closed none of them.
                if self.executors.health.is_stopping() {
                    return Err(BrokerError::ShuttingDown);
                }
                if batch.find_first_deferred(queues).is_some() {
                    return Err(BrokerError::PublishersBlocked { reason: FULL_INDEX_REASON });
                }
                // The public error has the reason for a rejection.
                queues.check_any_accepts(entry, targets).map_err(Error::from)?;
                let rejection = enqueue_routed(queues, entry, targets, EnqueueOrigin::Published).err();
                let last_error = rejection.map(|rejection| Error::from(rejection).to_string());
                let progress = ScheduleProgress { watermark: tick, last_tick: Some(tick), last_error };
                let row = ScheduleProgressRow {
                    vhost: vhost.name.clone(),
                    name: spec.name.clone(),
                    progress: progress.clone(),
                };
                self.store.append_schedule_progress(queues.lock_journal(), row);
                Ok(progress)
            });
        schedule.set_progress(update.value?);
        self.publisher.record_received(vhost, [&entry.envelope].into_iter(), self.executors.now());
        Ok(())
    }

    /// Validates and routes the message of `tick` with the current permissions of the schedule's creator.
    fn route_tick(
        &self,
        lock: &VhostLock,
        slot: &VhostSlot,
        schedule: &Schedule,
        tick: i64,
    ) -> Result<RoutedBatch> {
        let principal = schedule.get_creator();
        let spec = &schedule.spec;
        if let Some(user) = &spec.user {
            self.topology.get_users().get_user(user)?;
        }
        let context = PublishContext { principal: &principal, vhost: lock, reply_queue: None };
        let router = self.publisher.create_router(slot, context)?;
        let envelope = schedule.create_envelope(tick)?;
        let options = PublishOptions { mandatory: true, halt_on_error: true };
        let mut batch = RoutedBatch::default();
        let mut outcome =
            router.route_batch(slice::from_ref(&envelope), options, MAX_BATCH_COPY_BYTES, &mut batch);
        if let Some((_, error)) = outcome.failures.pop() {
            return Err(error.into());
        }
        if spec.exchange.is_empty() && batch.queues.is_empty() {
            return Err(Error::not_found(Entity::Queue, &spec.routing_key).into());
        }
        Ok(batch)
    }
}

fn create_unroutable_error(spec: &ScheduleSpec) -> Error {
    Error::Unroutable { exchange: spec.exchange.clone(), routing_key: spec.routing_key.clone() }
}
