//! An AMQP URI, with RabbitMQ's query parameters. No error and no formatted URI contains a password.

use std::fmt;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::client::{BrokerUrl, ConnectOptions};
use crate::model::{Error, Result, UrlParts};

const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(30);
/// The parameters that [`BrokerUrl`] parses.
const COMMON_PARAMETERS: [&str; 4] = ["cacertfile", "certfile", "keyfile", "heartbeat"];
/// Accepted without effect. The client has one channel, and always verifies a certificate against the host.
const IGNORED_PARAMETERS: [&str; 7] = [
    "channel_max",
    "frame_max",
    "verify",
    "fail_if_no_peer_cert",
    "depth",
    "server_name_indication",
    "customize_hostname_check",
];

#[derive(Clone)]
pub(crate) struct AmqpUri {
    /// Has no hosts if the URI is local.
    pub url: BrokerUrl,
    /// The certificate files and the heartbeat interval.
    pub options: ConnectOptions,
    pub(super) connection_timeout: Option<Duration>,
    /// Whether to log in with the TLS certificate, by the mechanism `EXTERNAL`.
    pub(super) uses_external_login: bool,
    /// Whether the login may be sent over a loopback connection.
    pub allows_loopback: bool,
    has_credentials: bool,
    has_vhost: bool,
}

impl AmqpUri {
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_parts(UrlParts::parse(text, "amqp")?)
    }

    /// Validates the query.
    pub fn from_parts(mut parts: UrlParts) -> Result<Self> {
        let mut common_pairs = Vec::new();
        let mut connection_timeout = None;
        let mut uses_external_login = false;
        for pair in parts.query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').unwrap_or((pair, "")) {
                ("connection_timeout", millis) => {
                    let millis = millis.parse().map_err(|_| {
                        build_uri_error("connection_timeout must be an integer number of milliseconds")
                    })?;
                    connection_timeout = Some(Duration::from_millis(millis));
                }
                ("auth_mechanism", mechanism) => {
                    uses_external_login |= mechanism.eq_ignore_ascii_case("external");
                }
                (name, _) if COMMON_PARAMETERS.contains(&name) => common_pairs.push(pair),
                (name, _) if IGNORED_PARAMETERS.contains(&name) => {}
                _ => {
                    return Err(build_uri_error(&format!(
                        "the query parameters are {}, connection_timeout and auth_mechanism",
                        COMMON_PARAMETERS.join(", ")
                    )));
                }
            }
        }
        parts.query = common_pairs.join("&");
        let has_credentials = parts.credentials.is_some();
        let has_vhost = parts.vhost.is_some();
        let mut options = ConnectOptions::new();
        let url = BrokerUrl::from_parts(parts, [5672, 5671], &mut options)?;
        Ok(Self {
            url,
            options,
            connection_timeout,
            uses_external_login,
            allows_loopback: true,
            has_credentials,
            has_vhost,
        })
    }

    /// Whether it has no host, which to a shovel means its own broker.
    pub fn is_local(&self) -> bool {
        self.url.hosts.is_empty()
    }

    pub fn has_credentials(&self) -> bool {
        self.has_credentials
    }

    pub fn without_heartbeats(self) -> Self {
        Self { options: self.options.heartbeat(Duration::ZERO), ..self }
    }

    pub(super) fn get_heartbeat_seconds(&self) -> u16 {
        self.options.heartbeat.unwrap_or(DEFAULT_HEARTBEAT).as_secs().try_into().unwrap_or(u16::MAX)
    }
}

/// Omits the credentials and the query.
impl fmt::Display for AmqpUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.url.hosts.iter().map(ToString::to_string).collect();
        write!(f, "{}://{}", if self.url.tls { "amqps" } else { "amqp" }, hosts.join(","))?;
        if self.has_vhost {
            const ESCAPED: &percent_encoding::AsciiSet =
                &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
            write!(f, "/{}", utf8_percent_encode(&self.url.vhost, ESCAPED))?;
        }
        Ok(())
    }
}

fn build_uri_error(reason: &str) -> Error {
    Error::Config(format!("invalid AMQP URI: {reason}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatted_uri_has_no_credentials_or_query() {
        for (text, expected) in [
            ("amqp://", "amqp://"),
            ("amqp:///a%2Fb", "amqp:///a%2Fb"),
            ("amqp://ann:secret@/shop", "amqp:///shop"),
            ("amqp://ann:secret@host?heartbeat=5&connection_timeout=100", "amqp://host:5672"),
            ("amqps://ann:secret@host/%2f?verify=verify_peer", "amqps://host:5671/%2F"),
        ] {
            assert_eq!(AmqpUri::parse(text).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn error_contains_no_password() {
        for text in
            ["ann:secret@host", "amqp://ann:secret?x@host", "amqp://ann:a/secret@host", "amqp://h?secret"]
        {
            let error = AmqpUri::parse(text).err().unwrap().to_string();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
