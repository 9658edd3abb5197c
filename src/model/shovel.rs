//! Shovels, which move messages from a queue or an exchange to another, on this broker or over AMQP.

use std::fmt;
use std::time::SystemTime;

use super::Table;

/// A shovel's stored definition. Its `Debug` output omits `definition`, whose URIs can contain passwords.
///
/// ```
/// use hutchmq::{ShovelSpec, Table};
///
/// let source = Table::new().with("src-uri", "amqp://").with("src-queue", "inbox");
/// let spec = ShovelSpec::new("archive", source.with("dest-uri", "amqp://").with("dest-queue", "archive"));
/// assert!(!spec.paused);
/// ```
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct ShovelSpec {
    /// Unique in its virtual host.
    pub name: String,
    /// The keys of a dynamic shovel in RabbitMQ, such as `src-uri` and `dest-queue`.
    pub definition: Table,
    /// Whether it waits to be resumed. An export sets it, so that a copy does not compete with the original.
    pub paused: bool,
    /// The user whose permissions a local URI without a user has, or `None` for the embedding program. The broker
    /// sets it to the caller that sets, imports or resumes the shovel.
    pub user: Option<String>,
}

impl ShovelSpec {
    /// Creates a shovel that starts as soon as it is set.
    pub fn new(name: impl Into<String>, definition: Table) -> Self {
        Self { name: name.into(), definition, paused: false, user: None }
    }

    /// Stores the shovel without starting it.
    #[must_use]
    pub fn paused(self) -> Self {
        Self { paused: true, ..self }
    }
}

impl fmt::Debug for ShovelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, paused, user, .. } = self;
        let mut output = f.debug_struct("ShovelSpec");
        output.field("name", name).field("paused", paused).field("user", user).finish_non_exhaustive()
    }
}

/// What a shovel is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ShovelState {
    /// It is making its first attempt to connect.
    Starting,
    /// It is connected to both ends.
    Running,
    /// It is connected, but the destination blocks publishers or refuses messages.
    Blocked,
    /// Its last attempt failed. It reconnects, unless its `reconnect-delay` is zero.
    Terminated,
    /// It waits to be resumed.
    Paused,
}

impl ShovelState {
    /// Returns the name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Blocked => "blocked",
            Self::Terminated => "terminated",
            Self::Paused => "paused",
        }
    }
}

/// A shovel and its status.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ShovelInfo {
    /// Its definition. The URIs have no credentials and no query.
    pub spec: ShovelSpec,
    /// What it is doing.
    pub state: ShovelState,
    /// When it entered `state`.
    pub since: SystemTime,
    /// Why it is blocked or terminated.
    pub reason: Option<String>,
    /// The messages that the destination has confirmed since the shovel was last started or resumed.
    pub forwarded: u64,
    /// The messages that it has received, and that the destination has not confirmed.
    pub pending: u64,
    /// With `src-delete-after`, the messages to forward before it deletes itself.
    pub remaining: Option<u64>,
}
