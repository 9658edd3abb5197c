//! The kinds of listener.

/// A kind of listener: a protocol, with or without TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Endpoint {
    /// The native protocol: `hutch://`.
    Native,
    /// AMQP 0-9-1: `amqp://`.
    Amqp,
    /// The web console and the management API.
    Http,
    /// The Prometheus page only.
    Metrics,
    /// The native protocol over TLS: `hutchs://`.
    NativeTls,
    /// AMQP over TLS: `amqps://`.
    AmqpTls,
    /// The web console and the management API over TLS.
    HttpTls,
    /// The other nodes of a cluster.
    Cluster,
}

impl Endpoint {
    /// The listener's name in logs and in the management API.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Amqp => "amqp",
            Self::Http => "http",
            Self::Metrics => "metrics",
            Self::NativeTls => "native-tls",
            Self::AmqpTls => "amqp-tls",
            Self::HttpTls => "http-tls",
            Self::Cluster => "cluster",
        }
    }

    /// Returns the client listener that has this [`name`](Self::name).
    #[cfg(feature = "cluster")]
    pub(super) fn from_name(name: &str) -> Option<Self> {
        let endpoints = [
            Self::Native,
            Self::Amqp,
            Self::Http,
            Self::Metrics,
            Self::NativeTls,
            Self::AmqpTls,
            Self::HttpTls,
        ];
        endpoints.into_iter().find(|endpoint| endpoint.name() == name)
    }

    /// Whether it uses the broker's certificate.
    pub(super) fn uses_tls(self) -> bool {
        matches!(self, Self::NativeTls | Self::AmqpTls | Self::HttpTls)
    }

    /// The key of the setting that contains the listener's address.
    pub(super) fn setting_key(self) -> String {
        format!("{}_listen", self.name()).replace('-', "_").replace("native_", "")
    }
}
