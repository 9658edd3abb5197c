//! The state of a channel that admin requests can read from other threads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use parking_lot::Mutex;

use super::confirm_sender::ConfirmSender;
use super::consumer::{Consumer, ConsumerTable};
use super::deliveries::ChannelDeliveries;
use crate::broker::metrics::Counter;
use crate::broker::session_context::SessionContext;
use crate::model::{ChannelInfo, ConnectionInfo};

/// A session's open channels, by number. A channel removes itself when it is dropped.
pub(in crate::broker) type ChannelTable = Mutex<BTreeMap<u32, Arc<ChannelShared>>>;

pub(in crate::broker) struct ChannelShared {
    pub(super) consumers: Arc<ConsumerTable>,
    pub(super) deliveries: Arc<ChannelDeliveries>,
    pub(super) confirms: Arc<ConfirmSender>,
    /// The prefetch of future consumers.
    pub(super) default_prefetch: AtomicU32,
    pub(super) is_confirming: AtomicBool,
    pub(super) is_transactional: AtomicBool,
    pub(super) published_count: Counter,
}

impl ChannelShared {
    pub(super) fn new(session: &Arc<SessionContext>, number: u32) -> Self {
        Self {
            consumers: Arc::default(),
            deliveries: ChannelDeliveries::new(session, number),
            confirms: Arc::new(ConfirmSender::new(session, number)),
            default_prefetch: AtomicU32::new(0),
            is_confirming: AtomicBool::new(false),
            is_transactional: AtomicBool::new(false),
            published_count: Counter::default(),
        }
    }

    pub fn list_consumers(&self) -> Vec<Arc<Consumer>> {
        self.consumers.lock().values().cloned().collect()
    }

    /// Adds its unacked deliveries to `counts`, by queue name. Includes those of gets and of cancelled consumers.
    #[cfg(feature = "http")]
    pub fn add_unacked_counts(&self, counts: &mut BTreeMap<String, u64>) {
        for (origin, count) in self.deliveries.unacked.lock().list_source_counts() {
            match counts.get_mut(origin.queue.name()) {
                Some(total) => *total += count as u64,
                None => {
                    counts.insert(origin.queue.name().to_owned(), count as u64);
                }
            }
        }
    }

    pub fn get_info(&self, connection: &ConnectionInfo) -> ChannelInfo {
        // Separate statements, so that only one lock is held at a time.
        let consumers = self.consumers.lock().len() as u32;
        let unacked = self.deliveries.unacked.lock().len() as u64;
        ChannelInfo {
            connection: connection.clone(),
            number: self.deliveries.channel_number,
            consumers,
            prefetch: self.default_prefetch.load(Relaxed),
            unacked,
            unconfirmed: self.confirms.unconfirmed_count(),
            published: self.published_count.get(),
            confirms: self.is_confirming.load(Relaxed),
            transactional: self.is_transactional.load(Relaxed),
        }
    }
}
