//! The flags that define a workload, and the queues, routing keys and bodies derived from them.

use std::time::Duration;

use clap::value_parser;

use super::Topology;
use super::stamp::{STAMP_BYTES, get_queue_weight};
use crate::cli::values;
use crate::model::argument;
use crate::server::MAX_MESSAGE_BYTES;
use crate::{BindingSpec, ConsumeSpec, ExchangeSpec, Message, QueueSpec, QueueType, StreamOffset};

#[derive(clap::Args)]
#[command(next_help_heading = "Workload")]
pub struct Workload {
    /// How long to publish
    #[arg(short, long, value_name = "TIME", default_value = "5s", value_parser = values::parse_nonzero_duration)]
    pub duration: Duration,
    /// Publish this many messages in total, without a time limit
    #[arg(short = 'n', long, value_name = "N", conflicts_with = "duration", value_parser = value_parser!(u64).range(1..1 << 40))]
    pub count: Option<u64>,
    /// The size of each body, at least 16 bytes
    #[arg(short, long, default_value = "16", value_parser = parse_body_size)]
    pub size: usize,
    /// The number of publishing connections
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub producers: u32,
    /// The number of consuming connections
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    pub consumers: u32,
    /// The number of queues, which are divided evenly among producers and among consumers
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000))]
    pub queues: u32,
    /// Publish persistent messages, which are confirmed after fsync
    #[arg(long)]
    pub persistent: bool,
    /// The maximum unconfirmed messages per producer; 0 disables confirms
    #[arg(short, long, value_name = "N", default_value_t = 1000)]
    pub window: u32,
    /// The maximum unacked messages per consumer and queue; 0 disables acks
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub prefetch: u16,
    /// Messages per second, over all producers [default: unlimited]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub rate: Option<u64>,
    /// Deliver each message to every queue, through a fanout exchange
    #[arg(long)]
    pub fanout: bool,
    /// Route through a topic exchange with this many additional bindings that never match
    #[arg(long, value_name = "N", conflicts_with = "fanout", value_parser = value_parser!(u32).range(..=1_000_000))]
    pub topic: Option<u32>,
    /// Publish all messages before consuming any
    #[arg(long)]
    pub backlog: bool,
    /// Wait this long between publishing and consuming, so that the broker's page cache can be dropped
    #[arg(long, value_name = "TIME", requires = "backlog", value_parser = values::parse_duration)]
    pub consume_delay: Option<Duration>,
    /// The queues' x-queue-type, such as quorum. With stream, every consumer reads every message
    #[arg(long, value_name = "TYPE")]
    pub queue_type: Option<String>,
}

fn parse_body_size(text: &str) -> Result<usize, String> {
    let bytes = Some(values::parse_size(text)?)
        .filter(|bytes| (STAMP_BYTES as u64..=MAX_MESSAGE_BYTES).contains(bytes));
    bytes.map(|bytes| bytes as usize).ok_or_else(|| "expected a size from 16 bytes to 512 MiB".into())
}

/// The parameters of one run.
pub struct Plan {
    pub flags: Workload,
    /// A unique prefix for queue and exchange names, so that a run uses no existing resource.
    name: String,
    /// The template of every message. Only the stamp at the start of the body changes.
    pub message: Message,
}

/// A routing key, and the checksum weight of a message that is published with it.
pub struct Route {
    pub key: String,
    pub weight: u64,
}

impl Plan {
    /// Enough distinct keys that a broker's routing cache does not dominate the result.
    const TOPIC_KEY_COUNT: usize = 50_000;

    pub fn new(flags: Workload) -> Self {
        let body: Vec<_> = (0..flags.size).map(|index| (index % 251) as u8).collect();
        // With an explicit id, the message is identical in every protocol.
        let message = Message::new(body).id("bench");
        let message = if flags.persistent { message } else { message.transient() };
        Self { flags, name: format!("bench-{:08x}", fastrand::u32(..)), message }
    }

    pub fn exchange_name(&self) -> &str {
        if self.flags.fanout || self.flags.topic.is_some() { &self.name } else { "" }
    }

    pub fn queue_name(&self, number: u32) -> String {
        format!("{}-{number}", self.name)
    }

    pub fn uses_streams(&self) -> bool {
        self.flags.queue_type.as_deref() == Some(QueueType::Stream.name())
    }

    /// Returns the number of times that each message is delivered.
    pub fn copy_count(&self) -> u64 {
        self.reader_count() * if self.flags.fanout { self.flags.queues.into() } else { 1 }
    }

    /// Returns the number of consumers that receive each message of a queue.
    fn reader_count(&self) -> u64 {
        if self.uses_streams() { self.flags.consumers.into() } else { 1 }
    }

    /// Returns the queue numbers that `consumer` reads.
    pub fn assign_consumer_queues(&self, consumer: u32) -> Vec<u32> {
        if self.uses_streams() {
            return (0..self.flags.queues).collect();
        }
        self.assign_queues(consumer, self.flags.consumers)
    }

    pub fn build_consume_spec(&self, queue: &str) -> ConsumeSpec {
        let spec = ConsumeSpec::new(queue).prefetch(self.flags.prefetch.into());
        if self.uses_streams() { spec.offset(StreamOffset::First) } else { spec }
    }

    /// Returns the queue numbers for producer or consumer `worker`, out of `workers`.
    fn assign_queues(&self, worker: u32, workers: u32) -> Vec<u32> {
        let step = workers.min(self.flags.queues);
        (worker % step..self.flags.queues).step_by(step as usize).collect()
    }

    /// Returns the routes that `producer` uses round-robin.
    pub fn build_routes(&self, producer: u32) -> Vec<Route> {
        let queues = self.assign_queues(producer, self.flags.producers);
        let get_weight = |queue| get_queue_weight(queue) * self.reader_count();
        if self.flags.fanout {
            return vec![Route { key: String::new(), weight: (0..self.flags.queues).map(get_weight).sum() }];
        }
        if self.flags.topic.is_none() {
            return queues
                .into_iter()
                .map(|queue| Route { key: self.queue_name(queue), weight: get_weight(queue) })
                .collect();
        }
        let keys = (Self::TOPIC_KEY_COUNT / self.flags.producers as usize).max(queues.len());
        let route = |(shop, queue)| Route {
            key: format!("order.shop{producer}-{shop}.q{queue}.paid"),
            weight: get_weight(queue),
        };
        (0..keys).zip(queues.into_iter().cycle()).map(route).collect()
    }

    pub(super) fn build_topology(&self) -> Topology {
        let Workload { queues, fanout, topic, queue_type, .. } = &self.flags;
        let declare = |queue| {
            let spec = QueueSpec::new(self.queue_name(queue));
            match queue_type {
                Some(queue_type) => spec.argument(argument::QUEUE_TYPE, queue_type),
                None => spec,
            }
        };
        let exchange = fanout
            .then(|| ExchangeSpec::fanout(&self.name))
            .or(topic.map(|_| ExchangeSpec::topic(&self.name)));
        let matching = (0..*queues).map(|queue| (queue, format!("order.*.q{queue}.#")));
        let non_matching = (0..topic.unwrap_or(0)).map(|area| (area % queues, format!("*.area{area}.#")));
        let bind =
            |(queue, key): (u32, String)| BindingSpec::queue(self.queue_name(queue), &self.name).key(key);
        let bindings = matching.chain(non_matching).filter(|_| exchange.is_some()).map(bind).collect();
        Topology { queues: (0..*queues).map(declare).collect(), exchange, bindings }
    }
}
