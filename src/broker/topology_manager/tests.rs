//! Tests of which requests a vhost's lock excludes, on a running broker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tempfile::TempDir;

use crate::broker::error::Result;
use crate::broker::stall::StallCause;
use crate::broker::{Core, Principal, Settings, Vhost};
use crate::model::{
    BindingSpec, Destination, Envelope, ExchangeKind, ExchangeSpec, Message, QueueSpec, Table, argument,
};
use crate::store::OsDisk;

const TIMEOUT: Duration = Duration::from_secs(30);

fn start_broker(data_directory: &TempDir) -> Result<Arc<Core>> {
    let mut settings = Settings { workers: 1, ..Settings::new(data_directory.path().join("data")) };
    settings.store.disk_free_limit_bytes = 0;
    Ok(Core::open(settings, Arc::new(OsDisk))?)
}

fn create_vhost(core: &Core, name: &str) -> Result<Vhost> {
    core.create_admin(&Principal::Embedded).set_vhost(name, None)?.wait()?;
    core.open_vhost(&Principal::Embedded, name)
}

fn declare_and_publish(vhost: &Vhost) -> Result<()> {
    vhost.declare_queue(QueueSpec::new("jobs"))?.wait()?;
    vhost.declare_exchange(ExchangeSpec::new("events", ExchangeKind::Fanout))?.wait()?;
    let destination = Destination::Queue("jobs".into());
    vhost
        .bind(BindingSpec {
            source: "events".into(),
            destination,
            key: String::new(),
            arguments: Table::new(),
        })?
        .wait()?;
    let message = Message::new("job");
    vhost.publish_message(Envelope::new(b"events", b"", &message.properties, &message.body)?)?.wait()?;
    Ok(())
}

/// Runs [`declare_and_publish`] on a worker. The result receives whether it succeeded.
fn submit_to_worker(core: &Core, vhost: &Vhost) -> Result<Receiver<bool>> {
    let (sender, receiver) = crossbeam_channel::bounded(1);
    let vhost = vhost.clone();
    core.workers().submit(move || sender.send(declare_and_publish(&vhost).is_ok()).unwrap())?;
    Ok(receiver)
}

#[test]
fn redeclaration_takes_no_write_lock() -> Result<()> {
    let data_directory = TempDir::new().unwrap();
    let core = start_broker(&data_directory)?;
    let vhost = create_vhost(&core, "shop")?;
    declare_and_publish(&vhost)?;
    let read_guard = vhost.topology().read();
    assert_eq!(submit_to_worker(&core, &vhost)?.recv_timeout(TIMEOUT), Ok(true));
    drop(read_guard);
    Ok(core.shutdown()?)
}

#[test]
fn write_locked_vhost_does_not_delay_another() -> Result<()> {
    let data_directory = TempDir::new().unwrap();
    let core = start_broker(&data_directory)?;
    let locked_vhost = create_vhost(&core, "locked")?;
    let mut guard = locked_vhost.topology().lock_for_transaction();
    guard.upgrade();
    let waiting_jobs = (0..4).map(|_| submit_to_worker(&core, &locked_vhost)).collect::<Result<Vec<_>>>()?;

    let other_vhost = create_vhost(&core, "other")?;
    assert_eq!(submit_to_worker(&core, &other_vhost)?.recv_timeout(TIMEOUT), Ok(true));
    assert!(waiting_jobs.iter().all(Receiver::is_empty));
    drop(guard);
    for job in waiting_jobs {
        assert_eq!(job.recv_timeout(TIMEOUT), Ok(true));
    }
    assert_eq!(locked_vhost.get_queue("jobs")?.ready, 4);
    Ok(core.shutdown()?)
}

fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Declares `queue_count` queues, each with one message that is dead-lettered to `expired` after `ttl_millis`.
fn publish_expiring_messages(vhost: &Vhost, queue_count: usize, ttl_millis: i64) -> Result<()> {
    vhost.declare_queue(QueueSpec::new("expired").transient())?.wait()?;
    vhost.bind(BindingSpec::queue("expired", "amq.direct").key(""))?.wait()?;
    for index in 0..queue_count {
        let mut spec = QueueSpec::new(index.to_string()).transient();
        spec.arguments.insert(argument::MESSAGE_TTL, ttl_millis);
        spec.arguments.insert(argument::DEAD_LETTER_EXCHANGE, "amq.direct");
        vhost.declare_queue(spec)?.wait()?;
        vhost.bind(BindingSpec::queue(index.to_string(), "amq.fanout"))?.wait()?;
    }
    let message = Message::new("job");
    vhost.publish_message(Envelope::new(b"amq.fanout", b"", &message.properties, &message.body)?)?.wait()?;
    Ok(())
}

#[test]
fn write_locked_vhosts_do_not_delay_dead_letters_in_another() -> Result<()> {
    const QUEUE_COUNT: usize = 20;
    let data_directory = TempDir::new().unwrap();
    let core = start_broker(&data_directory)?;
    let other_vhost = create_vhost(&core, "other")?;
    let locked_vhosts = [create_vhost(&core, "first")?, create_vhost(&core, "second")?];
    let mut guards = Vec::new();
    for vhost in &locked_vhosts {
        publish_expiring_messages(vhost, QUEUE_COUNT, 200)?;
        let mut guard = vhost.topology().lock_for_transaction();
        guard.upgrade();
        guards.push(guard);
    }

    let count_expired = |vhost: &Vhost| vhost.get_queue("expired").unwrap().ready as usize;
    publish_expiring_messages(&other_vhost, 1, 400)?;
    wait_until("the dead letter in the unlocked vhost", || count_expired(&other_vhost) == 1);
    drop(guards);
    for vhost in &locked_vhosts {
        wait_until("the remaining dead letters", || count_expired(vhost) == QUEUE_COUNT);
    }
    Ok(core.shutdown()?)
}

#[test]
fn publish_that_waits_for_a_locked_vhost_is_a_stall() -> Result<()> {
    let data_directory = TempDir::new().unwrap();
    let core = start_broker(&data_directory)?;
    let admin = core.create_admin(&Principal::Embedded);
    let vhost = create_vhost(&core, "locked")?;
    declare_and_publish(&vhost)?;
    let routed_count = admin.get_status().totals.routed;
    assert_ne!(routed_count, 0);
    let message = Envelope::new(b"events", b"", &Default::default(), b"job")?;
    std::thread::scope(|scope| {
        let mut guard = vhost.topology().lock_for_transaction();
        guard.upgrade();
        let publisher = scope.spawn(|| vhost.publish_message(message));
        wait_until("the stall", || admin.get_resource_status().stall_reason.is_some());
        assert_eq!(admin.count_stalled_publishers(StallCause::Topology), 1);
        let status = admin.get_status();
        assert_eq!((status.omitted_vhosts, status.queues), (1, 0));
        assert_eq!(status.totals.routed, routed_count, "an omitted queue must not lower a total");
        drop(guard);
        publisher.join().unwrap()?.wait()?;
        Result::<()>::Ok(())
    })?;
    wait_until("the end of the stall", || admin.get_resource_status().stall_reason.is_none());
    let status = admin.get_status();
    assert_eq!((status.omitted_vhosts, status.queues), (0, 1));
    Ok(core.shutdown()?)
}
