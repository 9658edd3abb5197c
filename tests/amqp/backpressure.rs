//! Backpressure: peers that do not read, and blocked publishers.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::types::{AMQPValue, FieldTable};
use tempfile::TempDir;

use crate::client::*;
use crate::support::{Server, wait_until};

/// Exceeds the total size of the broker's buffers and both socket buffers.
const MAX_BUFFERED_BYTES: usize = 128 * 1024 * 1024;

/// Writes `frames` repeatedly until the broker stops reading. Panics after [`MAX_BUFFERED_BYTES`].
fn write_until_stalled(mut socket: TcpStream, frames: &[u8]) {
    socket.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    let stall = (0..MAX_BUFFERED_BYTES / frames.len()).find_map(|_| socket.write_all(frames).err());
    assert_eq!(stall.expect("the broker reads without bound").kind(), ErrorKind::WouldBlock);
}

/// Starts a broker with an active disk alarm and two messages in `jobs`.
fn start_blocked_server(data: &TempDir) -> Server {
    let flags = ["--data-dir", data.path().to_str().unwrap(), "--disk-free-limit", "1000000GiB"];
    let mut first_run = Server::start_with(&flags[..2]);
    let mut client = Client::with_queue(&first_run, "jobs");
    client.write(&encode_message("jobs", b"job").repeat(2));
    client.close();
    assert!(first_run.stop().success());
    Server::start_with(&flags)
}

#[test]
fn consumer_that_never_reads_gets_bounded_deliveries_and_blocks_no_other() {
    let server = Server::start();
    let mut stalled = Client::with_queue(&server, "jobs");
    let mut publisher = Client::open(&server);
    stalled.consume("jobs", false);
    for _ in 0..1000 {
        publisher.publish("jobs", &vec![0; 64 * 1024]);
    }
    assert!(publisher.declare_queue("jobs").message_count > 500);

    let mut active = Client::open(&server);
    active.consume("jobs", true);
    let first_delivery_count = (0..500).filter(|_| !active.read_delivery().0.redelivered).count();
    drop(stalled);
    let redelivery_count = (500..1000).filter(|_| active.read_delivery().0.redelivered).count();
    assert!(first_delivery_count == 500 && redelivery_count > 0);
}

#[test]
fn deliveries_resume_when_a_paused_consumer_reads() {
    let server = Server::start();
    let mut slow = Client::with_queue(&server, "jobs");
    let mut publisher = Client::open(&server);
    slow.consume("jobs", true);
    for index in 0..200 {
        publisher.publish("jobs", &vec![index; 200_000]);
    }
    assert!(publisher.declare_queue("jobs").message_count > 0);
    assert!((0..200).all(|index| slow.read_delivery().1 == vec![index; 200_000]));
}

#[test]
fn peer_that_never_reads_its_replies_is_throttled_and_closed() {
    let server = Server::start();
    let client = Client::open(&server);
    let mut observer = Client::open(&server);
    let request = encode_method(method!(Basic basic::Cancel { consumer_tag: "t".repeat(255).into() }));
    write_until_stalled(client.clone_socket(), &request.repeat(100));
    assert_eq!(observer.declare_queue("jobs").message_count, 0);
    wait_until("the connection to close", || server.read_log().contains("does not read what it is sent"));
}

#[test]
fn unread_get_replies_are_bounded_and_resume_when_read() {
    let server = Server::start();
    let mut client = Client::with_queue(&server, "jobs");
    let mut observer = Client::open(&server);
    for _ in 0..100 {
        observer.publish("jobs", &vec![0; 500_000]);
    }
    observer.wait_for_depth("jobs", 100);
    client
        .write(&encode_method(method!(Basic basic::Get { queue: "jobs".into(), no_ack: true })).repeat(100));
    wait_until("the first gets", || observer.declare_queue("jobs").message_count < 97);
    assert!(observer.declare_queue("jobs").message_count > 50);
    for remaining in (0..100).rev() {
        assert_eq!(receive!(client, Basic basic::GetOk).message_count, remaining);
        client.read_body();
    }
}

#[test]
fn blocked_publisher_is_notified_and_acks_on_other_channels_are_handled() {
    let data = TempDir::new().unwrap();
    let server = start_blocked_server(&data);
    let mut client = Client::open(&server);
    client.open_channel(2);
    client.send(method!(Basic basic::Qos { prefetch_count: 1 }));
    receive!(client, Basic basic::QosOk);
    client.consume("jobs", false);
    client.read_delivery();

    client.write(
        &[encode_publish_frame(2, "jobs"), encode_header_frame(2, 0, BasicProperties::default())].concat(),
    );
    receive!(client, Connection connection::Blocked);
    client.send(method!(Basic basic::Ack { delivery_tag: 1 }));
    assert_eq!(client.read_delivery().1, b"job");
    assert_eq!(Client::open(&server).declare_queue("jobs").message_count, 0);
}

#[test]
fn settlements_do_not_overtake_a_blocked_publish_of_their_channel() {
    let data = TempDir::new().unwrap();
    let server = start_blocked_server(&data);
    let mut client = Client::open(&server);
    client.get("jobs", false);
    client.get("jobs", false);

    client.publish("jobs", b"result");
    receive!(client, Connection connection::Blocked);
    client.send(method!(Basic basic::Ack { delivery_tag: 1 }));
    client.send(method!(Basic basic::Reject { delivery_tag: 2 }));
    drop(client);
    Client::open(&server).wait_for_depth("jobs", 2);
}

#[test]
fn publisher_is_unblocked_when_the_broker_closes_the_channel_of_its_blocked_publish() {
    let encode_with_header = |queue, name: &str, value: String| {
        let mut headers = FieldTable::default();
        headers.insert(name.into(), AMQPValue::LongString(value.into()));
        let header = encode_header_frame(1, 0, BasicProperties::default().with_headers(headers));
        [encode_publish_frame(1, queue), header].concat()
    };
    let server = Server::start_with(&["--memory-limit=8MiB"]);
    let mut other_client = Client::with_queue(&server, "replies");
    let mut arguments = FieldTable::default();
    arguments.insert("x-message-deduplication".into(), AMQPValue::Boolean(true));
    other_client.send(method!(Queue queue::Declare { queue: "jobs".into(), arguments: arguments }));
    receive!(other_client, Queue queue::DeclareOk);

    let mut client = Client::connect(&server).log_in(4096, 0);
    client.consume("replies", true);
    // One commit exceeds the queue's index share, so the next one is blocked.
    client.send(method!(Tx tx::Select));
    receive!(client, Tx tx::SelectOk);
    let encode_keyed = |key: u32| encode_with_header("jobs", "x-deduplication-header", key.to_string());
    client.write(&(1..20_000).flat_map(encode_keyed).collect::<Vec<_>>());
    client.send(method!(Tx tx::Commit));
    receive!(client, Tx tx::CommitOk);
    client.write(&encode_keyed(0));
    client.send(method!(Tx tx::Commit));
    receive!(client, Connection connection::Blocked);

    // These properties exceed the consumer's frame_max.
    other_client.write(&encode_with_header("replies", "padding", "x".repeat(4096)));
    let methods = [client.read_method(), client.read_method()];
    let is_unblocked =
        |method| matches!(method, &AMQPClass::Connection(connection::AMQPMethod::Unblocked(_)));
    assert!(methods.iter().any(is_unblocked), "{methods:?}");
}

#[test]
fn blocked_publisher_with_a_full_buffer_gets_heartbeats_and_does_not_time_out() {
    let data = TempDir::new().unwrap();
    let server = start_blocked_server(&data);
    let mut client = Client::connect(&server).log_in(FRAME_MAX, 2);
    write_until_stalled(client.clone_socket(), &encode_message("jobs", &vec![0; 100_000]));
    receive!(client, Connection connection::Blocked);
    for _ in 0..6 {
        assert!(matches!(client.read_frame(), Some(AMQPFrame::Heartbeat)));
    }
}

#[test]
fn blocked_publisher_whose_acks_cannot_be_read_is_closed_and_its_messages_requeued() {
    let data = TempDir::new().unwrap();
    let server = start_blocked_server(&data);
    let mut client = Client::open(&server);
    client.get("jobs", false);
    let socket = client.clone_socket();
    thread::scope(|scope| {
        scope.spawn(|| write_until_stalled(socket, &encode_message("jobs", &vec![0; 100_000])));
        receive!(client, Connection connection::Blocked);
        let close = receive!(client, Connection connection::Close);
        assert!(close.reply_code == 506 && close.reply_text.as_str().contains("requeued"));
    });
    Client::open(&server).wait_for_depth("jobs", 2);
}

#[test]
fn blocked_publisher_does_not_delay_shutdown() {
    let data = TempDir::new().unwrap();
    let mut server = start_blocked_server(&data);
    let client = Client::open(&server);
    write_until_stalled(client.clone_socket(), &encode_message("jobs", &vec![0; 100_000]));
    assert!(server.stop().success());
}
