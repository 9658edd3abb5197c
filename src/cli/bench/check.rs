//! Verifies that a run lost, duplicated, reordered and corrupted no message, and records latencies.
//!
//! Each body starts with a [`Stamp`]: the producer, a sequence number, and the send time. A consumer checks
//! that each producer's sequence numbers increase in each queue. Producers and consumers also compute a
//! [`MessageChecksum`], and the two must be equal.

use std::time::Instant;

use hdrhistogram::Histogram;

use super::stamp::{STAMP_BYTES, Stamp, get_queue_weight};
use super::workload::Plan;
use crate::cli::failure::{Failure, Result};

/// A message count and an order-independent checksum, which detects a loss that a duplicate hides in the
/// count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MessageChecksum {
    pub count: u64,
    sum: u64,
}

impl MessageChecksum {
    #[inline]
    pub fn add(&mut self, stamp: Stamp, weight: u64) {
        let mixed = stamp.id().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.count += 1;
        self.sum = self.sum.wrapping_add((mixed ^ mixed >> 29).wrapping_mul(weight));
    }

    pub fn merge(self, other: Self) -> Self {
        Self { count: self.count + other.count, sum: self.sum.wrapping_add(other.sum) }
    }

    /// Compares `delivered` with this checksum of the published messages, each routed to `copies` queues.
    pub fn verify(self, copies: u64, delivered: Self) -> Result<()> {
        let expected = self.count * copies;
        let actual = delivered.count;
        Err(Failure::new(match actual.cmp(&expected) {
            std::cmp::Ordering::Less => format!("{} of {expected} messages never arrived", expected - actual),
            std::cmp::Ordering::Greater => format!("{actual} messages arrived, but {expected} were expected"),
            std::cmp::Ordering::Equal if self.sum == delivered.sum => return Ok(()),
            std::cmp::Ordering::Equal => {
                "some messages arrived twice or in the wrong queue, and others never".into()
            }
        }))
    }
}

/// Verifies the deliveries of one consumer.
pub struct DeliveryChecker<'a> {
    pub checksum: MessageChecksum,
    pub latency_nanos: Histogram<u64>,
    expected_padding: &'a [u8],
    queues: Vec<u32>,
    producer_count: usize,
    /// The id of the last delivery for each pair of queue and producer.
    last_ids: Vec<u64>,
    epoch: Instant,
    sample_interval: u32,
    sample_countdown: u32,
}

impl<'a> DeliveryChecker<'a> {
    pub fn new(plan: &'a Plan, queues: Vec<u32>, epoch: Instant) -> Self {
        let producers = plan.flags.producers as usize;
        // At full speed, reading the clock costs as much as a message. A prime interval aligns with no
        // batch size.
        let sample_interval = if plan.flags.rate.is_some() { 1 } else { 61 };
        Self {
            checksum: MessageChecksum::default(),
            latency_nanos: create_histogram(),
            expected_padding: &plan.message.body[STAMP_BYTES..],
            last_ids: vec![0; queues.len() * producers],
            queues,
            producer_count: producers,
            epoch,
            sample_interval,
            sample_countdown: 0,
        }
    }

    /// Checks a delivery from `queues[queue_index]`.
    #[inline]
    pub fn check_delivery(&mut self, queue_index: usize, body: &[u8]) -> Result<()> {
        let parts = body.split_first_chunk().filter(|(_, padding)| *padding == self.expected_padding);
        let stamp = parts.map(|(stamp, _)| Stamp::read(*stamp));
        let Some(stamp) =
            stamp.filter(|stamp| stamp.producer() < self.producer_count && queue_index < self.queues.len())
        else {
            return Err(Failure::new("a message arrived damaged: its body differs from the published body"));
        };
        let last_id = std::mem::replace(
            &mut self.last_ids[queue_index * self.producer_count + stamp.producer()],
            stamp.id(),
        );
        if stamp.id() <= last_id {
            return Err(Failure::new("a message arrived twice or out of order"));
        }
        self.checksum.add(stamp, get_queue_weight(self.queues[queue_index]));
        if self.sample_countdown == 0 {
            self.sample_countdown = self.sample_interval;
            let nanos = (self.epoch.elapsed().as_nanos() as u64).saturating_sub(stamp.sent_nanos());
            self.latency_nanos.record(nanos).expect("the histogram resizes automatically");
        }
        self.sample_countdown -= 1;
        Ok(())
    }
}

pub fn create_histogram() -> Histogram<u64> {
    Histogram::new(2).expect("2 is a valid number of significant digits")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::super::workload::Workload;
    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        workload: Workload,
    }

    /// Verifies a run that published messages 1 to 4, given the numbers that each consumer received.
    fn verify_run(consumers: &[&[u64]], corrupt: fn(&mut Vec<u8>)) -> Result<(), String> {
        let plan = Plan::new(Flags::parse_from(["bench", "--size", "32"]).workload);
        let mut published = MessageChecksum::default();
        let mut delivered = MessageChecksum::default();
        for number in 1..=4 {
            published.add(Stamp::new(0, number, 0), get_queue_weight(0));
        }
        for numbers in consumers {
            let mut checker = DeliveryChecker::new(&plan, vec![0], Instant::now());
            for number in *numbers {
                let mut body = plan.message.body.to_vec();
                Stamp::new(0, *number, 0).write(&mut body);
                corrupt(&mut body);
                checker.check_delivery(0, &body).map_err(|failure| failure.message)?;
            }
            delivered = delivered.merge(checker.checksum);
        }
        published.verify(1, delivered).map_err(|failure| failure.message)
    }

    #[test]
    fn only_exactly_once_in_order_delivery_passes() {
        assert_eq!(verify_run(&[&[1, 3], &[2, 4]], |_| {}), Ok(()));
        let faults: [(&[&[u64]], _); 5] = [
            (&[&[1, 2, 4]], "never arrived"),
            (&[&[1, 3, 2, 4]], "out of order"),
            (&[&[1, 2, 2, 3, 4]], "twice"),
            (&[&[1, 2, 3], &[3, 4]], "5 messages arrived"),
            (&[&[1, 2], &[2, 4]], "twice"),
        ];
        for (consumers, expected) in faults {
            assert!(verify_run(consumers, |_| {}).unwrap_err().contains(expected), "{consumers:?}");
        }
    }

    #[test]
    fn corrupt_or_truncated_body_fails_the_run() {
        for corrupt in [|body: &mut Vec<u8>| body[20] ^= 1, |body: &mut Vec<u8>| body.truncate(8)] {
            assert!(verify_run(&[&[1, 2, 3, 4]], corrupt).unwrap_err().contains("damaged"));
        }
    }
}
