//! An end on this broker. It is a broker [`Connection`] without a socket, so every rule for clients applies to it.

mod sink;

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::PollFd;

use self::sink::{Inbox, LocalEncoder, LocalSink};
use super::control::WorkerControl;
use super::delivery_queue::{DeliveryQueue, SourceMessage};
use super::end::{Confirms, Destination, End, Source};
use crate::broker::{
    ChannelOperation, ClientInfo, Command, ConfirmPolicy, Connection, ConnectionOptions, Core, Operation,
    OrderingScope, PrefetchSource, Principal, PublishFailurePolicy, Settlement, Vhost,
};
use crate::memory::MemoryBudget;
use crate::model::{
    BindingSpec, ConsumeSpec, Envelope, EnvelopeArena, Error, Outcome, QueueSpec, Result, Table, Writer,
};
use crate::net::Mailbox;

const CHANNEL: u32 = 1;
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECTION_OPTIONS: ConnectionOptions = ConnectionOptions {
    ordering_scope: OrderingScope::Connection,
    confirm_policy: ConfirmPolicy::OnRequest,
    publish_failure_policy: PublishFailurePolicy::ReturnOrFail,
    max_channels: None,
};

pub(super) struct LocalEnd {
    /// The transfer's limit on unconfirmed publishes bounds it.
    mailbox: Mailbox<Connection<LocalEncoder>>,
    sink: Arc<LocalSink>,
    vhost: Vhost,
    /// Resumes the consumer after the inbox was full.
    notify_drained: Box<dyn Fn()>,
    deliveries: DeliveryQueue,
    settlements: Vec<Settlement>,
    consumer_tag: Option<String>,
    publishes: Vec<Envelope>,
    arena: EnvelopeArena,
    route_buffer: Vec<u8>,
    confirms: Confirms,
    blocked_reason: Option<String>,
    is_mandatory: bool,
}

impl LocalEnd {
    pub fn open(
        core: &Core,
        principal: &Principal,
        vhost: &str,
        connection_name: &str,
        control: &Arc<WorkerControl>,
    ) -> Result<Self> {
        let mailbox = Mailbox::new(core.workers(), core.blocking_pool(), &MemoryBudget::unlimited());
        let sink = Arc::new(LocalSink {
            inbox: Mutex::default(),
            control: Arc::clone(control),
            mailbox_waker: mailbox.waker(),
        });
        let properties = Table::new().with("connection_name", connection_name);
        let client = ClientInfo { protocol: "shovel", peer: None, local: None, tls: false, properties };
        let session = core.open_session(principal, vhost, client, sink.clone())?;
        let drain_notifier = session.create_drain_notifier();
        let end = Self {
            mailbox,
            sink,
            vhost: session.vhost().clone(),
            notify_drained: Box::new(move || drain_notifier.notify()),
            deliveries: DeliveryQueue::default(),
            settlements: Vec::new(),
            consumer_tag: None,
            publishes: Vec::new(),
            arena: EnvelopeArena::default(),
            route_buffer: Vec::new(),
            confirms: Confirms::default(),
            blocked_reason: None,
            is_mandatory: false,
        };
        end.mailbox.start(Connection::new(session, LocalEncoder(Arc::clone(&end.sink)), CONNECTION_OPTIONS));
        end.submit_operation(Operation::OpenChannel);
        Ok(end)
    }

    /// If the mailbox has stopped, the inbox gets a failure.
    fn submit_operation(&self, operation: Operation<LocalEncoder>) {
        self.mailbox.push([(Command { channel: CHANNEL, context: (), may_reply: false, operation }, 0)]);
    }

    fn submit_on_channel(&self, operation: ChannelOperation<LocalEncoder>) {
        self.submit_operation(Operation::OnChannel(operation));
    }

    fn submit_buffered(&mut self) {
        if !self.settlements.is_empty() {
            let settlements = mem::take(&mut self.settlements);
            self.submit_on_channel(ChannelOperation::Settle(settlements));
        }
        if !self.publishes.is_empty() {
            let messages = mem::take(&mut self.publishes);
            self.submit_on_channel(ChannelOperation::Publish { messages, mandatory: self.is_mandatory });
        }
    }

    /// Blocks until `take_reply` returns a value, or the connection fails.
    fn wait_for_reply<T>(&self, take_reply: impl Fn(&mut Inbox) -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + REPLY_TIMEOUT;
        while Instant::now() < deadline {
            let mut inbox = self.sink.inbox.lock();
            if let Some(result) = take_reply(&mut inbox).map(Ok).or_else(|| inbox.failure.clone().map(Err)) {
                return result;
            }
            drop(inbox);
            self.sink.control.wait([], deadline - Instant::now());
        }
        Err(Error::Timeout("waiting for this broker's reply".into()))
    }
}

impl End for LocalEnd {
    fn count_messages(&mut self, queue: &str) -> Result<u64> {
        Ok(self.vhost.declare_queue_passive(queue)?.ready)
    }

    fn declare_queue(&mut self, queue: QueueSpec) -> Result<String> {
        self.submit_on_channel(ChannelOperation::Call(queue));
        self.wait_for_reply(|inbox| inbox.declared_queue.take())
    }

    fn check_exchange(&mut self, name: &str) -> Result<()> {
        self.vhost.get_exchange(name)?;
        Ok(())
    }

    fn poll(&mut self) -> Result<bool> {
        self.submit_buffered();
        let mut inbox = self.sink.inbox.lock();
        let mut has_drained = false;
        if self.deliveries.is_empty() {
            mem::swap(&mut self.deliveries, &mut inbox.deliveries);
            has_drained = self.deliveries.is_full();
        }
        self.confirms.settled_count = inbox.confirms.settled_count;
        self.confirms.refusals.append(&mut inbox.confirms.refusals);
        self.blocked_reason.clone_from(&inbox.blocked_reason);
        let failure = inbox.failure.clone();
        drop(inbox);
        if has_drained {
            (self.notify_drained)();
        }
        failure.map_or(Ok(false), Err)
    }

    fn get_poll_fd(&self) -> Option<PollFd<'_>> {
        None
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.submit_buffered();
        let Some(consumer_tag) = self.consumer_tag.take() else { return Ok(()) };
        // A release does not count towards a delivery limit, as the requeue of a closing channel would.
        self.submit_on_channel(ChannelOperation::CancelConsumer(consumer_tag));
        let release = Settlement { tag: 0, multiple: true, outcome: Outcome::Release };
        self.submit_on_channel(ChannelOperation::Settle(vec![release]));
        self.submit_operation(Operation::Close);
        self.mailbox.finish();
        Ok(())
    }
}

impl Source for LocalEnd {
    fn bind_queue(&mut self, binding: BindingSpec) -> Result<()> {
        self.vhost.bind(binding)?.wait()
    }

    fn is_local_stream(&self, queue: &str) -> Result<bool> {
        Ok(self.vhost.declare_queue_passive(queue)?.stream.is_some())
    }

    fn start_consumer(&mut self, consumer: ConsumeSpec) -> Result<()> {
        let spec = Box::new(consumer);
        self.submit_on_channel(ChannelOperation::StartConsumer {
            spec,
            prefetch_source: PrefetchSource::ConsumeSpec,
        });
        self.consumer_tag = Some(self.wait_for_reply(|inbox| inbox.consumer_tag.take())?);
        Ok(())
    }

    fn take_message(&mut self) -> Option<SourceMessage> {
        self.deliveries.pop()
    }

    fn buffered_count(&self) -> usize {
        self.deliveries.len() + self.sink.inbox.lock().deliveries.len()
    }

    fn ack(&mut self, tag: u64, multiple: bool) {
        self.settlements.push(Settlement { tag, multiple, outcome: Outcome::Ack });
    }
}

impl Destination for LocalEnd {
    fn start_publisher(&mut self, is_mandatory: bool) -> Result<()> {
        self.is_mandatory = is_mandatory;
        self.submit_on_channel(ChannelOperation::EnableConfirms);
        Ok(())
    }

    fn supports_original_route(&self) -> bool {
        true
    }

    fn publish(&mut self, exchange: &[u8], routing_key: &[u8], message: &Envelope) -> Result<()> {
        self.route_buffer.clear();
        Writer(&mut self.route_buffer).write_route(exchange, routing_key)?;
        let properties = message.properties().as_bytes();
        self.publishes.push(self.arena.join_parts(&self.route_buffer, properties, message.body())?);
        Ok(())
    }

    fn confirms(&mut self) -> &mut Confirms {
        &mut self.confirms
    }

    fn blocked_reason(&self) -> Option<&str> {
        self.blocked_reason.as_deref()
    }
}

impl Drop for LocalEnd {
    /// Discards the deferred publishes, whose messages return to the source.
    fn drop(&mut self) {
        self.mailbox.waker().stop();
    }
}
