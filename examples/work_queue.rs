//! A work queue: several workers share the jobs, and each job is delivered to one of them.

use std::sync::mpsc;

use hutchmq::{Broker, ConsumeSpec, Message, QueueSpec};

const JOB_COUNT: usize = 6;

fn main() -> hutchmq::Result<()> {
    let broker = Broker::temporary()?;
    let channel = broker.connect()?.open_channel()?;
    channel.declare_queue(QueueSpec::new("images"))?;

    let (sender, receiver) = mpsc::channel();
    let mut workers = Vec::new();
    for worker in ["ann", "bob"] {
        let sender = sender.clone();
        // With a prefetch of 1, a worker receives its next job only after it has acked the previous one.
        workers.push(channel.consume_with(ConsumeSpec::new("images").prefetch(1), move |job| {
            let line = format!("{worker} resized {}", String::from_utf8_lossy(job.body()));
            // If the ack fails, the job is redelivered and reported then.
            if job.ack().is_ok() {
                sender.send(line).expect("the main thread listens");
            }
        })?);
    }

    for number in 1..=JOB_COUNT {
        channel.start_publish("", "images", Message::new(format!("photo-{number}.jpg")))?;
    }
    channel.wait_for_confirms()?;

    for line in receiver.iter().take(JOB_COUNT) {
        println!("{line}");
    }
    channel.close()?;
    broker.shutdown()
}
