//! The behaviour in which protocols differ.

#[derive(Clone, Copy)]
pub(crate) struct ConnectionOptions {
    pub ordering_scope: OrderingScope,
    pub confirm_policy: ConfirmPolicy,
    pub publish_failure_policy: PublishFailurePolicy,
    /// A negotiated limit on open and closing channels. The broker's own limit applies too.
    pub max_channels: Option<usize>,
}

/// Which commands wait behind a deferred one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OrderingScope {
    /// All but the settlements of other channels.
    Connection,
    /// Only those of its own channel.
    Channel,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConfirmPolicy {
    /// Publishes are confirmed after `ChannelOperation::EnableConfirms`.
    OnRequest,
    /// Every publish is confirmed. In a transaction, the confirm reports only that it was buffered.
    Always,
    /// Outside a transaction, a batch is numbered but starts no fsync, and is confirmed only if a message fails.
    OnFailure,
}

/// How a failed publish is reported. Under either policy it also fails the open transaction's commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PublishFailurePolicy {
    /// The confirm carries each message's error, and the batch continues.
    ReportInConfirm,
    /// An unroutable message is returned and confirmed, and one that a queue rejects is nacked. Any
    /// other error ends the batch and fails the command.
    ReturnOrFail,
}
