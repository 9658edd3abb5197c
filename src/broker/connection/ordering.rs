//! Which commands may bypass deferred ones.

use foldhash::HashMap;

use super::command::{ChannelOperation, Command, Operation};
use super::encoder::Encoder;
use super::options::OrderingScope;
use crate::broker::channel::Settlement;
use crate::model::Outcome;

/// A summary of the commands that the mailbox has deferred.
pub(super) struct DeferredCommands {
    scope: OrderingScope,
    by_channel: HashMap<u32, DeferredOnChannel>,
}

#[derive(Default)]
struct DeferredOnChannel {
    starts_consumer: bool,
}

impl DeferredCommands {
    pub fn new(scope: OrderingScope) -> Self {
        Self { scope, by_channel: HashMap::default() }
    }

    pub fn record_command<E: Encoder>(&mut self, command: &Command<E>) {
        self.by_channel.entry(command.channel).or_default().starts_consumer |=
            matches!(command.operation, Operation::OnChannel(ChannelOperation::StartConsumer { .. }));
    }

    pub fn is_empty(&self) -> bool {
        self.by_channel.is_empty()
    }

    pub fn clear(&mut self) {
        self.by_channel.clear();
    }

    /// Whether `command` must wait behind a deferred command. `is_transactional` describes its channel.
    ///
    /// An ack never bypasses its own channel's publish: both messages would be lost if the connection
    /// then ended. Commands that can neither remove a message nor count a delivery against it may
    /// bypass, so that consumers can still be cancelled.
    #[inline]
    pub fn must_wait<E: Encoder>(&self, command: &Command<E>, is_transactional: impl Fn() -> bool) -> bool {
        if self.by_channel.is_empty() {
            return false;
        }
        let same_channel = self.by_channel.get(&command.channel);
        match &command.operation {
            Operation::PollRequests => false,
            Operation::Close => true,
            Operation::OnChannel(ChannelOperation::Settle(settlements)) => {
                same_channel.is_some() && (is_transactional() || !settlements.iter().all(is_single_release))
            }
            Operation::OnChannel(ChannelOperation::FailDelivery { .. }) => same_channel.is_some(),
            _ if self.scope == OrderingScope::Connection => true,
            Operation::OnChannel(ChannelOperation::ExtendAckDeadline { .. }) => {
                same_channel.is_some() && is_transactional()
            }
            Operation::OnChannel(
                ChannelOperation::PauseConsumer(_) | ChannelOperation::CancelConsumer(_),
            ) => same_channel.is_some_and(|deferred| deferred.starts_consumer),
            _ => same_channel.is_some(),
        }
    }
}

/// A release with `multiple` is excluded: it could cover deliveries whose acks are deferred.
fn is_single_release(settlement: &Settlement) -> bool {
    settlement.outcome == Outcome::Release && !settlement.multiple
}
