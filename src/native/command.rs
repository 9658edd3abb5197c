//! Translates native requests into broker commands.

use std::time::Duration;

use super::encoder::{NativeEncoder, RequestContext};
use crate::broker::{ChannelOperation, Command, ConsumerPrefetch, Operation, PrefetchSource, Settlement};
use crate::model::{Envelope, Error, Result};
use crate::wire::{Request, RequestKind, Wire, pb};

pub(super) fn build_command(request: Request) -> Command<NativeEncoder> {
    let Request { id, channel, kind } = request;
    let context = match &kind {
        Some(RequestKind::Publish(publish)) => RequestContext::Publish { no_confirm: publish.no_confirm },
        Some(RequestKind::CloseChannel(_)) => RequestContext::CloseChannel { id },
        _ => RequestContext::Other { id },
    };
    let operation = match kind {
        None => Operation::Fail(Error::Invalid("this broker does not support the request's kind".into())),
        Some(RequestKind::OpenChannel(_)) if channel == 0 => {
            Operation::Fail(Error::Invalid("channels are numbered from 1".into()))
        }
        Some(kind) => translate_request(id, kind)
            .unwrap_or_else(|error| Operation::OnChannel(ChannelOperation::Fail(error))),
    };
    Command { channel, context, may_reply: id != 0, operation }
}

/// Fails only for an invalid request on a channel.
fn translate_request(id: u64, kind: RequestKind) -> Result<Operation<NativeEncoder>> {
    let operation = match kind {
        RequestKind::Publish(publish) => translate_publish(publish)?,
        RequestKind::Settle(settle) if settle.failure.is_some() => {
            let (tag, failure) = Wire::from_wire(settle)?;
            ChannelOperation::FailDelivery { tag, failure: Box::new(failure) }
        }
        RequestKind::Settle(settle) => translate_settle(&settle)?,
        RequestKind::Extend(pb::Extend { tag, by_ms }) => {
            ChannelOperation::ExtendAckDeadline { tag, duration: Duration::from_millis(by_ms) }
        }
        RequestKind::Consume(spec) => ChannelOperation::StartConsumer {
            spec: Box::new(Wire::from_wire(spec)?),
            prefetch_source: PrefetchSource::ConsumeSpec,
        },
        RequestKind::Get(_) if id == 0 => return Err(Error::Invalid("a get requires a nonzero id".into())),
        RequestKind::Get(get) => {
            ChannelOperation::Get { queue: get.queue, auto_ack: get.auto_ack, request_id: id }
        }
        RequestKind::Pause(tag) => ChannelOperation::PauseConsumer(tag),
        RequestKind::Cancel(tag) => ChannelOperation::CancelConsumer(tag),
        RequestKind::SetPrefetch(count) => ChannelOperation::SetPrefetch {
            per_consumer: Some(ConsumerPrefetch::AllConsumers(count)),
            shared: None,
        },
        RequestKind::SetSharedPrefetch(count) => {
            ChannelOperation::SetPrefetch { per_consumer: None, shared: Some(count) }
        }
        RequestKind::SelectTransactions(_) => ChannelOperation::SelectTransactions,
        RequestKind::Commit(_) => ChannelOperation::Commit,
        RequestKind::Rollback(_) => ChannelOperation::Rollback,
        RequestKind::OpenChannel(_) => return Ok(Operation::OpenChannel),
        RequestKind::CloseChannel(_) => return Ok(Operation::CloseChannel),
        RequestKind::Close(_) => return Ok(Operation::Close),
        kind => return Ok(Operation::Call(kind)),
    };
    Ok(Operation::OnChannel(operation))
}

fn translate_publish(publish: pb::Publish) -> Result<ChannelOperation<NativeEncoder>> {
    let mut messages = Vec::with_capacity(publish.messages.len());
    for bytes in publish.messages {
        messages.push(Envelope::parse(bytes)?);
    }
    Ok(ChannelOperation::Publish { messages, mandatory: !publish.allow_unroutable })
}

fn translate_settle(settle: &pb::Settle) -> Result<ChannelOperation<NativeEncoder>> {
    let outcome = Wire::from_wire(settle.outcome)?;
    let settlements = settle.tags.iter().map(|&tag| Settlement { tag, multiple: settle.multiple, outcome });
    Ok(ChannelOperation::Settle(settlements.collect()))
}
