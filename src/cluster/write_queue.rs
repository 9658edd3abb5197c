//! What Raft has decided and the disk does not have yet, and the messages that must wait for it.

use std::collections::VecDeque;

use raft::prelude::Message;

use super::member_file::MemberFile;
use crate::store::{CommitNumber, JournalEntry};

/// Everything that became due during the previous write.
#[derive(Default)]
pub(super) struct Write {
    /// Written first, so that no entry on disk has a higher term than the file.
    pub member_file: Option<MemberFile>,
    pub entries: Vec<JournalEntry>,
    pub committed: CommitNumber,
}

#[derive(Default)]
pub(super) struct WriteQueue {
    pending: Write,
    /// The size of the records in `pending`.
    pending_bytes: usize,
    /// The number of the last `Ready` that `pending` includes.
    last_ready: u64,
    running: Option<RunningWrite>,
    /// Each with the number of the `Ready` that must be on disk first.
    held_messages: VecDeque<(u64, Message)>,
}

struct RunningWrite {
    last_ready: u64,
    started_at_tick: u64,
}

impl WriteQueue {
    pub fn set_member_file(&mut self, member_file: &MemberFile) {
        self.pending.member_file = Some(member_file.clone());
    }

    /// Adds an entry, which supersedes those from its number on.
    pub fn push_entry(&mut self, entry: JournalEntry) {
        while self.pending.entries.pop_if(|last| last.commit >= entry.commit).is_some() {}
        self.pending_bytes += entry.records.len();
        self.pending.entries.push(entry);
    }

    /// Ends the `Ready` with this `number`. `messages` are held until it is on disk.
    pub fn finish_ready(&mut self, number: u64, committed: CommitNumber, messages: Vec<Message>) {
        self.last_ready = number;
        self.pending.committed = committed;
        self.held_messages.extend(messages.into_iter().map(|message| (number, message)));
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }

    pub fn has_pending_write(&self) -> bool {
        self.pending.member_file.is_some() || !self.pending.entries.is_empty()
    }

    /// Returns for how many ticks the current write has been running.
    pub fn get_write_age(&self, tick: u64) -> u64 {
        self.running.as_ref().map_or(0, |running| tick - running.started_at_tick)
    }

    /// Call [`Self::finish_write`] once the result is fsynced.
    pub fn start_write(&mut self, tick: u64) -> Write {
        self.running = Some(RunningWrite { last_ready: self.last_ready, started_at_tick: tick });
        self.pending_bytes = 0;
        std::mem::take(&mut self.pending)
    }

    /// Returns the number of the last `Ready` that the write included.
    pub fn finish_write(&mut self) -> u64 {
        self.running.take().map_or(0, |running| running.last_ready)
    }

    /// Returns the number of the last `Ready`, if everything is on disk.
    pub fn get_idle_ready(&self) -> Option<u64> {
        (self.running.is_none() && !self.has_pending_write()).then_some(self.last_ready)
    }

    /// Removes the next message that waited for no `Ready` after `persisted_ready`.
    pub fn release_message(&mut self, persisted_ready: u64) -> Option<Message> {
        self.held_messages.pop_front_if(|(number, _)| *number <= persisted_ready).map(|(_, message)| message)
    }
}
