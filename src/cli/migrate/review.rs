//! Lists what a migration does not carry over, besides the import's own notes.

use std::collections::{BTreeMap, BTreeSet};

use super::source::{Source, SourceQueue, iter_items};
use crate::cli::capacity::{Capacity, describe_limits};
use crate::cli::output::format_count;
use crate::json::Json;
use crate::model::argument;
use crate::{Definitions, QueueInfo, QueueType};

const UNSUPPORTED_PROTOCOLS: [&str; 3] = ["mqtt", "stomp", "stream"];

/// Returns the queues whose messages can be migrated, and appends a note for each of the others.
pub fn select_queues(
    mut queues: Vec<SourceQueue>,
    definitions: &Definitions,
    notes: &mut Vec<String>,
) -> Vec<SourceQueue> {
    let imported: BTreeSet<_> = definitions.queues.iter().map(|(vhost, spec)| (vhost, &spec.name)).collect();
    let is_excluded =
        |queue: &mut SourceQueue| queue.is_exclusive || !imported.contains(&(&queue.vhost, &queue.name));
    for queue in queues.extract_if(.., is_excluded) {
        let reason = if queue.is_exclusive { "is exclusive to its connection" } else { "is not imported" };
        notes.push(format!("{} {reason}, so its messages stay at the source", queue.describe()));
    }
    queues
}

/// Describes the clients, messages and state that may not carry over.
pub fn list_limitations(source: &Source, queues: &[SourceQueue], definitions: &Definitions) -> Vec<String> {
    let mut notes = Vec::new();
    let protocols: BTreeSet<_> = iter_items(&source.overview["listeners"])
        .filter_map(|listener| listener["protocol"].as_str())
        .collect();
    for protocol in protocols {
        if UNSUPPORTED_PROTOCOLS.iter().any(|name| protocol.contains(name)) {
            notes.push(format!("the source listens for {protocol}, which hutchmq does not serve"));
        }
    }
    for (vhost, exchange) in &definitions.exchanges {
        if exchange.arguments.get(argument::DELAYED_TYPE).is_some()
            && source.overview["product_name"] != "hutchmq"
        {
            notes.push(format!(
                "messages that wait in exchange {:?} in vhost {vhost:?} can be moved only once they are due",
                exchange.name
            ));
        }
    }
    for queue in queues {
        let name = queue.describe();
        if queue.queue_type == QueueType::Stream {
            notes.push(format!("{name} is a stream: its offsets restart at 0, and its consumers' stored offsets are not copied"));
        } else if queue.consumer_count > 0 {
            let consumers = format_count(queue.consumer_count, "consumer");
            notes.push(format!("{name} has {consumers} at the source, whose unacked messages stay there"));
        }
        if queue.has_expiry {
            notes.push(format!(
                "{name} expires: it is deleted here, with its messages, unless a consumer uses it in time"
            ));
        }
        if queue.has_deduplication {
            notes.push(format!(
                "{name} deduplicates, so its migration stops at a message whose key is already here"
            ));
        }
        if queue.undeliverable_count > 0 {
            let messages = format_count(queue.undeliverable_count, "delayed or held message");
            notes.push(format!("{name} has {messages}, which can be moved only once they are ready"));
        }
    }
    notes
}

/// Returns why `queue` would not be migrated completely, as far as that is known without consuming from it.
/// `ready_count` is its length at the source, and `target` the queue that exists here.
pub fn predict_failure(queue: &SourceQueue, ready_count: u64, target: Option<&QueueInfo>) -> Option<String> {
    if queue.has_sole_consumer && ready_count > 0 && queue.queue_type != QueueType::Stream {
        return Some("an exclusive or single active consumer receives all of its messages: stop it".into());
    }
    if let Some(max_length) = queue.max_length.filter(|max_length| ready_count > *max_length) {
        return Some(format!("its backlog does not fit in the length limit x-max-length = {max_length}"));
    }
    let target = target.filter(|_| queue.queue_type != QueueType::Stream)?;
    (!Capacity::of(target).fits(ready_count, queue.ready_bytes))
        .then(|| format!("its backlog does not fit in the length limit {}", describe_limits(target)))
}

/// The `read` patterns of the source's AMQP user, by vhost.
pub struct ReadPermissions(BTreeMap<String, pcre2::bytes::Regex>);

impl ReadPermissions {
    pub fn new(permissions: &Json, user: &str) -> Self {
        let compile_pattern = |permission: &Json| {
            let pattern =
                permission["read"].as_str().map(|pattern| if pattern.is_empty() { "^$" } else { pattern })?;
            Some((permission["vhost"].as_str()?.to_owned(), pcre2::bytes::Regex::new(pattern).ok()?))
        };
        Self(
            iter_items(permissions)
                .filter(|permission| permission["user"] == user)
                .filter_map(compile_pattern)
                .collect(),
        )
    }

    pub fn denies(&self, queue: &SourceQueue) -> bool {
        self.0
            .get(&queue.vhost)
            .is_some_and(|pattern| matches!(pattern.is_match(queue.name.as_bytes()), Ok(false)))
    }
}
