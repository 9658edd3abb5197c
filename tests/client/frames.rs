//! The native protocol at the frame level, as a client in another language uses it, and malformed frames.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use hutchmq::{ConnectOptions, Connection, Error, Result};
use pb::error::Code;
use pb::request::Kind as RequestKind;
use pb::response::Kind as ResponseKind;
use prost::Message;

use crate::fixture::*;
use crate::support::{WAIT_TIMEOUT, create_command};

#[allow(dead_code, clippy::large_enum_variant, reason = "generated code")]
pub mod pb {
    include!(concat!(env!("OUT_DIR"), "/hutch.rs"));
}

/// An envelope with routing key `jobs`, no properties, and the body `hi`.
const ENVELOPE: &[u8] = b"\x00\x04jobs\x00\x00\x00\x02\x00\x00hi";

pub struct RawClient(TcpStream);

fn encode_frame(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes(), payload].concat()
}

fn encode_request(id: u64, channel: u32, kind: RequestKind) -> Vec<u8> {
    encode_frame(&pb::Request { id, channel, kind: Some(kind) }.encode_to_vec())
}

fn build_hello(version: u32, heartbeat_ms: u32) -> RequestKind {
    let user = "guest".into();
    let password = "guest".into();
    let vhost = "/".into();
    RequestKind::Hello(pb::Hello { version, user, password, vhost, heartbeat_ms, ..Default::default() })
}

fn encode_publish(channel: u32, envelope: &'static [u8], count: usize) -> Vec<u8> {
    let publish = pb::Publish { messages: vec![envelope.into(); count], ..Default::default() };
    encode_request(0, channel, RequestKind::Publish(publish))
}

impl RawClient {
    fn connect(fixture: &Fixture) -> Self {
        Self::connect_to(fixture.address())
    }

    fn connect_to(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        Self(socket)
    }

    fn open(fixture: &Fixture) -> Self {
        Self::open_at(fixture.address())
    }

    /// Connects, logs in and opens channel 1.
    pub fn open_at(address: SocketAddr) -> Self {
        let mut client = Self::connect_to(address);
        assert!(matches!(client.call(0, build_hello(1, 0)), ResponseKind::Welcome(_)));
        assert!(matches!(client.call(1, RequestKind::OpenChannel(pb::Empty {})), ResponseKind::Done(_)));
        client
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    /// Reads one frame. Returns `None` for a heartbeat.
    fn read(&mut self) -> Option<ResponseKind> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut payload = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut payload).unwrap();
        pb::Response::decode(payload.as_slice()).unwrap().kind
    }

    pub fn call(&mut self, channel: u32, kind: RequestKind) -> ResponseKind {
        self.write(&encode_request(7, channel, kind));
        self.read().expect("a response")
    }

    /// Reads until EOF, and returns the error in the broker's `Closing` frame.
    fn read_close_error(mut self) -> pb::Error {
        loop {
            if let Some(ResponseKind::Closing(cause)) = self.read() {
                assert_eq!(self.0.read(&mut [0]).unwrap_or(0), 0, "bytes follow the last frame");
                return cause;
            }
        }
    }
}

#[test]
fn unsupported_version_is_rejected_with_both_version_numbers() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let mut client = RawClient::connect(&fixture);
    client.write(&encode_request(1, 0, build_hello(99, 0)));
    let cause = client.read_close_error();
    assert!(cause.text.contains("version 99") && cause.text.contains("speaks 1"), "{}", cause.text);
    Ok(())
}

#[test]
fn only_a_small_hello_is_accepted_before_login() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let first_frames = [
        (encode_request(1, 0, RequestKind::ListUsers(pb::Empty {})), "must be hello"),
        (20_000u32.to_be_bytes().to_vec(), "the limit is 16384"),
        (b"AMQP\0\0\x09\x01".to_vec(), "speaks AMQP"),
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "speaks HTTP"),
    ];
    for (bytes, expected) in first_frames {
        let mut client = RawClient::connect(&fixture);
        client.write(&bytes);
        let cause = client.read_close_error();
        assert!(cause.text.contains(expected), "{}", cause.text);
    }
    Ok(())
}

#[test]
fn malformed_frame_closes_only_its_connection_and_loses_no_message() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let observer = fixture.create_jobs_queue(&["kept"])?;
    let many_ids = pb::Select { ids: vec![String::new(); 600_000], ..Default::default() };
    let frames = [
        encode_frame(b"\xff\xff\xff"),
        u32::MAX.to_be_bytes().to_vec(),
        encode_publish(1, b"\x09short", 1),
        encode_publish(1, b"\x00\x04jobs\x00\x00\x00\x02\x20\x00", 1),
        encode_publish(2, ENVELOPE, 1),
        encode_publish(1, b"", 600_000),
        encode_request(1, 1, RequestKind::DeleteMessages(many_ids)),
    ];
    for bytes in frames {
        let mut client = RawClient::open(&fixture);
        let response = client.call(1, RequestKind::Get(pb::Get { queue: "jobs".into(), auto_ack: false }));
        assert!(matches!(response, ResponseKind::Deliver(_)));
        client.write(&bytes);
        assert!(client.read_close_error().code() == Code::Protocol);
        wait_for_counts(&observer, "jobs", 1, 0);
    }
    Ok(())
}

#[test]
fn corrupt_frames_do_not_affect_broker_health() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let observer = fixture.create_jobs_queue(&[])?;
    let arguments = b"\x0cx-max-lengthI\x00\x00\x00\x05"[..].into();
    let samples = [
        encode_publish(1, ENVELOPE, 3),
        encode_request(
            1,
            1,
            RequestKind::DeclareQueue(pb::QueueSpec { name: "q".into(), arguments, ..Default::default() }),
        ),
        encode_request(
            1,
            1,
            RequestKind::Consume(pb::ConsumeSpec { queue: "jobs".into(), ..Default::default() }),
        ),
        encode_request(
            1,
            1,
            RequestKind::Settle(pb::Settle {
                tags: vec![1, u64::MAX],
                outcome: 1,
                multiple: true,
                failure: None,
            }),
        ),
        encode_request(1, 1, RequestKind::Extend(pb::Extend { tag: 1, by_ms: u64::MAX })),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let mut client = RawClient::open(&fixture);
        let mut frames = samples.clone();
        let corrupted = &mut frames[random.usize(..samples.len())];
        let offset = random.usize(4..corrupted.len());
        corrupted[offset] = random.u8(..);
        client.write(&[frames.concat(), encode_request(9, 0, RequestKind::Close(pb::Empty {}))].concat());
        let _ = client.0.read_to_end(&mut Vec::new());
    }
    observer.queue("jobs")?;
    fixture.broker.health()
}

#[test]
fn invalid_request_fails_without_closing_the_connection() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let mut client = RawClient::open(&fixture);
    let settle =
        |outcome| RequestKind::Settle(pb::Settle { tags: vec![5], outcome, multiple: false, failure: None });
    let requests = [
        (1, settle(0), Code::UnknownDeliveryTag),
        (1, settle(77), Code::Invalid),
        (2, settle(0), Code::Invalid),
        (0, RequestKind::OpenChannel(pb::Empty {}), Code::Invalid),
        (1, RequestKind::OpenChannel(pb::Empty {}), Code::Invalid),
        (0, RequestKind::Bind(pb::BindingSpec::default()), Code::Invalid),
        (0, build_hello(1, 0), Code::Invalid),
    ];
    for (channel, kind, code) in requests {
        assert!(
            matches!(client.call(channel, kind), ResponseKind::Error(error) if error.code() == code),
            "{}",
            code.as_str_name()
        );
    }
    // Request id 7, and the unknown field 900, as a later protocol version might send.
    client.write(&encode_frame(b"\x08\x07\xa2\x38\x00"));
    assert!(matches!(client.read(), Some(ResponseKind::Error(_))));
    assert!(matches!(client.call(0, RequestKind::Ping(pb::Empty {})), ResponseKind::Done(_)));
    Ok(())
}

#[test]
fn protocol_supports_multiple_ack_and_auto_ack() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let observer = fixture.create_jobs_queue(&[])?;
    let mut client = RawClient::open(&fixture);
    // Writes one byte at a time, as TCP segmentation may deliver it.
    for byte in encode_publish(1, ENVELOPE, 3).chunks(1) {
        client.write(byte);
    }
    assert!(
        matches!(client.read(), Some(ResponseKind::Confirm(confirm)) if (confirm.first, confirm.count) == (1, 3))
    );
    for _ in 0..2 {
        client.call(1, RequestKind::Get(pb::Get { queue: "jobs".into(), auto_ack: false }));
    }
    client.call(
        1,
        RequestKind::Settle(pb::Settle { tags: vec![2], outcome: 0, multiple: true, failure: None }),
    );
    wait_for_counts(&observer, "jobs", 1, 0);

    let spec = pb::ConsumeSpec { queue: "jobs".into(), auto_ack: true, ..Default::default() };
    assert!(
        matches!(client.call(1, RequestKind::Consume(spec)), ResponseKind::ConsumerTag(tag) if !tag.is_empty())
    );
    assert!(
        matches!(client.read(), Some(ResponseKind::Deliver(batch)) if batch.messages == [ENVELOPE] && batch.first_tag == 3)
    );
    wait_for_counts(&observer, "jobs", 0, 0);
    Ok(())
}

#[test]
fn broker_sends_heartbeats_and_times_out_a_silent_client() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let mut client = RawClient::connect(&fixture);
    client.call(0, build_hello(1, 1000));
    assert!(client.read().is_none());
    assert!(client.read_close_error().code() == Code::Timeout);
    Ok(())
}

#[test]
fn client_sends_heartbeats_and_times_out_a_silent_broker() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("hutch://{}/?heartbeat=1", listener.local_addr().unwrap());
    let silent = thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        let kind = Some(ResponseKind::Welcome(pb::Welcome { version: 1, ..Default::default() }));
        socket.write_all(&encode_frame(&pb::Response { id: 0, channel: 0, kind }.encode_to_vec())).unwrap();
        let mut received = Vec::new();
        socket.read_to_end(&mut received).unwrap();
        received
    });
    let connection = ConnectOptions::new().no_reconnect().open(&url)?;
    assert!(silent.join().unwrap().ends_with(&[0; 4]));
    assert_error!(connection.open_channel(), Error::Closed(reason) if reason.contains("heartbeat"));
    Ok(())
}

#[test]
fn connecting_to_a_silent_or_amqp_port_reports_the_cause() -> Result<()> {
    let silent_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let options = ConnectOptions::new().timeout(Duration::from_millis(200));
    assert_error!(
        options.open(&format!("hutch://{}", silent_listener.local_addr().unwrap())),
        Error::Timeout(_)
    );

    let broker = hutchmq::Builder::temporary().amqp_listen("127.0.0.1:0").start()?;
    let amqp = broker.address(hutchmq::Endpoint::Amqp).unwrap();
    assert_error!(Connection::open(&format!("hutch://{amqp}")), Error::Protocol(reason) if reason.contains("AMQP"));
    Ok(())
}

/// Accepts a connection, and responds to its first requests with `responses`. Returns the open socket.
fn serve_responses(listener: &TcpListener, responses: Vec<ResponseKind>) -> TcpStream {
    let (mut socket, _) = listener.accept().unwrap();
    for kind in responses {
        let mut length = [0; 4];
        socket.read_exact(&mut length).unwrap();
        let mut payload = vec![0; u32::from_be_bytes(length) as usize];
        socket.read_exact(&mut payload).unwrap();
        let pb::Request { id, channel, .. } = pb::Request::decode(payload.as_slice()).unwrap();
        socket
            .write_all(&encode_frame(&pb::Response { id, channel, kind: Some(kind) }.encode_to_vec()))
            .unwrap();
    }
    socket
}

#[test]
fn login_and_recovery_that_meet_a_stopping_broker_are_retried() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("hutch://{}/", listener.local_addr().unwrap());
    let broker = thread::spawn(move || {
        let reason = "the broker is shutting down".to_string();
        let stopping = pb::Error { code: Code::Closed.into(), text: reason.clone(), details: vec![reason] };
        let welcome = ResponseKind::Welcome(pb::Welcome { version: 1, ..Default::default() });
        let done = ResponseKind::Done(pb::Empty {});
        serve_responses(&listener, vec![ResponseKind::Closing(stopping.clone())]);
        serve_responses(&listener, vec![welcome.clone(), done.clone()]);
        serve_responses(&listener, vec![ResponseKind::Closing(stopping.clone())]);
        let _open_socket = serve_responses(&listener, vec![welcome.clone(), ResponseKind::Error(stopping)]);
        serve_responses(&listener, vec![welcome, done.clone(), done])
    });
    let (connection, events) = EventReceiver::connect(ConnectOptions::new().heartbeat(Duration::ZERO), &url)?;
    let channel = connection.open_channel()?;
    let event_log = events.wait_until_restored();
    assert!(
        !event_log.iter().any(|event| matches!(event, hutchmq::Event::NotRestored { .. })),
        "{event_log:?}"
    );
    channel.close()?;
    broker.join().unwrap();
    Ok(())
}

#[test]
fn publish_with_no_confirm_is_numbered_but_not_confirmed() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    fixture.create_jobs_queue(&[])?;
    let mut client = RawClient::open(&fixture);
    let publish = pb::Publish { messages: vec![ENVELOPE.into(); 2], no_confirm: true, ..Default::default() };
    client.write(&encode_request(0, 1, RequestKind::Publish(publish)));
    client.write(&encode_publish(1, ENVELOPE, 1));
    assert!(matches!(client.read(), Some(ResponseKind::Confirm(pb::Confirm { first: 3, count: 1, .. }))));
    Ok(())
}

#[test]
fn queue_info_with_only_the_fields_of_the_first_release_is_accepted() -> Result<()> {
    let activity = Some(pb::Activity { total: 3, per_second: 0.5 });
    let queue = ResponseKind::Queue(pb::QueueInfo {
        spec: Some(pb::QueueSpec { name: "jobs".into(), ..Default::default() }),
        published: activity,
        delivered: activity,
        redelivered: activity,
        acked: activity,
        ..Default::default()
    });
    let done = ResponseKind::Done(pb::Empty {});
    let (url, broker) = start_first_release_broker(vec![done.clone(), queue, done.clone(), done]);
    let connection = Connection::open(&url)?;
    let channel = connection.open_channel()?;
    let queue = channel.declare_queue(hutchmq::QueueSpec::new("jobs"))?;
    assert_eq!((queue.delivered.total, queue.delivered_for_ack.total), (3, 0));
    channel.close()?;
    connection.close()?;
    broker.join().unwrap();
    Ok(())
}

/// Serves one connection as the first release does: a `Welcome` without `supports_failures`, then `responses`.
/// Returns the URL.
fn start_first_release_broker(responses: Vec<ResponseKind>) -> (String, thread::JoinHandle<TcpStream>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("hutch://{}/?heartbeat=0", listener.local_addr().unwrap());
    let welcome = ResponseKind::Welcome(pb::Welcome { version: 1, ..Default::default() });
    (url, thread::spawn(move || serve_responses(&listener, [vec![welcome], responses].concat())))
}

#[test]
fn worker_refuses_a_broker_that_ignores_failures() {
    let (url, broker) = start_first_release_broker(vec![ResponseKind::Done(pb::Empty {})]);
    let output = create_command().args(["--url", &url, "consume", "jobs", "--", "false"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("could discard a failed job"), "{output:?}");
    broker.join().unwrap();
}

#[test]
fn export_lists_a_vhost_without_metadata() {
    let definitions = pb::Definitions { vhosts: vec!["shop".into()], ..Default::default() };
    let (url, broker) = start_first_release_broker(vec![
        ResponseKind::Definitions(definitions),
        ResponseKind::Done(pb::Empty {}),
    ]);
    let output = create_command().args(["--url", &url, "definitions", "export"]).output().unwrap();
    let file: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(file["vhosts"], serde_json::json!([{ "name": "shop" }]));
    broker.join().unwrap();
}
