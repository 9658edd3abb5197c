//! Topic routing: queues select messages by pattern. `*` matches one word, and `#` zero or more.

use hutchmq::{Broker, ExchangeSpec, Message, QueueSpec};

const PATTERNS: [(&str, &str); 2] = [("errors", "*.error"), ("billing", "billing.#")];

fn main() -> hutchmq::Result<()> {
    let broker = Broker::temporary()?;
    let channel = broker.connect()?.open_channel()?;
    channel.declare_exchange(ExchangeSpec::topic("logs"))?;
    for (queue, pattern) in PATTERNS {
        channel.declare_queue(QueueSpec::new(queue))?;
        channel.bind_queue(queue, "logs", pattern)?;
    }

    for key in ["billing.error", "search.error", "billing.invoice.sent"] {
        channel.publish("logs", key, Message::new("something happened"))?;
    }

    for (queue, _) in PATTERNS {
        while let Some(delivery) = channel.get(queue)? {
            println!("{queue} got {}", delivery.routing_key());
            delivery.ack()?;
        }
    }
    channel.close()?;
    broker.shutdown()
}
