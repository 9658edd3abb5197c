//! A channel's requests that inspect, delete and redrive queued messages.

use super::Channel;
use crate::model::{MessageFilter, PeekPage, PeekSpec, Redriven, Removal, Result, Selection};
use crate::wire::{RequestKind, Wire, pb};

/// Queued messages.
impl Channel {
    /// Returns one page of a queue's messages, without changing their order or flags.
    ///
    /// With a [filter](PeekSpec::filter()), it searches until the page is full or the queue ends. A search is a
    /// series of short requests, each with the channel's timeout, so the connection's other calls continue.
    pub fn peek(&self, queue: &str, spec: PeekSpec) -> Result<PeekPage> {
        self.peek_with_progress(queue, spec, |_| ())
    }

    /// As [`peek`](Self::peek), and calls `on_progress` with the number of messages scanned so far after each
    /// request.
    pub fn peek_with_progress(
        &self,
        queue: &str,
        spec: PeekSpec,
        mut on_progress: impl FnMut(u64),
    ) -> Result<PeekPage> {
        // A broker that has no filters would ignore the filter of a `Peek`, but refuses a `Search`.
        let build_request = if spec.filter.is_empty() { RequestKind::Peek } else { RequestKind::Search };
        let mut page = PeekPage::starting_at(spec.from);
        loop {
            let request = pb::Peek { queue: queue.into(), spec: spec.continue_after(&page).into_wire()? };
            page.append(self.call(build_request(request))?);
            on_progress(page.scanned);
            if spec.is_complete(&page) {
                return Ok(page);
            }
        }
    }

    /// Deletes the selected messages, and returns their count.
    pub fn delete_messages(&self, queue: &str, selection: Selection) -> Result<u64> {
        self.call(RequestKind::DeleteMessages((queue.to_owned(), selection).into_wire()?))
    }

    /// Deletes the messages that match `filter`, except unacked ones. A filter without conditions is refused.
    pub fn delete_matching(&self, queue: &str, filter: MessageFilter) -> Result<Removal> {
        self.call(RequestKind::DeleteMatching(pb::Match { queue: queue.into(), filter: filter.into_wire()? }))
    }

    /// Moves the selected dead letters from `queue` back to the queues that dead-lettered them.
    pub fn redrive(&self, queue: &str, selection: Selection) -> Result<Redriven> {
        self.call(RequestKind::Redrive((queue.to_owned(), selection).into_wire()?))
    }

    /// As [`redrive`](Self::redrive), for the dead letters that match `filter`. A filter without conditions is
    /// refused.
    pub fn redrive_matching(&self, queue: &str, filter: MessageFilter) -> Result<Removal> {
        self.call(RequestKind::RedriveMatching(pb::Match {
            queue: queue.into(),
            filter: filter.into_wire()?,
        }))
    }
}
