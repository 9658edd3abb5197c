//! The benchmark's AMQP 0-9-1 target, which works with any broker.

use std::time::{Duration, Instant};

use super::check::DeliveryChecker;
use super::stamp::Stamp;
use super::workload::Plan;
use super::{BenchConsumer, BenchPublisher, Target, Topology};
use crate::amqp::client::{AckMode, AmqpClient, AmqpUri, ClientEvent, Interrupter};
use crate::amqp::codec::Method;
use crate::cli::failure::{Failure, Result};
use crate::model::Error;

const READ_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct AmqpTarget {
    uri: AmqpUri,
    timeout: Duration,
}

impl AmqpTarget {
    pub fn new(url: &str, timeout: Duration) -> Result<Self> {
        // A publisher without confirms does not read, and a publisher that has finished is idle.
        Ok(Self { uri: AmqpUri::parse(url)?.without_heartbeats(), timeout })
    }

    fn connect(&self) -> crate::Result<AmqpClient> {
        AmqpClient::connect(&self.uri, "hutchmq bench", self.timeout, &Interrupter::default())
    }
}

impl Target for AmqpTarget {
    fn declare_topology(&self, topology: &Topology) -> Result<()> {
        let mut client = self.connect()?;
        for queue in &topology.queues {
            client.declare_queue(queue)?;
        }
        if let Some(exchange) = &topology.exchange {
            client.declare_exchange(exchange)?;
        }
        for binding in &topology.bindings {
            client.bind(binding)?;
        }
        Ok(client.close()?)
    }

    fn delete_topology(&self, topology: &Topology) -> Result<()> {
        let exchange = topology.exchange.iter().map(|exchange| Method::ExchangeDelete {
            exchange: exchange.name.clone(),
            if_unused: false,
            no_wait: false,
        });
        let queues = topology.queues.iter().map(|queue| Method::QueueDelete {
            queue: queue.name.clone(),
            if_unused: false,
            if_empty: false,
            no_wait: false,
        });
        let mut client = self.connect()?;
        for method in exchange.chain(queues) {
            client.call(&method)?;
        }
        Ok(client.close()?)
    }

    fn create_publisher(&self, plan: &Plan) -> Result<Box<dyn BenchPublisher>> {
        let mut client = self.connect()?;
        if plan.flags.window > 0 {
            client.enable_confirms()?;
        }
        let mut properties = Vec::new();
        plan.message.properties.encode(None, &mut properties)?;
        Ok(Box::new(AmqpPublisher {
            client,
            timeout: self.timeout,
            exchange: plan.exchange_name().to_owned(),
            properties,
            body: plan.message.body.to_vec(),
        }))
    }

    fn create_consumer(&self, plan: &Plan, queues: &[String]) -> Result<Box<dyn BenchConsumer>> {
        let mut client = self.connect()?;
        let ack_mode = if plan.flags.prefetch > 0 { AckMode::Manual } else { AckMode::Automatic };
        client.set_prefetch(plan.flags.prefetch)?;
        for (queue_index, queue) in queues.iter().enumerate() {
            let arguments = plan.build_consume_spec(queue).arguments;
            client.consume_without_reply(queue, &queue_index.to_string(), ack_mode, arguments);
        }
        Ok(Box::new(AmqpConsumer { client, ack_mode, delivery_tags: Vec::new() }))
    }
}

struct AmqpPublisher {
    client: AmqpClient,
    timeout: Duration,
    exchange: String,
    properties: Vec<u8>,
    body: Vec<u8>,
}

impl BenchPublisher for AmqpPublisher {
    fn publish(&mut self, key: &str, stamp: Stamp) -> Result<()> {
        stamp.write(&mut self.body);
        self.client.publish(self.exchange.as_bytes(), key.as_bytes(), &self.properties, &self.body, false)?;
        Ok(())
    }

    fn flush(&mut self, window: u64) -> Result<u64> {
        self.client.flush()?;
        let started_at = Instant::now();
        while self.client.unconfirmed_count() >= window.max(1) {
            if started_at.elapsed() > self.timeout {
                return Err(Error::Timeout("waiting for the broker's reply".into()).into());
            }
            self.client.poll(READ_POLL_INTERVAL)?;
        }
        if let Some(ClientEvent::Nacked { .. }) = self.client.next_event() {
            return Err(Failure::new("the broker rejected a message with basic.nack"));
        }
        Ok(self.client.unconfirmed_count())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.client.close()?)
    }
}

struct AmqpConsumer {
    client: AmqpClient,
    ack_mode: AckMode,
    /// The deliveries of the current read.
    delivery_tags: Vec<u64>,
}

impl BenchConsumer for AmqpConsumer {
    fn receive(&mut self, checker: &mut DeliveryChecker<'_>) -> Result<()> {
        self.client.poll_borrowed(READ_POLL_INTERVAL, |delivery| {
            checker.check_delivery(delivery.consumer_tag.parse().unwrap_or(usize::MAX), delivery.body)?;
            if self.ack_mode == AckMode::Manual {
                self.delivery_tags.push(delivery.tag);
            }
            Ok::<_, Failure>(())
        })?;
        for tag in self.delivery_tags.drain(..) {
            self.client.ack(tag, false);
        }
        Ok(self.client.write_available()?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.client.close()?)
    }
}
