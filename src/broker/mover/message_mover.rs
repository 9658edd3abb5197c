//! Prepares and routes the copies of moved messages, and applies them in a [`MoveBatch`].

use std::sync::Arc;

use super::dead_letter;
use super::move_batch::{Move, MoveBatch};
use super::queue_deleter::QueueDeleter;
use super::rerouter::Rerouter;
use crate::broker::publish::{MAX_BATCH_COPY_BYTES, estimate_copy_bytes, update_queues};
use crate::broker::topology::{QueueIndex, RouteScratch};
use crate::broker::topology_manager::{LiveVhost, TopologyManager};
use crate::model::{Envelope, argument};
use crate::queue::{
    DeadLetterReason, DiscardCause, EnqueueOrigin, MoveHandler, Queue, QueueSettings, SetUpdate, SyncMode,
    WaitReason, format_handle,
};
use crate::store::{CommitNumber, Entry, Position, Store};
use crate::threads::{Clock, Executors};

/// Moves the messages that queues pass to it through [`MoveHandler`], and redrives dead letters.
pub(in crate::broker) struct MessageMover {
    topology: Arc<TopologyManager>,
    store: Arc<Store>,
    rerouter: Arc<Rerouter>,
    queue_deleter: QueueDeleter,
    clock: Clock,
}

struct DeadLetterMove<'a> {
    message: Move<'a>,
    reason: DeadLetterReason,
    /// Whether the copy's `x-death` records this move. Otherwise the copy is the original.
    is_recorded: bool,
}

impl MessageMover {
    pub fn new(
        topology: &Arc<TopologyManager>,
        store: &Arc<Store>,
        rerouter: &Arc<Rerouter>,
        executors: &Arc<Executors>,
    ) -> Self {
        Self {
            topology: Arc::clone(topology),
            store: Arc::clone(store),
            rerouter: Arc::clone(rerouter),
            queue_deleter: QueueDeleter::new(topology, executors),
            clock: executors.clock().clone(),
        }
    }

    pub fn topology(&self) -> &Arc<TopologyManager> {
        &self.topology
    }

    /// Moves `dead_letters` from `queue` back to the queues that dead-lettered them, if those have
    /// capacity. Returns the number of moved messages, and the commit to wait for.
    pub fn redrive(&self, queue: &Queue, dead_letters: &[(Position, Entry)]) -> (u64, Option<CommitNumber>) {
        let is_held: Vec<_> = queue.inspect(|state| {
            dead_letters.iter().map(|(position, _)| state.dead_letters().contains(*position)).collect()
        });
        let restored = dead_letters.iter().zip(is_held).filter_map(|((position, original), is_held)| {
            let (origin_queue, copy) = if is_held {
                // The other targets of a restricted copy already have the message.
                let is_unrestricted = dead_letter::find_restricted_target(&original.envelope).is_none();
                is_unrestricted.then(|| (queue.name.clone(), original.envelope.clone()))?
            } else {
                dead_letter::restore_original(&original.envelope)?
            };
            Some((origin_queue, Move { position: *position, original, copy, targets: Vec::new() }))
        });
        let restored: Vec<_> = restored.collect();

        let Ok(lock) = self.topology.find_vhost(&queue.vhost) else { return (0, None) };
        let topology = lock.read();
        let Ok(vhost) = topology.get_vhost() else { return (0, None) };
        let moves = restored.into_iter().filter_map(|(origin_queue, message)| {
            Some(Move { targets: vec![vhost.get_queue_index(origin_queue)?], ..message })
        });
        let moves: Vec<_> = moves.collect();
        let targets = moves.iter().flat_map(|message| &message.targets).copied().collect();
        let update = self.run_batch(vhost, queue, targets, |batch| {
            let mut moved_count = 0;
            for message in moves {
                let body_bytes = message.copy.body().len() as u64;
                if batch.can_move(message.position) && batch.fits_in_limits(message.targets[0], body_bytes) {
                    batch.transfer(message, EnqueueOrigin::Moved);
                    moved_count += 1;
                }
            }
            moved_count
        });
        update.map_or((0, None), |update| (update.value, update.commit))
    }

    /// Calls `apply` under the locks of `queue` and `targets`. Returns `None` if `queue` has been deleted.
    fn run_batch<'a, T>(
        &'a self,
        vhost: LiveVhost<'a>,
        queue: &Queue,
        targets: Vec<QueueIndex>,
        apply: impl FnOnce(&mut MoveBatch<'_, 'a>) -> T,
    ) -> Option<SetUpdate<T>> {
        let source = vhost.find_queue_instance(&queue.name, queue.id)?;
        let indexes = targets.into_iter().chain([source]);
        Some(update_queues(vhost, &self.store, indexes, SyncMode::Deferred, |queues| {
            apply(&mut MoveBatch {
                source,
                queues,
                wait_graph: &self.rerouter.wait_graph,
                now: self.clock.now(),
            })
        }))
    }
}

impl MoveHandler for MessageMover {
    fn move_dead_letters(
        &self,
        queue: &Arc<Queue>,
        dead_letters: &[(Position, Entry)],
        may_route: &dyn Fn() -> bool,
    ) -> Option<CommitNumber> {
        let (settings, reasons) = queue.inspect(|state| {
            let reasons: Vec<_> =
                dead_letters.iter().map(|(position, _)| state.dead_letters().get_reason(*position)).collect();
            (state.settings().clone(), reasons)
        });
        // Creating the copies is the slow step, so it precedes locking the topology.
        let now = self.clock.to_wall_time(self.clock.now());
        let mut moves = Vec::new();
        for ((position, original), reason) in dead_letters.iter().zip(reasons) {
            let Some(reason) = reason else { continue };
            let copy =
                dead_letter::create_dead_letter(&original.envelope, &queue.name, &settings, reason, now);
            let is_recorded = copy.is_ok();
            let copy = copy.unwrap_or_else(|_| original.envelope.clone());
            let message = Move { position: *position, original, copy, targets: Vec::new() };
            moves.push(DeadLetterMove { message, reason, is_recorded });
        }

        let lock = self.topology.find_vhost(&queue.vhost).ok()?;
        let topology = lock.read();
        let vhost = topology.get_vhost().ok().filter(|_| may_route())?;
        let mut scratch = RouteScratch::default();
        let mut targets = Vec::new();
        let mut copy_bytes = 0;
        let mut routed_count = 0;
        for DeadLetterMove { message, .. } in &mut moves {
            route_dead_letter(vhost, &settings, message, &mut scratch);
            targets.extend_from_slice(&message.targets);
            routed_count += 1;
            copy_bytes += message.targets.len() * estimate_copy_bytes(&message.copy);
            if copy_bytes >= MAX_BATCH_COPY_BYTES {
                break;
            }
        }
        // The others stay in the source for the next batch.
        moves.truncate(routed_count);
        let update = self.run_batch(vhost, queue, targets, |batch| {
            if *batch.source().settings() != settings {
                // The copies are stale. The dead letters stay in the source for the next attempt.
                return;
            }
            apply_dead_letter_moves(batch, vhost, queue, &settings, moves);
            let backlog = batch.source().dead_letters();
            self.rerouter.wait_graph.set_edges(queue.id, backlog.awaited_targets().collect());
            if backlog.has_held() {
                self.rerouter.add_source(queue);
            }
        })?;
        update.commit
    }

    fn move_due_messages(&self, queue: &Arc<Queue>, messages: &[(Position, Entry)]) {
        let copies: Vec<_> =
            messages.iter().map(|(position, entry)| mark_delay_elapsed(*position, entry)).collect();
        let Ok(lock) = self.topology.find_vhost(&queue.vhost) else { return };
        let topology = lock.read();
        let Ok(vhost) = topology.get_vhost() else { return };
        self.run_batch(vhost, queue, Vec::new(), |batch| {
            for ((position, original), copy) in messages.iter().zip(copies) {
                let body_bytes = copy.body().len() as u64;
                if !batch.can_move(*position) || batch.source().capacity().never_accepts(body_bytes) {
                    continue;
                }
                // A small message must not overtake a large one that does not fit.
                if !batch.source().capacity().accepts(1, body_bytes) {
                    break;
                }
                let targets = vec![batch.source];
                batch.transfer(
                    Move { position: *position, original, copy, targets },
                    EnqueueOrigin::DelayElapsed,
                );
            }
        });
    }

    fn delete_expired_queue(&self, queue: &Arc<Queue>) {
        self.queue_deleter
            .delete_queue_now_if(queue, |queue| queue.inspect(|state| state.is_expired(state.now())));
    }
}

/// Moves, holds or discards each of `moves`.
fn apply_dead_letter_moves(
    batch: &mut MoveBatch<'_, '_>,
    vhost: LiveVhost<'_>,
    source: &Arc<Queue>,
    settings: &QueueSettings,
    moves: Vec<DeadLetterMove<'_>>,
) {
    for DeadLetterMove { mut message, reason, is_recorded } in moves {
        if !batch.can_move(message.position) {
            continue;
        }
        let is_routable = !message.targets.is_empty();
        if is_recorded && !dead_letter::is_caused_by_consumer(reason) {
            message
                .targets
                .retain(|index| !dead_letter::is_cycle(&message.copy, vhost.queues[*index].queue.name()));
        }
        // Such a message is held whenever it has no target, even if a cycle removed its targets.
        let is_never_discarded =
            settings.is_at_least_once || batch.source().dead_letters().is_format_1(message.position);
        if settings.dead_letter_exchange.is_none() {
            batch.source().hold_dead_letter(message.position, WaitReason::Exchange);
        } else if !message.targets.is_empty() {
            batch.move_dead_letter(source, message);
        } else if is_never_discarded || (!is_routable && keeps_unroutable(settings, reason)) {
            batch.source().hold_dead_letter(message.position, WaitReason::Route);
        } else {
            let cause = if is_routable { DiscardCause::Cycle } else { DiscardCause::Unroutable };
            batch.source().discard_dead_letter(message.position, cause);
        }
    }
}

fn route_dead_letter(
    vhost: LiveVhost<'_>,
    settings: &QueueSettings,
    message: &mut Move<'_>,
    scratch: &mut RouteScratch,
) {
    if let Some(target) = dead_letter::find_restricted_target(&message.original.envelope) {
        message.targets.extend(vhost.get_queue_index(target));
    } else if let Some(exchange) =
        settings.dead_letter_exchange.as_ref().and_then(|name| vhost.get_exchange_index(name))
    {
        vhost.route(exchange, &message.copy, scratch, &mut message.targets);
    }
}

/// Creates the copy of a message whose delay has elapsed. It keeps its handle and, as with RabbitMQ's
/// plugin, its `x-delay` is negated.
fn mark_delay_elapsed(position: Position, entry: &Entry) -> Envelope {
    let message = &entry.envelope;
    let delay_millis = message.read_positive_millis(argument::DELAY);
    let edited = message.with_headers(|headers| {
        let is_replaced = |name: &[u8]| {
            argument::is_one_of(name, [argument::RESOLVED_DELAY, argument::HANDLE])
                || delay_millis.is_some() && name == argument::DELAY.as_bytes()
        };
        headers.copy_fields_except(message.properties().headers(), is_replaced)?;
        if let Some(millis) = delay_millis {
            headers.begin_field(argument::DELAY)?.write_value(-millis.cast_signed())?;
        }
        headers.begin_field(argument::HANDLE)?.write_text(format_handle(position, entry));
        Ok(())
    });
    edited.unwrap_or_else(|_| message.clone())
}

/// AMQP discards an unroutable dead letter. It is held instead if a worker rejected it, it exceeded a
/// delivery limit or its queue has an explicit one, because it is then a failed job that must not be lost.
fn keeps_unroutable(settings: &QueueSettings, reason: DeadLetterReason) -> bool {
    let has_explicit_limit = settings.delivery_limit.is_some() && !settings.has_default_delivery_limit;
    has_explicit_limit || matches!(reason, DeadLetterReason::DeliveryLimit | DeadLetterReason::JobFailed)
}
