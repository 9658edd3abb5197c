//! URLs with several hosts.

use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use hutchmq::*;
use socket2::{Domain, Socket, Type};

use crate::fixture::*;
use crate::proxy::Proxy;

/// Far below the default timeout and heartbeat of 30 seconds.
const MAX_FAILOVER_DURATION: Duration = Duration::from_secs(10);

fn format_url(hosts: &[SocketAddr]) -> String {
    format!("hutch://{}/", Vec::from_iter(hosts.iter().map(SocketAddr::to_string)).join(","))
}

/// Returns a listener that completes TCP handshakes and never responds, as that of a frozen process does.
fn bind_frozen_host() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Returns a socket that reserves a port and refuses connections.
fn bind_stopped_host() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

#[test]
fn open_skips_stopped_and_frozen_hosts() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let (_stopped_socket, stopped) = bind_stopped_host();
    let (_frozen_listener, frozen) = bind_frozen_host();
    let started_at = Instant::now();
    let connection = Connection::open(&format_url(&[stopped, frozen, fixture.address()]))?;
    assert!(started_at.elapsed() < MAX_FAILOVER_DURATION);
    connection.close()
}

#[test]
fn error_names_the_failure_of_each_host_and_not_the_password() {
    let (_stopped_socket, stopped) = bind_stopped_host();
    let (_frozen_listener, frozen) = bind_frozen_host();
    let url = format!("hutch://ann:hunter2@{frozen},{stopped}/");
    let result = ConnectOptions::new().timeout(Duration::from_secs(2)).open(&url);
    let Err(Error::Io(text)) = result else { panic!("{result:?}") };
    assert!(text.contains(&format!("timed out logging in to {frozen}")), "{text}");
    assert!(text.contains(&stopped.to_string()) && !text.contains("hunter2"), "{text}");
}

#[test]
fn open_fails_without_waiting_if_no_host_listens() {
    let [(_first_socket, first), (_second_socket, second)] = [(); 2].map(|()| bind_stopped_host());
    let started_at = Instant::now();
    assert_error!(Connection::open(&format_url(&[first, second])), Error::Io(text) if text.matches("no broker listens").count() == 2);
    assert!(started_at.elapsed() < MAX_FAILOVER_DURATION);
}

#[test]
fn wrong_password_is_reported_as_such() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let (_stopped_socket, stopped) = bind_stopped_host();
    let url = format!("hutch://guest:wrong@{stopped},{},{stopped}/", fixture.address());
    assert_error!(Connection::open(&url), Error::LoginRefused(_));
    Ok(())
}

#[test]
fn login_that_is_slower_than_the_first_timeout_succeeds() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let proxies = [(); 2].map(|()| Proxy::start(fixture.address()));
    for proxy in &proxies {
        proxy.set_accept_delay(Duration::from_millis(1200));
    }
    Connection::open(&format_url(&proxies.each_ref().map(Proxy::address))).map(drop)
}

#[test]
fn first_reconnection_attempt_is_immediate_and_tries_every_host() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let proxy = Proxy::start(fixture.address());
    let options =
        ConnectOptions::new().reconnect(Backoff::new(Duration::from_secs(600), Duration::from_secs(600)));
    let (connection, events) =
        EventReceiver::connect(options, &format_url(&[proxy.address(), fixture.address()]))?;
    proxy.set_rejecting(true);
    proxy.disconnect_all();
    let event_log = events.wait_until_restored();
    assert!(
        matches!(event_log[1], Event::Retrying { attempt: 1, delay: Duration::ZERO, .. }),
        "{event_log:?}"
    );
    connection.close()
}

#[test]
fn connection_to_a_frozen_host_is_left_within_seconds() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    fixture.create_jobs_queue(&[])?;
    let proxy = Proxy::start(fixture.address());
    let url = format_url(&[proxy.address(), fixture.address()]);
    let (connection, events) = EventReceiver::connect(ConnectOptions::new(), &url)?;
    let channel = connection.open_channel()?;
    let mut consumer = channel.consume("jobs")?;

    proxy.set_paused(true);
    let frozen_at = Instant::now();
    assert_error!(publish_text(&channel, "jobs", "interrupted"), Error::OutcomeUnknown(_));
    publish_text(&channel, "jobs", "later")?;
    assert!(frozen_at.elapsed() < MAX_FAILOVER_DURATION);
    assert!(matches!(events.wait_until_restored()[0], Event::Lost(Error::Timeout(_))));
    assert_eq!(receive_delivery(&mut consumer).body(), b"later");
    Ok(())
}

#[test]
fn idle_connection_outlasts_the_heartbeat_timeout() -> Result<()> {
    let fixture = Fixture::start(Transport::Socket)?;
    let connection = ConnectOptions::new().no_reconnect().open(&format_url(&[fixture.address(); 2]))?;
    thread::sleep(Duration::from_secs(2));
    connection.close()
}
