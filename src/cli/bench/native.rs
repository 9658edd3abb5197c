//! The benchmark's target for the Rust client, remote or embedded. It uses only the public API.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;

use super::check::DeliveryChecker;
use super::stamp::Stamp;
use super::workload::Plan;
use super::{BenchConsumer, BenchPublisher, Target, Topology};
use crate::cli::failure::Result;
use crate::{Channel, Connection, Consumer, Delivery, Message, Receipt};

/// Wraps a function that opens a connection.
pub struct NativeTarget<'a>(pub &'a dyn Fn() -> crate::Result<Connection>);

impl NativeTarget<'_> {
    fn open_channel(&self) -> crate::Result<Channel> {
        self.0()?.open_channel()
    }
}

impl Target for NativeTarget<'_> {
    fn declare_topology(&self, topology: &Topology) -> Result<()> {
        let channel = self.open_channel()?;
        for queue in &topology.queues {
            channel.declare_queue(queue.clone()).map(drop)?;
        }
        if let Some(exchange) = &topology.exchange {
            channel.declare_exchange(exchange.clone())?;
        }
        for binding in &topology.bindings {
            channel.bind(binding.clone())?;
        }
        Ok(())
    }

    fn delete_topology(&self, topology: &Topology) -> Result<()> {
        let channel = self.open_channel()?;
        if let Some(exchange) = &topology.exchange {
            channel.delete_exchange(&exchange.name)?;
        }
        for queue in &topology.queues {
            channel.delete_queue(&queue.name)?;
        }
        Ok(())
    }

    fn create_publisher(&self, plan: &Plan) -> Result<Box<dyn BenchPublisher>> {
        Ok(Box::new(NativePublisher {
            // The AMQP target also sets no `mandatory`, and also writes once per batch.
            channel: self.open_channel()?.allow_unroutable().buffered(),
            exchange: plan.exchange_name().into(),
            message: plan.message.clone(),
            window: plan.flags.window,
            receipts: VecDeque::new(),
        }))
    }

    fn create_consumer(&self, plan: &Plan, queues: &[String]) -> Result<Box<dyn BenchConsumer>> {
        let channel = self.open_channel()?;
        let start_consumer = |queue: &String| match plan.flags.prefetch {
            0 => channel.consume_without_acks(queue),
            _ => channel.consume(plan.build_consume_spec(queue)),
        };
        let consumers = queues.iter().map(start_consumer).collect::<crate::Result<_>>()?;
        Ok(Box::new(NativeConsumer { consumers, channel }))
    }
}

struct NativePublisher {
    channel: Channel,
    exchange: String,
    message: Message,
    window: u32,
    /// The receipts that are not yet known to be confirmed.
    receipts: VecDeque<Receipt>,
}

impl BenchPublisher for NativePublisher {
    fn publish(&mut self, key: &str, stamp: Stamp) -> Result<()> {
        // Publishing copies the body, so after the first call this handle is unique and the conversion does
        // not copy.
        let mut body = BytesMut::from(std::mem::take(&mut self.message.body));
        stamp.write(&mut body);
        self.message.body = body.freeze();
        match self.window {
            0 => self.channel.publish_unconfirmed(&self.exchange, key, &self.message)?,
            1 => self.channel.publish(&self.exchange, key, &self.message)?,
            _ => self.receipts.push_back(self.channel.start_publish(&self.exchange, key, &self.message)?),
        }
        Ok(())
    }

    fn flush(&mut self, window: u64) -> Result<u64> {
        self.channel.flush();
        // As the AMQP target does, it looks for confirms only when the window is full.
        if (self.receipts.len() as u64) < window {
            return Ok(self.receipts.len() as u64);
        }
        while let Some(oldest) = self.receipts.front() {
            if self.receipts.len() as u64 >= window {
                oldest.wait()?;
            } else if let Some(outcome) = oldest.try_wait() {
                outcome?;
            } else {
                break;
            }
            self.receipts.pop_front();
        }
        Ok(self.receipts.len() as u64)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.channel.wait_for_confirms()?;
        Ok(self.channel.close()?)
    }
}

const MAX_BATCH_SIZE: usize = 1024;
const RECEIVE_TIMEOUT: Duration = Duration::from_millis(50);

struct NativeConsumer {
    /// By queue index.
    consumers: Vec<Consumer>,
    channel: Channel,
}

impl BenchConsumer for NativeConsumer {
    fn receive(&mut self, checker: &mut DeliveryChecker<'_>) -> Result<()> {
        let mut deliveries = Vec::new();
        for queue_index in Consumer::select_ready(&mut self.consumers, RECEIVE_TIMEOUT)? {
            let mut batch = self.consumers[queue_index].next_batch(MAX_BATCH_SIZE, Duration::ZERO)?;
            for delivery in &batch {
                checker.check_delivery(queue_index, delivery.body())?;
            }
            if deliveries.is_empty() {
                deliveries = batch;
            } else {
                deliveries.append(&mut batch);
            }
        }
        Ok(Delivery::ack_all(deliveries)?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.channel.close()?)
    }
}
