//! The specification of a binding.

use crate::model::{Table, Text, Value, argument};

/// A binding to create or remove, or one that exists.
#[derive(Clone, Debug, PartialEq)]
pub struct BindingSpec {
    /// The source exchange.
    pub source: String,
    /// The queue or exchange that receives matching messages.
    pub destination: Destination,
    /// The key or pattern to match. An empty key is matched literally.
    pub key: String,
    /// The headers that a headers exchange matches. They are part of the binding's identity.
    pub arguments: Table,
}

/// The destination of a binding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Destination {
    /// The queue of this name.
    Queue(String),
    /// The exchange of this name.
    Exchange(String),
}

impl Destination {
    /// The name of the queue or exchange.
    pub fn name(&self) -> &str {
        match self {
            Self::Queue(name) | Self::Exchange(name) => name,
        }
    }
}

impl BindingSpec {
    /// Binds `queue` to `source`, with the queue's name as the key.
    pub fn queue(queue: impl Into<String>, source: impl Into<String>) -> Self {
        Self::new(Destination::Queue(queue.into()), source.into())
    }

    /// Binds the exchange `destination` to `source`, with the destination's name as the key.
    pub fn exchange(destination: impl Into<String>, source: impl Into<String>) -> Self {
        Self::new(Destination::Exchange(destination.into()), source.into())
    }

    fn new(destination: Destination, source: String) -> Self {
        Self { source, key: destination.name().to_owned(), destination, arguments: Table::new() }
    }

    /// Sets the key or pattern.
    #[must_use]
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// Sets an argument. On a headers exchange, it is a header that must match.
    #[must_use]
    pub fn argument(mut self, name: impl Into<Text>, value: impl Into<Value>) -> Self {
        self.arguments.insert(name, value);
        self
    }

    /// On a headers exchange, matches if any one header matches.
    #[must_use]
    pub fn match_any(self) -> Self {
        self.argument(argument::MATCH, "any")
    }
}
