//! Every method, as one table from which its decoder and encoder are generated.

use super::close_reason::CloseReason;
use super::field::{Field, FieldDecoder, FieldEncoder, Route};
use super::frame::{FrameKind, encode_frame};
use super::method_id::MethodId;
use crate::model::{Error, Result, Table};

/// Each row is `Name(class, number) [reserved fields] { fields } then [reserved fields];`.
macro_rules! methods {
    ($(#[$doc:meta])* $family:ident $(<$lifetime:lifetime>)? {$(
        $name:ident($class:literal, $number:literal)
        $([$($before:ty),*])? $({ $($field:ident: $kind:ty),* })? $(then [$($after:ty),*])?;
    )*}) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub(crate) enum $family $(<$lifetime>)? {
            $($name $({ $($field: $kind),* })?),*
        }

        impl $(<$lifetime>)? $family $(<$lifetime>)? {
            /// Decodes the payload of a method frame.
            #[inline]
            pub fn decode(payload: &$($lifetime)? [u8]) -> Result<Self> {
                let mut fields = FieldDecoder::new(payload);
                let method = match fields.read()? {
                    $(MethodId($class, $number) => {
                        $($(fields.read::<$before>()?;)*)?
                        let method = Self::$name $({ $($field: fields.read()?),* })?;
                        $($(fields.read::<$after>()?;)*)?
                        method
                    })*
                    MethodId(class, number) => {
                        let message = format!("no method {number} of class {class} is expected");
                        return Err(Error::Protocol(message));
                    }
                };
                fields.finish().map(|()| method)
            }

            /// Appends a complete frame.
            #[inline]
            pub fn encode(&self, channel: u16, output: &mut Vec<u8>) {
                encode_frame(output, FrameKind::Method, channel, |output| {
                    let fields = &mut FieldEncoder::new(output);
                    match self {
                        $(Self::$name $({ $($field),* })? => {
                            MethodId($class, $number).write(fields);
                            $($(<$before>::default().write(fields);)*)?
                            $($($field.write(fields);)*)?
                            $($(<$after>::default().write(fields);)*)?
                        })*
                    }
                });
            }
        }
    };
}

methods! {
    /// A method that is followed by a content header and a body.
    ContentMethod<'a> {
        Publish(60, 40) [u16] { route: Route<'a>, mandatory: bool, immediate: bool };
        Return(60, 50) { code: u16, text: &'a str, route: Route<'a> };
        Deliver(60, 60) { consumer_tag: &'a str, tag: u64, redelivered: bool, route: Route<'a> };
        GetOk(60, 71) { tag: u64, redelivered: bool, route: Route<'a>, remaining: u32 };
    }
}

methods! {
    /// A method without content.
    Method {
        Start(10, 10) { major: u8, minor: u8, properties: Table, mechanisms: Vec<u8>, locales: Vec<u8> };
        StartOk(10, 11) { properties: Table, mechanism: String, response: Vec<u8>, locale: String };
        Secure(10, 20) { challenge: Vec<u8> };
        SecureOk(10, 21) { response: Vec<u8> };
        Tune(10, 30) { channel_max: u16, frame_max: u32, heartbeat: u16 };
        TuneOk(10, 31) { channel_max: u16, frame_max: u32, heartbeat: u16 };
        Open(10, 40) { vhost: String } then [&str, bool];
        OpenOk(10, 41) [&str];
        Close(10, 50) { reason: CloseReason };
        CloseOk(10, 51);
        Blocked(10, 60) { reason: String };
        Unblocked(10, 61);
        UpdateSecret(10, 70) { secret: Vec<u8>, reason: String };
        UpdateSecretOk(10, 71);

        ChannelOpen(20, 10) [&str];
        ChannelOpenOk(20, 11) [Vec<u8>];
        Flow(20, 20) { active: bool };
        FlowOk(20, 21) { active: bool };
        ChannelClose(20, 40) { reason: CloseReason };
        ChannelCloseOk(20, 41);

        AccessRequest(30, 10) [&str, bool, bool, bool, bool, bool];
        AccessRequestOk(30, 11) { ticket: u16 };

        ExchangeDeclare(40, 10) [u16] {
            exchange: String, kind: String, passive: bool, durable: bool, auto_delete: bool, internal: bool,
            no_wait: bool, arguments: Table
        };
        ExchangeDeclareOk(40, 11);
        ExchangeDelete(40, 20) [u16] { exchange: String, if_unused: bool, no_wait: bool };
        ExchangeDeleteOk(40, 21);
        ExchangeBind(40, 30) [u16] {
            destination: String, source: String, key: String, no_wait: bool, arguments: Table
        };
        ExchangeBindOk(40, 31);
        ExchangeUnbind(40, 40) [u16] {
            destination: String, source: String, key: String, no_wait: bool, arguments: Table
        };
        ExchangeUnbindOk(40, 51);

        QueueDeclare(50, 10) [u16] {
            queue: String, passive: bool, durable: bool, exclusive: bool, auto_delete: bool, no_wait: bool,
            arguments: Table
        };
        QueueDeclareOk(50, 11) { queue: String, messages: u32, consumers: u32 };
        QueueBind(50, 20) [u16] {
            queue: String, exchange: String, key: String, no_wait: bool, arguments: Table
        };
        QueueBindOk(50, 21);
        QueuePurge(50, 30) [u16] { queue: String, no_wait: bool };
        QueuePurgeOk(50, 31) { messages: u32 };
        QueueDelete(50, 40) [u16] { queue: String, if_unused: bool, if_empty: bool, no_wait: bool };
        QueueDeleteOk(50, 41) { messages: u32 };
        QueueUnbind(50, 50) [u16] { queue: String, exchange: String, key: String, arguments: Table };
        QueueUnbindOk(50, 51);

        Qos(60, 10) { prefetch_size: u32, prefetch_count: u16, global: bool };
        QosOk(60, 11);
        Consume(60, 20) [u16] {
            queue: String, consumer_tag: String, no_local: bool, no_ack: bool, exclusive: bool, no_wait: bool,
            arguments: Table
        };
        ConsumeOk(60, 21) { consumer_tag: String };
        Cancel(60, 30) { consumer_tag: String, no_wait: bool };
        CancelOk(60, 31) { consumer_tag: String };
        Get(60, 70) [u16] { queue: String, no_ack: bool };
        GetEmpty(60, 72) [&str];
        Ack(60, 80) { tag: u64, multiple: bool };
        Reject(60, 90) { tag: u64, requeue: bool };
        RecoverAsync(60, 100) { requeue: bool };
        Recover(60, 110) { requeue: bool };
        RecoverOk(60, 111);
        Nack(60, 120) { tag: u64, multiple: bool, requeue: bool };

        ConfirmSelect(85, 10) { no_wait: bool };
        ConfirmSelectOk(85, 11);

        TxSelect(90, 10);
        TxSelectOk(90, 11);
        TxCommit(90, 20);
        TxCommitOk(90, 21);
        TxRollback(90, 30);
        TxRollbackOk(90, 31);
    }
}

impl Method {
    /// Whether the sender expects no reply if the method succeeds.
    pub fn is_no_wait(&self) -> bool {
        match self {
            Self::ExchangeDeclare { no_wait, .. }
            | Self::ExchangeDelete { no_wait, .. }
            | Self::ExchangeBind { no_wait, .. }
            | Self::ExchangeUnbind { no_wait, .. }
            | Self::QueueDeclare { no_wait, .. }
            | Self::QueueBind { no_wait, .. }
            | Self::QueuePurge { no_wait, .. }
            | Self::QueueDelete { no_wait, .. }
            | Self::Consume { no_wait, .. }
            | Self::Cancel { no_wait, .. }
            | Self::ConfirmSelect { no_wait } => *no_wait,
            Self::RecoverAsync { .. } => true,
            _ => false,
        }
    }
}
