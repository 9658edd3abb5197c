//! A stopped broker leaks no thread or descriptor. The counts cover the entire process, so this is the only
//! test in its binary.

#![cfg(all(target_os = "linux", feature = "cli"))]

mod support;

use std::net::TcpStream;

use hutchmq::{Builder, ConnectOptions, Endpoint, Message, QueueSpec, Result};

fn count_threads_and_descriptors() -> [usize; 2] {
    ["/proc/self/task", "/proc/self/fd"].map(|dir| std::fs::read_dir(dir).unwrap().count())
}

#[test]
fn shutdown_leaves_no_thread_or_descriptor() -> Result<()> {
    let before = count_threads_and_descriptors();
    let ephemeral_address = "127.0.0.1:0";
    let broker = Builder::temporary()
        .listen(ephemeral_address)
        .amqp_listen(ephemeral_address)
        .http_listen(ephemeral_address)
        .metrics_listen(ephemeral_address)
        .start()?;
    let endpoints = [Endpoint::Native, Endpoint::Amqp, Endpoint::Http, Endpoint::Metrics];
    let idle_sockets =
        endpoints.map(|endpoint| TcpStream::connect(broker.address(endpoint).unwrap()).unwrap());
    let remote = ConnectOptions::new().no_reconnect().open(&broker.url().unwrap())?.open_channel()?;
    remote.declare_queue(QueueSpec::new("jobs"))?;
    remote.publish("", "jobs", Message::new("held"))?;
    let mut consumer = broker.connect()?.open_channel()?.consume("jobs")?;
    let unacked = consumer.next().unwrap()?;
    assert!(count_threads_and_descriptors() > before);

    broker.shutdown()?;
    drop((idle_sockets, remote, consumer, unacked));
    // `/proc` lists a thread briefly after it is joined.
    support::wait_until("all to be released", || count_threads_and_descriptors() == before);
    Ok(())
}
