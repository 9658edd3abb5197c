//! Opens the sockets over which a connection logs in.

use std::fmt;
use std::time::Instant;

use crate::client::url::HostAddress;
use crate::model::Result;
use crate::net::{ClientTls, SocketConnection};
use crate::threads::ThreadGroup;

/// One route to a broker. `Display` names it in errors.
pub(crate) trait Dialer: fmt::Display + Send {
    /// Blocks until the socket is ready for the login, or `deadline` passes. An error names this route.
    fn dial(&self, deadline: Instant, threads: &ThreadGroup) -> Result<SocketConnection>;
}

/// Connects to one host of a URL. With `tls`, the certificate must be valid for that host.
pub(super) struct HostDialer {
    pub address: HostAddress,
    pub tls: Option<ClientTls>,
}

impl Dialer for HostDialer {
    fn dial(&self, deadline: Instant, threads: &ThreadGroup) -> Result<SocketConnection> {
        let HostAddress { host, port } = &self.address;
        SocketConnection::connect(host, *port, self.tls.as_ref(), deadline, threads)
    }
}

impl fmt::Display for HostDialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
