//! Recurring jobs: messages that the broker publishes at the times of a cron expression.

use std::time::SystemTime;

use super::{Envelope, Message, Result};

pub(crate) const DEFAULT_TIMEZONE: &str = "UTC";

/// A message that the broker publishes at each tick of a cron expression.
///
/// ```
/// use hutchmq::{Message, ScheduleSpec};
///
/// let spec = ScheduleSpec::new("report", "0 6 * * MON-FRI", Message::new("daily")).queue("reports");
/// assert_eq!(spec.timezone("Europe/Berlin").routing_key, "reports");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScheduleSpec {
    /// Unique in its virtual host.
    pub name: String,
    /// Minute, hour, day of the month, month and day of the week, after an optional field for the second.
    pub cron: String,
    /// The IANA name of the time zone in which `cron` is evaluated.
    pub timezone: String,
    /// The exchange to publish to.
    pub exchange: String,
    /// The routing key to publish with.
    pub routing_key: String,
    /// Each copy gets the header `x-schedule`, the tick's time as its timestamp, and the id `NAME@TIME` unless
    /// this has an id.
    pub message: Message,
    /// The user whose permissions each tick has, or `None` for the embedding program. The broker sets it to the
    /// caller. Only an import of definitions can name another user.
    pub user: Option<String>,
}

impl ScheduleSpec {
    /// Creates a schedule in UTC. It needs a [`queue`](Self::queue) or an [`exchange`](Self::exchange).
    pub fn new(name: impl Into<String>, cron: impl Into<String>, message: Message) -> Self {
        Self {
            name: name.into(),
            cron: cron.into(),
            timezone: DEFAULT_TIMEZONE.into(),
            exchange: String::new(),
            routing_key: String::new(),
            message,
            user: None,
        }
    }

    /// Publishes to `queue`, through the default exchange.
    #[must_use]
    pub fn queue(self, queue: impl Into<String>) -> Self {
        self.exchange("", queue)
    }

    /// Publishes to `exchange` with `routing_key`.
    #[must_use]
    pub fn exchange(self, exchange: impl Into<String>, routing_key: impl Into<String>) -> Self {
        Self { exchange: exchange.into(), routing_key: routing_key.into(), ..self }
    }

    /// Sets the time zone, such as `Europe/Berlin`.
    #[must_use]
    pub fn timezone(self, timezone: impl Into<String>) -> Self {
        Self { timezone: timezone.into(), ..self }
    }

    /// Encodes the message with its route.
    pub(crate) fn encode_envelope(&self) -> Result<Envelope> {
        let Message { properties, body } = &self.message;
        Envelope::new(self.exchange.as_bytes(), self.routing_key.as_bytes(), properties, body)
    }

    /// The inverse of [`Self::encode_envelope`].
    pub(crate) fn from_envelope(name: String, cron: String, envelope: &Envelope) -> Self {
        Self::new(name, cron, envelope.to_message()).exchange(
            String::from_utf8_lossy(envelope.exchange()),
            String::from_utf8_lossy(envelope.routing_key()),
        )
    }
}

/// A schedule and its status.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// Its definition.
    pub spec: ScheduleSpec,
    /// The first tick that has not been published. It is in the past while publishing fails.
    pub next_tick: Option<SystemTime>,
    /// The last tick that was published.
    pub last_tick: Option<SystemTime>,
    /// Why the schedule cannot publish, or why its last tick did not reach every queue.
    pub last_error: Option<String>,
}
