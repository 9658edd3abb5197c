//! The broker's address: the components of a URL with their defaults, and its query applied to the options.

use std::fmt;
use std::time::Duration;

use super::options::ConnectOptions;
use crate::model::{Result, UrlError, UrlParts};
use crate::net::format_address;

#[derive(Clone)]
pub(crate) struct BrokerUrl {
    pub tls: bool,
    pub user: String,
    pub password: Vec<u8>,
    /// At least one, unless [`Self::from_parts`] was given none.
    pub hosts: Vec<HostAddress>,
    pub vhost: String,
}

#[derive(Clone)]
pub(crate) struct HostAddress {
    /// As the resolver expects it: an IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for HostAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_address(&self.host, self.port))
    }
}

impl BrokerUrl {
    /// Parses a `hutch://` or `hutchs://` URL, and applies its query parameters to `options`.
    pub fn parse(text: &str, options: &mut ConnectOptions) -> Result<Self> {
        Self::parse_with_scheme(text, "hutch", [8085, 8086], options)
    }

    /// As [`Self::parse`], for any `scheme`. `default_ports` are the plaintext port and the TLS port.
    pub fn parse_with_scheme(
        text: &str,
        scheme: &'static str,
        default_ports: [u16; 2],
        options: &mut ConnectOptions,
    ) -> Result<Self> {
        let parts = UrlParts::parse(text, scheme)?;
        if parts.hosts.is_empty() {
            return Err(UrlError::InvalidHost.into());
        }
        Self::from_parts(parts, default_ports, options)
    }

    pub fn from_parts(
        parts: UrlParts,
        [plaintext_port, tls_port]: [u16; 2],
        options: &mut ConnectOptions,
    ) -> Result<Self> {
        let UrlParts { scheme, tls, credentials, hosts, vhost, query, .. } = parts;
        apply_query(&query, options)?;
        if !tls && (options.ca_file.is_some() || options.identity.is_some()) {
            return Err(UrlError::CertificatesWithoutTls(scheme).into());
        }
        let default_port = if tls { tls_port } else { plaintext_port };
        let hosts =
            hosts.into_iter().map(|(host, port)| HostAddress { host, port: port.unwrap_or(default_port) });
        let (user, password) = credentials.unwrap_or_else(|| ("guest".into(), b"guest".into()));
        Ok(Self {
            tls,
            user,
            password,
            hosts: hosts.collect(),
            vhost: vhost.unwrap_or_else(|| options.vhost.clone()),
        })
    }
}

fn apply_query(query: &str, options: &mut ConnectOptions) -> Result<(), UrlError> {
    let mut chain_path = None;
    let mut key_path = None;
    // `Url::query_pairs` would decode a `+` in a file path as a space.
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("cacertfile", path)) => options.ca_file = Some(UrlParts::decode_component(path)?.into()),
            Some(("certfile", path)) => chain_path = Some(UrlParts::decode_component(path)?.into()),
            Some(("keyfile", path)) => key_path = Some(UrlParts::decode_component(path)?.into()),
            Some(("heartbeat", seconds)) => {
                options.heartbeat =
                    Some(Duration::from_secs(seconds.parse().map_err(UrlError::InvalidHeartbeat)?));
            }
            _ => return Err(UrlError::UnknownParameter),
        }
    }
    match (chain_path, key_path) {
        (Some(chain_path), Some(key_path)) => options.identity = Some((chain_path, key_path)),
        (None, None) => {}
        _ => return Err(UrlError::IncompleteIdentity),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Error;

    fn format_components(url: &str) -> String {
        let BrokerUrl { tls, user, password, hosts, vhost } =
            BrokerUrl::parse(url, &mut ConnectOptions::new()).unwrap();
        let hosts: Vec<_> = hosts.iter().map(|HostAddress { host, port }| format!("{host} {port}")).collect();
        format!("{tls} {user} {} {} {vhost}", password.escape_ascii(), hosts.join(" "))
    }

    #[test]
    fn each_host_has_its_own_port_or_the_default() {
        assert_eq!(
            format_components("hutch://a:1,b,[::1],[::2]:4"),
            "false guest guest a 1 b 8085 ::1 8085 ::2 4 /"
        );
        assert_eq!(
            format_components("hutchs://ann:p,@s@a,b:2/x,y?keyfile=,&certfile=,"),
            "true ann p,@s a 8086 b 2 x,y"
        );
    }

    #[test]
    fn missing_components_have_defaults_and_escapes_are_decoded() {
        assert_eq!(format_components("hutch://db"), "false guest guest db 8085 /");
        assert_eq!(format_components("hutchs://ann@db/%2F\r\n"), "true ann  db 8086 /");
        assert_eq!(
            format_components("hutch://a%40b:p@ss%2F%ff@[::1]:9/x%20y"),
            "false a@b p@ss/\\xff ::1 9 x y"
        );
    }

    #[test]
    fn components_are_not_normalized() {
        assert_eq!(format_components("HUTCH://ann:p#s\ts:+@db/a#b"), "false ann p#s\\ts:+ db 8085 a#b");
        assert_eq!(format_components("hutch://db/a/../b"), "false guest guest db 8085 a/../b");
        assert_eq!(format_components("hutch://db/%2E%2E"), "false guest guest db 8085 ..");
        assert_eq!(format_components("hutch://db//"), "false guest guest db 8085 /");
        assert_eq!(format_components("hutch://:@127.0.0.1:80/"), "false   127.0.0.1 80 /");
    }

    #[test]
    fn query_parameters_override_options() {
        let mut options = ConnectOptions::new();
        BrokerUrl::parse("hutchs://db?heartbeat=7&cacertfile=/c++/my ca@1.pem", &mut options).unwrap();
        assert_eq!(options.heartbeat, Some(Duration::from_secs(7)));
        assert_eq!(options.ca_file, Some("/c++/my ca@1.pem".into()));
    }

    #[test]
    fn invalid_urls_are_rejected_without_echoing_the_password() {
        let urls = [
            "amqp://ann:hunter2@db",
            "ann:hunter2@db",
            "hunter2",
            "hutch:ann:hunter2@db",
            "hutch://ann:hunter2",
            "hutch://ann:hunter2@",
            "hutch://ann:hunter2@d\nb",
            "hutch://ann:hunter2@db:99999",
            "hutch://ann:1/hunter2@db",
            "hutch://ann:1?hunter2@db",
            "hutch://ann:hunter2@[::1",
            "hutch://ann:hunter2@a,",
            "hutch://ann:hunter2@a,,b",
            "hutch://ann:hunter2@a,b:99999",
            "hutch://ann:hunter2@a,::1",
            "hutch://ann:hunter2,b",
            "hutch://a,",
            "hutch://ann:hunter2@db?cacertfile=ca.pem",
            "hutchs://ann:hunter2@db?certfile=me.pem",
        ];
        for url in urls {
            let Err(Error::Config(text)) = BrokerUrl::parse(url, &mut ConnectOptions::new()) else {
                panic!("{url} was accepted");
            };
            assert!(!text.contains("hunter2"), "{text}");
        }
    }
}
