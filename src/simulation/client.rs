//! A broker on a simulated disk, and an in-process client for it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::disk::{DATA_DIR, OperationIndex, SimulatedDisk};
use super::model::{QueueContents, RecoveredMessage};
use super::stream_model::{STREAM, StreamContents, StreamDelivery};
use crate::broker::{
    Channel, ClientInfo, Confirm, Core, Delivery, Principal, PublishOptions, Recipient, Session, Settings,
    Sink,
};
use crate::model::{Envelope, Error, Message, PeekSpec, Peeked, QueueInfo, Result, Table, Value, argument};
use crate::store::StoreOptions;

pub const MEMORY_LIMIT_BYTES: u64 = 256 * 1024;
pub const QUEUES: [&str; 9] =
    ["plain", "copy", "ranked", "brief", "unique", "jobs", "capped", "failed", "scratch"];

pub fn open_broker(disk: &SimulatedDisk) -> Result<Arc<Core>> {
    Core::open(create_settings(disk), Arc::new(disk.clone()))
}

/// Returns limits so low that a few dozen messages cause spills, new segments and checkpoints.
pub fn create_settings(disk: &SimulatedDisk) -> Settings {
    let defaults = Settings::new(disk.path(DATA_DIR));
    let store = StoreOptions {
        memory_limit_bytes: MEMORY_LIMIT_BYTES,
        disk_free_limit_bytes: 8 * 1024 * 1024,
        segment_bytes: 8 * 1024,
        journal_bytes: 48 * 1024,
        compact_min_records: 3,
        compact_live_percent: 80,
        ..defaults.store
    };
    Settings { store, workers: 1, ..defaults }
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Returns a body that encodes `number` throughout, so that any corruption is detectable.
pub fn create_body(number: u64) -> Vec<u8> {
    let words = if number.is_multiple_of(23) { 700 } else { 1 + number * 37 % 90 };
    number.to_be_bytes().repeat(words as usize)
}

fn parse_number(body: &[u8]) -> u64 {
    body.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

fn get_offset(message: &Message) -> Option<u64> {
    message
        .properties
        .headers
        .as_ref()?
        .get(argument::STREAM_OFFSET)
        .and_then(Value::as_i64)
        .map(|offset| offset as u64)
}

pub fn create_envelope(exchange: &str, key: &str, message: &Message) -> Envelope {
    Envelope::new(exchange.as_bytes(), key.as_bytes(), &message.properties, &message.body).unwrap()
}

/// Reads every queue, and retries until no message has moved or left the stream during the read.
pub fn read_queue_contents(core: &Arc<Core>) -> Result<QueueContents> {
    let vhost = core.open_vhost(&Principal::Embedded, "/")?;
    // Every move increases a queue's publish count or decreases its delayed count.
    let get_counts = |queue: QueueInfo| (queue.published.total, queue.delayed, queue.stream);
    let counts = || vhost.list_queues().map(|queues| Vec::from_iter(queues.into_iter().map(get_counts)));
    loop {
        let counts_before = counts()?;
        let mut contents = QueueContents::default();
        for queue in QUEUES.into_iter().chain([STREAM]) {
            if let Ok(peek) = vhost.peek_messages(queue, PeekSpec { limit: u32::MAX, ..PeekSpec::default() })
            {
                let messages = peek.wait()?.messages;
                contents.queues.insert(queue, messages.iter().map(to_recovered_message).collect());
                if queue == STREAM {
                    contents.stream = to_stream_contents(vhost.get_queue(STREAM)?, &messages);
                }
            }
        }
        if counts()? == counts_before {
            return core.check_health().map(|()| contents);
        }
    }
}

fn to_stream_contents(queue: QueueInfo, messages: &[Peeked]) -> StreamContents {
    let to_pair =
        |Peeked { message, .. }: &Peeked| (get_offset(message).unwrap(), parse_number(&message.body));
    StreamContents {
        info: queue.stream.unwrap(),
        messages: messages.iter().map(to_pair).collect(),
        body_bytes: messages.iter().map(|peeked| peeked.message.body.len() as u64).sum(),
    }
}

fn to_recovered_message(peeked: &Peeked) -> RecoveredMessage {
    let number = parse_number(&peeked.message.body);
    RecoveredMessage {
        number,
        is_intact: peeked.message.body == create_body(number),
        was_requeued: peeked.delivery_count > 0,
    }
}

/// The events that a client has received.
#[derive(Default)]
pub struct ReceivedEvents {
    /// By publish sequence number: the operation index at its confirm, or `None` if it failed.
    pub confirms: BTreeMap<u64, Option<OperationIndex>>,
    /// The failed publishes that a queue rejected.
    pub rejected: BTreeSet<u64>,
    /// Delivery tags, and their messages' numbers.
    pub deliveries: Vec<(u64, u64)>,
    /// The deliveries from the stream, by channel number.
    pub stream_deliveries: BTreeMap<u32, Vec<StreamDelivery>>,
    pub is_blocked: bool,
    /// Whether the broker has closed the session, after which a publish may never be confirmed.
    pub is_closed: bool,
    /// Makes the next delivery panic, on the thread that delivers it.
    pub must_panic: bool,
}

pub struct RecordingSink {
    disk: SimulatedDisk,
    pub events: Mutex<ReceivedEvents>,
}

pub struct TestClient {
    /// In confirm mode. Declared first, so that it is dropped before its session.
    pub publisher: Channel,
    pub session: Session,
    pub sink: Arc<RecordingSink>,
    pub published_count: u64,
}

impl TestClient {
    pub fn connect(core: &Arc<Core>, disk: &SimulatedDisk) -> Result<Self> {
        let sink = Arc::new(RecordingSink { disk: disk.clone(), events: Mutex::default() });
        let client =
            ClientInfo { protocol: "test", peer: None, local: None, tls: false, properties: Table::new() };
        let session =
            core.open_session(&Principal::Embedded, "/", client, Arc::clone(&sink) as Arc<dyn Sink>)?;
        let mut publisher = session.open_channel(1)?;
        publisher.enable_confirms()?;
        Ok(Self { publisher, session, sink, published_count: 0 })
    }

    /// Waits until publishing is allowed, and publishes. Does not wait for the confirms.
    pub fn publish(&mut self, messages: &[Envelope]) {
        wait_until("publishing to be allowed", || self.session.poll_publish() || self.is_closed());
        self.publish_unchecked(messages);
    }

    pub fn publish_unchecked(&mut self, messages: &[Envelope]) {
        let published =
            self.publisher.publish(messages, PublishOptions { mandatory: true, halt_on_error: false });
        self.publisher.confirm(published);
        self.published_count += messages.len() as u64;
    }

    /// Waits until each publish is confirmed or has failed, or the session is closed.
    pub fn wait_for_confirms(&self) {
        wait_until("confirms", || {
            self.is_closed() || self.sink.events.lock().confirms.len() as u64 == self.published_count
        });
    }

    pub fn is_closed(&self) -> bool {
        self.sink.events.lock().is_closed
    }

    pub fn take_deliveries(&self) -> Vec<(u64, u64)> {
        std::mem::take(&mut self.sink.events.lock().deliveries)
    }
}

impl Sink for RecordingSink {
    fn send_deliveries(&self, channel: u32, _: Recipient<'_>, first_tag: u64, deliveries: &[Delivery]) {
        let received_at = self.disk.now();
        let mut events = self.events.lock();
        assert!(!std::mem::take(&mut events.must_panic), "an injected panic");
        for (tag, Delivery { envelope, .. }) in (first_tag..).zip(deliveries) {
            let number = parse_number(envelope.body());
            if let Some(offset) = get_offset(&envelope.to_message()) {
                let delivery = StreamDelivery { tag, offset, number, received_at };
                events.stream_deliveries.entry(channel).or_default().push(delivery);
            } else {
                events.deliveries.push((tag, number));
            }
        }
    }

    fn send_confirm(&self, _: u32, Confirm { ids, failures, .. }: Confirm) {
        let now = self.disk.now();
        let mut events = self.events.lock();
        events.confirms.extend(ids.map(|id| (id, Some(now))));
        for (id, error) in failures {
            events.confirms.insert(id, None);
            events.rejected.extend(matches!(error, Error::Refused { .. }).then_some(id));
        }
    }

    fn notify_blocked(&self, reason: Option<&str>) {
        self.events.lock().is_blocked = reason.is_some();
    }

    fn notify_consumer_cancelled(&self, _: u32, _: &str, _: &str) {}

    fn resume_publishing(&self) {}

    fn close(&self, _: &str) {
        self.events.lock().is_closed = true;
    }

    fn flush(&self) {}

    fn has_capacity(&self) -> bool {
        true
    }
}
