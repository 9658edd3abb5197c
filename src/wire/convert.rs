//! Conversions between the model's types and their protobuf forms.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

use super::pb::{self, password::Form};
use crate::model::*;

/// A value whose wire form is `P`.
pub(crate) trait Wire<P>: Sized {
    fn into_wire(self) -> Result<P>;
    fn from_wire(wire: P) -> Result<Self>;
}

/// Implements [`Wire`] from two closure-like expressions: encode, then decode.
macro_rules! impl_wire {
    ($model:ty as $wire:ty, |$value:pat_param| $into:expr, |$encoded:pat_param| $from:expr $(,)?) => {
        impl Wire<$wire> for $model {
            fn into_wire(self) -> Result<$wire> {
                let $value = self;
                Ok($into)
            }

            fn from_wire($encoded: $wire) -> Result<Self> {
                Ok($from)
            }
        }
    };
}

/// For types that are their own wire form.
macro_rules! impl_identity {
    ($($type:ty),*) => {$(impl_wire!($type as $type, |value| value, |value| value);)*};
}

/// For a required message field, which protobuf generates as an `Option`.
macro_rules! impl_required {
    ($($name:ident),*) => {$(impl_wire!(
        $name as Option<pb::$name>,
        |value| Some(value.into_wire()?),
        |value| Wire::from_wire(value.ok_or_else(|| invalid_error(concat!("missing ", stringify!($name))))?)?,
    );)*};
}

/// For structs whose fields have the same names on both sides.
macro_rules! impl_structs {
    ($($name:ident { $($field:ident)* })*) => {$(impl_wire!(
        $name as pb::$name,
        |value| pb::$name { $($field: value.$field.into_wire()?),* },
        |value| $name { $($field: Wire::from_wire(value.$field)?),* },
    );)*};
}

/// For enums whose variants have the same names on both sides.
macro_rules! impl_enum {
    ($name:ident as $wire:ty: $($variant:ident)*) => {impl_wire!(
        $name as i32,
        |value| match value { $($name::$variant => <$wire>::$variant.into()),* },
        |value| match <$wire>::try_from(value).map_err(|_| invalid_error(format!("unknown {} {value}", stringify!($name))))? {
            $(<$wire>::$variant => $name::$variant),*
        },
    );};
}

/// For a spec that is paired with its virtual host.
macro_rules! impl_with_vhost {
    ($($spec:ident as $wire:ident),*) => {$(impl_wire!(
        (String, $spec) as pb::$wire,
        |(vhost, spec)| pb::$wire { vhost, spec: spec.into_wire()? },
        |value| (value.vhost, Wire::from_wire(value.spec)?),
    );)*};
}

impl<P, T: Wire<P>> Wire<Option<P>> for Option<T> {
    fn into_wire(self) -> Result<Option<P>> {
        self.map(T::into_wire).transpose()
    }

    fn from_wire(wire: Option<P>) -> Result<Self> {
        wire.map(T::from_wire).transpose()
    }
}

impl<P, T: Wire<P>> Wire<Vec<P>> for Vec<T> {
    fn into_wire(self) -> Result<Vec<P>> {
        self.into_iter().map(T::into_wire).collect()
    }

    fn from_wire(wire: Vec<P>) -> Result<Self> {
        wire.into_iter().map(T::from_wire).collect()
    }
}

fn invalid_error(reason: impl Into<String>) -> Error {
    Error::Invalid(reason.into())
}

impl_identity!(bool, i32, i64, u32, u64, f64, String);
impl_required!(BindingSpec, ConnectionInfo, ConsumeSpec, Destination, ExchangeSpec, PeekSpec);
impl_required!(QueueSpec, ScheduleSpec, ShovelSpec, Totals, VhostMetadata);
impl_enum!(
    FindingKind as pb::finding::Kind: BrokerFailed DiskAlarm MemoryAlarm PublishersStalled Damaged HeldDeadLetters
    PoisonMessage HungConsumer Paused RetryWait RateLimited Stalled NoConsumers DeadLetters
);
impl_enum!(Severity as pb::finding::Severity: Info Warning Critical);
impl_enum!(LimitKind as pb::limit::Kind: UserConnections UserChannels VhostConnections VhostQueues);
impl_enum!(MessageState as pb::MessageState: Ready Delayed Unacked Held);
impl_enum!(Outcome as pb::settle::Outcome: Ack Requeue Return Reject Release);
impl_enum!(ShovelState as pb::shovel_info::State: Starting Running Blocked Terminated Paused);
impl_with_vhost!(ExchangeSpec as DefinedExchange, QueueSpec as DefinedQueue, BindingSpec as DefinedBinding);
impl_with_vhost!(VhostMetadata as DefinedVhost, ScheduleSpec as DefinedSchedule, ShovelSpec as DefinedShovel);

impl_structs! {
    Activity { total per_second }
    BindingSpec { source destination key arguments }
    ChannelInfo { connection number consumers prefetch unacked unconfirmed published confirms transactional }
    ClusterMember { id address voter reachable lag alarm }
    ClusterStatus { address state ready leader term members }
    ConnectionInfo { name protocol user vhost peer local tls connected_at client_properties channels blocked }
    ConsumeSpec { queue tag prefetch auto_ack exclusive arguments }
    ConsumerInfo { connection channel spec unacked active timeout lag single_active hung }
    Definitions {
        vhosts vhost_metadata users permissions policies exchanges queues bindings schedules shovels
        topic_permissions limits operator_policies
    }
    ExchangeSpec { name kind durable auto_delete internal arguments }
    Finding { kind severity vhost queue cause remedy }
    ImportReport { notes refusals }
    Limit { owner kind value }
    NamedConsumerInfo { name next_offset lag }
    PeekPage { messages next scanned size_bytes }
    PeekSpec { state from limit filter }
    Permission { user vhost configure write read }
    Policy { vhost name pattern apply_to priority definition }
    QueueInfo {
        vhost name spec policy settings ready unacked delayed held ready_bytes consumers oldest_ready
        last_active published delivered redelivered acked damage policy_conflicts policy_retained paused stream
        policy_definition delivery_limit unacked_bytes head_timestamp consumer_capacity single_active_consumer
        exclusive_consumer ready_rate unacked_rate delivered_for_ack operator_policy findings
    }
    QueueSpec { name durable exclusive auto_delete arguments }
    Redriven { moved skipped }
    Removal { removed skipped missing_ids }
    ScheduleInfo { spec next_tick last_tick last_error }
    ShovelInfo { spec state since reason forwarded pending remaining }
    ShovelSpec { name definition paused user }
    Status {
        version uptime connections channels consumers queues exchanges ready unacked delayed publish_rate
        deliver_rate ack_rate memory_bytes memory_limit_bytes memory_alarm disk_free_bytes
        disk_free_limit_bytes disk_alarm totals held stopped_queues stall_reason omitted_vhosts cluster
        ready_rate unacked_rate redeliver_rate deliver_for_ack_rate retained attention_queues findings
    }
    StreamInfo { first_offset next_offset segments named_consumers }
    TopicPermission { user vhost exchange write read }
    Totals {
        connections_opened channels_opened queues_declared queues_created queues_deleted received
        received_to_confirm routed confirmed unroutable_dropped unroutable_returned delivered redelivered
        acked get_empty dead_lettered dead_dropped duplicates consumer_timeouts delivered_for_ack
    }
    UserInfo { name tags }
    UserSpec { name password tags }
    VhostMetadata { description tags default_queue_type protected_from_deletion }
}

// An older broker omits the counters that were added later. Like a scalar field, an absent one is zero.
impl_wire!(Activity as Option<pb::Activity>, |value| Some(value.into_wire()?), |value| {
    Wire::from_wire(value.unwrap_or_default())?
});
impl_wire!(Table as Bytes, |value| value.to_bytes()?.into(), |value| Table::decode(&value)?);
impl_wire!(Envelope as Bytes, |value| value.into_bytes(), |value| Envelope::parse(value)?);
impl_wire!(ExchangeKind as String, |value| value.name().into(), |value| value.parse()?);
impl_wire!(PolicyTarget as String, |value| value.name().into(), |value| value.parse()?);
impl_wire!(QueueType as String, |queue_type| queue_type.name().into(), |name| name.parse()?);
impl_wire!(SocketAddr as String, |value| value.to_string(), |value| value
    .parse()
    .map_err(|_| invalid_error("invalid socket address"))?);
impl_wire!(Duration as u64, |value| argument::to_millis(value).cast_unsigned(), |value| {
    Duration::from_millis(value)
});
impl_wire!(
    SystemTime as u64,
    |value| value.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros().try_into().unwrap_or(u64::MAX),
    |value| UNIX_EPOCH + Duration::from_micros(value),
);
impl_wire!(
    Destination as pb::Destination,
    |value| pb::Destination {
        is_exchange: matches!(value, Destination::Exchange(_)),
        name: value.name().into()
    },
    |value| if value.is_exchange {
        Destination::Exchange(value.name)
    } else {
        Destination::Queue(value.name)
    },
);
impl_wire!(
    (String, DeleteIf) as pb::Delete,
    |(name, only_if)| pb::Delete { name, if_unused: only_if.unused, if_empty: only_if.empty },
    |value| (value.name, DeleteIf { unused: value.if_unused, empty: value.if_empty }),
);
impl_wire!(
    (String, Selection) as pb::Select,
    |(queue, selection)| match selection {
        Selection::All => pb::Select { queue, all: true, ids: Vec::new() },
        Selection::Ids(ids) => pb::Select { queue, all: false, ids },
    },
    |value| (value.queue, if value.all { Selection::All } else { Selection::Ids(value.ids) }),
);
impl_wire!(
    ScheduleSpec as pb::ScheduleSpec,
    |value| pb::ScheduleSpec {
        message: value.encode_envelope()?.into_bytes(),
        name: value.name,
        cron: value.cron,
        timezone: value.timezone,
        user: value.user,
    },
    |value| ScheduleSpec {
        timezone: value.timezone,
        user: value.user,
        ..ScheduleSpec::from_envelope(value.name, value.cron, &Envelope::parse(value.message)?)
    },
);
impl_wire!(
    MessageFilter as Option<pb::MessageFilter>,
    |filter| Some(pb::MessageFilter {
        ids: filter.ids.map(|items| pb::message_filter::Ids { items }),
        headers: filter.headers.into_wire()?,
        body_substrings: filter.body_substrings.into_iter().map(Bytes::from).collect(),
        state: filter.state.into_wire()?,
    }),
    |filter| {
        let filter = filter.unwrap_or_default();
        MessageFilter {
            ids: filter.ids.map(|ids| ids.items),
            headers: Wire::from_wire(filter.headers)?,
            body_substrings: filter.body_substrings.into_iter().map(Vec::from).collect(),
            state: Wire::from_wire(filter.state)?,
        }
    },
);
impl_wire!(
    (String, String) as pb::message_filter::Header,
    |(name, value)| pb::message_filter::Header { name, value },
    |header| (header.name, header.value),
);
impl_wire!(
    Password as pb::Password,
    |value| pb::Password {
        form: match value {
            Password::Disabled => None,
            Password::Clear(text) => Some(Form::Clear(text)),
            Password::Argon2(hash) => Some(Form::Argon2(hash)),
            Password::Sha256(hash) => Some(Form::Sha256(hash)),
            Password::Sha512(hash) => Some(Form::Sha512(hash)),
            Password::Pbkdf2Sha256(hash) => Some(Form::Pbkdf2Sha256(hash)),
        }
    },
    |value| match value.form {
        None => Password::Disabled,
        Some(Form::Clear(text)) => Password::Clear(text),
        Some(Form::Argon2(hash)) => Password::Argon2(hash),
        Some(Form::Sha256(hash)) => Password::Sha256(hash),
        Some(Form::Sha512(hash)) => Password::Sha512(hash),
        Some(Form::Pbkdf2Sha256(hash)) => Password::Pbkdf2Sha256(hash),
    },
);
impl_wire!(
    Peeked as pb::Peeked,
    |value| {
        let Message { properties, body } = value.message;
        let envelope =
            Envelope::new(value.exchange.as_bytes(), value.routing_key.as_bytes(), &properties, &body)?;
        pb::Peeked {
            handle: value.handle,
            state: value.state.into_wire()?,
            message: envelope.into_bytes(),
            enqueued_at: value.enqueued_at.into_wire()?,
            due_at: value.due_at.into_wire()?,
            redelivered: value.redelivered,
            delivery_count: value.delivery_count,
            hold_reason: value.hold_reason,
        }
    },
    |value| {
        let envelope = Envelope::parse(value.message)?;
        Peeked {
            handle: value.handle,
            state: Wire::from_wire(value.state)?,
            exchange: String::from_utf8_lossy(envelope.exchange()).into(),
            routing_key: envelope.routing_key().into(),
            message: envelope.to_message(),
            enqueued_at: Wire::from_wire(value.enqueued_at)?,
            due_at: Wire::from_wire(value.due_at)?,
            redelivered: value.redelivered,
            delivery_count: value.delivery_count,
            hold_reason: value.hold_reason,
        }
    },
);
