//! Maps each result type to the response variant that carries it.

use super::{EMPTY, ResponseKind, Wire, pb};
use crate::model::*;

/// The result of a request.
pub(crate) trait ResponsePayload: Sized {
    #[cfg_attr(not(feature = "broker"), expect(dead_code, reason = "only the broker sends responses"))]
    fn into_response(self) -> Result<ResponseKind>;
    fn from_response(reply: ResponseKind) -> Result<Self>;
}

macro_rules! impl_payloads {
    ($($result:ty => $variant:ident($value:pat => $wrap:expr, $encoded:pat => $unwrap:expr);)*) => {$(
        impl ResponsePayload for $result {
            fn into_response(self) -> Result<ResponseKind> {
                let $value = self;
                Ok(ResponseKind::$variant($wrap))
            }

            fn from_response(reply: ResponseKind) -> Result<Self> {
                match reply {
                    ResponseKind::$variant($encoded) => $unwrap,
                    _ => Err(Error::Protocol(concat!("unexpected response, expected ", stringify!($variant)).into())),
                }
            }
        }
    )*};
}

macro_rules! impl_value_payloads {
    ($($result:ty => $variant:ident),*) => {
        impl_payloads!($($result => $variant(value => value.into_wire()?, value => Wire::from_wire(value));)*);
    };
}

macro_rules! impl_list_payloads {
    ($($item:ty => $variant:ident),*) => {
        impl_payloads!($(
            Vec<$item> => $variant(value => pb::$variant { items: value.into_wire()? }, value => Wire::from_wire(value.items));
        )*);
    };
}

impl_payloads! {
    () => Done(() => EMPTY, _ => Ok(()));
    bytes::Bytes => BackupChunk(value => value, value => Ok(value));
    pb::Welcome => Welcome(value => value, value => Ok(value));
    Vec<Envelope> => Unroutable(value => pb::Envelopes { items: value.into_wire()? }, value => Wire::from_wire(value.items));
}
impl_value_payloads!(
    String => ConsumerTag, u64 => Count, QueueInfo => Queue, PeekPage => Page, Redriven => Redriven,
    ExchangeSpec => Exchange, UserInfo => User, Status => Status, Definitions => Definitions,
    ClusterStatus => ClusterStatus, ImportReport => ImportReport, ScheduleInfo => Schedule, Removal => Removal
);
impl_list_payloads!(
    String => Names, QueueInfo => Queues, ExchangeSpec => Exchanges, BindingSpec => Bindings,
    Policy => Policies, UserSpec => Users, Permission => Permissions, ConnectionInfo => Connections,
    ChannelInfo => Channels, ConsumerInfo => Consumers, (String, VhostMetadata) => Vhosts,
    TopicPermission => TopicPermissions, Limit => Limits, ScheduleInfo => Schedules, ShovelInfo => Shovels
);
