//! Starting and stopping brokers and connections within one process.

use std::process::Command;
use std::{env, fs, thread};

use hutchmq::*;

use crate::fixture::*;
use crate::support::wait_until;

// Compile-time check that the handles implement `Send`, and `Sync` where documented.
const _: () = {
    const fn assert_shareable<T: Clone + Send + Sync>() {}
    const fn assert_send<T: Send>() {}
    assert_shareable::<(Connection, Channel, Admin, Canceller)>();
    assert_send::<(Consumer, Subscription, Delivery, Receipt)>();
};

#[test]
fn several_brokers_run_in_one_process() -> Result<()> {
    let first = Fixture::start(Transport::Socket)?;
    let second = Fixture::start(Transport::Embedded)?;
    let one = first.create_jobs_queue(&["one"])?;
    let two = second.create_jobs_queue(&["two"])?;
    assert_eq!(drain_queue(&one, "jobs")?, ["one"]);
    first.broker.shutdown()?;
    assert_eq!(drain_queue(&two, "jobs")?, ["two"]);
    second.broker.shutdown()
}

#[test]
fn shutdown_wakes_every_blocked_call_with_its_cause() -> Result<()> {
    for transport in [Transport::Socket, Transport::Embedded] {
        let fixture = Fixture::start(transport)?;
        let channel = fixture.create_jobs_queue(&[])?;
        let mut consumer = channel.consume("jobs")?;
        let subscription = channel.consume_with("jobs", drop)?;
        let waiting = thread::spawn(move || consumer.next().expect("an error"));
        fixture.broker.shutdown()?;
        let cause = waiting.join().unwrap().unwrap_err();
        assert!(matches!(cause, Error::Closed(_)), "{cause:?}");
        assert_eq!(subscription.wait(), Err(cause.clone()));
        assert_eq!(publish_text(&channel, "jobs", ""), Err(cause));
    }
    Ok(())
}

#[test]
fn only_persistent_messages_in_durable_queues_survive_a_restart() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let fixture = Fixture::start_with(Broker::builder(dir.path()), Transport::Embedded)?;
    let channel = fixture.create_jobs_queue(&["persistent"])?;
    channel.publish("", "jobs", Message::new("transient").transient())?;
    channel.declare_queue(QueueSpec::new("brief").transient())?;
    fixture.broker.shutdown()?;

    let fixture = Fixture::start_with(Broker::builder(dir.path()), Transport::Socket)?;
    let channel = fixture.open_channel()?;
    assert_eq!(drain_queue(&channel, "jobs")?, ["persistent"]);
    assert_error!(channel.queue("brief"), Error::NotFound { .. });
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn shutdown_leaks_no_thread_or_descriptor() -> Result<()> {
    const SUBPROCESS_VARIABLE: &str = "IS_TEST_SUBPROCESS";
    if env::var_os(SUBPROCESS_VARIABLE).is_none() {
        // Other tests also own threads and sockets, so this test reruns itself in a separate process.
        let mut command = Command::new(env::current_exe().unwrap());
        let output = command
            .args(["--exact", "lifecycle::shutdown_leaks_no_thread_or_descriptor"])
            .env(SUBPROCESS_VARIABLE, "1")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains("1 passed"), "{report}");
        return Ok(());
    }
    let count_resources =
        || ["task", "fd"].map(|kind| fs::read_dir(format!("/proc/self/{kind}")).unwrap().count());
    let dir = tempfile::tempdir().unwrap();
    let before = count_resources();
    // The second iteration shows that the data directory lock was released.
    for _ in 0..2 {
        let broker = Broker::builder(dir.path()).listen("127.0.0.1:0").start()?;
        for connection in [broker.connect()?, Connection::open(&broker.url().unwrap())?] {
            let channel = connection.open_channel()?;
            channel.declare_queue(QueueSpec::new("jobs"))?;
            let _subscription = channel.consume_with("jobs", |job| job.ack().unwrap())?;
            channel.start_publish("", "jobs", Message::new(""))?;
            wait_for_counts(&channel, "jobs", 0, 0);
        }
        broker.shutdown()?;
        assert_eq!(count_resources()[1], before[1], "descriptors");
        // `/proc` lists a thread briefly after it is joined. A leaked pool thread would remain for seconds.
        let joined = std::time::Instant::now();
        wait_until("the threads to end", || count_resources() == before);
        assert!(joined.elapsed().as_millis() < 1500, "a thread outlived its owner");
    }
    Ok(())
}
