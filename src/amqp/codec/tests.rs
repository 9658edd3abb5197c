//! The codec against amq-protocol, which is generated from the protocol's definition.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame};
use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection, exchange, queue, tx};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::{EnvelopeArena, Properties, Table, Value};

const FRAME_MAX: usize = 128 * 1024;

fn build_seeded_config() -> ProptestConfig {
    ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(91),
        failure_persistence: None,
        ..Default::default()
    }
}

fn encode_reference_frame(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).unwrap().write
}

fn extract_payload(mut bytes: &[u8]) -> &[u8] {
    let frame = Frame::split(&mut bytes, FRAME_MAX).unwrap().unwrap();
    assert!(bytes.is_empty());
    frame.payload
}

/// Any short string that amq-protocol will encode, which is any without a NUL.
fn generate_name() -> impl Strategy<Value = String> {
    vec(prop::char::range('\u{1}', char::MAX), 0..60).prop_map(String::from_iter)
}

/// The same value in both libraries' types.
fn generate_value() -> impl Strategy<Value = (Value, AMQPValue)> {
    let leaf = prop_oneof![
        Just((Value::Void, AMQPValue::Void)),
        any::<bool>().prop_map(|inner| (inner.into(), AMQPValue::Boolean(inner))),
        any::<i8>().prop_map(|inner| (inner.into(), AMQPValue::ShortShortInt(inner))),
        any::<u8>().prop_map(|inner| (inner.into(), AMQPValue::ShortShortUInt(inner))),
        any::<i16>().prop_map(|inner| (inner.into(), AMQPValue::ShortInt(inner))),
        any::<u16>().prop_map(|inner| (inner.into(), AMQPValue::ShortUInt(inner))),
        any::<i32>().prop_map(|inner| (inner.into(), AMQPValue::LongInt(inner))),
        any::<u32>().prop_map(|inner| (inner.into(), AMQPValue::LongUInt(inner))),
        any::<i64>().prop_map(|inner| (inner.into(), AMQPValue::LongLongInt(inner))),
        any::<f32>().prop_map(|inner| (inner.into(), AMQPValue::Float(inner))),
        any::<f64>().prop_map(|inner| (inner.into(), AMQPValue::Double(inner))),
        any::<u64>().prop_map(|inner| (Value::Timestamp(inner), AMQPValue::Timestamp(inner))),
        any::<(u8, u32)>().prop_map(|(scale, digits)| {
            (Value::Decimal { scale, digits }, AMQPValue::DecimalValue(DecimalValue { scale, value: digits }))
        }),
        any::<Vec<u8>>()
            .prop_map(|inner| (Value::Text(inner.clone().into()), AMQPValue::LongString(inner.into()))),
        any::<Vec<u8>>().prop_map(|inner| (Value::Bytes(inner.clone()), AMQPValue::ByteArray(inner.into()))),
    ];
    leaf.prop_recursive(3, 12, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|items| {
                let (local, reference): (Vec<_>, Vec<_>) = items.into_iter().unzip();
                (local.into(), AMQPValue::FieldArray(reference.into()))
            }),
            generate_table(inner)
                .prop_map(|(local, reference)| (local.into(), AMQPValue::FieldTable(reference))),
        ]
    })
}

/// The same table in both libraries' types, sorted as amq-protocol sorts it.
fn generate_table(
    values: impl Strategy<Value = (Value, AMQPValue)>,
) -> impl Strategy<Value = (Table, FieldTable)> {
    btree_map(generate_name(), values, 0..5).prop_map(|fields| {
        let mut tables = (Table::new(), FieldTable::default());
        for (name, (local, reference)) in fields {
            tables.0.insert(&name, local);
            tables.1.insert(name.into(), reference);
        }
        tables
    })
}

/// Values for the fields of any method.
#[derive(Debug)]
struct Inputs {
    names: [String; 3],
    flags: [bool; 5],
    shorts: [u16; 3],
    longs: [u32; 2],
    tag: u64,
    blob: Vec<u8>,
    tables: (Table, FieldTable),
}

fn generate_inputs() -> impl Strategy<Value = Inputs> {
    (
        [generate_name(), generate_name(), generate_name()],
        any::<([bool; 5], [u16; 3], [u32; 2], u64, Vec<u8>)>(),
        generate_table(generate_value()),
    )
        .prop_map(|(names, (flags, shorts, longs, tag, blob), tables)| Inputs {
            names,
            flags,
            shorts,
            longs,
            tag,
            blob,
            tables,
        })
}

/// Rows of `Local { fields } = Class class::Reference { fields };` whose values are cloned and converted.
macro_rules! pairs {
    ($family:ident: $(
        $local:ident $({ $($field:ident: $value:expr),* })? =
        $class:ident $module:ident::$reference:ident { $($reference_field:ident: $reference_value:expr),* };
    )*) => {
        vec![$((
            $family::$local $({ $($field: $value.clone()),* })?,
            AMQPClass::$class($module::AMQPMethod::$reference($module::$reference {
                $($reference_field: $reference_value.clone().into()),*
            })),
        )),*]
    };
}

fn build_method_pairs(inputs: &Inputs) -> Vec<(Method, AMQPClass)> {
    let Inputs {
        names: [a, b, c],
        flags: [p, q, r, s, t],
        shorts: [x, y, z],
        longs: [m, n],
        tag,
        blob,
        tables,
    } = inputs;
    let (local, reference) = tables;
    let reason = CloseReason { code: *x, text: a.clone(), cause: MethodId(*y, *z) };
    let text = b.as_bytes().to_vec();
    pairs! { Method:
        Start { major: 0, minor: 9, properties: local, mechanisms: blob, locales: text } =
            Connection connection::Start
            { version_major: 0, version_minor: 9, server_properties: reference, mechanisms: blob,
                locales: text };
        StartOk { properties: local, mechanism: a, response: blob, locale: b } =
            Connection connection::StartOk { client_properties: reference, mechanism: a, response: blob,
                locale: b };
        Secure { challenge: blob } = Connection connection::Secure { challenge: blob };
        SecureOk { response: blob } = Connection connection::SecureOk { response: blob };
        Tune { channel_max: x, frame_max: m, heartbeat: y } =
            Connection connection::Tune { channel_max: x, frame_max: m, heartbeat: y };
        TuneOk { channel_max: x, frame_max: m, heartbeat: y } =
            Connection connection::TuneOk { channel_max: x, frame_max: m, heartbeat: y };
        Open { vhost: a } = Connection connection::Open { virtual_host: a };
        OpenOk = Connection connection::OpenOk {};
        Close { reason: reason } =
            Connection connection::Close { reply_code: x, reply_text: a, class_id: y, method_id: z };
        CloseOk = Connection connection::CloseOk {};
        Blocked { reason: a } = Connection connection::Blocked { reason: a };
        Unblocked = Connection connection::Unblocked {};
        UpdateSecret { secret: blob, reason: a } =
            Connection connection::UpdateSecret { new_secret: blob, reason: a };
        UpdateSecretOk = Connection connection::UpdateSecretOk {};

        ChannelOpen = Channel channel::Open {};
        ChannelOpenOk = Channel channel::OpenOk {};
        Flow { active: p } = Channel channel::Flow { active: p };
        FlowOk { active: p } = Channel channel::FlowOk { active: p };
        ChannelClose { reason: reason } =
            Channel channel::Close { reply_code: x, reply_text: a, class_id: y, method_id: z };
        ChannelCloseOk = Channel channel::CloseOk {};

        ExchangeDeclare {
            exchange: a, kind: b, passive: p, durable: q, auto_delete: r, internal: s, no_wait: t,
            arguments: local
        } = Exchange exchange::Declare {
            exchange: a, kind: b, passive: p, durable: q, auto_delete: r, internal: s, nowait: t,
            arguments: reference
        };
        ExchangeDeclareOk = Exchange exchange::DeclareOk {};
        ExchangeDelete { exchange: a, if_unused: p, no_wait: q } =
            Exchange exchange::Delete { exchange: a, if_unused: p, nowait: q };
        ExchangeDeleteOk = Exchange exchange::DeleteOk {};
        ExchangeBind { destination: a, source: b, key: c, no_wait: p, arguments: local } =
            Exchange exchange::Bind { destination: a, source: b, routing_key: c, nowait: p,
                arguments: reference };
        ExchangeBindOk = Exchange exchange::BindOk {};
        ExchangeUnbind { destination: a, source: b, key: c, no_wait: p, arguments: local } =
            Exchange exchange::Unbind { destination: a, source: b, routing_key: c, nowait: p,
                arguments: reference };
        ExchangeUnbindOk = Exchange exchange::UnbindOk {};

        QueueDeclare { queue: a, passive: p, durable: q, exclusive: r, auto_delete: s, no_wait: t,
            arguments: local } =
            Queue queue::Declare
            { queue: a, passive: p, durable: q, exclusive: r, auto_delete: s, nowait: t,
                arguments: reference };
        QueueDeclareOk { queue: a, messages: m, consumers: n } =
            Queue queue::DeclareOk { queue: a, message_count: m, consumer_count: n };
        QueueBind { queue: a, exchange: b, key: c, no_wait: p, arguments: local } =
            Queue queue::Bind { queue: a, exchange: b, routing_key: c, nowait: p, arguments: reference };
        QueueBindOk = Queue queue::BindOk {};
        QueuePurge { queue: a, no_wait: p } = Queue queue::Purge { queue: a, nowait: p };
        QueuePurgeOk { messages: m } = Queue queue::PurgeOk { message_count: m };
        QueueDelete { queue: a, if_unused: p, if_empty: q, no_wait: r } =
            Queue queue::Delete { queue: a, if_unused: p, if_empty: q, nowait: r };
        QueueDeleteOk { messages: m } = Queue queue::DeleteOk { message_count: m };
        QueueUnbind { queue: a, exchange: b, key: c, arguments: local } =
            Queue queue::Unbind { queue: a, exchange: b, routing_key: c, arguments: reference };
        QueueUnbindOk = Queue queue::UnbindOk {};

        Qos { prefetch_size: 0, prefetch_count: x, global: p } =
            Basic basic::Qos { prefetch_count: x, global: p };
        QosOk = Basic basic::QosOk {};
        Consume { queue: a, consumer_tag: b, no_local: p, no_ack: q, exclusive: r, no_wait: s,
            arguments: local } =
            Basic basic::Consume
            { queue: a, consumer_tag: b, no_local: p, no_ack: q, exclusive: r, nowait: s,
                arguments: reference };
        ConsumeOk { consumer_tag: a } = Basic basic::ConsumeOk { consumer_tag: a };
        Cancel { consumer_tag: a, no_wait: p } = Basic basic::Cancel { consumer_tag: a, nowait: p };
        CancelOk { consumer_tag: a } = Basic basic::CancelOk { consumer_tag: a };
        Get { queue: a, no_ack: p } = Basic basic::Get { queue: a, no_ack: p };
        GetEmpty = Basic basic::GetEmpty {};
        Ack { tag: tag, multiple: p } = Basic basic::Ack { delivery_tag: tag, multiple: p };
        Reject { tag: tag, requeue: p } = Basic basic::Reject { delivery_tag: tag, requeue: p };
        RecoverAsync { requeue: p } = Basic basic::RecoverAsync { requeue: p };
        Recover { requeue: p } = Basic basic::Recover { requeue: p };
        RecoverOk = Basic basic::RecoverOk {};
        Nack { tag: tag, multiple: p, requeue: q } =
            Basic basic::Nack { delivery_tag: tag, multiple: p, requeue: q };

        ConfirmSelect { no_wait: p } = Confirm confirm::Select { nowait: p };
        ConfirmSelectOk = Confirm confirm::SelectOk {};
        TxSelect = Tx tx::Select {};
        TxSelectOk = Tx tx::SelectOk {};
        TxCommit = Tx tx::Commit {};
        TxCommitOk = Tx tx::CommitOk {};
        TxRollback = Tx tx::Rollback {};
        TxRollbackOk = Tx tx::RollbackOk {};
    }
}

fn build_content_method_pairs<'a>(
    inputs: &'a Inputs,
    route: Route<'a>,
) -> Vec<(ContentMethod<'a>, AMQPClass)> {
    let Inputs { names: [a, b, c], flags: [p, q, ..], shorts: [x, ..], longs: [m, _], tag, .. } = inputs;
    let text = &c.as_str();
    pairs! { ContentMethod:
        Publish { route: route, mandatory: p, immediate: q } =
            Basic basic::Publish { exchange: a, routing_key: b, mandatory: p, immediate: q };
        Return { code: x, text: text, route: route } =
            Basic basic::Return { reply_code: x, reply_text: c, exchange: a, routing_key: b };
        Deliver { consumer_tag: text, tag: tag, redelivered: p, route: route } =
            Basic basic::Deliver { consumer_tag: c, delivery_tag: tag, redelivered: p, exchange: a,
                routing_key: b };
        GetOk { tag: tag, redelivered: p, route: route, remaining: m } =
            Basic basic::GetOk { delivery_tag: tag, redelivered: p, exchange: a, routing_key: b,
                message_count: m };
    }
}

proptest! {
    #![proptest_config(build_seeded_config())]

    #[test]
    fn methods_are_encoded_and_decoded_as_amq_protocol_does(
        inputs in generate_inputs(), channel in 1..u16::MAX
    ) {
        for (local, reference) in build_method_pairs(&inputs) {
            let channel = if matches!(reference, AMQPClass::Connection(_)) { 0 } else { channel };
            let expected = encode_reference_frame(&AMQPFrame::Method(channel, reference));
            let mut encoded = Vec::new();
            local.encode(channel, &mut encoded);
            prop_assert_eq!(&encoded, &expected, "{:?}", local);
            prop_assert_eq!(Method::decode(extract_payload(&expected)), Ok(local));
        }
    }

    #[test]
    fn content_methods_are_encoded_and_decoded_as_amq_protocol_does(
        inputs in generate_inputs(), channel in 1..u16::MAX
    ) {
        let route: Vec<u8> =
            inputs.names[..2]
                .iter()
                .flat_map(|name| [&[name.len() as u8], name.as_bytes()].concat())
                .collect();
        for (local, reference) in build_content_method_pairs(&inputs, Route(&route)) {
            let expected = encode_reference_frame(&AMQPFrame::Method(channel, reference));
            let mut encoded = Vec::new();
            local.encode(channel, &mut encoded);
            prop_assert_eq!(&encoded, &expected, "{:?}", local);
            prop_assert_eq!(ContentMethod::decode(extract_payload(&expected)), Ok(local));
        }
    }

    #[test]
    fn content_is_encoded_and_decoded_as_amq_protocol_does(
        inputs in generate_inputs(), frame_max in 9..64usize
    ) {
        let Inputs { names: [a, b, _], tag, blob: body, tables, .. } = inputs;
        let channel = 0x0102;
        let reference = basic::AMQPProperties::default()
            .with_content_type(a.clone().into())
            .with_headers(tables.1)
            .with_priority(3)
            .with_timestamp(tag)
            .with_app_id(b.clone().into());
        let header = AMQPContentHeader { class_id: 60, body_size: body.len() as u64, properties: reference };
        let header = encode_reference_frame(&AMQPFrame::Header(channel, header));

        let decoded = ContentHeader::decode(extract_payload(&header)).unwrap();
        prop_assert_eq!((decoded.is_basic, decoded.body_bytes), (true, body.len() as u64));
        let envelope = EnvelopeArena::default().join_parts(&[0, 0], decoded.properties, &body).unwrap();
        let local = Properties {
            content_type: Some(a.into()),
            headers: Some(tables.0),
            priority: Some(3),
            timestamp: Some(tag),
            app_id: Some(b.into()),
            ..Properties::default()
        };
        prop_assert_eq!(envelope.properties().decode(), local);

        let mut encoded = Vec::new();
        encode_content(&mut encoded, channel, envelope.properties().as_bytes(), &body, frame_max);
        let bodies =
            body.chunks(frame_max - 8).flat_map(|chunk| encode_reference_frame(&AMQPFrame::Body(channel, chunk.into())));
        prop_assert_eq!(encoded, header.iter().copied().chain(bodies).collect::<Vec<_>>());
    }

    #[test]
    fn truncated_frame_is_incomplete_and_truncated_method_is_rejected(
        inputs in generate_inputs(), position: prop::sample::Index
    ) {
        for (method, _) in build_method_pairs(&inputs) {
            let mut frame = Vec::new();
            method.encode(1, &mut frame);
            prop_assert!(matches!(Frame::split(&mut &frame[..position.index(frame.len())], FRAME_MAX),
                Ok(None)));
            let payload = extract_payload(&frame);
            prop_assert!(Method::decode(&payload[..position.index(payload.len())]).is_err());
        }
    }

    #[test]
    fn corrupt_method_is_rejected_or_can_be_encoded_again(
        inputs in generate_inputs(), position: prop::sample::Index, byte: u8
    ) {
        for (method, _) in build_method_pairs(&inputs) {
            let mut frame = Vec::new();
            method.encode(1, &mut frame);
            let mut payload = extract_payload(&frame).to_vec();
            *position.get_mut(&mut payload) = byte;
            if let Ok(corrupt) = Method::decode(&payload) {
                frame.clear();
                corrupt.encode(1, &mut frame);
                prop_assert!(Method::decode(extract_payload(&frame)).is_ok());
            }
        }
    }
}

#[test]
fn shared_body_has_the_same_frames_as_a_copied_body() {
    let body: Vec<u8> = (0..100_000_u32).map(|index| index as u8).collect();
    let envelope = crate::model::Envelope::new(b"", b"key", &Properties::default(), &body).unwrap();
    for frame_max in [4096, 50_008, 131_072] {
        let mut expected = Vec::new();
        encode_content(&mut expected, 3, envelope.properties().as_bytes(), &body, frame_max);
        let mut output = crate::net::OutputBuffer::default();
        encode_envelope_content(&mut output, 3, &envelope, frame_max);
        assert_eq!(output.len() - output.inline.len(), body.len());
        assert_eq!(output.slices_from(0).flat_map(|slice| slice.to_vec()).collect::<Vec<_>>(), expected);
    }
}
