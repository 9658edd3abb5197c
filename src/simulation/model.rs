//! Records requests and their confirmations, which determine what a recovered broker must and must not
//! contain.

use std::collections::{BTreeMap, BTreeSet};

use super::disk::OperationIndex;
use super::span::{NEVER, Span};
use super::stream_model::{STREAM, StreamContents, StreamModel};

/// Identifies a copy of a message by the queue that it is counted under and the message's number.
pub type MessageKey = (&'static str, u64);

/// The history of a message copy that must survive a restart.
#[derive(Clone, Copy, Debug)]
pub struct MessageHistory {
    pub added: Span,
    pub removed: Span,
    /// When its requeue was known to be fsynced.
    pub requeued_at: OperationIndex,
    /// Its priority. `None` if a delay or a move may reorder it.
    pub priority: Option<u8>,
}

/// Changes that must survive a crash atomically.
#[derive(Clone, Debug, Default)]
pub struct AtomicGroup {
    pub added: Vec<MessageKey>,
    pub removed: Vec<MessageKey>,
}

/// A message in a recovered queue.
pub struct RecoveredMessage {
    pub number: u64,
    pub is_intact: bool,
    pub was_requeued: bool,
}

#[derive(Default)]
pub struct QueueContents {
    /// The messages of each queue and of the stream, in the order of delivery.
    pub queues: BTreeMap<&'static str, Vec<RecoveredMessage>>,
    pub stream: StreamContents,
}

#[derive(Clone, Default)]
pub struct Model {
    pub histories: BTreeMap<MessageKey, MessageHistory>,
    pub groups: Vec<AtomicGroup>,
    /// Each declaration of a durable queue, and its deletion.
    pub queues: Vec<(&'static str, Span, Span)>,
    /// When each message of the deduplicating queue was confirmed.
    pub deduplicated: BTreeMap<u64, OperationIndex>,
    pub stream: StreamModel,
    pub last_number: u64,
}

/// Dead letters move between these queues, so each is counted once among them all.
pub fn create_key(queue: &'static str, number: u64) -> MessageKey {
    (if matches!(queue, "capped" | "failed") { "jobs" } else { queue }, number)
}

impl Model {
    /// Returns a violation if `contents` cannot be the state at any time within `crash_span`.
    pub fn check(&self, contents: &QueueContents, crash_span: Span) -> Result<(), String> {
        self.check_queues(contents, crash_span)?;
        self.stream.check(&contents.stream, crash_span)?;
        let is_unretained = |key: &MessageKey| key.0 == STREAM && contents.stream.is_before_first(key.1);
        let mut present = BTreeSet::new();
        for (queue, messages) in &contents.queues {
            self.check_order(queue, messages)?;
            for recovered in messages {
                let key = create_key(queue, recovered.number);
                let number = recovered.number;
                let violation = match self.histories.get(&key) {
                    None if *queue == STREAM
                        && contents.stream.is_before_offset(number, self.stream.initial_first_offset) =>
                    {
                        continue;
                    }
                    None => "is transient, or was never published",
                    Some(_) if !recovered.is_intact => "has a corrupt body",
                    Some(_) if !present.insert(key) => "is duplicated",
                    Some(history) if history.added.has_completed_by(crash_span) == Some(false) => {
                        "is not published yet"
                    }
                    Some(history) if history.removed.has_completed_by(crash_span) == Some(true) => {
                        "was restored after its removal"
                    }
                    Some(history)
                        if history.requeued_at <= crash_span.start
                            && *queue == "jobs"
                            && !recovered.was_requeued =>
                    {
                        "has lost its delivery count"
                    }
                    Some(_) => continue,
                };
                return Err(format!("message {number} in {queue} {violation}"));
            }
        }
        let must_exist = |history: &MessageHistory| {
            history.added.has_completed_by(crash_span) == Some(true)
                && history.removed.has_completed_by(crash_span) == Some(false)
        };
        if let Some((key, history)) = self
            .histories
            .iter()
            .find(|(key, history)| must_exist(history) && !present.contains(key) && !is_unretained(key))
        {
            return Err(format!("{key:?} is lost: {history:?}"));
        }
        self.groups.iter().try_for_each(|group| self.check_group(group, &present, is_unretained, crash_span))
    }

    /// Returns the model of a broker that recovered `contents` at `recovered_at`, from a crash at
    /// `crashed_at`.
    pub fn after_recovery(
        &self,
        contents: &QueueContents,
        crashed_at: OperationIndex,
        recovered_at: OperationIndex,
    ) -> Self {
        let added = Span { start: 0, end: recovered_at };
        let recovered = contents
            .queues
            .iter()
            .flat_map(|(queue, messages)| messages.iter().map(|message| create_key(queue, message.number)));
        let reset_history = |key| {
            // Only a message whose retention a crash has undone lacks a history.
            let priority = self.histories.get(&key).map_or(Some(0), |history| history.priority);
            (key, MessageHistory { added, removed: Span::NEVER, requeued_at: NEVER, priority })
        };
        let deduplicated = self.deduplicated.iter().filter(|(_, confirmed)| **confirmed <= crashed_at);
        Self {
            histories: recovered.map(reset_history).collect(),
            groups: Vec::new(),
            queues: contents.queues.keys().map(|name| (*name, Span::ALWAYS, Span::NEVER)).collect(),
            deduplicated: deduplicated.map(|(number, _)| (*number, 0)).collect(),
            stream: StreamModel::after_recovery(&contents.stream, recovered_at),
            last_number: self.last_number,
        }
    }

    fn check_queues(&self, contents: &QueueContents, crash_span: Span) -> Result<(), String> {
        let states = || {
            self.queues.iter().map(|(name, declared, deleted)| {
                (name, declared.has_completed_by(crash_span), deleted.has_completed_by(crash_span))
            })
        };
        if let Some((name, ..)) = states().find(|(name, declared, deleted)| {
            (*declared, *deleted) == (Some(true), Some(false)) && !contents.queues.contains_key(*name)
        }) {
            return Err(format!("queue {name} is lost"));
        }
        let may_exist = |queue: &str| {
            states().any(|(name, declared, deleted)| {
                *name == queue && declared != Some(false) && deleted != Some(true)
            })
        };
        contents
            .queues
            .keys()
            .find(|queue| !may_exist(queue))
            .map_or(Ok(()), |queue| Err(format!("queue {queue} was restored after its deletion")))
    }

    fn check_order(&self, queue: &'static str, messages: &[RecoveredMessage]) -> Result<(), String> {
        let get_sort_key = |message: &RecoveredMessage| {
            Some((
                u8::MAX - self.histories.get(&create_key(queue, message.number))?.priority?,
                message.number,
            ))
        };
        let sort_keys: Vec<_> = messages.iter().filter_map(get_sort_key).collect();
        sort_keys.is_sorted().then_some(()).ok_or_else(|| format!("{queue} is out of order: {sort_keys:?}"))
    }

    fn check_group(
        &self,
        group: &AtomicGroup,
        present: &BTreeSet<MessageKey>,
        is_unretained: impl Fn(&MessageKey) -> bool,
        crash_span: Span,
    ) -> Result<(), String> {
        // A member shows whether the group took effect only if nothing else explains its absence.
        let added = group
            .added
            .iter()
            .filter(|key| !is_unretained(key))
            .filter(|key| self.histories[key].removed.has_completed_by(crash_span) == Some(false));
        let removed = group
            .removed
            .iter()
            .filter(|key| self.histories[key].added.has_completed_by(crash_span) == Some(true));
        let effects: BTreeSet<_> =
            added.map(|key| present.contains(key)).chain(removed.map(|key| !present.contains(key))).collect();
        if effects.len() > 1 { Err(format!("only part of {group:?} took effect")) } else { Ok(()) }
    }
}
