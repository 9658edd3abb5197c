//! What reports and health checks know about a bound listener.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use super::{ConnectionLimiter, Replaceable};

#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP reports the listeners"))]
pub(crate) struct ListenerInfo {
    pub name: &'static str,
    pub address: SocketAddr,
    /// `None` unless it accepts native or AMQP clients.
    pub client_limiter: Option<Arc<ConnectionLimiter>>,
    /// `None` unless it uses the configured certificate.
    pub certificates: Option<Replaceable<ListenerCertificates>>,
}

#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP reports the listeners"))]
pub(crate) struct ListenerCertificates {
    pub chain: CertificateFile,
    pub client_ca: Option<CertificateFile>,
}

/// A PEM file as it was when it was last loaded.
#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP reports the listeners"))]
pub(crate) struct CertificateFile {
    pub path: PathBuf,
    pub expiry_times: Vec<SystemTime>,
}
