//! Frames with an invalid size, order or nesting get the protocol's error code, and affect no other
//! connection.

use crate::client::*;
use crate::support::Server;

fn encode_empty_header(body_size: u64) -> Vec<u8> {
    encode_header_frame(1, body_size, BasicProperties::default())
}

fn encode_raw_header(properties: &[u8]) -> Vec<u8> {
    encode_raw_frame(2, 1, &[&[0, 60, 0, 0][..], &[0; 8], properties].concat())
}

/// Encodes a length-prefixed table with `depth` levels of nested tables.
fn encode_nested_table(depth: usize) -> Vec<u8> {
    (0..depth).fold(vec![0; 4], |inner, _| {
        [&(inner.len() as u32 + 3).to_be_bytes()[..], b"\x01kF", &inner].concat()
    })
}

fn encode_declare(name: &[u8], table: &[u8]) -> Vec<u8> {
    encode_raw_frame(1, 1, &[&[0, 50, 0, 10, 0, 0, name.len() as u8], name, &[0], table].concat())
}

#[test]
fn each_malformed_frame_closes_only_its_connection_with_its_reply_code() {
    let publish = || encode_publish_frame(1, "jobs");
    let body = |bytes: &[u8]| encode_raw_frame(3, 1, bytes);
    let faults = [
        ("unknown frame type", 501, vec![encode_raw_frame(9, 1, b"x")]),
        ("wrong end byte", 501, vec![vec![8, 0, 0, 0, 0, 0, 0, 0]]),
        ("4 GiB announced", 501, vec![vec![1, 0, 1, 0xff, 0xff, 0xff, 0xff]]),
        ("past frame_max", 501, vec![publish(), encode_empty_header(1 << 20), body(&vec![0; FRAME_MAX + 1])]),
        ("heartbeat with a payload", 501, vec![encode_raw_frame(8, 0, b"x")]),
        ("empty method", 501, vec![encode_raw_frame(1, 1, b"")]),
        ("unknown method", 501, vec![encode_raw_frame(1, 1, &[0, 60, 9, 9])]),
        ("truncated method", 501, vec![encode_raw_frame(1, 1, &[0, 60, 0, 80, 0])]),
        ("bytes after the fields", 501, vec![encode_raw_frame(1, 1, &[0, 90, 0, 10, 0])]),
        ("name that is not UTF-8", 501, vec![encode_declare(b"\xff", &encode_nested_table(0))]),
        ("table longer than its frame", 501, vec![encode_declare(b"q", &[0xff; 4])]),
        ("unknown field type", 501, vec![encode_declare(b"q", b"\0\0\0\x03\x01k?")]),
        ("arguments nested too deep", 501, vec![encode_declare(b"q", &encode_nested_table(5000))]),
        (
            "headers nested too deep",
            501,
            vec![publish(), encode_raw_header(&[&[0x20, 0], &*encode_nested_table(5000)].concat())],
        ),
        ("flag without its property", 501, vec![publish(), encode_raw_header(&[0x80, 0])]),
        ("truncated content header", 501, vec![publish(), encode_raw_frame(2, 1, &[0, 60])]),
        ("server-only method", 503, vec![encode_method(method!(Basic basic::QosOk))]),
        ("connection method on a channel", 503, vec![encode_raw_frame(1, 1, &[0, 10, 0, 51])]),
        ("second open", 504, vec![encode_method(method!(Channel channel::Open))]),
        (
            "unopened channel",
            504,
            vec![encode_publish_frame(2, "jobs"), encode_header_frame(2, 0, BasicProperties::default())],
        ),
        ("channel method on channel 0", 504, vec![encode_raw_frame(1, 0, &[0, 90, 0, 10])]),
        ("header alone", 505, vec![encode_empty_header(1)]),
        ("body alone", 505, vec![body(b"x")]),
        ("body before its header", 505, vec![publish(), body(b"x")]),
        ("two headers", 505, vec![publish(), encode_empty_header(1), encode_empty_header(1)]),
        ("method inside content", 505, vec![publish(), encode_empty_header(2), body(b"x"), publish()]),
        ("body past its size", 505, vec![publish(), encode_empty_header(1), body(b"xx")]),
        ("content of another class", 505, vec![publish(), encode_raw_frame(2, 1, &[0; 14])]),
    ];
    let server = Server::start();
    let mut observer = Client::with_queue(&server, "jobs");
    for (fault, code, frames) in faults {
        let mut client = Client::open(&server);
        client.write(&frames.concat());
        assert_eq!(receive!(client, Connection connection::Close).reply_code, code, "{fault}");
        client.send(method!(Connection connection::CloseOk));
        assert!(client.read_frame().is_none(), "{fault}");
        assert_eq!(observer.declare_queue("jobs").message_count, 0, "{fault}");
    }
}

#[test]
fn malformed_frames_before_login_get_their_reply_code() {
    let faults = [
        (501, vec![1, 0, 0, 0xff, 0xff, 0xff, 0xff]),
        (503, encode_raw_frame(1, 0, b"\0\x0a\0\x28\x01/\0\0")),
        (505, encode_message("jobs", b"early")),
    ];
    let server = Server::start();
    for (code, frames) in faults {
        let mut client = Client::connect(&server);
        client.write(&[PROTOCOL_HEADER, &frames].concat());
        receive!(client, Connection connection::Start);
        assert_eq!(receive!(client, Connection connection::Close).reply_code, code);
        assert!(client.read_frame().is_none());
    }
}

#[test]
fn messages_before_a_malformed_frame_are_kept_and_close_times_out() {
    let server = Server::start();
    let mut client = Client::with_queue(&server, "jobs");
    client.write(
        &[encode_message("jobs", b"before"), encode_empty_header(1), encode_message("jobs", b"after")]
            .concat(),
    );
    receive!(client, Connection connection::Close);
    assert!(client.read_frame().is_none());

    let (found, body) = Client::open(&server).get("jobs", true);
    assert_eq!((found.message_count, body), (0, b"before".to_vec()));
}

#[test]
fn oversized_message_closes_only_its_channel_before_its_body_is_sent() {
    let server = Server::start();
    let mut client = Client::with_queue(&server, "jobs");
    client.write(&[encode_publish_frame(1, "jobs"), encode_empty_header(u64::MAX)].concat());
    let close = receive!(client, Channel channel::Close);
    assert_eq!((close.reply_code, close.class_id, close.method_id), (406, 60, 40));

    client.write(&encode_raw_frame(3, 1, b"already on its way"));
    client.send(method!(Channel channel::CloseOk));
    client.open_channel(1);
    assert_eq!(client.declare_queue("jobs").message_count, 0);
}

#[test]
fn incomplete_messages_on_many_channels_are_bounded() {
    let server = Server::start();
    let mut client = Client::open(&server);
    for number in 2..=6 {
        client.open_channel(number);
    }
    for number in 1..=6 {
        client.write(&encode_publish_frame(number, "jobs"));
        client.write(&encode_header_frame(number, 16_000_000, BasicProperties::default()));
        client.write(&encode_raw_frame(3, number, &vec![0; 100_000]).repeat(115));
    }
    assert_eq!(receive!(client, Connection connection::Close).reply_code, 506);
}

#[test]
fn corrupt_frames_do_not_affect_other_connections() {
    let frames = [
        encode_method(method!(Queue queue::Declare { queue: "target".into() })),
        encode_method(method!(Confirm confirm::Select)),
        encode_method(method!(Basic basic::Consume { queue: "target".into() })),
        encode_message("target", b"body"),
        encode_method(method!(Basic basic::Nack { multiple: true })),
        encode_method(method!(Queue queue::Delete { queue: "target".into() })),
    ]
    .concat();
    let server = Server::start();
    let mut observer = Client::with_queue(&server, "jobs");
    let mut random = fastrand::Rng::with_seed(91);
    for _ in 0..300 {
        let mut corrupted = frames.clone();
        corrupted[random.usize(..frames.len())] = random.u8(..);
        let mut client = Client::open(&server);
        client.write(&corrupted);
        client.clone_socket().shutdown(std::net::Shutdown::Write).unwrap();
        while client.read_raw_frame().is_some() {}
    }
    observer.publish("jobs", b"still works");
    assert_eq!(observer.get("jobs", true).1, b"still works");
}
