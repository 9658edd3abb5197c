//! Administrative definitions: users, permissions, policies, and a complete export.

use std::fmt;
use std::str::FromStr;

use super::{
    BindingSpec, Error, ExchangeSpec, Limit, QueueSpec, ScheduleSpec, ShovelSpec, Table, TopicPermission,
    VhostMetadata, parse_variant,
};

/// A user to add or change.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct UserSpec {
    /// The login name.
    pub name: String,
    /// The password. `None` keeps an existing user's password.
    pub password: Option<Password>,
    /// Roles: `administrator`, `monitoring`, `policymaker`, `management` or `impersonator`.
    pub tags: Vec<String>,
}

impl UserSpec {
    /// A user without tags. An existing user of this name keeps their password.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), password: None, tags: Vec::new() }
    }

    /// Sets the password.
    #[must_use]
    pub fn password(self, password: Password) -> Self {
        Self { password: Some(password), ..self }
    }

    /// Adds a role.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }
}

/// A password, or a hash of one. It never appears in `Debug` output.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Password {
    /// No password is accepted.
    Disabled,
    /// The password itself. The broker keeps only an Argon2 hash of it.
    Clear(String),
    /// An Argon2 hash in the PHC string format.
    Argon2(String),
    /// RabbitMQ's hash: Base64 of a four-byte salt and SHA-256 of the salt and the password.
    Sha256(String),
    /// As [`Self::Sha256`], with SHA-512.
    Sha512(String),
    /// RabbitMQ 4.4's hash: Base64 of a 16-byte salt and 32 bytes of PBKDF2-HMAC-SHA256, with 600,000 iterations.
    Pbkdf2Sha256(String),
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

/// One user's permissions in one virtual host. Each pattern is an unanchored regular expression that
/// is matched against queue and exchange names. An empty pattern matches nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    /// The user.
    pub user: String,
    /// The virtual host.
    pub vhost: String,
    /// The resources that the user may declare, change and delete.
    pub configure: String,
    /// The resources that the user may publish to, and bind as a destination.
    pub write: String,
    /// The resources that the user may consume from and purge, and bind as a source.
    pub read: String,
}

impl Permission {
    /// Grants `user` all permissions in `vhost`.
    pub fn all(user: impl Into<String>, vhost: impl Into<String>) -> Self {
        let match_all = || ".*".to_owned();
        Self {
            user: user.into(),
            vhost: vhost.into(),
            configure: match_all(),
            write: match_all(),
            read: match_all(),
        }
    }
}

/// Settings for every queue or exchange whose name matches.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    /// The virtual host.
    pub vhost: String,
    /// The policy's name.
    pub name: String,
    /// An unanchored regular expression that is matched against each name.
    pub pattern: String,
    /// The kinds of resource that it applies to.
    pub apply_to: PolicyTarget,
    /// Of the policies that match, only the one with the highest priority applies.
    pub priority: i32,
    /// The settings, named as arguments are but without `x-`.
    pub definition: Table,
}

impl Policy {
    /// A policy of priority 0 for the queues and exchanges of the virtual host `/`.
    pub fn new(name: impl Into<String>, pattern: impl Into<String>, definition: Table) -> Self {
        Self {
            vhost: "/".into(),
            name: name.into(),
            pattern: pattern.into(),
            apply_to: PolicyTarget::All,
            priority: 0,
            definition,
        }
    }

    /// Sets the virtual host. A channel ignores it, and sets policies in its own virtual host.
    #[must_use]
    pub fn vhost(self, vhost: impl Into<String>) -> Self {
        Self { vhost: vhost.into(), ..self }
    }

    /// Sets what the policy applies to.
    #[must_use]
    pub fn apply_to(self, apply_to: PolicyTarget) -> Self {
        Self { apply_to, ..self }
    }

    /// Sets the priority.
    #[must_use]
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }
}

/// What a policy applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PolicyTarget {
    /// Queues and exchanges.
    All,
    /// Exchanges.
    Exchanges,
    /// Every queue.
    Queues,
    /// Classic queues.
    ClassicQueues,
    /// Quorum queues.
    QuorumQueues,
    /// Streams.
    Streams,
}

impl PolicyTarget {
    const ALL: [Self; 6] =
        [Self::All, Self::Exchanges, Self::Queues, Self::ClassicQueues, Self::QuorumQueues, Self::Streams];

    /// Returns the corresponding value of `apply-to`.
    pub fn name(self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Exchanges => "exchanges",
            Self::Queues => "queues",
            Self::ClassicQueues => "classic_queues",
            Self::QuorumQueues => "quorum_queues",
            Self::Streams => "streams",
        }
    }
}

impl FromStr for PolicyTarget {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        parse_variant(name, &Self::ALL, Self::name, "a policy cannot apply to")
    }
}

/// A broker's configuration and topology, without messages. Each spec is paired with its virtual host.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Definitions {
    /// The virtual hosts.
    pub vhosts: Vec<String>,
    /// The metadata of virtual hosts. An import leaves unlisted virtual hosts unchanged.
    pub vhost_metadata: Vec<(String, VhostMetadata)>,
    /// The users. An export contains their password hashes.
    pub users: Vec<UserSpec>,
    /// The users' permissions.
    pub permissions: Vec<Permission>,
    /// The users' topic permissions.
    pub topic_permissions: Vec<TopicPermission>,
    /// The limits of users and virtual hosts. An import leaves unlisted limits unchanged.
    pub limits: Vec<Limit>,
    /// The policies.
    pub policies: Vec<Policy>,
    /// The operator policies.
    pub operator_policies: Vec<Policy>,
    /// The exchanges, without the built-in ones.
    pub exchanges: Vec<(String, ExchangeSpec)>,
    /// The queues, without the exclusive ones.
    pub queues: Vec<(String, QueueSpec)>,
    /// The bindings.
    pub bindings: Vec<(String, BindingSpec)>,
    /// The schedules. An import assigns those without a user to the importer.
    pub schedules: Vec<(String, ScheduleSpec)>,
    /// The shovels, with the passwords in their URIs. In an export, all are paused. An import assigns them to the
    /// importer, and skips each one that exists with the same definition.
    pub shovels: Vec<(String, ShovelSpec)>,
}
