//! What reports show of a queue's first messages, so that they read each from disk only once.

use std::collections::BTreeMap;

use super::head_finder::QueueHead;
use crate::model::argument;
use crate::store::{Entry, Position};

#[derive(Clone, Default)]
pub(crate) struct HeadSummary {
    /// The lowest `timestamp` property.
    pub timestamp: Option<u64>,
    pub dead_letter_origin: Option<DeadLetterOrigin>,
}

/// The latest record of a message's `x-death` header, which a publisher can forge.
#[derive(Clone)]
pub(crate) struct DeadLetterOrigin {
    pub queue: String,
    pub reason: String,
}

impl HeadSummary {
    fn from_entry(entry: &Entry) -> Self {
        Self {
            timestamp: entry.envelope.properties().timestamp(),
            dead_letter_origin: DeadLetterOrigin::from_entry(entry),
        }
    }
}

impl DeadLetterOrigin {
    fn from_entry(entry: &Entry) -> Option<Self> {
        let record = entry.envelope.properties().header(argument::DEATH)?.items().next()?;
        // The broker writes only short strings here.
        let get_string = |field| {
            let text = record.get_field(field)?.as_text().filter(|text| u8::try_from(text.len()).is_ok())?;
            Some(String::from_utf8_lossy(text).into_owned())
        };
        Some(Self { queue: get_string("queue")?, reason: get_string("reason")? })
    }
}

/// Has an entry for each head of the last report, which is `None` until that message has been read.
#[derive(Default)]
pub(super) struct HeadSummaries {
    by_position: BTreeMap<Position, Option<HeadSummary>>,
}

impl HeadSummaries {
    /// Replaces the tracked messages with `heads`, and returns the summary of those that have been read.
    pub fn summarize(&mut self, heads: &[QueueHead]) -> HeadSummary {
        let entries = heads.iter().filter_map(|head| match head {
            QueueHead::Cached(position, entry) => Some((*position, Some(HeadSummary::from_entry(entry)))),
            QueueHead::Uncached(position) => {
                Some((*position, self.by_position.get(position).cloned().flatten()))
            }
            QueueHead::None => None,
        });
        self.by_position = entries.collect();
        let mut summaries = self.by_position.values().flatten();
        HeadSummary {
            timestamp: summaries.clone().filter_map(|summary| summary.timestamp).min(),
            dead_letter_origin: summaries.find_map(|summary| summary.dead_letter_origin.clone()),
        }
    }

    pub fn iter_unread(&self) -> impl Iterator<Item = Position> {
        self.by_position.iter().filter(|(_, summary)| summary.is_none()).map(|(position, _)| *position)
    }

    /// Does nothing unless `position` is tracked.
    pub fn record_read(&mut self, position: Position, entry: &Entry) {
        if let Some(summary) = self.by_position.get_mut(&position) {
            *summary = Some(HeadSummary::from_entry(entry));
        }
    }
}
