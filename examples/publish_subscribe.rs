//! Publish and subscribe: every subscriber receives its own copy of each event.

use hutchmq::{BindingSpec, Broker, Connection, ConsumeSpec, Consumer, ExchangeSpec, Message, QueueSpec};

fn subscribe(connection: &Connection) -> hutchmq::Result<Consumer> {
    let channel = connection.open_channel()?;
    // The broker names this queue, and deletes it when the connection closes.
    let queue = channel.declare_queue(QueueSpec::temporary())?.name;
    channel.bind(BindingSpec::queue(&queue, "news"))?;
    channel.consume(ConsumeSpec::new(queue).auto_ack())
}

fn main() -> hutchmq::Result<()> {
    let broker = Broker::temporary()?;
    // An event without subscribers is not an error.
    let publisher = broker.connect()?.open_channel()?.allow_unroutable();
    publisher.declare_exchange(ExchangeSpec::fanout("news"))?;
    publisher.publish("news", "", Message::new("no subscriber receives this"))?;

    let subscribers = [("ann", subscribe(&broker.connect()?)?), ("bob", subscribe(&broker.connect()?)?)];
    publisher.publish("news", "", Message::new("it rains"))?;

    for (name, events) in subscribers {
        for event in events.take(1) {
            println!("{name} received: {}", String::from_utf8_lossy(event?.body()));
        }
    }
    broker.shutdown()
}
