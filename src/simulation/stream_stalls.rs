//! What a stream's consumers receive while the disk is stalled.

use std::sync::Arc;

use super::client::{TestClient, create_envelope, wait_until};
use super::disk::{DATA_DIR, Faults, SimulatedDisk};
use super::disk_state::DiskState;
use crate::broker::{Channel, Core, Settings};
use crate::model::{ConsumeSpec, Message, QueueSpec, Result, StreamInfo, StreamOffset};

fn run_with_stream(test: impl FnOnce(&mut TestClient, &SimulatedDisk) -> Result<()>) -> Result<()> {
    let disk = SimulatedDisk::new(DiskState::empty(), false);
    let mut settings = Settings { workers: 1, ..Settings::new(disk.path(DATA_DIR)) };
    settings.store.disk_free_limit_bytes = 0;
    let core = Core::open(settings, Arc::new(disk.clone()))?;
    let mut client = TestClient::connect(&core, &disk)?;
    client.session.vhost().declare_queue(QueueSpec::stream("events").max_segment_bytes(4096))?.wait()?;
    test(&mut client, &disk)?;
    drop(client);
    core.shutdown()
}

fn append_message(client: &mut TestClient, body_bytes: usize) {
    client.publish(&[create_envelope("", "events", &Message::new(vec![0; body_bytes]))]);
}

fn start_consumer(client: &TestClient, channel_number: u32, offset: StreamOffset) -> Result<Channel> {
    let mut channel = client.session.open_channel(channel_number)?;
    channel.start_consumer(ConsumeSpec::new("events").offset(offset).prefetch(10), |_| ())?;
    Ok(channel)
}

fn list_received_offsets(client: &TestClient, channel_number: u32) -> Vec<u64> {
    let events = client.sink.events.lock();
    let deliveries = events.stream_deliveries.get(&channel_number).into_iter().flatten();
    deliveries.map(|delivery| delivery.offset).collect()
}

fn get_stream_info(client: &TestClient) -> StreamInfo {
    client.session.vhost().get_queue("events").unwrap().stream.unwrap()
}

#[test]
fn message_is_invisible_until_its_commit_is_durable() -> Result<()> {
    run_with_stream(|client, disk| {
        append_message(client, 8);
        client.wait_for_confirms();
        disk.with_faults(|faults| faults.stalled = true);
        append_message(client, 8);
        let _channel = start_consumer(client, 2, StreamOffset::First)?;
        wait_until("the durable message", || !list_received_offsets(client, 2).is_empty());
        let stalled_state = (list_received_offsets(client, 2), get_stream_info(client).next_offset);
        disk.with_faults(|faults| *faults = Faults::default());
        assert_eq!(stalled_state, (vec![0], 1));
        wait_until("the second message", || list_received_offsets(client, 2) == [0, 1]);
        Ok(())
    })
}

#[test]
fn reported_start_offset_is_never_past_the_durable_messages() -> Result<()> {
    run_with_stream(|client, disk| {
        append_message(client, 8);
        client.wait_for_confirms();
        let mut channel = client.session.open_channel(2)?;
        disk.with_faults(|faults| faults.stalled = true);
        append_message(client, 8);
        let mut start_offset = None;
        let spec = ConsumeSpec::new("events").offset(StreamOffset::Next).prefetch(10);
        let result = channel.start_consumer(spec, |started| start_offset = started.start_offset);
        disk.with_faults(|faults| *faults = Faults::default());
        result?;
        assert_eq!(start_offset, Some(1));
        Ok(())
    })
}

#[test]
fn stalled_segment_read_delays_no_other_consumer() -> Result<()> {
    run_with_stream(|client, disk| {
        append_message(client, 8192);
        wait_until("the segment", || get_stream_info(client).segments == 1);
        disk.with_faults(|faults| faults.are_segment_reads_stalled = true);
        let _cold_channel = start_consumer(client, 2, StreamOffset::First)?;
        let _tail_channel = start_consumer(client, 3, StreamOffset::Next)?;
        for offset in 1..=2 {
            append_message(client, 8);
            wait_until("the new message", || list_received_offsets(client, 3).last() == Some(&offset));
        }
        let stalled_offsets = list_received_offsets(client, 2);
        disk.with_faults(|faults| *faults = Faults::default());
        assert!(stalled_offsets.is_empty());
        wait_until("all messages", || list_received_offsets(client, 2) == [0, 1, 2]);
        Ok(())
    })
}
