//! Waits for memory on behalf of the blocking calls that read segments.

use std::time::{Duration, Instant};

use crate::memory::{MemoryBudget, MemoryCategory, Reservation};

/// Memory is held only across disk I/O, so this elapses only on a stalled disk. The call then exceeds the budget.
const WAIT_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the `reserve` callback of [`ReadPlan::read_reserved`](crate::store::ReadPlan::read_reserved).
///
/// It blocks only while `reservation` is empty, so no two readers wait for each other. It then reserves at least
/// `min_bytes`, since the later buffers of the read do not wait.
pub(super) fn reserve_buffers(reservation: &mut Reservation, min_bytes: usize) -> impl FnMut(usize) -> bool {
    let mut allocated_bytes = 0;
    move |buffer_bytes| {
        allocated_bytes += buffer_bytes;
        let required_bytes = allocated_bytes.max(min_bytes);
        if reservation.bytes() == 0 {
            reservation.reserve_blocking(required_bytes, Instant::now() + WAIT_TIMEOUT);
        }
        reservation.resize(required_bytes.max(reservation.bytes()));
        true
    }
}

/// Blocks until messages may be passed to a connection.
pub(super) fn wait_for_output_memory(memory_budget: &MemoryBudget) {
    memory_budget.account(MemoryCategory::Output).wait_for_capacity(Instant::now() + WAIT_TIMEOUT);
}

/// Whether the entries that were read ahead use twice their limit, and must be dropped. Reads shrink at the limit
/// itself, so a full-size read is not dropped and repeated for each delivery.
pub(super) fn is_read_ahead_excessive(memory_budget: &MemoryBudget) -> bool {
    let account = memory_budget.account(MemoryCategory::ReadAhead);
    account.used_bytes() / 2 > account.limit_bytes()
}
