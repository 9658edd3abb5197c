//! Connections, consumers and queues are created and deleted repeatedly; resource usage must not grow.

use std::thread;
use std::time::{Duration, Instant};

use hutchmq::{Message, QueueSpec, Result};

use crate::amqp::Client;
use crate::fixture::{
    KIB, MIB, build_body, count_descriptors, drain_queue, open_channel_with_queue, publish_numbers,
    read_process_status, read_scale_variable, sum_file_sizes,
};
use crate::support::Server;

const CYCLE_INTERVAL: Duration = Duration::from_millis(200);
const BACKLOG_SIZE: u64 = 2000;
const BATCH_SIZE: u64 = 40;

/// The metric's name, the function that reads it, and the allowed increase of its minimum.
type Gauge = (&'static str, fn(&Server) -> u64, u64);
const GAUGES: [Gauge; 4] = [
    ("memory in KiB", |server| read_process_status(server, "RssAnon") / KIB, 8 * MIB / KIB),
    ("threads", |server| read_process_status(server, "Threads"), 12),
    ("descriptors", count_descriptors, 12),
    ("disk in KiB", |server| sum_file_sizes(&server.data_dir()) / KIB, 4 * MIB / KIB),
];

/// Advances a constant backlog by one batch, and creates, uses and deletes a queue.
fn run_cycle(server: &Server, round: u64) -> Result<()> {
    let name = format!("brief-{round}");
    let next = BACKLOG_SIZE + round * BATCH_SIZE;
    let channel = open_channel_with_queue(server, "standing")?;
    publish_numbers(&channel, "standing", next..next + BATCH_SIZE, KIB)?;
    for delivery in channel.consume("standing")?.take(BATCH_SIZE as usize) {
        delivery?.ack()?;
    }

    let replies = channel.declare_queue(QueueSpec::temporary())?.name;
    channel.declare_queue(QueueSpec::new(&name).deduplicate(CYCLE_INTERVAL).dead_letter_queue(&replies))?;
    channel.bind_queue(&name, "amq.topic", &format!("{name}.#"))?;
    channel.publish("amq.topic", &name, Message::new(build_body(round, KIB)).delay(CYCLE_INTERVAL / 10))?;
    channel.publish("", &name, Message::new(build_body(round, KIB)).ttl(CYCLE_INTERVAL / 10))?;
    let mut amqp_client = Client::open(server);
    for number in 0..10 {
        amqp_client.publish(&name, &build_body(number, KIB));
    }
    amqp_client.consume(&name, false);
    amqp_client.read_delivery();
    drop(amqp_client);
    for delivery in channel.consume(name.as_str())?.take(5) {
        delivery?.reject()?;
    }
    channel.delete_queue(&name)?;
    channel.close()
}

#[test]
fn memory_threads_descriptors_and_disk_use_stay_flat() -> Result<()> {
    let server = Server::start_with(&["--journal-size=256KiB", "--segment-size=256KiB"]);
    publish_numbers(&open_channel_with_queue(&server, "standing")?, "standing", 0..BACKLOG_SIZE, KIB)?;
    let started = Instant::now();
    let mut samples = Vec::new();
    while started.elapsed().as_secs() < read_scale_variable("SOAK_SECONDS", 10) || samples.len() < 40 {
        run_cycle(&server, samples.len() as u64)?;
        thread::sleep(CYCLE_INTERVAL);
        samples.push(GAUGES.map(|(_, read, _)| read(&server)));
    }
    let first = samples.len() as u64 * BATCH_SIZE;
    assert!(drain_queue(&server, "standing")?.into_iter().eq(first..first + BACKLOG_SIZE));

    println!("{} cycles; the minimum and maximum in each quarter:", samples.len());
    for (index, (name, _, tolerance)) in GAUGES.into_iter().enumerate() {
        let range = |quarter: &[[u64; 4]]| {
            let values = quarter.iter().map(|sample| sample[index]);
            (values.clone().min().unwrap(), values.max().unwrap())
        };
        let quarters: Vec<_> = samples.chunks_exact(samples.len() / 4).map(range).collect();
        println!("{name}: {quarters:?}");
        // The first quarter is the warm-up.
        assert!(quarters[3].0 <= quarters[1].0 + tolerance, "the server's use of {name} grows");
    }
    Ok(())
}
