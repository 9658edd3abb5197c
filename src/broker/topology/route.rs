//! Routes a message through exchanges to its queues.

use foldhash::HashSet;

use super::index::{ExchangeIndex, QueueIndex, Target};
use super::vhost_state::VhostState;
use crate::model::{Envelope, Text, Value, argument};
use crate::routing::MatchScratch;

/// Buffers that are reused between messages, so that routing does not allocate.
#[derive(Default)]
pub(in crate::broker) struct RouteScratch {
    matching: MatchScratch,
    pending: Vec<ExchangeIndex>,
    visited: HashSet<ExchangeIndex>,
}

impl VhostState {
    /// Appends to `queues` the queues that `message` reaches from `source`, sorted and without duplicates.
    ///
    /// Returns whether the route depends only on the routing key, so that it can be reused for other
    /// messages with that key and no control properties.
    #[inline]
    pub fn route(
        &self,
        source: ExchangeIndex,
        message: &Envelope,
        scratch: &mut RouteScratch,
        queues: &mut Vec<QueueIndex>,
    ) -> bool {
        let extra_keys =
            if message.has_no_control_properties() { Vec::new() } else { list_extra_keys(message) };
        let RouteScratch { matching, pending, visited } = scratch;
        let start = queues.len();
        let mut depends_only_on_key = true;
        let mut next = Some(source);
        while let Some(exchange) = next.map(|index| &self.exchanges[index]) {
            let mut has_match = false;
            let extra_keys = if exchange.router.uses_extra_keys() { &extra_keys[..] } else { &[] };
            for key in [message.routing_key()].into_iter().chain(extra_keys.iter().map(Text::as_bytes)) {
                let mut on_match = |target| {
                    has_match = true;
                    match target {
                        Target::Queue(index) => queues.push(index),
                        Target::Exchange(index) => {
                            if index != source && visited.insert(index) {
                                pending.push(index);
                            }
                        }
                    }
                };
                if !exchange.spec.name.is_empty() {
                    exchange.router.route(key, message.properties(), matching, &mut on_match);
                } else if let Some(index) = self.get_queue_index(key) {
                    on_match(Target::Queue(index));
                }
                // Bounds `queues`: thousands of keys may each match the same queues.
                if queues.len() - start > 2 * self.queue_definitions.len() {
                    sort_and_dedup(queues, start);
                }
            }
            depends_only_on_key &= exchange.router.depends_only_on_key();
            if !has_match
                && let Some(alternate) =
                    exchange.alternate.as_ref().and_then(|name| self.get_exchange_index(name))
                && alternate != source
                && visited.insert(alternate)
            {
                pending.push(alternate);
            }
            next = pending.pop();
        }
        visited.clear();
        sort_and_dedup(queues, start);
        depends_only_on_key
    }
}

/// Sorts `queues[start..]` and removes its duplicates.
#[inline]
fn sort_and_dedup(queues: &mut Vec<QueueIndex>, start: usize) {
    if !queues[start..].is_sorted_by(|before, after| before < after) {
        let mut matched = queues.split_off(start);
        matched.sort();
        matched.dedup();
        queues.append(&mut matched);
    }
}

/// The routing keys in the `CC` and `BCC` headers. They are ignored if `x-original-route` is set.
pub(in crate::broker) fn list_extra_keys(message: &Envelope) -> Vec<Text> {
    let has_lists = message
        .properties()
        .headers()
        .any(|(name, _)| argument::is_one_of(name, [argument::CC, argument::BCC]));
    if !has_lists || message.properties().header(argument::ORIGINAL_ROUTE).is_some() {
        return Vec::new();
    }
    let lists =
        [argument::CC, argument::BCC].into_iter().filter_map(|name| message.properties().header(name));
    let values =
        lists.flat_map(|list| if let Value::Array(keys) = list.decode() { keys } else { Vec::new() });
    values.filter_map(|value| if let Value::Text(key) = value { Some(key) } else { None }).collect()
}
