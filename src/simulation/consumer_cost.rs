//! The operations that consumers cost their queues do not grow with the number of other consumers.

use std::sync::Arc;

use super::client::{TestClient, create_envelope, wait_until};
use super::disk::{DATA_DIR, SimulatedDisk};
use super::disk_state::DiskState;
use crate::broker::{Core, Principal, Settings, Settlement};
use crate::model::{ConsumeSpec, Message, Outcome, QueueSpec, Result, argument};

fn start_broker() -> Result<(Arc<Core>, TestClient)> {
    let disk = SimulatedDisk::new(DiskState::empty(), false);
    let mut settings = Settings { workers: 1, ..Settings::new(disk.path(DATA_DIR)) };
    settings.store.disk_free_limit_bytes = 0;
    let core = Core::open(settings, Arc::new(disk.clone()))?;
    let client = TestClient::connect(&core, &disk)?;
    Ok((core, client))
}

fn count_consumer_updates(core: &Core) -> u64 {
    let queues = core.create_admin(&Principal::Embedded).list_queue_handles(None);
    queues.iter().map(|queue| queue.count_consumer_updates()).sum()
}

#[test]
fn closing_a_channel_costs_a_constant_for_each_consumer() -> Result<()> {
    const CONSUMER_COUNT: u64 = 20_000;
    for is_single_active in [false, true] {
        let (core, client) = start_broker()?;
        let spec =
            QueueSpec::new("jobs").transient().argument(argument::SINGLE_ACTIVE_CONSUMER, is_single_active);
        client.session.vhost().declare_queue(spec)?.wait()?;
        let mut channel = client.session.open_channel(2)?;
        for _ in 0..CONSUMER_COUNT {
            channel.start_consumer(ConsumeSpec::new("jobs"), |_| ())?;
        }
        let initial_count = count_consumer_updates(&core);
        channel.close().wait()?;
        let update_count = count_consumer_updates(&core) - initial_count;
        assert!(
            (CONSUMER_COUNT..=4 * CONSUMER_COUNT).contains(&update_count),
            "update_count is {update_count}"
        );
        assert_eq!(client.session.vhost().get_queue("jobs")?.consumers, 0);
        drop(client);
        core.shutdown()?;
    }
    Ok(())
}

#[test]
fn shared_prefetch_over_many_queues_costs_a_constant_for_each_ack() -> Result<()> {
    const QUEUE_COUNT: u64 = 200;
    const ACK_COUNT: u64 = 2 * QUEUE_COUNT;
    let (core, mut client) = start_broker()?;
    let mut channel = client.session.open_channel(2)?;
    channel.set_shared_prefetch(1);
    for index in 0..QUEUE_COUNT {
        let name = index.to_string();
        client.session.vhost().declare_queue(QueueSpec::new(&name).transient())?.wait()?;
        client.publish(&vec![create_envelope("", &name, &Message::new("job")); 4]);
        channel.start_consumer(ConsumeSpec::new(name), |_| ())?;
    }
    let initial_count = count_consumer_updates(&core);
    for tag in 1..=ACK_COUNT {
        wait_until("a delivery", || client.sink.events.lock().deliveries.len() as u64 == tag);
        channel.settle(&[Settlement { tag, multiple: false, outcome: Outcome::Ack }])?;
    }
    let update_count = count_consumer_updates(&core) - initial_count;
    assert!((ACK_COUNT..=10 * ACK_COUNT).contains(&update_count), "update_count is {update_count}");
    drop((channel, client));
    core.shutdown()
}
