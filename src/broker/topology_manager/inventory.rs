//! Counts what a start has loaded, for the log.

use super::live_vhost::VhostSlot;
use crate::broker::topology::UserTable;
use crate::queue::QueueRef;

pub(super) fn log_inventory<'a>(user_table: &UserTable, slots: impl ExactSizeIterator<Item = &'a VhostSlot>) {
    let vhosts = slots.len();
    let users = user_table.list_users().len();
    let mut queues = 0;
    let mut messages = 0;
    let mut streams = 0;
    let mut stream_messages = 0;
    for entry in slots.filter_map(|slot| slot.get_vhost().ok()).flat_map(|vhost| vhost.queues.iter()) {
        let (count, message_count) = match entry.queue {
            QueueRef::Standard(_) => (&mut queues, &mut messages),
            QueueRef::Stream(_) => (&mut streams, &mut stream_messages),
        };
        *count += 1_u64;
        *message_count += entry.count_messages();
    }
    log::info!(
        vhosts, users, queues, messages, streams, stream_messages;
        "loaded the data: vhosts={vhosts} users={users} queues={queues} messages={messages} streams={streams} \
         stream_messages={stream_messages}"
    );
}
