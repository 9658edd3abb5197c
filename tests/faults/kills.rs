//! `kill -9` while both protocols publish and consume.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use amq_protocol::frame::{AMQPFrame, parse_frame};
use hutchmq::{Channel, Message, Result};

use crate::amqp::*;
use crate::fixture::{build_body, drain_queue, open_channel_with_queue, parse_number, read_scale_variable};
use crate::support::{Server, wait_until};

/// The maximum number of unconfirmed publishes.
const CONFIRM_WINDOW: u64 = 200;
/// Each round's numbers start at a multiple of this.
const NUMBERS_PER_ROUND: u64 = 1 << 32;

/// The progress of one stream of numbered messages. Each counter is the next number for its stage.
struct Stream {
    first: u64,
    sent: AtomicU64,
    confirmed: AtomicU64,
    received: AtomicU64,
}

impl Stream {
    fn starting_at(first: u64) -> Self {
        Self { first, sent: first.into(), confirmed: first.into(), received: first.into() }
    }

    fn next_body(&self) -> Vec<u8> {
        let number = self.sent.fetch_add(1, SeqCst);
        build_body(number, 8 + number * 97 % 1500)
    }

    fn receive(&self, body: &[u8]) {
        assert_eq!(parse_number(body), self.received.fetch_add(1, SeqCst));
    }

    /// Asserts that `remaining` is contiguous, starts at or before `received`, and includes every confirmed
    /// number.
    fn assert_no_loss(&self, received: u64, remaining: &[u64]) {
        let sent = self.sent.load(SeqCst);
        let confirmed = self.confirmed.load(SeqCst);
        let (start, end) =
            remaining.first().map_or((received, received), |first| (*first, first + remaining.len() as u64));
        assert!(remaining.iter().copied().eq(start..end), "a gap or a swap in {start}..{end}");
        assert!(
            (self.first..=received).contains(&start),
            "{received} were received, and the rest start at {start}"
        );
        assert!((confirmed..=sent).contains(&end), "{confirmed} were confirmed, and the rest end at {end}");
    }
}

fn publish_native(channel: &Channel, stream: &Stream) -> Result<()> {
    let mut receipts = VecDeque::new();
    loop {
        receipts.push_back(channel.start_publish(
            "",
            "to-amqp",
            Message::new(stream.next_body()).cc(["kept"]),
        )?);
        while let Some(outcome) = receipts.front().and_then(|receipt| {
            if receipts.len() as u64 > CONFIRM_WINDOW { Some(receipt.wait()) } else { receipt.try_wait() }
        }) {
            outcome?;
            receipts.pop_front();
            stream.confirmed.fetch_add(1, SeqCst);
        }
    }
}

fn consume_native(channel: &Channel, stream: &Stream) -> Result<()> {
    for delivery in channel.consume("to-native")? {
        let delivery = delivery?;
        stream.receive(delivery.body());
        delivery.ack()?;
    }
    Ok(())
}

/// Returns `None` at EOF or on a socket error, even within a frame.
fn try_read_frame(client: &mut Client) -> Option<AMQPFrame> {
    let mut frame = vec![0; 7];
    client.0.read_exact(&mut frame).ok()?;
    frame.resize(u32::from_be_bytes(frame[3..].try_into().unwrap()) as usize + 8, 0);
    client.0.read_exact(&mut frame[7..]).ok()?;
    Some(parse_frame(&frame[..]).unwrap().1)
}

fn publish_amqp(mut client: Client, stream: &Stream) -> Option<()> {
    loop {
        while stream.sent.load(SeqCst) - stream.confirmed.load(SeqCst) < CONFIRM_WINDOW {
            client.0.get_mut().write_all(&encode_message("to-native", &stream.next_body())).ok()?;
        }
        if let AMQPFrame::Method(_, AMQPClass::Basic(basic::AMQPMethod::Ack(ack))) =
            try_read_frame(&mut client)?
        {
            stream.confirmed.store(stream.first + ack.delivery_tag, SeqCst);
        }
    }
}

fn consume_amqp(mut client: Client, stream: &Stream) -> Option<()> {
    loop {
        if let AMQPFrame::Body(_, body) = try_read_frame(&mut client)? {
            stream.receive(&body);
            let tag = stream.received.load(SeqCst) - stream.first;
            client
                .0
                .get_mut()
                .write_all(&encode_method(method!(Basic basic::Ack { delivery_tag: tag })))
                .ok()?;
        }
    }
}

/// Kills the server once each stream has received `confirms` confirms.
fn load_and_kill(server: &mut Server, [from_native, from_amqp]: &[Stream; 2], confirms: u64) -> Result<()> {
    let publisher = open_channel_with_queue(server, "to-amqp")?;
    let consumer = open_channel_with_queue(server, "to-native")?;
    let mut amqp_publisher = Client::open(server);
    let mut amqp_consumer = Client::open(server);
    amqp_publisher.send(method!(Confirm confirm::Select));
    receive!(amqp_publisher, Confirm confirm::SelectOk);
    amqp_consumer.send(method!(Basic basic::Qos { prefetch_count: 50 }));
    receive!(amqp_consumer, Basic basic::QosOk);
    amqp_consumer.consume("to-amqp", false);
    thread::scope(|scope| {
        scope.spawn(|| publish_native(&publisher, from_native));
        scope.spawn(|| consume_amqp(amqp_consumer, from_native));
        scope.spawn(|| publish_amqp(amqp_publisher, from_amqp));
        scope.spawn(|| consume_native(&consumer, from_amqp));
        let has_enough_confirms = |stream: &Stream| stream.confirmed.load(SeqCst) >= stream.first + confirms;
        wait_until("confirms", || has_enough_confirms(from_native) && has_enough_confirms(from_amqp));
        server.kill();
    });
    Ok(())
}

#[test]
fn kill_under_load_loses_nothing_confirmed_and_keeps_the_order() -> Result<()> {
    let mut server = Server::start_with(&["--journal-size=256KiB", "--segment-size=64KiB"]);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut rounds = Vec::new();
    open_channel_with_queue(&server, "kept")?;
    for round in 0..read_scale_variable("KILL_ROUNDS", 6) {
        let streams = [(); 2].map(|()| Stream::starting_at(round * NUMBERS_PER_ROUND));
        load_and_kill(&mut server, &streams, rng.u64(1..600))?;
        server.restart();
        for (stream, queue) in streams.iter().zip(["to-amqp", "to-native"]) {
            stream.assert_no_loss(stream.received.load(SeqCst), &drain_queue(&server, queue)?);
        }
        rounds.push(streams);
    }
    let kept = drain_queue(&server, "kept")?;
    assert!(kept.is_sorted());
    for [stream, _] in &rounds {
        let start_of = |first| kept.partition_point(|number| *number < first);
        stream.assert_no_loss(
            stream.first,
            &kept[start_of(stream.first)..start_of(stream.first + NUMBERS_PER_ROUND)],
        );
    }
    let confirmed: u64 =
        rounds.iter().flatten().map(|stream| stream.confirmed.load(SeqCst) - stream.first).sum();
    println!("{} kills, {confirmed} confirmed messages", rounds.len());
    Ok(())
}
