//! Translates decoded requests into broker commands, on the reader thread.

use super::codec::Method;
use super::decoder::{Action, Request};
use super::encoder::{AmqpEncoder, RequestContext};
use super::exception::{Exception, ReplyCode};
use crate::broker::{ChannelOperation, Command, ConsumerPrefetch, Operation, PrefetchSource};
use crate::model::{ConsumeSpec, Table, Value};

/// The consumers that `basic.qos` without `global` applies to.
#[derive(Clone, Copy)]
pub(super) enum QosScope {
    FutureConsumers,
    AllConsumers,
}

impl QosScope {
    /// Celery changes the prefetch of running consumers. Its library, py-amqp, sets `global` for
    /// that only if the broker's `product` is `RabbitMQ`.
    pub fn for_client(properties: &Table) -> Self {
        match properties.get("product").and_then(Value::as_str) {
            Some("py-amqp") => Self::AllConsumers,
            _ => Self::FutureConsumers,
        }
    }
}

#[inline]
pub(super) fn build_command(request: Request, qos_scope: QosScope) -> Command<AmqpEncoder> {
    let Request { channel, id, action, read_at } = request;
    let may_reply = matches!(action, Action::Call(_) | Action::Publish { mandatory: true, .. });
    let no_wait = matches!(&action, Action::Call(method) if method.is_no_wait());
    let operation = match action {
        Action::Fail(exception) if !exception.is_channel_exception() => Operation::Fail(exception),
        action if channel == 0 => translate_connection_action(action),
        Action::Publish { messages, mandatory } => {
            Operation::OnChannel(ChannelOperation::Publish { messages, mandatory })
        }
        Action::Settle(settlements) => Operation::OnChannel(ChannelOperation::Settle(settlements)),
        Action::Call(Method::ChannelOpen) => Operation::OpenChannel,
        Action::Call(Method::ChannelClose { .. }) => Operation::CloseChannel,
        Action::Call(method) => Operation::OnChannel(translate_channel_method(method, qos_scope)),
        Action::Fail(exception) => Operation::OnChannel(ChannelOperation::Fail(exception)),
    };
    let context = RequestContext { method_id: id, read_at, no_wait };
    Command { channel: channel.into(), context, may_reply, operation }
}

fn translate_connection_action(action: Action) -> Operation<AmqpEncoder> {
    match action {
        Action::Call(Method::Close { .. }) => Operation::Close,
        Action::Call(Method::CloseOk) => Operation::Disconnect,
        Action::Call(method @ Method::UpdateSecret { .. }) => Operation::Call(method),
        _ => Operation::Fail(ReplyCode::ChannelError.to_exception("unexpected method on channel 0")),
    }
}

fn translate_channel_method(method: Method, qos_scope: QosScope) -> ChannelOperation<AmqpEncoder> {
    let fail_unimplemented =
        |text: &str| ChannelOperation::Fail(ReplyCode::NotImplemented.to_exception(text));
    match method {
        Method::Consume { queue, consumer_tag: tag, no_ack: auto_ack, exclusive, arguments, .. } => {
            let spec = ConsumeSpec { queue, tag, prefetch: 0, auto_ack, exclusive, arguments };
            ChannelOperation::StartConsumer {
                spec: spec.into(),
                prefetch_source: PrefetchSource::ChannelDefault,
            }
        }
        Method::Cancel { consumer_tag, .. } => ChannelOperation::CancelConsumer(consumer_tag),
        Method::Get { queue, no_ack } => ChannelOperation::Get { queue, auto_ack: no_ack, request_id: 0 },
        Method::Qos { prefetch_size: 0, prefetch_count, global: true } => {
            ChannelOperation::SetPrefetch { per_consumer: None, shared: Some(prefetch_count.into()) }
        }
        Method::Qos { prefetch_size: 0, prefetch_count, global: false } => {
            let prefetch = match qos_scope {
                QosScope::FutureConsumers => ConsumerPrefetch::FutureConsumers(prefetch_count.into()),
                QosScope::AllConsumers => ConsumerPrefetch::AllConsumers(prefetch_count.into()),
            };
            // As on RabbitMQ, a per-consumer limit removes the channel-wide one.
            ChannelOperation::SetPrefetch { per_consumer: Some(prefetch), shared: Some(0) }
        }
        Method::Qos { prefetch_size, .. } => {
            fail_unimplemented(&format!("prefetch_size!=0 ({prefetch_size})"))
        }
        Method::Recover { requeue: true } | Method::RecoverAsync { requeue: true } => {
            ChannelOperation::RequeueUnacked
        }
        Method::Recover { .. } | Method::RecoverAsync { .. } => fail_unimplemented("requeue=false"),
        Method::Flow { active: false } => fail_unimplemented("active=false"),
        Method::ConfirmSelect { .. } => ChannelOperation::EnableConfirms,
        Method::TxSelect => ChannelOperation::SelectTransactions,
        Method::TxCommit => ChannelOperation::Commit,
        Method::TxRollback => ChannelOperation::Rollback,
        Method::ChannelCloseOk => ChannelOperation::AcknowledgeClose(Exception::invalid_channel_method()),
        Method::UpdateSecret { .. } => ChannelOperation::Fail(Exception::invalid_channel_method()),
        method => ChannelOperation::Call(method),
    }
}
