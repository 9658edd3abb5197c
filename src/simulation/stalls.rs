//! A publisher that waits for a stalled disk is notified, and the status reports the cause.

use std::sync::Arc;

use super::client::{TestClient, create_envelope, wait_until};
use super::disk::{DATA_DIR, Faults, SimulatedDisk};
use super::disk_state::DiskState;
use crate::broker::{Core, Principal, PublishOptions, Settings, StallCause};
use crate::model::{BindingSpec, Message, QueueSpec, Result};

const KIB: usize = 1024;

/// Injects a stall, and publishes a message to `queue_count` queues with `publish`. Checks that only this
/// publisher is blocked, for `expected_cause` and until the stall ends.
fn check_stall(
    expected_cause: StallCause,
    queue_count: usize,
    inject_stall: fn(&mut Faults),
    publish: impl FnOnce(&mut TestClient) -> Result<()>,
) -> Result<()> {
    let disk = SimulatedDisk::new(DiskState::empty(), false);
    let mut settings = Settings { workers: 1, ..Settings::new(disk.path(DATA_DIR)) };
    settings.store.memory_limit_bytes = 8192 * KIB as u64;
    settings.store.disk_free_limit_bytes = 0;
    let core = Core::open(settings, Arc::new(disk.clone()))?;
    let admin = core.create_admin(&Principal::Embedded);
    let mut client = TestClient::connect(&core, &disk)?;
    let idle_client = TestClient::connect(&core, &disk)?;
    for index in 0..queue_count {
        let vhost = client.session.vhost();
        vhost.declare_queue(QueueSpec::new(index.to_string()))?.wait()?;
        vhost.bind(BindingSpec::queue(index.to_string(), "amq.fanout"))?.wait()?;
    }

    disk.with_faults(inject_stall);
    publish(&mut client)?;
    wait_until("the blocked notification", || client.sink.events.lock().is_blocked);
    wait_until("the stall in the status", || admin.count_stalled_publishers(expected_cause) == 1);
    assert_eq!(admin.get_status().stall_reason.as_deref(), Some(expected_cause.reason()));
    assert!(admin.list_connections().iter().map(|connection| connection.blocked).eq([true, false]));
    assert!(!idle_client.sink.events.lock().is_blocked);

    disk.with_faults(|faults| *faults = Faults::default());
    wait_until("the unblocked notification", || !client.sink.events.lock().is_blocked);
    wait_until("the end of the stall in the status", || admin.get_status().stall_reason.is_none());
    client.wait_for_confirms();
    drop((client, idle_client));
    core.shutdown()
}

/// Publishes `message` to all queues until the flow control refuses.
fn publish_until_throttled(client: &mut TestClient, message: &Message) -> Result<()> {
    while client.session.poll_publish() {
        client.publish_unchecked(&[create_envelope("amq.fanout", "", message)]);
    }
    Ok(())
}

#[test]
fn confirm_that_waits_for_the_journal_is_a_stall() -> Result<()> {
    check_stall(
        StallCause::Journal,
        1,
        |faults| faults.stalled = true,
        |client| {
            client.publish(&[create_envelope("amq.fanout", "", &Message::new("job"))]);
            Ok(())
        },
    )
}

#[test]
fn commit_that_waits_for_the_journal_is_a_stall() -> Result<()> {
    check_stall(
        StallCause::Journal,
        1,
        |faults| faults.stalled = true,
        |client| {
            let mut channel = client.session.open_channel(2)?;
            channel.select_transactions()?;
            let options = PublishOptions { mandatory: true, halt_on_error: true };
            channel.publish(&[create_envelope("amq.fanout", "", &Message::new("job"))], options);
            drop(channel.commit()?);
            Ok(())
        },
    )
}

#[test]
fn publish_that_waits_for_a_spill_is_a_stall() -> Result<()> {
    check_stall(
        StallCause::Spill,
        1,
        |faults| faults.are_segment_writes_stalled = true,
        |client| publish_until_throttled(client, &Message::new(vec![0; KIB]).transient()),
    )
}

#[test]
fn publish_that_waits_for_its_fanout_is_a_stall() -> Result<()> {
    check_stall(
        StallCause::Fanout,
        20,
        |faults| faults.are_segment_writes_stalled = true,
        |client| publish_until_throttled(client, &Message::new(vec![0; 512 * KIB]).transient()),
    )
}
