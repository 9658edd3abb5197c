//! Entry points for the fuzzers in `tests/fuzz`. Each panics if a parser panics or violates an invariant.

use std::hint::black_box;
use std::time::Duration;

use bytes::Bytes;

use crate::amqp::codec::{
    ContentHeader, ContentMethod, Frame, FrameKind, HEARTBEAT, Method, Route, encode_content,
};
use crate::amqp::decoder::{Action, Decoder, StreamState};
use crate::broker::Limits;
use crate::json::{properties_to_json, table_to_json};
use crate::model::{
    ConnectionInfo, ConsumerInfo, Definitions, Envelope, EnvelopeArena, Message, PeekPage, QueueInfo,
    QueueSpec, Status, Table, Value,
};
use crate::store::offline::fuzzing as store;
use crate::wire::{Request, RequestKind, Response, ResponseKind, Wire, frame, pb};

/// A parser and its seed corpus.
pub struct Target {
    /// The name of its fuzzer.
    pub name: &'static str,
    /// Parses arbitrary bytes, and returns the number of items that were accepted.
    pub run: fn(&[u8]) -> usize,
    /// Well-formed inputs.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// AMQP frames, methods and content.
pub const AMQP: Target = Target { name: "amqp", run: fuzz_amqp, seeds: amqp_seeds };
/// Native frames, in both directions.
pub const NATIVE: Target = Target { name: "native", run: fuzz_native, seeds: native_seeds };
/// Field tables, properties and envelopes.
pub const TABLE: Target = Target { name: "table", run: fuzz_table, seeds: table_seeds };
/// Commits and their records.
pub const JOURNAL: Target = Target {
    name: "journal",
    run: store::fuzz_journal,
    seeds: || store::journal_seeds(&create_sample_envelopes()),
};
/// Segments' indexes and records.
pub const SEGMENT: Target = Target {
    name: "segment",
    run: store::fuzz_segment,
    seeds: || store::segment_seeds(&create_sample_envelopes()),
};

const FRAME_MAX: usize = 4096;

fn fuzz_amqp(stream: &[u8]) -> usize {
    let mut input = stream;
    let mut accepted = 0;
    while let Ok(Some(frame)) = Frame::split(&mut input, FRAME_MAX) {
        accepted += fuzz_amqp_payload(frame.kind, frame.payload);
    }
    let read_bytes = 1 + stream.len() % 29;
    assert_eq!(
        decode_publishes(stream, read_bytes),
        decode_publishes(stream, usize::MAX),
        "the decoded messages depend on the read size"
    );
    // Also as a bare payload, because the frame's length and end marker would reject most mutations.
    accepted + fuzz_amqp_payload(FrameKind::Method, stream)
}

/// Returns the messages that are decoded from `stream` if it arrives `read_bytes` at a time.
fn decode_publishes(stream: &[u8], read_bytes: usize) -> Vec<Envelope> {
    let mut decoder = Decoder::new(FRAME_MAX, Limits::default());
    let mut unread = Vec::new();
    let mut published = Vec::new();
    for read in stream.chunks(read_bytes) {
        unread.extend_from_slice(read);
        let (batch, used, progress) = decoder.decode(&unread);
        unread.drain(..used);
        for (request, _) in batch {
            if let Action::Publish { messages, .. } = request.action {
                published.extend(messages);
            }
        }
        if matches!(progress, StreamState::Ended) {
            break;
        }
    }
    published
}

fn fuzz_amqp_payload(kind: FrameKind, payload: &[u8]) -> usize {
    if kind == FrameKind::Header {
        let header = ContentHeader::decode(payload);
        let joined =
            header.and_then(|header| EnvelopeArena::default().join_parts(&[0, 0], header.properties, b""));
        return joined.iter().map(exercise_envelope).count();
    }
    if let Ok(carrier) = ContentMethod::decode(payload) {
        let mut frame = Vec::new();
        carrier.encode(1, &mut frame);
        assert_eq!(ContentMethod::decode(&frame[7..frame.len() - 1]), Ok(carrier));
        return 1;
    }
    let Ok(method) = Method::decode(payload) else { return 0 };
    let mut once = Vec::new();
    let mut twice = Vec::new();
    method.encode(1, &mut once);
    Method::decode(&once[7..once.len() - 1]).expect("what was encoded can be decoded").encode(1, &mut twice);
    assert_eq!(once, twice);
    1
}

fn amqp_seeds() -> Vec<Vec<u8>> {
    let methods = [
        Method::StartOk {
            properties: create_sample_table(),
            mechanism: "PLAIN".into(),
            response: b"\0a\0b".into(),
            locale: "en".into(),
        },
        Method::QueueBind {
            queue: "q".into(),
            exchange: "x".into(),
            key: "k".into(),
            no_wait: true,
            arguments: create_sample_table(),
        },
        Method::Qos { prefetch_size: 0, prefetch_count: 9, global: false },
        Method::Nack { tag: 7, multiple: true, requeue: true },
    ];
    let mut seeds = Vec::new();
    for method in methods {
        let mut frame = Vec::new();
        method.encode(1, &mut frame);
        seeds.extend([frame[7..frame.len() - 1].to_vec(), frame]);
    }
    for (envelope, frame_max) in create_sample_envelopes().iter().zip([FRAME_MAX, 16].into_iter().cycle()) {
        let mut frames = HEARTBEAT.to_vec();
        ContentMethod::Publish { route: Route(envelope.route()), mandatory: true, immediate: false }
            .encode(1, &mut frames);
        encode_content(&mut frames, 1, envelope.properties().as_bytes(), envelope.body(), frame_max);
        seeds.push(frames);
    }
    seeds
}

fn fuzz_native(stream: &[u8]) -> usize {
    let mut input = stream;
    let mut accepted = 0;
    while let Ok(Some(payload)) = frame::peek_payload(input, frame::MAX_HANDSHAKE_BYTES) {
        accepted += fuzz_native_payload(payload);
        input = &input[payload.len() + 4..];
    }
    if stream.first().is_some_and(|byte| byte % 64 == 63) {
        // Large requests are validated before they are decoded.
        let mut large = stream[1..].to_vec();
        large.resize(frame::MAX_CONTROL_REQUEST_BYTES + 1, u8::MAX);
        accepted += usize::from(frame::decode_request(&large).is_ok());
    }
    accepted + fuzz_native_payload(stream)
}

fn fuzz_native_payload(payload: &[u8]) -> usize {
    fn count_converted<T: Wire<P>, P>(wire: P) -> usize {
        usize::from(T::from_wire(wire).map(T::into_wire).is_ok())
    }
    let request_count = match frame::decode_request(payload).ok().and_then(|request| request.kind) {
        Some(RequestKind::Publish(publish)) => publish
            .messages
            .into_iter()
            .flat_map(Envelope::parse)
            .map(|envelope| exercise_envelope(&envelope))
            .count(),
        Some(RequestKind::DeclareQueue(message)) => count_converted::<QueueSpec, _>(message),
        Some(RequestKind::ImportDefinitions(message)) => {
            frame::decode(&message).map_or(0, count_converted::<Definitions, pb::Definitions>)
        }
        other => other.iter().count(),
    };
    let response_count = match frame::decode::<Response>(payload).ok().and_then(|response| response.kind) {
        Some(ResponseKind::Queue(message)) => count_converted::<QueueInfo, _>(message),
        Some(ResponseKind::Page(message)) => count_converted::<PeekPage, _>(message),
        Some(ResponseKind::Status(message)) => count_converted::<Status, _>(message),
        Some(ResponseKind::Connections(message)) => count_converted::<Vec<ConnectionInfo>, _>(message.items),
        Some(ResponseKind::Consumers(message)) => count_converted::<Vec<ConsumerInfo>, _>(message.items),
        other => other.iter().count(),
    };
    request_count + response_count
}

fn native_seeds() -> Vec<Vec<u8>> {
    let spec = QueueSpec { arguments: create_sample_table(), ..QueueSpec::new("jobs") };
    let definitions = Definitions { queues: vec![("/".into(), spec.clone())], ..Definitions::default() };
    let definitions: pb::Definitions = definitions.into_wire().expect("the definitions are valid");
    let messages = create_sample_envelopes().into_iter().map(Envelope::into_bytes).collect();
    let requests = [
        RequestKind::Publish(pb::Publish { messages, allow_unroutable: true, no_confirm: false }),
        RequestKind::DeclareQueue(spec.into_wire().expect("the spec is valid")),
        RequestKind::ImportDefinitions(prost::Message::encode_to_vec(&definitions).into()),
    ];
    let both_forms = |kind| {
        let mut framed = Vec::new();
        frame::encode(&mut framed, &Request { id: 1, channel: 1, kind: Some(kind) });
        [framed[4..].to_vec(), framed]
    };
    requests.into_iter().flat_map(both_forms).collect()
}

fn fuzz_table(bytes: &[u8]) -> usize {
    let tables = Table::decode(bytes).into_iter().map(|table| {
        let encoded = table.to_bytes().expect("what was decoded can be encoded");
        assert_eq!(Table::decode(&encoded).and_then(|again| again.to_bytes()), Ok(encoded));
        black_box((table_to_json(&table), format!("{table:?}")));
        for (_, value) in table.iter() {
            black_box((value.to_string(), value.is_equivalent(value)));
        }
    });
    let parsed = Envelope::parse(Bytes::copy_from_slice(bytes));
    let envelopes = parsed.into_iter().chain(EnvelopeArena::default().join_parts(&[0, 0], bytes, b"body"));
    tables.count() + envelopes.map(|envelope| exercise_envelope(&envelope)).count()
}

fn table_seeds() -> Vec<Vec<u8>> {
    let both_forms =
        |envelope: Envelope| [envelope.as_bytes().to_vec(), envelope.properties().as_bytes().to_vec()];
    create_sample_envelopes()
        .into_iter()
        .flat_map(both_forms)
        .chain(create_sample_table().to_bytes())
        .collect()
}

/// An accepted envelope is trusted from then on, so no accessor may fail.
fn exercise_envelope(envelope: &Envelope) {
    let view = envelope.properties();
    black_box((envelope.ttl_millis(), envelope.delay_millis(), view.priority(), view.timestamp()));
    black_box((view.reply_to(), view.message_id(), view.user_id(), view.correlation_id()));
    for (_, value) in view.headers() {
        drop(black_box((value.as_key(), value.decode())));
    }
    black_box(properties_to_json(&envelope.to_message().properties));

    let copy = envelope.with_edited_properties(|_| {}).expect("what was decoded can be encoded");
    assert_eq!((copy.route(), copy.body()), (envelope.route(), envelope.body()));
    assert_eq!(
        (copy.is_persistent(), copy.delay_millis()),
        (envelope.is_persistent(), envelope.delay_millis())
    );
    assert_eq!(copy.with_edited_properties(|_| {}).as_ref(), Ok(&copy));
}

/// A table with every type of value.
fn create_sample_table() -> Table {
    let numbers = [Value::I8(-1), Value::U8(2), Value::I16(-3), Value::U16(4), Value::I32(-5), Value::U32(6)];
    let others = [Value::F32(0.5), Value::F64(1.5), Value::Decimal { scale: 2, digits: 314 }, Value::Void];
    Table::new()
        .with("numbers", Value::Array(numbers.into()))
        .with("nested", Value::Table(Table::new().with("others", Value::Array(others.into()))))
        .with("text", "words")
        .with("flag", true)
        .with("long", Value::I64(7))
        .with("bytes", Value::Bytes(vec![0, 255]))
        .with("time", Value::Timestamp(1_800_000_000))
}

fn create_sample_envelopes() -> Vec<Envelope> {
    let second = Duration::from_secs(1);
    let messages = [
        Message::new("plain"),
        Message::new("a body of several frames")
            .transient()
            .priority(3)
            .ttl(second)
            .delay(second)
            .cc(["copy"]),
        Message::new("")
            .id("7")
            .content_type("a/b")
            .reply_to("r")
            .correlation_id("c")
            .header("all", Value::Table(create_sample_table())),
    ];
    let encode = |message: Message| {
        Envelope::new(b"x", b"key", &message.properties, &message.body).expect("the message is valid")
    };
    messages.map(encode).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGETS: [Target; 5] = [AMQP, NATIVE, TABLE, JOURNAL, SEGMENT];

    #[test]
    fn every_seed_is_accepted() {
        for target in TARGETS {
            for seed in (target.seeds)() {
                assert!((target.run)(&seed) > 0, "{} rejects {}", target.name, seed.escape_ascii());
            }
        }
    }

    #[test]
    fn mutated_seeds_are_accepted_or_rejected_without_a_panic() {
        const ROUNDS: usize = 3000;
        let mut random = fastrand::Rng::with_seed(1);
        for target in TARGETS {
            let seeds = (target.seeds)();
            let inputs =
                seeds.iter().cycle().take(ROUNDS).map(|seed| mutate_input(seed.clone(), &mut random));
            let accepted = inputs.filter(|input| (target.run)(input) > 0).count();
            assert!((ROUNDS / 50..ROUNDS).contains(&accepted), "{} accepted {accepted}", target.name);
        }
    }

    #[test]
    fn journal_record_at_the_last_position_of_a_sub_log_is_rejected() {
        let mut seed = (JOURNAL.seeds)().remove(0);
        let enqueue_record = [&[2][..], &1_u64.to_be_bytes(), &0_u64.to_be_bytes()].concat();
        let offset =
            seed.windows(enqueue_record.len()).position(|window| window == enqueue_record).unwrap() + 9;
        for position in [(1 << 54) - 1, u64::MAX] {
            seed[offset..offset + 8].copy_from_slice(&position.to_be_bytes());
            assert_eq!((JOURNAL.run)(&seed), 0);
        }
    }

    #[test]
    fn index_entry_with_zero_record_bytes_is_corruption() {
        let mut seed = (SEGMENT.seeds)().remove(0);
        // The size in the second index entry. The file then ends after the first record.
        seed[52..56].fill(0);
        let first_bytes = u32::from_be_bytes(seed[28..32].try_into().unwrap());
        seed.truncate(68 + first_bytes as usize);
        assert_eq!((SEGMENT.run)(&seed), 0);
    }

    fn mutate_input(mut input: Vec<u8>, random: &mut fastrand::Rng) -> Vec<u8> {
        for _ in 0..random.usize(1..4) {
            let offset = random.usize(..input.len());
            match random.u8(..8) {
                0 => input.truncate(offset + 1),
                1 => input.insert(offset, random.u8(..)),
                2 => {
                    let end = input.len().min(offset + 8);
                    input[offset..end].fill(u8::MAX);
                }
                3 => input[offset] = 0,
                _ => input[offset] ^= 1 << random.u8(..8),
            }
        }
        input
    }
}
