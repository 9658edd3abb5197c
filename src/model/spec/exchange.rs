//! The specification of an exchange.

use std::fmt;
use std::str::FromStr;

use crate::model::{Error, Table, Text, Value, argument, parse_variant};

/// An exchange to declare, or one that exists.
#[derive(Clone, Debug, PartialEq)]
pub struct ExchangeSpec {
    /// Its name.
    pub name: String,
    /// How it matches messages to bindings.
    pub kind: ExchangeKind,
    /// The flag that AMQP clients declare. As in RabbitMQ 4.2, every exchange survives a restart.
    pub durable: bool,
    /// Whether it is deleted when its last binding is.
    pub auto_delete: bool,
    /// Whether only other exchanges may route to it.
    pub internal: bool,
    /// Its arguments. The broker stores unknown ones without interpreting them.
    pub arguments: Table,
}

impl ExchangeSpec {
    /// A durable exchange.
    pub fn new(name: impl Into<String>, kind: ExchangeKind) -> Self {
        let arguments = Table::new();
        Self { name: name.into(), kind, durable: true, auto_delete: false, internal: false, arguments }
    }

    /// A durable [direct](ExchangeKind::Direct) exchange.
    pub fn direct(name: impl Into<String>) -> Self {
        Self::new(name, ExchangeKind::Direct)
    }

    /// A durable [fanout](ExchangeKind::Fanout) exchange.
    pub fn fanout(name: impl Into<String>) -> Self {
        Self::new(name, ExchangeKind::Fanout)
    }

    /// A durable [topic](ExchangeKind::Topic) exchange.
    pub fn topic(name: impl Into<String>) -> Self {
        Self::new(name, ExchangeKind::Topic)
    }

    /// A durable [headers](ExchangeKind::Headers) exchange.
    pub fn headers(name: impl Into<String>) -> Self {
        Self::new(name, ExchangeKind::Headers)
    }

    /// A durable [consistent-hash](ExchangeKind::ConsistentHash) exchange.
    pub fn consistent_hash(name: impl Into<String>) -> Self {
        Self::new(name, ExchangeKind::ConsistentHash)
    }

    /// Clears the `durable` flag, to match another client's declaration.
    #[must_use]
    pub fn transient(self) -> Self {
        Self { durable: false, ..self }
    }

    /// Deletes the exchange when its last binding is deleted.
    #[must_use]
    pub fn auto_delete(self) -> Self {
        Self { auto_delete: true, ..self }
    }

    /// Rejects direct publishes, so that only other exchanges route to it.
    #[must_use]
    pub fn internal(self) -> Self {
        Self { internal: true, ..self }
    }

    /// Forwards the messages that match no binding to another exchange.
    #[must_use]
    pub fn alternate_exchange(self, exchange: &str) -> Self {
        self.argument(argument::ALTERNATE_EXCHANGE, exchange)
    }

    /// Sets any argument.
    #[must_use]
    pub fn argument(mut self, name: impl Into<Text>, value: impl Into<Value>) -> Self {
        self.arguments.insert(name, value);
        self
    }
}

/// How an exchange matches messages to bindings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExchangeKind {
    /// The routing key equals the binding's key.
    Direct,
    /// Every binding matches.
    Fanout,
    /// The binding's key is a pattern of dotted words: `*` is one word, `#` any number.
    Topic,
    /// The message's headers match the binding's arguments.
    Headers,
    /// A hash of the routing key selects one binding. Binding keys are weights.
    ConsistentHash,
    /// Routes as its `x-delayed-type` argument specifies. Any exchange can delay; this is for clients
    /// that were written for RabbitMQ's plugin.
    Delayed,
}

impl ExchangeKind {
    const ALL: [Self; 6] =
        [Self::Direct, Self::Fanout, Self::Topic, Self::Headers, Self::ConsistentHash, Self::Delayed];

    /// The name that AMQP clients use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::Delayed => "x-delayed-message",
        }
    }
}

impl FromStr for ExchangeKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse_variant(name, &Self::ALL, Self::name, "unknown exchange type")
    }
}

impl fmt::Display for ExchangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
