//! The client at the other end of a connection.

use std::net::SocketAddr;

#[derive(Clone, Copy, Debug)]
pub(crate) struct PeerInfo {
    /// `native`, `amqp`, `http` or `cluster`.
    pub protocol: &'static str,
    /// In a cluster, this is the client's address also if a follower proxies it.
    pub address: SocketAddr,
    /// Whether the client runs on this machine.
    pub is_local: bool,
}

impl PeerInfo {
    /// Creates a peer that is local if `address` is a loopback address.
    pub fn new(protocol: &'static str, address: SocketAddr) -> Self {
        Self { protocol, address, is_local: address.ip().to_canonical().is_loopback() }
    }
}
