//! Fault injection: I/O errors, a full or stalled disk, and panics.

use std::sync::Arc;

use fastrand::Rng;
use rustix::io::Errno;

use super::broker_run::{BrokerRun, CrashImage};
use super::client::{MEMORY_LIMIT_BYTES, TestClient, create_body, create_envelope, open_broker, wait_until};
use super::disk::{CAPACITY_BYTES, SimulatedDisk};
use super::disk_state::{DiskState, Operation, SyncKind};
use super::power_loss::run_workload;
use crate::broker::{Core, Principal};
use crate::model::{ConsumeSpec, DeleteIf, Envelope, Error, Message, Outcome, QueueSpec, Result};

/// Checks a power loss at the end of `run`, and after a restart that has read unsynced data.
fn check_recovery(run: &BrokerRun, rng: &mut Rng) -> Result<(), String> {
    let end = run.image_after_kill(run.history.len());
    end.after_power_loss(rng).check()?;
    let next = run_workload(&end, 3, rng);
    [next.recovered_at, next.history.len()]
        .into_iter()
        .try_for_each(|index| next.image_after_kill(index).after_power_loss(rng).check())
}

fn create_job(queue: &str) -> Envelope {
    create_envelope("", queue, &Message::new(create_body(23)))
}

/// Starts a broker with an empty queue `plain`, and connects a client.
fn start_broker() -> Result<(SimulatedDisk, Arc<Core>, TestClient)> {
    let disk = SimulatedDisk::new(DiskState::empty(), false);
    let core = open_broker(&disk)?;
    let client = TestClient::connect(&core, &disk)?;
    client.session.vhost().declare_queue(QueueSpec::new("plain"))?.wait()?;
    Ok((disk, core, client))
}

fn count_confirmed(client: &TestClient) -> u64 {
    client.sink.events.lock().confirms.values().flatten().count() as u64
}

#[test]
fn failed_fsync_stops_the_broker_and_is_never_retried() {
    use SyncKind::*;
    for (seed, kind) in (0..).zip([Journal, Manifest, JournalDir, Segment, QueueDir, QueuesDir]) {
        let rng = &mut Rng::with_seed(seed);
        let run = CrashImage::new_disk().run_broker(rng, |workload, core, disk| {
            workload.declare_all()?;
            workload.run(20)?;
            disk.with_faults(|faults| faults.sync = Some(kind));
            workload.run(10_000).unwrap_err();
            wait_until("the failure", || core.check_health().is_err());
            core.open_vhost(&Principal::Embedded, "/")?
                .publish_message(create_job("plain"))
                .map(drop)
                .unwrap_err();
            Ok(())
        });
        assert!(
            matches!(&run.outcome, Err(Error::Storage(message)) if message.contains("cannot sync")),
            "{kind:?}"
        );
        let mut after =
            run.history.iter().skip_while(|operation| !matches!(operation, Operation::FailedSync(_)));
        let Some(Operation::FailedSync(failed)) = after.next() else { panic!("no sync failed") };
        assert!(
            !after.any(|operation| matches!(operation, Operation::Sync(id, _) if id == failed)),
            "{kind:?}"
        );
        assert_eq!(check_recovery(&run, rng), Ok(()), "{kind:?}");
    }
}

#[test]
fn failure_of_any_single_call_violates_no_guarantee() {
    let rng = &mut Rng::with_seed(6);
    let first = run_workload(&CrashImage::new_disk(), 40, rng);
    let start = first.image_after_kill(first.history.len() * 3 / 4);
    for calls in (0..300).step_by(5) {
        let disk = SimulatedDisk::new(start.disk_state.clone(), true);
        let errno = [Errno::IO, Errno::NOSPC, Errno::MFILE];
        disk.with_faults(|faults| faults.call = Some((calls, errno[calls % 3])));
        let run = start.run_broker_on(&disk, rng, |workload, _, _| {
            workload.declare_all().and_then(|()| workload.run(25))
        });
        assert_eq!(check_recovery(&run, rng), Ok(()), "call {calls} failed, with {:?}", run.outcome);
    }
}

#[test]
fn full_disk_blocks_publishers_until_space_is_freed_and_loses_nothing() {
    for seed in 0..3 {
        let rng = &mut Rng::with_seed(seed);
        let mut filled_at = 0;
        let run = CrashImage::new_disk().run_broker(rng, |workload, _, disk| {
            workload.declare_all()?;
            workload.run(15 * seed as usize)?;
            filled_at = disk.now();
            disk.with_faults(|faults| faults.taken_bytes = CAPACITY_BYTES);
            let sink = Arc::clone(&workload.client.sink);
            let core = workload.core;
            let disk = disk.clone();
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    let watcher = TestClient::connect(core, &disk).unwrap();
                    wait_until("the alarm", || {
                        !watcher.session.poll_publish() && watcher.sink.events.lock().is_blocked
                    });
                    disk.with_faults(|faults| faults.taken_bytes = 0);
                });
                while disk.with_faults(|faults| faults.taken_bytes) > 0 {
                    workload.run(1)?;
                }
                workload.run(10)
            })?;
            workload.record_confirms();
            assert!(sink.events.lock().confirms.values().all(Option::is_some));
            Ok(())
        });
        assert_eq!(run.outcome, Ok(()));
        run.check_power_loss_at(filled_at..filled_at + 60, rng).unwrap();
        assert_eq!(check_recovery(&run, rng), Ok(()));
    }
}

#[test]
fn consuming_or_deleting_frees_space_on_a_disk_that_the_broker_filled() -> Result<()> {
    for deleting in [false, true] {
        let (disk, core, mut client) = start_broker()?;
        disk.with_faults(|faults| faults.taken_bytes = CAPACITY_BYTES - 9 * 1024 * 1024);
        wait_until("the alarm", || {
            if client.session.poll_publish() && count_confirmed(&client) == client.published_count {
                client.publish_unchecked(&[create_job("plain")]);
            }
            client.sink.events.lock().is_blocked
        });
        let vhost = client.session.vhost();
        let full_bytes = disk.used_bytes();
        if deleting {
            vhost.delete_queue("plain", DeleteIf::default())?.wait()?;
        } else {
            assert_eq!(
                vhost.take_messages("plain", usize::MAX, Outcome::Ack)?.len() as u64,
                client.published_count
            );
        }
        wait_until("free disk space", || {
            client.session.poll_publish() && disk.used_bytes() < full_bytes * 3 / 4
        });
        drop(client);
        core.shutdown()?;
    }
    Ok(())
}

#[test]
fn stalled_disk_blocks_publishers_but_not_other_requests() -> Result<()> {
    let (disk, core, mut client) = start_broker()?;
    disk.with_faults(|faults| faults.stalled = true);
    while client.session.poll_publish() {
        client.publish_unchecked(&[create_job("plain")]);
        assert!(client.published_count * (create_job("plain").body().len() as u64) < MEMORY_LIMIT_BYTES);
    }
    let other = TestClient::connect(&core, &disk)?;
    other.session.vhost().declare_queue(QueueSpec::new("scratch").transient())?.wait()?;
    assert_eq!(other.session.vhost().take_messages("plain", 1, Outcome::Release)?.len(), 1);
    assert_eq!((core.check_health(), count_confirmed(&client)), (Ok(()), 0));

    disk.with_faults(|faults| faults.stalled = false);
    client.publish(&[create_job("plain")]);
    client.wait_for_confirms();
    assert_eq!(count_confirmed(&client), client.published_count);
    drop((client, other));
    core.shutdown()
}

/// Injects a panic into a busy broker, which must stop, report the cause, and violate no guarantee.
fn check_panic_recovery(inject_panic: impl FnOnce(&Arc<Core>, &SimulatedDisk) -> Result<()>) {
    let rng = &mut Rng::with_seed(7);
    let run = CrashImage::new_disk().run_broker(rng, |workload, core, disk| {
        workload.declare_all()?;
        workload.run(30)?;
        inject_panic(core, disk)?;
        workload.run(10_000)
    });
    assert!(
        matches!(&run.outcome, Err(Error::Closed(message)) if message.contains("an injected panic")),
        "{:?}",
        run.outcome
    );
    assert_eq!(check_recovery(&run, rng), Ok(()));
}

/// Connects a client whose next delivery panics, and publishes a message for it.
fn connect_panicking_client(core: &Arc<Core>, disk: &SimulatedDisk) -> Result<TestClient> {
    let mut client = TestClient::connect(core, disk)?;
    client.publish(&[create_job("scratch")]);
    client.sink.events.lock().must_panic = true;
    Ok(client)
}

#[test]
fn panic_in_a_dispatcher_stops_the_broker_and_loses_nothing() {
    check_panic_recovery(|core, disk| {
        let mut client = connect_panicking_client(core, disk)?;
        client.publisher.start_consumer(ConsumeSpec::new("scratch"), |_| ())?;
        wait_until("the failure", || core.check_health().is_err());
        Ok(())
    });
}

#[test]
fn panic_in_a_request_stops_the_broker_and_loses_nothing() {
    check_panic_recovery(|core, disk| {
        let mut client = connect_panicking_client(core, disk)?;
        core.workers().submit(move || {
            drop(client.publisher.get_message("scratch", false, 0).map(|pending| pending.wait()))
        })?;
        wait_until("the failure", || core.check_health().is_err());
        Ok(())
    });
}

#[test]
fn panic_in_a_checkpoint_or_spill_stops_the_broker_and_loses_nothing() {
    check_panic_recovery(|_, disk| {
        disk.with_faults(|faults| faults.panic = true);
        Ok(())
    });
}
