//! Positions ordered by deadline.

use std::collections::BTreeSet;

use crate::store::Position;
use crate::threads::Timestamp;

#[derive(Default)]
pub(super) struct DeadlineSet(BTreeSet<(Timestamp, Position)>);

impl DeadlineSet {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Ignores a `deadline` of [`Timestamp::NEVER`].
    pub fn insert(&mut self, deadline: Timestamp, position: Position) {
        if deadline != Timestamp::NEVER {
            self.0.insert((deadline, position));
        }
    }

    pub fn remove(&mut self, deadline: Timestamp, position: Position) {
        self.0.remove(&(deadline, position));
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Position> {
        if self.next_deadline() <= now { self.0.pop_first().map(|(_, position)| position) } else { None }
    }

    #[inline]
    pub fn next_deadline(&self) -> Timestamp {
        self.0.first().map_or(Timestamp::NEVER, |(deadline, _)| *deadline)
    }
}
