//! The newest entries of a sub-log, which are not in a segment yet.

use std::collections::VecDeque;
use std::ops::Range;

use crate::model::EnvelopeArena;
use crate::store::entry::{Entry, Position};

/// Entries in ascending order. The first is always live.
#[derive(Default)]
pub(super) struct Tail {
    slots: VecDeque<Slot>,
    /// The sum of the slots' `bytes`.
    slot_bytes: usize,
    arena: EnvelopeArena,
    /// The capacity of the arena's current buffer. An empty tail has none, since no spill could free it.
    buffer_bytes: usize,
}

struct Slot {
    position: Position,
    /// `None` once it is settled.
    entry: Option<Entry>,
    /// What removing the slot frees: itself, a dedicated envelope, and a full buffer that no later slot uses.
    bytes: usize,
}

impl Tail {
    /// The memory that the entries keep allocated. Buffers count with their capacity.
    pub fn bytes(&self) -> usize {
        self.slot_bytes + self.buffer_bytes
    }

    #[inline]
    pub fn push(&mut self, position: Position, entry: &Entry) {
        if let Some(capacity) = self.arena.reserve_copy(&entry.envelope, self.bytes()) {
            let full_buffer_bytes = std::mem::replace(&mut self.buffer_bytes, capacity);
            if let Some(last) = self.slots.back_mut() {
                last.bytes += full_buffer_bytes;
                self.slot_bytes += full_buffer_bytes;
            }
        }
        let envelope = self.arena.copy_envelope(&entry.envelope);
        let bytes = size_of::<Slot>() + if envelope.is_dedicated() { envelope.as_bytes().len() } else { 0 };
        self.slot_bytes += bytes;
        self.slots.push_back(Slot { position, entry: Some(Entry { envelope, ..*entry }), bytes });
    }

    #[inline]
    pub fn live_from(&self, from: Position) -> impl Iterator<Item = (Position, &Entry)> {
        let slots = (self.index_of(from)..self.slots.len()).map(|index| &self.slots[index]);
        slots.filter_map(|slot| Some((slot.position, slot.entry.as_ref()?)))
    }

    pub fn get(&self, position: Position) -> Option<&Entry> {
        self.slots.get(self.index_of(position)).filter(|slot| slot.position == position)?.entry.as_ref()
    }

    /// Returns the settled ranges within `start..end`, all of which this tail must once have contained.
    pub fn settled_ranges(&self, Range { mut start, end }: Range<Position>) -> Vec<Range<Position>> {
        let live = self.live_from(start).map(|(position, _)| position).take_while(|position| *position < end);
        let mut settled = Vec::new();
        for next_live in live.chain([end]) {
            if start < next_live {
                settled.push(start..next_live);
            }
            start = next_live.next();
        }
        settled
    }

    pub fn remove(&mut self, range: Range<Position>) {
        for index in self.index_of(range.start)..self.index_of(range.end) {
            self.slots[index].entry = None;
        }
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.entry.is_none()) {
            self.slot_bytes -= slot.bytes;
        }
        if self.slots.is_empty() {
            self.arena = EnvelopeArena::default();
            self.buffer_bytes = 0;
        }
    }

    /// Releases the excess capacity that a burst allocated.
    pub fn shrink(&mut self) {
        if self.slots.is_empty() {
            *self = Self::default();
        } else {
            self.slots.shrink_to(self.slots.len() * 2);
        }
    }

    /// The index of the first slot at or after `position`.
    #[inline]
    fn index_of(&self, position: Position) -> usize {
        let (Some(first), Some(last)) = (self.slots.front(), self.slots.back()) else { return 0 };
        // Only recovery leaves gaps between slots.
        if last.position.0 - first.position.0 == self.slots.len() as u64 - 1 {
            return position.0.saturating_sub(first.position.0).min(self.slots.len() as u64) as usize;
        }
        self.slots.partition_point(|slot| slot.position < position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Envelope, Properties};
    use crate::threads::Timestamp;

    fn create_entry() -> Entry {
        let envelope = Envelope::new(b"", b"key", &Properties::default(), &[0; 500]).unwrap();
        Entry { envelope, enqueued_at: Timestamp::default() }
    }

    #[test]
    fn buffers_are_sized_by_the_live_entries() {
        let entry = create_entry();
        let mut tail = Tail::default();
        for index in 0..1000 {
            tail.push(Position(index), &entry);
            tail.remove(Position(0)..Position(index));
            assert!(tail.bytes() < 1024, "one entry uses {} bytes", tail.bytes());
        }
    }

    #[test]
    fn buffer_is_charged_by_capacity_until_its_last_entry_is_removed() {
        let entry = create_entry();
        let mut tail = Tail::default();
        for index in 0..1000 {
            tail.push(Position(index), &entry);
        }
        assert!((500_000..700_000).contains(&tail.bytes()), "{} bytes", tail.bytes());
        tail.remove(Position(0)..Position(999));
        assert!((50_000..70_000).contains(&tail.bytes()), "{} bytes", tail.bytes());
        tail.remove(Position(999).to_range());
        assert_eq!(tail.bytes(), 0);
    }

    #[test]
    fn dedicated_envelope_is_shared() {
        let entry = Entry { envelope: create_entry().envelope.to_dedicated(), ..create_entry() };
        let mut tail = Tail::default();
        tail.push(Position(0), &entry);
        assert_eq!(tail.get(Position(0)).unwrap().envelope.body().as_ptr(), entry.envelope.body().as_ptr());
    }
}
