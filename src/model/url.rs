//! The syntax of `scheme[s]://user:password@host:port/vhost?query`, for every scheme. Several `host:port` are
//! separated by commas.
//!
//! No error contains any part of the URL, because a mistyped URL may have its password anywhere.

use std::num::ParseIntError;
use std::str::Utf8Error;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use url::{Host, Url};

use super::Error;

/// Escaped before parsing. A WHATWG parser would otherwise drop tabs and newlines, and treat everything after `#`
/// as a fragment.
const LITERAL_CHARACTERS: &AsciiSet = &CONTROLS.add(b'#');

#[derive(Debug, thiserror::Error)]
pub(crate) enum UrlError {
    #[error("it must start with {0}:// or {0}s://")]
    UnsupportedScheme(&'static str),
    #[error("{0}")]
    Syntax(#[from] url::ParseError),
    #[error("each host must be a name or an IP address")]
    InvalidHost,
    #[error("percent-encode / in the password as %2F, and @ in the virtual host as %40")]
    UnescapedDelimiter,
    #[error("a percent-encoded component is not valid UTF-8")]
    InvalidUtf8(#[from] Utf8Error),
    #[error("heartbeat must be an integer number of seconds")]
    InvalidHeartbeat(#[source] ParseIntError),
    #[error("the only query parameters are cacertfile, certfile, keyfile and heartbeat")]
    UnknownParameter,
    #[error("certfile and keyfile must be set together")]
    IncompleteIdentity,
    #[error("certificates are configured, so it must start with {0}s://")]
    CertificatesWithoutTls(&'static str),
}

impl From<UrlError> for Error {
    fn from(error: UrlError) -> Self {
        Self::Config(format!("invalid URL, expected scheme://user:password@host:port/vhost: {error}"))
    }
}

/// The components of a URL, without defaults. It does not implement `Debug`, because it can contain passwords.
#[derive(Clone)]
pub(crate) struct UrlParts {
    /// Without the `s` of TLS.
    pub scheme: &'static str,
    pub tls: bool,
    /// The user and the password, either of which can be empty.
    pub credentials: Option<(String, Vec<u8>)>,
    /// Each name or address, with its port. An IPv6 address has no brackets.
    pub hosts: Vec<(String, Option<u16>)>,
    pub vhost: Option<String>,
    /// Not decoded.
    pub query: String,
    /// The URL without the credentials, and without the query, which can contain the password of a key.
    pub redacted: String,
}

impl UrlParts {
    pub fn parse(text: &str, scheme: &'static str) -> Result<Self, UrlError> {
        let text = utf8_percent_encode(text.trim(), LITERAL_CHARACTERS).to_string();
        let (actual_scheme, rest) = text.split_once("://").unwrap_or_default();
        let tls = match actual_scheme.to_ascii_lowercase().strip_prefix(scheme) {
            Some("") => false,
            Some("s") => true,
            _ => return Err(UrlError::UnsupportedScheme(scheme)),
        };
        let (before_query, query) = rest.split_once('?').unwrap_or((rest, ""));
        // `Url::path` resolves `.` and `..` segments, which would select a different vhost.
        let (authority, path) = before_query.split_at(before_query.find('/').unwrap_or(before_query.len()));
        if path.contains('@') {
            return Err(UrlError::UnescapedDelimiter);
        }
        let (credentials, hosts) = match authority.rsplit_once('@') {
            Some((userinfo, hosts)) => {
                let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
                (Some((Self::decode_component(user)?, percent_decode_str(password).collect())), hosts)
            }
            None => (None, authority),
        };
        let parsed_hosts =
            hosts.split(',').filter(|_| !hosts.is_empty()).map(|host| parse_host(actual_scheme, host));
        let vhost = path.strip_prefix('/').filter(|vhost| !vhost.is_empty());
        Ok(Self {
            scheme,
            tls,
            credentials,
            hosts: parsed_hosts.collect::<Result<_, _>>()?,
            vhost: vhost.map(Self::decode_component).transpose()?,
            query: query.into(),
            redacted: format!("{actual_scheme}://{hosts}{path}"),
        })
    }

    pub fn decode_component(text: &str) -> Result<String, Utf8Error> {
        Ok(percent_decode_str(text).decode_utf8()?.into_owned())
    }
}

fn parse_host(scheme: &str, address: &str) -> Result<(String, Option<u16>), UrlError> {
    let url = Url::parse(&format!("{scheme}://{address}/"))?;
    let host = match url.host().ok_or(UrlError::InvalidHost)? {
        Host::Domain(name) => UrlParts::decode_component(name)?,
        Host::Ipv4(address) => address.to_string(),
        Host::Ipv6(address) => address.to_string(),
    };
    if host.is_empty() || host.contains(char::is_control) || host.contains(char::is_whitespace) {
        return Err(UrlError::InvalidHost);
    }
    Ok((host, url.port()))
}
