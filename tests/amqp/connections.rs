//! Authentication, handshake timeouts, heartbeats, the connection limit, and closing connections.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use amq_protocol::frame::AMQPFrame;

use crate::client::*;
use crate::support::{Server, WAIT_TIMEOUT, wait_until};

#[test]
fn amqplain_authentication_succeeds() {
    let server = Server::start();
    let mut client = Client::connect(&server);
    client.authenticate("AMQPLAIN", b"\x05LOGINS\0\0\0\x05guest\x08PASSWORDS\0\0\0\x05guest");
    assert_eq!(receive!(client, Connection connection::Tune).frame_max as usize, FRAME_MAX);
}

#[test]
fn failed_login_is_403_and_the_password_is_not_logged() {
    let server = Server::start();
    for response in [&b"\0guest\0hunter2"[..], b"\0nobody\0hunter2", b"hunter2", b"\0\xff\0hunter2"] {
        let mut client = Client::connect(&server);
        client.authenticate("PLAIN", response);
        let close = receive!(client, Connection connection::Close);
        assert_eq!(close.reply_code, 403);
        assert!(!close.reply_text.as_str().contains("hunter2"));
        assert!(client.read_frame().is_none());
    }
    assert!(server.read_log().contains("login refused") && !server.read_log().contains("hunter2"));
}

#[test]
fn tune_ok_beyond_the_offered_limits_closes_the_connection() {
    let server = Server::start();
    for (channel_max, frame_max) in [(0, 8192), (u16::MAX, 8192), (1, 0), (1, 4095), (1, 1 << 20)] {
        let mut client = Client::connect(&server);
        client.authenticate("PLAIN", b"\0guest\0guest");
        receive!(client, Connection connection::Tune);
        client
            .send(method!(Connection connection::TuneOk { channel_max: channel_max, frame_max: frame_max }));
        assert!(client.read_frame().is_none());
    }
    assert_eq!(server.read_log().matches("the client chose channel_max").count(), 5);
}

#[test]
fn handshake_timeout_closes_silent_and_slow_clients_only() {
    let server = Server::start();
    let idle = Client::open(&server);
    let mut silent = Client::connect(&server);
    let mut slow = Client::connect(&server);
    slow.write(PROTOCOL_HEADER);
    receive!(slow, Connection connection::Start);

    let mut socket = slow.clone_socket();
    let started_at = Instant::now();
    socket.write_all(&[1, 0, 0, 0, 0, 0x10, 0]).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(250))).unwrap();
    while socket.write_all(&[0]).is_ok() && !matches!(socket.read(&mut [0]), Ok(0)) {
        assert!(started_at.elapsed() < WAIT_TIMEOUT, "partial input keeps resetting the handshake timeout");
    }
    assert!(silent.read_frame().is_none());
    idle.close();
}

#[test]
fn missed_heartbeats_close_the_connection_and_requeue_its_messages() {
    let server = Server::start();
    let mut observer = Client::with_queue(&server, "jobs");
    observer.publish("jobs", b"job");
    observer.wait_for_depth("jobs", 1);
    let mut client = Client::connect(&server).log_in(FRAME_MAX, 2);
    client.get("jobs", false);

    // Responds to heartbeats for longer than two intervals, and then stops.
    for _ in 0..6 {
        assert!(matches!(client.read_frame(), Some(AMQPFrame::Heartbeat)));
        client.write(&encode_frame(&AMQPFrame::Heartbeat));
    }
    assert_eq!(observer.declare_queue("jobs").message_count, 0);
    observer.wait_for_depth("jobs", 1);
    while let Some(frame) = client.read_frame() {
        assert!(matches!(frame, AMQPFrame::Heartbeat));
    }
}

#[test]
fn disconnect_at_any_byte_stores_no_partial_message_and_requeues_unacked_messages() {
    let server = Server::start();
    let mut observer = Client::with_queue(&server, "held");
    observer.declare_queue("cut");
    observer.publish("held", b"unacked");
    let frames = encode_message("cut", b"complete or nothing");
    for length in 0..=frames.len() {
        observer.wait_for_depth("held", 1);
        assert_eq!(observer.declare_queue("cut").message_count, 0, "after {length} bytes");
        let mut client = Client::open(&server);
        client.get("held", false);
        client.write(&frames[..length]);
    }
    observer.wait_for_depth("cut", 1);
    assert_eq!(observer.get("cut", true).1, b"complete or nothing");
}

#[test]
fn socket_stays_open_after_close_ok_until_a_timeout() {
    let server = Server::start();
    let mut client = Client::connect(&server).log_in(FRAME_MAX, 2);
    let started = Instant::now();
    client.send(method!(Connection connection::Close { reply_code: 200 }));
    receive!(client, Connection connection::CloseOk);
    assert!(client.read_frame().is_none());
    assert!(started.elapsed() >= Duration::from_secs(2));
}

#[test]
fn requests_sent_before_a_half_close_are_answered() {
    let server = Server::start();
    let mut client = Client::open(&server);
    client.send(method!(Queue queue::Declare { queue: "late".into(), durable: true }));
    client.clone_socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(receive!(client, Queue queue::DeclareOk).queue.as_str(), "late");
    assert!(client.read_frame().is_none());
}

#[test]
fn connections_over_the_limit_are_rejected_until_one_closes() {
    let server = Server::start_with(&["--max-connections", "2"]);
    let mut active = Client::open(&server);
    let mut handshaking = Client::connect(&server);
    handshaking.write(PROTOCOL_HEADER);
    receive!(handshaking, Connection connection::Start);

    let close = receive!(Client::connect(&server), Connection connection::Close);
    assert_eq!(close.reply_code, 506);
    assert!(close.reply_text.as_str().contains("too many connections"));
    active.declare_queue("unharmed");

    drop(handshaking);
    wait_until("a free connection slot", || {
        let mut client = Client::connect(&server);
        client.write(PROTOCOL_HEADER);
        matches!(client.read_method(), AMQPClass::Connection(connection::AMQPMethod::Start(_)))
    });
}

#[cfg(target_os = "linux")]
#[test]
fn connections_are_rejected_with_506_when_descriptors_are_exhausted() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let server = Server::start();
    let mut active = Client::with_queue(&server, "jobs");
    let limit = Rlimit { current: Some(100), maximum: Some(100) };
    prlimit(Pid::from_raw(server.pid().cast_signed()), Resource::Nofile, limit).unwrap();

    let clients: Vec<_> = (0..100).map(|_| Client::connect(&server)).collect();
    assert_eq!(receive!(Client::connect(&server), Connection connection::Close).reply_code, 506);
    assert_eq!(active.declare_queue("jobs").message_count, 0);
    drop(clients);
}

#[cfg(target_os = "linux")]
#[test]
fn idle_connection_uses_one_thread_and_one_descriptor_until_it_closes() {
    let server = Server::start();
    let count = |directory| std::fs::read_dir(format!("/proc/{}/{directory}", server.pid())).unwrap().count();
    let first = Client::with_queue(&server, "warm");
    let before = (count("task"), count("fd"));
    let is_within = |extra| count("task") <= before.0 + extra && count("fd") <= before.1 + extra;

    let clients: Vec<_> = (0..50).map(|_| Client::open(&server)).collect();
    wait_until("one of each per connection", || is_within(50));
    for client in clients {
        client.close();
    }
    wait_until("the threads and descriptors to be released", || is_within(0));
    first.close();
}

#[test]
fn shutdown_sends_320_and_does_not_wait_for_close_ok() {
    let mut server = Server::start();
    let mut open = Client::with_queue(&server, "jobs");
    let _not_logged_in = Client::connect(&server);
    open.consume("jobs", false);
    assert!(server.stop().success());
    assert_eq!(receive!(open, Connection connection::Close).reply_code, 320);
    assert!(open.read_frame().is_none());
}

#[test]
fn simultaneous_close_is_answered_with_close_ok() {
    let server = Server::start();
    let mut client = Client::open(&server);
    client.send(method!(Channel channel::Open));
    assert_eq!(receive!(client, Connection connection::Close).reply_code, 504);
    client.close();
}
