//! Applies a connection's confirm and failure policies to one batch of publishes.

use super::encoder::Reply;
use super::options::{ConfirmPolicy, ConnectionOptions, PublishFailurePolicy};
use crate::broker::channel::Channel;
use crate::broker::publish::PublishOptions;
use crate::model::{Envelope, Error};
use crate::queue::SyncMode;

/// Publishes and confirms a prefix of `messages`, and returns its length.
#[inline]
pub(super) fn publish_batch(
    channel: &mut Channel,
    messages: &[Envelope],
    mandatory: bool,
    options: ConnectionOptions,
    mut send_reply: impl FnMut(Reply<'_>),
) -> Result<usize, Error> {
    let always_confirms = options.confirm_policy != ConfirmPolicy::OnRequest;
    let confirms_only_failures = options.confirm_policy == ConfirmPolicy::OnFailure;
    if always_confirms && !channel.is_transactional() {
        // Not at open, because a channel in confirm mode cannot select transactions.
        channel.enable_confirms()?;
    }
    let halt_on_error = options.publish_failure_policy == PublishFailurePolicy::ReturnOrFail;
    let publish_options = PublishOptions { mandatory, halt_on_error };
    let mut published = if confirms_only_failures {
        channel.publish_with_sync_mode(messages, publish_options, SyncMode::Deferred)
    } else {
        channel.publish(messages, publish_options)
    };
    let mut fatal_failure = None;
    if halt_on_error {
        let is_unroutable = |error: &Error| matches!(error, Error::Unroutable { .. });
        fatal_failure = published
            .failures
            .pop_if(|(_, error)| !is_unroutable(error) && !matches!(error, Error::Refused { .. }));
        // The message that fails the command is neither acked nor nacked.
        published.processed_count -= usize::from(fatal_failure.is_some());
        for (index, _) in published.failures.extract_if(.., |(_, error)| is_unroutable(error)) {
            send_reply(Reply::Returned(&messages[index]));
        }
    }
    let processed_count = messages.len() - published.unprocessed_count;
    if always_confirms && channel.is_transactional() {
        channel.confirm_buffered(published);
    } else if confirms_only_failures {
        channel.confirm_failures(published);
    } else {
        channel.confirm(published);
    }
    if let Some((_, error)) = fatal_failure {
        return Err(error);
    }
    let is_complete = processed_count == messages.len();
    send_reply(Reply::Published { messages: &messages[..processed_count], is_complete });
    Ok(processed_count)
}
