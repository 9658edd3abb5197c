//! Clusters of embedded brokers, and their in-process connections.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, thread};

use hutchmq::{
    Broker, Builder, Channel, Connection, Endpoint, Error, ManualClock, Message, QueueSpec, Result,
};
use tempfile::TempDir;

use crate::fixture::allocate_address;
use crate::support::{WAIT_TIMEOUT, wait_for, wait_until};

/// Starts three brokers that are not members yet. The directory has their secret.
fn start_brokers() -> Result<(TempDir, Vec<Broker>)> {
    start_brokers_with(|builder| builder)
}

fn start_brokers_with(configure: impl Fn(Builder) -> Builder) -> Result<(TempDir, Vec<Broker>)> {
    let directory = TempDir::new().unwrap();
    let secret_file = directory.path().join("secret");
    fs::write(&secret_file, "a secret of at least 16 bytes").unwrap();
    let addresses = [(); 3].map(|()| allocate_address());
    let start_broker = |address| {
        let builder = configure(Builder::temporary()).listen("127.0.0.1:0").amqp_listen("127.0.0.1:0");
        builder.cluster(address, &addresses, &secret_file).start()
    };
    let brokers = addresses.iter().map(start_broker).collect::<Result<_>>()?;
    Ok((directory, brokers))
}

fn start_cluster() -> Result<(TempDir, Vec<Broker>)> {
    let (directory, brokers) = start_brokers()?;
    brokers[0].init_cluster(WAIT_TIMEOUT)?;
    brokers[0].connect()?.open_channel()?.declare_queue(QueueSpec::new("jobs"))?;
    Ok((directory, brokers))
}

fn remove_leader(brokers: &mut Vec<Broker>) -> Broker {
    let is_leader = |broker: &Broker| {
        broker.cluster_status().is_some_and(|status| status.ready && status.leader == Some(status.address))
    };
    let index = wait_for("a leader", || brokers.iter().position(is_leader));
    brokers.remove(index)
}

fn format_url(brokers: &[Broker]) -> String {
    let hosts =
        Vec::from_iter(brokers.iter().map(|broker| broker.address(Endpoint::Native).unwrap().to_string()));
    format!("hutch://{}/", hosts.join(","))
}

/// Publishes and consumes on `channel` while `leader` shuts down, and checks that every confirmed message arrives.
fn check_failover(channel: &Channel, leader: Broker) -> Result<()> {
    let mut consumer = channel.consume("jobs")?;
    let confirmed_count = AtomicU64::new(0);
    let target_count = AtomicU64::new(u64::MAX);
    thread::scope(|scope| {
        let publisher = scope.spawn(|| {
            while confirmed_count.load(Relaxed) < target_count.load(Relaxed) {
                match channel.publish("", "jobs", Message::new(confirmed_count.load(Relaxed).to_string())) {
                    Ok(()) => _ = confirmed_count.fetch_add(1, Relaxed),
                    Err(Error::OutcomeUnknown(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        });
        wait_until("confirms", || confirmed_count.load(Relaxed) >= 20 || publisher.is_finished());
        let shutdown_result = leader.shutdown();
        target_count.store(confirmed_count.load(Relaxed) + 20, Relaxed);
        publisher.join().unwrap().and(shutdown_result)
    })?;
    let mut missing: HashSet<_> =
        (0..confirmed_count.into_inner()).map(|number| number.to_string()).collect();
    while !missing.is_empty() {
        let delivery = consumer.next_timeout(WAIT_TIMEOUT)?.unwrap_or_else(|| panic!("{missing:?} are lost"));
        missing.remove(str::from_utf8(delivery.body()).unwrap());
        assert!(matches!(delivery.ack(), Ok(()) | Err(Error::StaleDelivery)));
    }
    Ok(())
}

#[test]
fn manual_clock_skips_a_delay_in_a_cluster() -> Result<()> {
    let hour = std::time::Duration::from_secs(3600);
    let clock = ManualClock::new();
    let (_directory, brokers) = start_brokers_with(|builder| builder.manual_clock(&clock))?;
    brokers[0].init_cluster(WAIT_TIMEOUT)?;
    let channel = brokers[1].connect()?.open_channel()?;
    channel.declare_queue(QueueSpec::new("jobs"))?;
    channel.publish("", "jobs", Message::new("later").delay(hour))?;
    clock.advance(hour);
    assert_eq!(channel.consume("jobs")?.next_timeout(WAIT_TIMEOUT)?.unwrap().body(), b"later");
    Ok(())
}

#[test]
fn connection_on_every_node_has_all_permissions() -> Result<()> {
    let (_directory, brokers) = start_cluster()?;
    for (index, broker) in brokers.iter().enumerate() {
        let connection = broker.connect()?;
        let vhost = format!("vhost-{index}");
        connection.admin().create_vhost(&vhost)?;
        broker.connect_to(&vhost)?.open_channel()?.declare_queue(QueueSpec::new("jobs"))?;
        assert_eq!(connection.admin().whoami()?.name, "(embedded)");
        let channel = connection.open_channel()?;
        channel.publish("", "jobs", Message::new("resize"))?;
        assert_eq!(channel.queue("jobs")?.ready, index as u64 + 1);
        assert!(matches!(broker.connect_to("missing"), Err(Error::NotFound { .. })));
        let url_without_password = broker.url().unwrap().replace("guest:guest", ":");
        assert!(matches!(Connection::open(&url_without_password), Err(Error::LoginRefused(_))));
    }
    Ok(())
}

#[test]
fn embedded_connection_survives_a_failover() -> Result<()> {
    let (_directory, mut brokers) = start_cluster()?;
    let leader = remove_leader(&mut brokers);
    check_failover(&brokers[0].connect()?.open_channel()?, leader)
}

#[test]
fn socket_connection_with_several_hosts_survives_a_failover() -> Result<()> {
    let (_directory, mut brokers) = start_cluster()?;
    let leader = remove_leader(&mut brokers);
    brokers.insert(0, leader);
    let channel = Connection::open(&format_url(&brokers))?.open_channel()?;
    check_failover(&channel, brokers.remove(0))
}

#[test]
fn connection_ends_when_its_own_broker_shuts_down() -> Result<()> {
    let (_directory, mut brokers) = start_cluster()?;
    let leader = remove_leader(&mut brokers);
    // The last broker has no quorum, so its connection is reconnecting when it shuts down.
    brokers.insert(1, leader);
    let channels: Vec<_> =
        brokers.iter().map(|broker| broker.connect()?.open_channel()).collect::<Result<_>>()?;
    let consumers: Vec<_> = channels.iter().map(|channel| channel.consume("jobs")).collect::<Result<_>>()?;
    for ((broker, channel), mut consumer) in brokers.into_iter().zip(channels).zip(consumers) {
        broker.shutdown()?;
        assert!(matches!(consumer.next_timeout(WAIT_TIMEOUT), Err(Error::Closed(_))));
        assert!(matches!(channel.queue("jobs"), Err(Error::Closed(_))));
    }
    Ok(())
}

#[test]
fn node_that_is_not_a_member_rejects_clients_as_unavailable() -> Result<()> {
    let (_directory, brokers) = start_brokers()?;
    for result in [brokers[0].connect(), Connection::open(&brokers[0].url().unwrap())] {
        assert!(
            matches!(&result, Err(Error::Io(text)) if text.contains("this cluster node is")),
            "{result:?}"
        );
    }
    let result = Connection::open(&format_url(&brokers));
    assert!(
        matches!(&result, Err(Error::Io(text)) if text.matches("this cluster node is").count() == 3),
        "{result:?}"
    );

    let mut socket = TcpStream::connect(brokers[0].address(Endpoint::Amqp).unwrap()).unwrap();
    socket.write_all(b"AMQP\0\0\x09\x01").unwrap();
    let mut frame = Vec::new();
    socket.read_to_end(&mut frame).unwrap();
    // `connection.close` (class 10, method 50) with the reply code 320, CONNECTION_FORCED.
    assert_eq!(frame[7..13], [0, 10, 0, 50, 1, 64]);
    Ok(())
}
