//! An end on another broker, over AMQP 0-9-1.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::delivery_queue::{DeliveryQueue, SourceMessage};
use super::end::{Confirms, Destination, End, Source, build_unroutable_error};
use crate::amqp::client::{AckMode, AmqpClient, AmqpDelivery, AmqpUri, ClientEvent, Interrupter};
use crate::model::{BindingSpec, ConsumeSpec, Envelope, Error, QueueSpec, Result};

/// The timeout of a connection attempt, and of each request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct RemoteEnd {
    client: AmqpClient,
    deliveries: DeliveryQueue,
    confirms: Confirms,
    is_mandatory: bool,
    /// Set once the end must fail although its connection works.
    failure: Option<Error>,
}

impl RemoteEnd {
    pub fn open(uri: &AmqpUri, connection_name: &str, interrupter: &Interrupter) -> Result<Self> {
        Ok(Self {
            client: AmqpClient::connect(uri, connection_name, REQUEST_TIMEOUT, interrupter)?,
            deliveries: DeliveryQueue::default(),
            confirms: Confirms::default(),
            is_mandatory: false,
            failure: None,
        })
    }

    fn handle_events(&mut self) {
        while let Some(event) = self.client.next_event() {
            match event {
                ClientEvent::Delivery(AmqpDelivery { tag, envelope, .. }) => {
                    self.deliveries.push(SourceMessage { tag, envelope });
                }
                ClientEvent::Nacked { sequence } => {
                    let refusals = &mut self.confirms.refusals;
                    let index = refusals.partition_point(|(number, _)| *number < sequence);
                    refusals.insert(
                        index,
                        (sequence, "the destination refused a message with basic.nack".into()),
                    );
                }
                ClientEvent::Returned { envelope } => self.failure = Some(build_unroutable_error(&envelope)),
                ClientEvent::Cancelled => {
                    self.failure = Some(Error::Cancelled("its queue was deleted or is unavailable".into()));
                }
            }
        }
        // A returned message is acked too, and a return does not have the number of its publish.
        if self.failure.is_none() {
            self.confirms.settled_count = self.client.settled_count();
        }
    }
}

impl End for RemoteEnd {
    fn count_messages(&mut self, queue: &str) -> Result<u64> {
        self.client.count_messages(queue).map(u64::from)
    }

    fn declare_queue(&mut self, queue: QueueSpec) -> Result<String> {
        self.client.declare_queue(&queue)
    }

    fn check_exchange(&mut self, name: &str) -> Result<()> {
        self.client.check_exchange(name)
    }

    fn poll(&mut self) -> Result<bool> {
        let result = if self.deliveries.is_full() {
            self.client.write_with_heartbeats().map(|()| false)
        } else {
            self.client.read_available()
        };
        self.handle_events();
        self.failure.clone().map_or(result, Err)
    }

    fn get_poll_fd(&self) -> Option<PollFd<'_>> {
        // While nothing reads the socket, a reset would end every wait at once.
        (!self.deliveries.is_full()).then(|| self.client.get_poll_fd(PollFlags::IN))
    }

    fn close(self: Box<Self>) -> Result<()> {
        // A broker that blocks a publisher does not read its close either.
        if self.client.unconfirmed_count() > 0 || self.client.blocked_reason().is_some() {
            return Ok(());
        }
        self.client.close()
    }
}

impl Source for RemoteEnd {
    fn bind_queue(&mut self, binding: BindingSpec) -> Result<()> {
        self.client.bind(&binding)
    }

    fn is_local_stream(&self, _: &str) -> Result<bool> {
        Ok(false)
    }

    fn start_consumer(&mut self, consumer: ConsumeSpec) -> Result<()> {
        self.client.set_prefetch(consumer.prefetch.try_into().unwrap_or(u16::MAX))?;
        self.client.consume(&consumer.queue, &consumer.tag, AckMode::Manual, consumer.arguments)
    }

    fn take_message(&mut self) -> Option<SourceMessage> {
        self.deliveries.pop()
    }

    fn buffered_count(&self) -> usize {
        self.deliveries.len()
    }

    fn ack(&mut self, tag: u64, multiple: bool) {
        self.client.ack(tag, multiple);
    }
}

impl Destination for RemoteEnd {
    fn start_publisher(&mut self, is_mandatory: bool) -> Result<()> {
        self.is_mandatory = is_mandatory;
        self.client.enable_confirms()
    }

    fn supports_original_route(&self) -> bool {
        self.client.is_hutchmq()
    }

    fn publish(&mut self, exchange: &[u8], routing_key: &[u8], message: &Envelope) -> Result<()> {
        let properties = message.properties().as_bytes();
        self.client.publish(exchange, routing_key, properties, message.body(), self.is_mandatory).map(drop)
    }

    fn confirms(&mut self) -> &mut Confirms {
        &mut self.confirms
    }

    fn blocked_reason(&self) -> Option<&str> {
        self.client.blocked_reason()
    }
}
