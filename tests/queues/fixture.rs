//! A broker with one channel to it, and helpers for common operations.

use std::ops::Deref;
use std::time::Duration;

use hutchmq::{
    Broker, Channel, ConnectOptions, Connection, Consumer, Delivery, Message, PeekSpec, Peeked, QueueSpec,
    Result, Value,
};
use tempfile::TempDir;

use crate::support::{Server, WAIT_TIMEOUT, wait_for};

/// A delay that is short enough for a test to wait for.
pub const SHORT_DELAY: Duration = Duration::from_millis(100);
/// A delay that is longer than any test.
pub const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum BrokerMode {
    Embedded,
    Remote,
    Killed,
}

/// Runs `test` against an embedded broker, and against the binary.
pub fn run_each_transport(test: impl Fn(&mut Fixture) -> Result<()>) {
    run_in_modes(&[BrokerMode::Embedded, BrokerMode::Remote], test);
}

/// Like [`run_each_transport`], and once more with restarts that use `kill -9`.
pub fn run_each_restart_mode(test: impl Fn(&mut Fixture) -> Result<()>) {
    run_in_modes(&[BrokerMode::Embedded, BrokerMode::Remote, BrokerMode::Killed], test);
}

fn run_in_modes(modes: &[BrokerMode], test: impl Fn(&mut Fixture) -> Result<()>) {
    for &mode in modes {
        println!("{mode:?}");
        let mut fixture = Fixture::start(mode);
        test(&mut fixture).unwrap();
        fixture.stop();
    }
}

/// A running broker. Dereferences to a channel to it.
pub struct Fixture {
    channel: Channel,
    pub connection: Connection,
    host: Host,
    mode: BrokerMode,
}

enum Host {
    Embedded(Option<Broker>, TempDir),
    Binary(Server),
}

impl Fixture {
    fn start(mode: BrokerMode) -> Self {
        let mut host = match mode {
            BrokerMode::Embedded => Host::Embedded(None, TempDir::new().unwrap()),
            BrokerMode::Remote | BrokerMode::Killed => Host::Binary(Server::start()),
        };
        let connection = host.connect().unwrap();
        Self { channel: connection.open_channel().unwrap(), connection, host, mode }
    }

    /// Waits until all earlier operations are durable, and restarts the broker without closing the
    /// connection.
    pub fn restart(&mut self) -> Result<()> {
        let channel = self.connection.open_channel()?;
        channel.declare_queue(QueueSpec::new("sync"))?;
        channel.publish("", "sync", Message::new("last in the journal"))?;
        self.stop();
        if let Host::Binary(server) = &mut self.host {
            server.restart();
        }
        self.connection = self.host.connect()?;
        self.channel = self.connection.open_channel()?;
        Ok(())
    }

    /// Opens another connection to the running broker.
    pub fn open_connection(&self) -> Result<Connection> {
        match &self.host {
            Host::Embedded(broker, _) => broker.as_ref().unwrap().connect(),
            Host::Binary(server) => ConnectOptions::new().no_reconnect().open(&server.url()),
        }
    }

    fn stop(&mut self) {
        match &mut self.host {
            Host::Embedded(broker, _) => broker.take().unwrap().shutdown().unwrap(),
            Host::Binary(server) if self.mode == BrokerMode::Killed => server.kill(),
            Host::Binary(server) => assert!(server.stop().success(), "{}", server.read_log()),
        }
    }

    /// Declares `jobs` with `settings`, and `failed` with default settings.
    pub fn declare_jobs(&self, settings: impl FnOnce(QueueSpec) -> QueueSpec) -> Result<()> {
        self.declare_queue(QueueSpec::new("failed"))?;
        self.declare_queue(settings(QueueSpec::new("jobs"))).map(drop)
    }

    /// Publishes to `jobs`.
    pub fn publish_job(&self, message: Message) -> Result<()> {
        self.publish("", "jobs", message)
    }

    pub fn publish_jobs(&self, bodies: &[&'static str]) -> Result<()> {
        for body in bodies {
            self.publish_job(Message::new(*body))?;
        }
        Ok(())
    }

    /// Waits for the next message of `queue`, and asserts that its body is `body`.
    #[track_caller]
    pub fn expect_message(&self, queue: &str, body: &str) -> Delivery {
        let delivery = wait_for(body, || self.get(queue).unwrap());
        assert_eq!(decode_text(delivery.body()), body);
        delivery
    }

    /// Gets and acks every ready message of `queue`, and returns the bodies.
    pub fn drain_queue(&self, queue: &str) -> Result<Vec<String>> {
        let mut bodies = Vec::new();
        while let Some(delivery) = self.get(queue)? {
            bodies.push(decode_text(delivery.body()));
            delivery.ack()?;
        }
        Ok(bodies)
    }

    /// Waits until the ready, unacked, delayed and held counts of `queue` equal `counts`.
    #[track_caller]
    pub fn wait_for_counts(&self, queue: &str, counts: [u64; 4]) {
        wait_for(&format!("{counts:?} in {queue}"), || (self.get_counts(queue) == counts).then_some(()));
    }

    /// Returns the ready, unacked, delayed and held counts of `queue`.
    pub fn get_counts(&self, queue: &str) -> [u64; 4] {
        let info = self.queue(queue).unwrap();
        [info.ready, info.unacked, info.delayed, info.held]
    }

    /// Returns the first page of messages in `queue`.
    pub fn peek_messages(&self, queue: &str) -> Result<Vec<Peeked>> {
        Ok(self.peek(queue, PeekSpec::default())?.messages)
    }
}

impl Deref for Fixture {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

impl Host {
    fn connect(&mut self) -> Result<Connection> {
        let connection = match self {
            Self::Embedded(broker, dir) => broker.insert(Broker::builder(dir.path()).start()?).connect()?,
            Self::Binary(server) => ConnectOptions::new().no_reconnect().open(&server.url())?,
        };
        Ok(connection.with_timeout(WAIT_TIMEOUT))
    }
}

/// Waits for a consumer's next delivery.
#[track_caller]
pub fn make_quorum(spec: QueueSpec) -> QueueSpec {
    spec.argument("x-queue-type", "quorum")
}

pub fn receive_delivery(consumer: &mut Consumer) -> Delivery {
    consumer.next_timeout(WAIT_TIMEOUT).unwrap().expect("a delivery")
}

/// Waits for the next delivery of `consumer`, and asserts that its body is `body`.
#[track_caller]
pub fn expect_delivery(consumer: &mut Consumer, body: &str) -> Delivery {
    let delivery = receive_delivery(consumer);
    assert_eq!(decode_text(delivery.body()), body);
    delivery
}

/// Returns the `x-last-death-reason` header of a dead letter.
pub fn get_dead_letter_reason(dead_letter: &Delivery) -> String {
    dead_letter.header("x-last-death-reason").as_ref().and_then(Value::as_str).expect("a dead letter").into()
}

pub fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
