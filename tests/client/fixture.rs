//! A broker for one test, and helpers for common operations.

use std::sync::mpsc::{self, Receiver};

use hutchmq::*;

use crate::support::{WAIT_TIMEOUT, wait_until};

/// Asserts that a result is an error that matches the pattern.
macro_rules! assert_error {
    ($result:expr, $error:pat $(if $guard:expr)?) => {
        match $result {
            Err($error) $(if $guard)? => {}
            other => panic!("expected {}, but got {other:?}", stringify!($error)),
        }
    };
}
pub(crate) use assert_error;

/// How a test's connections reach the broker.
#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Socket,
    Embedded,
}

pub struct Fixture {
    pub broker: Broker,
    transport: Transport,
}

impl Fixture {
    pub fn start(transport: Transport) -> Result<Self> {
        Self::start_with(Builder::temporary(), transport)
    }

    pub fn start_with(builder: Builder, transport: Transport) -> Result<Self> {
        Ok(Self { broker: builder.listen("127.0.0.1:0").start()?, transport })
    }

    pub fn url(&self) -> String {
        self.broker.url().expect("the broker listens")
    }

    pub fn address(&self) -> std::net::SocketAddr {
        self.broker.address(Endpoint::Native).expect("the broker listens")
    }

    pub fn connect(&self) -> Result<Connection> {
        self.connect_to("/")
    }

    pub fn connect_to(&self, vhost: &str) -> Result<Connection> {
        if self.transport == Transport::Embedded {
            return self.broker.connect_to(vhost);
        }
        ConnectOptions::new().no_reconnect().open(&format!("hutch://{}/{vhost}", self.address()))
    }

    /// Opens a channel on a new connection.
    pub fn open_channel(&self) -> Result<Channel> {
        self.connect()?.open_channel()
    }

    /// Like [`Self::open_channel`], and declares the queue `jobs` and publishes `bodies` to it.
    pub fn create_jobs_queue(&self, bodies: &[&str]) -> Result<Channel> {
        let channel = self.open_channel()?;
        channel.declare_queue(QueueSpec::new("jobs"))?;
        for body in bodies {
            publish_text(&channel, "jobs", body)?;
        }
        Ok(channel)
    }
}

pub fn publish_text(channel: &Channel, queue: &str, body: &str) -> Result<()> {
    channel.publish("", queue, Message::new(body.to_owned()))
}

/// Returns the body, followed by `*` if the message is redelivered.
pub fn format_delivery(delivery: &Delivery) -> String {
    format!("{}{}", String::from_utf8_lossy(delivery.body()), if delivery.redelivered() { "*" } else { "" })
}

#[track_caller]
pub fn receive_delivery(consumer: &mut Consumer) -> Delivery {
    consumer.next_timeout(WAIT_TIMEOUT).expect("the consumer runs").expect("a delivery comes")
}

/// Gets and acks every ready message, and returns the [`format_delivery`] result of each.
pub fn drain_queue(channel: &Channel, queue: &str) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    while let Some(delivery) = channel.get(queue)? {
        texts.push(format_delivery(&delivery));
        delivery.ack()?;
    }
    Ok(texts)
}

#[track_caller]
pub fn wait_for_counts(channel: &Channel, queue: &str, ready: u64, unacked: u64) {
    wait_until(&format!("{ready} ready and {unacked} unacked in {queue}"), || {
        channel.queue(queue).is_ok_and(|info| (info.ready, info.unacked) == (ready, unacked))
    });
}

/// The events of one connection.
pub struct EventReceiver(Receiver<Event>);

impl EventReceiver {
    pub fn connect(options: ConnectOptions, url: &str) -> Result<(Connection, Self)> {
        let (sender, events) = mpsc::channel();
        Ok((options.on_event(move |event| drop(sender.send(event))).open(url)?, Self(events)))
    }

    /// Receives events up to and including the first that satisfies `is_last`.
    #[track_caller]
    pub fn wait_for_event(&self, is_last: impl Fn(&Event) -> bool) -> Vec<Event> {
        let mut events = Vec::new();
        while !events.last().is_some_and(&is_last) {
            let Ok(event) = self.0.recv_timeout(WAIT_TIMEOUT) else {
                panic!("no more events after {events:?}")
            };
            events.push(event);
        }
        events
    }

    #[track_caller]
    pub fn wait_until_restored(&self) -> Vec<Event> {
        self.wait_for_event(|event| *event == Event::Restored)
    }
}
