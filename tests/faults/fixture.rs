//! Numbered messages, and the resource usage of a server's process.

use std::fs;
use std::ops::Range;
use std::path::Path;

use hutchmq::{Channel, ConnectOptions, Connection, Message, QueueSpec, Result};

use crate::support::{Server, WAIT_TIMEOUT};

pub const KIB: u64 = 1024;
pub const MIB: u64 = 1024 * KIB;

/// Reads the integer environment variable `name`, which lengthens a test. Returns `default` if it is unset.
pub fn read_scale_variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("an integer"))
}

pub fn connect(server: &Server) -> Result<Connection> {
    ConnectOptions::new().no_reconnect().timeout(WAIT_TIMEOUT).open(&server.url())
}

/// Opens a channel on a new connection, and declares `queue`.
pub fn open_channel_with_queue(server: &Server, queue: &str) -> Result<Channel> {
    let channel = connect(server)?.open_channel()?;
    channel.declare_queue(QueueSpec::new(queue))?;
    Ok(channel)
}

/// Returns `number` repeated to at least `bytes` bytes, so that corruption is detectable.
pub fn build_body(number: u64, bytes: u64) -> Vec<u8> {
    number.to_be_bytes().repeat(bytes.div_ceil(8) as usize)
}

pub fn parse_number(bytes: &[u8]) -> u64 {
    let number = u64::from_be_bytes(*bytes.first_chunk().expect("a numbered message"));
    assert!(bytes == build_body(number, bytes.len() as u64), "message {number} is corrupt");
    number
}

/// Publishes `numbers`, and waits for their confirms.
pub fn publish_numbers(channel: &Channel, queue: &str, numbers: Range<u64>, bytes: u64) -> Result<()> {
    for number in numbers {
        channel.start_publish("", queue, Message::new(build_body(number, bytes)))?;
    }
    channel.wait_for_confirms()
}

/// Acks every ready message in `queue`, and returns their numbers once the acks are durable.
pub fn drain_queue(server: &Server, queue: &str) -> Result<Vec<u64>> {
    let channel = connect(server)?.open_channel()?;
    let ready = channel.queue(queue)?.ready as usize;
    let take = |delivery: Result<hutchmq::Delivery>| {
        let delivery = delivery?;
        let number = parse_number(delivery.body());
        delivery.ack().map(|()| number)
    };
    let numbers = channel.consume(queue)?.take(ready).map(take).collect();
    channel.close().and(numbers)
}

/// Reads `field` from `/proc/PID/status`. Sizes are converted to bytes.
pub fn read_process_status(server: &Server, field: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().trim();
    value.strip_suffix(" kB").map_or_else(|| value.parse().unwrap(), |kib| kib.parse::<u64>().unwrap() * KIB)
}

/// Returns the server's peak resident memory, excluding file-backed pages.
pub fn read_peak_memory(server: &Server) -> u64 {
    read_process_status(server, "VmHWM") - read_process_status(server, "RssFile")
}

pub fn count_descriptors(server: &Server) -> u64 {
    fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count() as u64
}

/// Returns the total size of the files under `path`, which may be created and deleted concurrently.
pub fn sum_file_sizes(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| sum_file_sizes(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}
