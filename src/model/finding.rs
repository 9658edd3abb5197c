//! The results of the broker's diagnosis.

/// Something that an operator should know about a queue or about the broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What was found.
    pub kind: FindingKind,
    /// How urgent it is.
    pub severity: Severity,
    /// The queue's virtual host. `None` for a finding about the broker.
    pub vhost: Option<String>,
    /// The queue's name. `None` for a finding about the broker.
    pub queue: Option<String>,
    /// What the broker has observed, as sentences. Names in it are quoted and escaped.
    pub cause: String,
    /// What to do about it.
    pub remedy: String,
}

/// How urgent a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// It explains a wait, and needs no action.
    Info,
    /// Messages wait, possibly as intended.
    Warning,
    /// It lasts until an operator acts.
    Critical,
}

impl Severity {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingKind {
    /// The broker has had a fatal error.
    BrokerFailed,
    /// Publishers are blocked for disk space.
    DiskAlarm,
    /// Publishers are blocked for memory.
    MemoryAlarm,
    /// A publisher has waited for more than a second without an alarm.
    PublishersStalled,
    /// The queue's files are corrupt.
    Damaged,
    /// Dead letters cannot leave the queue.
    HeldDeadLetters,
    /// A message is redelivered repeatedly, without a back-off.
    PoisonMessage,
    /// A consumer has unacked messages, and has settled none for a minute.
    HungConsumer,
    /// The queue's deliveries are paused.
    Paused,
    /// Ready messages wait behind one that waits for its retry.
    RetryWait,
    /// Ready messages wait for the queue's rate limit.
    RateLimited,
    /// No message has been delivered or settled for a minute, for another reason.
    Stalled,
    /// The queue has ready messages and no consumer.
    NoConsumers,
    /// As `NoConsumers`, and the first message is another queue's dead letter.
    DeadLetters,
}

impl FindingKind {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        self.get_name_and_label().0
    }

    /// Its title for people.
    pub fn label(self) -> &'static str {
        self.get_name_and_label().1
    }

    fn get_name_and_label(self) -> (&'static str, &'static str) {
        match self {
            Self::BrokerFailed => ("broker_failed", "Broker failed"),
            Self::DiskAlarm => ("disk_alarm", "Disk alarm"),
            Self::MemoryAlarm => ("memory_alarm", "Memory alarm"),
            Self::PublishersStalled => ("publishers_stalled", "Publishers stalled"),
            Self::Damaged => ("damaged", "Damaged"),
            Self::HeldDeadLetters => ("held_dead_letters", "Held"),
            Self::PoisonMessage => ("poison_message", "Poison message"),
            Self::HungConsumer => ("hung_consumer", "Hung consumer"),
            Self::Paused => ("paused", "Paused"),
            Self::RetryWait => ("retry_wait", "Waiting for a retry"),
            Self::RateLimited => ("rate_limited", "Rate limited"),
            Self::Stalled => ("stalled", "Stalled"),
            Self::NoConsumers => ("no_consumers", "No consumers"),
            Self::DeadLetters => ("dead_letters", "Dead letters"),
        }
    }
}
