//! Request and reply with direct reply-to: replies go to the requester, without a declared queue.

use std::time::Duration;

use hutchmq::{Broker, Message, QueueSpec};

fn main() -> hutchmq::Result<()> {
    let broker = Broker::temporary()?;

    let server = broker.connect()?.open_channel()?;
    server.declare_queue(QueueSpec::new("shout"))?;
    let replier = server.clone();
    let service = server.consume_with("shout", move |request| {
        let reply = Message::new(request.body().to_ascii_uppercase());
        // A request that cannot be answered is rejected, since dropping it would requeue it.
        let result = if replier.reply(&request, reply).is_ok() { request.ack() } else { request.reject() };
        if let Err(error) = result {
            eprintln!("cannot settle a request: {error}");
        }
    })?;

    let request = Message::new("hello").correlation_id("1");
    let reply = broker.connect()?.request("", "shout", request, Duration::from_secs(30))?;
    let id = reply.properties.correlation_id.unwrap_or_default();
    println!("reply to {id}: {}", String::from_utf8_lossy(&reply.body));

    service.cancel()?;
    broker.shutdown()
}
