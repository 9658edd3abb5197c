//! The URI of one end of a shovel.

use super::{Error, Result, UrlParts};

/// It implements neither `Debug` nor `Display`, because it can contain passwords.
pub(crate) struct ShovelUri {
    /// Without the credentials, and without the query, which can contain the password of a key.
    pub redacted: String,
    pub target: ShovelTarget,
}

pub(crate) enum ShovelTarget {
    Local(LocalTarget),
    /// Its query is not validated yet.
    Remote(UrlParts),
}

/// A virtual host of this broker.
pub(crate) struct LocalTarget {
    pub vhost: String,
    pub user: Option<String>,
    pub password: Option<Vec<u8>>,
}

impl ShovelUri {
    /// A URI is local if it has no host, or if `protocol` is `local`. An error does not quote `text`.
    pub fn parse(key: &str, text: &str, protocol: &str) -> Result<Self> {
        let parts = UrlParts::parse(text, "amqp")
            .map_err(|error| Error::Invalid(format!("{key:?} is not a valid URI: {error}")))?;
        // Otherwise a part of the password could be parsed as the host, and be reported.
        if parts.query.contains('@') {
            return Err(Error::Invalid(format!(
                "{key:?} is ambiguous: percent-encode ? in the credentials, and @ in the query"
            )));
        }
        let redacted = parts.redacted.clone();
        if !parts.hosts.is_empty() && protocol != "local" {
            return Ok(Self { redacted, target: ShovelTarget::Remote(parts) });
        }
        let (user, password) = parts.credentials.unwrap_or_default();
        let target = LocalTarget {
            vhost: parts.vhost.unwrap_or_else(|| "/".into()),
            user: (!user.is_empty()).then_some(user),
            password: (!password.is_empty()).then_some(password),
        };
        Ok(Self { redacted, target: ShovelTarget::Local(target) })
    }
}
