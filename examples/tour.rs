//! A tour: one broker, accessed in-process and over a socket. It stores its data in `./data`.

use hutchmq::{Broker, Connection, Error, ExchangeSpec, Message, QueueSpec};

fn main() -> hutchmq::Result<()> {
    let broker = Broker::builder("./data").listen("127.0.0.1:0").start()?; // No `listen`, no socket.
    let embedded: Connection = broker.connect()?; // In-process: no socket, no encoding.
    let remote: Connection = Connection::open(&broker.url().expect("it listens"))?; // The same type.

    let channel = embedded.open_channel()?; // Owned, Clone + Send + Sync; keeps its connection alive.
    channel.declare_exchange(ExchangeSpec::topic("orders"))?; // Durable by default.
    channel.declare_queue(QueueSpec::new("billing"))?;
    channel.bind_queue("billing", "orders", "order.*")?;

    channel.publish("orders", "order.paid", Message::new("first").header("region", "eu"))?; // Ok: on disk.
    let receipt = channel.start_publish("orders", "order.paid", Message::new("second"))?; // Pipelined.
    receipt.wait()?;
    let typo = channel.publish("orders", "odrer.paid", Message::new("lost?"));
    assert!(matches!(typo, Err(Error::Unroutable { .. })));

    for delivery in remote.open_channel()?.consume("billing")?.take(2) {
        let delivery = delivery?;
        println!("{}", String::from_utf8_lossy(delivery.body()));
        delivery.ack()?; // Takes `self`. Dropped unsettled, the message is requeued.
    }
    broker.shutdown()
}
