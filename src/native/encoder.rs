//! Encodes the results and errors of commands as native responses.

use std::sync::Arc;

use super::credit::PublishCredit;
use super::operations::{execute_vhost_request, reply_pending};
use super::sink::NativeSink;
use crate::broker::{
    Admin, CommandError, ConfirmPolicy, ConnectionOptions, Encoder, ErrorAction, OrderingScope,
    PublishFailurePolicy, Reply, Sink, Vhost,
};
use crate::model::{Error, Result};
use crate::store::BackupDownload;
use crate::threads::Pending;
use crate::wire::{EMPTY, RequestKind, ResponseKind, ResponsePayload, pb};

pub(super) const CONNECTION_OPTIONS: ConnectionOptions = ConnectionOptions {
    ordering_scope: OrderingScope::Channel,
    confirm_policy: ConfirmPolicy::Always,
    publish_failure_policy: PublishFailurePolicy::ReportInConfirm,
    max_channels: None,
};

/// A request whose `id` is zero receives no response.
#[derive(Clone, Copy)]
pub(super) enum RequestContext {
    /// A publish has no response that could carry an error, so an error closes the connection.
    Publish {
        no_confirm: bool,
    },
    /// Closing a channel that is not open succeeds.
    CloseChannel {
        id: u64,
    },
    Other {
        id: u64,
    },
}

pub(super) struct NativeEncoder {
    sink: Arc<NativeSink>,
    admin: Admin,
    credit: PublishCredit,
    /// The backup that the client is reading. It ends with the connection.
    backup: Option<Arc<BackupDownload>>,
}

impl NativeEncoder {
    pub fn new(sink: Arc<NativeSink>, admin: Admin, credit: PublishCredit) -> Self {
        Self { sink, admin, credit, backup: None }
    }

    fn send_response(&self, channel: u32, context: RequestContext, response: ResponseKind) {
        if let RequestContext::CloseChannel { id } | RequestContext::Other { id } = context
            && id != 0
        {
            self.sink.send_reply(id, channel, response);
        }
    }

    fn return_credit_if_due(&mut self) {
        if let Some(credit) = self.credit.take_returnable() {
            self.sink.send_reply(0, 0, ResponseKind::Credit(credit));
            self.sink.flush();
        }
    }
}

impl Encoder for NativeEncoder {
    type Context = RequestContext;
    type Call = RequestKind;
    type CallResult = ResponseKind;
    type Error = Error;
    type CloseReason = Error;

    fn has_reply_capacity(&self) -> bool {
        self.sink.peer.has_reply_capacity()
    }

    fn suppresses_confirm(context: RequestContext) -> bool {
        matches!(context, RequestContext::Publish { no_confirm: true })
    }

    fn send_reply(&mut self, channel: u32, context: RequestContext, reply: Reply<'_>) {
        let response = match reply {
            Reply::Published { messages, is_complete } => {
                self.credit.record_messages(messages);
                if is_complete {
                    self.credit.record_completed_request();
                }
                return self.return_credit_if_due();
            }
            Reply::ConsumerStarted(consumer) if consumer.is_stream => {
                ResponseKind::StreamConsumer(pb::StreamConsumer {
                    tag: consumer.tag.into(),
                    start_offset: consumer.start_offset,
                })
            }
            Reply::ConsumerStarted(consumer) => ResponseKind::ConsumerTag(consumer.tag.into()),
            Reply::Committed { unroutable } => {
                unroutable.into_response().unwrap_or_else(|error| ResponseKind::Error(error.into()))
            }
            _ => ResponseKind::Done(EMPTY),
        };
        self.send_response(channel, context, response);
    }

    fn start_call(&mut self, vhost: &Vhost, _: u32, request: RequestKind) -> Result<Pending<ResponseKind>> {
        match request {
            RequestKind::ReadBackup(pb::ReadBackup { id, offset }) => {
                reply_pending(self.admin.read_backup(&mut self.backup, id, offset)?)
            }
            request => execute_vhost_request(vhost, &self.admin, request),
        }
    }

    fn send_call_result(&mut self, channel: u32, context: RequestContext, response: ResponseKind) {
        self.send_response(channel, context, response);
    }

    fn report_error(
        &mut self,
        channel: u32,
        context: Option<RequestContext>,
        error: CommandError<Error>,
    ) -> ErrorAction<Error> {
        let error = match (error, context) {
            (CommandError::Broker(error), _) => error.into(),
            (CommandError::Protocol(error), _) => error,
            (CommandError::ChannelNotOpen { .. }, Some(context @ RequestContext::CloseChannel { .. })) => {
                self.send_response(channel, context, ResponseKind::Done(EMPTY));
                return ErrorAction::Continue;
            }
            (error, None) => Error::OverLimit(error.to_string()),
            (error, Some(RequestContext::Publish { .. })) => Error::Protocol(error.to_string()),
            (error, Some(_)) => Error::Invalid(error.to_string()),
        };
        match context {
            None | Some(RequestContext::Publish { .. }) => ErrorAction::CloseConnection(error),
            Some(context) => {
                self.send_response(channel, context, ResponseKind::Error(error.into()));
                ErrorAction::Continue
            }
        }
    }

    /// The protocol has no message for this, and `report_error` never requests it.
    fn close_channel(&mut self, _: u32, reason: Error) {
        self.sink.close(&reason.to_string());
    }

    fn close_connection(&mut self, reason: Error) {
        log::warn!("closing a native connection: {reason}");
        self.sink.set_close_reason(reason);
    }

    fn poll_requests(&mut self) {
        self.sink.peer.poll_requests();
    }

    fn finish(&mut self) {
        self.sink.finish();
    }
}
