//! Topic permissions, and the limits of users and virtual hosts.

use super::{Entity, Error, Result};

/// Restricts the routing keys that one user may use on one topic exchange. Without one, all keys are allowed.
///
/// Each pattern is an unanchored regular expression, in which `{username}` and `{vhost}` stand for those names.
/// An empty pattern matches only the empty key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicPermission {
    /// The user.
    pub user: String,
    /// The virtual host.
    pub vhost: String,
    /// The exchange, which need not exist.
    pub exchange: String,
    /// The routing keys that the user may publish with, including those in `CC` and `BCC`.
    pub write: String,
    /// The binding keys that the user may bind and unbind.
    pub read: String,
}

/// The maximum number of connections, channels or queues of one user or virtual host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    /// The name of the user or virtual host.
    pub owner: String,
    /// What is counted.
    pub kind: LimitKind,
    /// The maximum count. A negative value means unlimited.
    pub value: i64,
}

impl Limit {
    /// Creates a limit for the user or virtual host `owner`.
    pub fn new(owner: impl Into<String>, kind: LimitKind, value: i64) -> Self {
        Self { owner: owner.into(), kind, value }
    }
}

/// What a [`Limit`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum LimitKind {
    /// A user's connections, in all virtual hosts.
    UserConnections,
    /// A user's channels, on all connections.
    UserChannels,
    /// The connections to a virtual host.
    VhostConnections,
    /// The queues and streams of a virtual host.
    VhostQueues,
}

impl LimitKind {
    const ALL: [Self; 4] =
        [Self::UserConnections, Self::UserChannels, Self::VhostConnections, Self::VhostQueues];

    /// Returns the limits that a user or a virtual host can have.
    pub(crate) fn iter_for(owner_entity: Entity) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |kind| kind.owner_entity() == owner_entity)
    }

    /// Returns the limit called `name` of a user or a virtual host.
    pub fn parse(owner_entity: Entity, name: &str) -> Result<Self> {
        Self::iter_for(owner_entity).find(|kind| kind.name() == name).ok_or_else(|| {
            let supported = Vec::from_iter(Self::iter_for(owner_entity).map(Self::name)).join(" or ");
            Error::Invalid(format!("a {owner_entity} has no limit {name:?}: expected {supported}"))
        })
    }

    /// Returns RabbitMQ's name for it, such as `max-connections`.
    pub fn name(self) -> &'static str {
        match self {
            Self::UserConnections | Self::VhostConnections => "max-connections",
            Self::UserChannels => "max-channels",
            Self::VhostQueues => "max-queues",
        }
    }

    /// Returns [`Entity::User`] or [`Entity::Vhost`].
    pub fn owner_entity(self) -> Entity {
        match self {
            Self::UserConnections | Self::UserChannels => Entity::User,
            Self::VhostConnections | Self::VhostQueues => Entity::Vhost,
        }
    }
}
