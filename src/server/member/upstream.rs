//! Finds what serves a member's client, and connects to it if that is another node.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::router::{ProxyRegistration, Router, Target};
use crate::broker::Core;
use crate::cluster::{Member, ProxyRequest, TcpNetwork};
use crate::model::{ClusterStatus, Error, REMOVED_STATE, Result, format_refusal_reason};
use crate::net::{SocketConnection, SocketWriter};

/// The first time limit for reaching the leader. It is short, because a frozen one is replaced within a second.
const FIRST_PROXY_TIMEOUT: Duration = Duration::from_millis(500);
const PROXY_RETRY_DELAY: Duration = Duration::from_millis(20);
/// A removed node never gets a leader, so it refuses its waiting clients.
const REMOVAL_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// What serves a client.
pub(super) enum Upstream<'a> {
    Local(Arc<Core>),
    /// A connection on which the leader expects the client's bytes.
    Leader(Box<SocketConnection>, ProxyRegistration<'a>),
}

#[derive(Clone, Copy)]
pub(super) struct Connector<'a> {
    pub member: &'a Member,
    pub router: &'a Router,
    pub network: &'a TcpNetwork,
}

impl<'a> Connector<'a> {
    /// Blocks during an election, for at most `election_timeout`. If the leader changes later, the connection to it
    /// and `client` are closed.
    pub fn find_upstream(
        self,
        request: &ProxyRequest,
        client: Option<&SocketWriter>,
        election_timeout: Duration,
    ) -> Result<Upstream<'a>> {
        let Self { member, router, network } = self;
        let deadline = Instant::now() + if member.is_free() { Duration::ZERO } else { election_timeout };
        let mut timeout = FIRST_PROXY_TIMEOUT;
        loop {
            let (address, term) =
                match router.wait_for_target(deadline.min(Instant::now() + REMOVAL_CHECK_INTERVAL)) {
                    Some(Target::Local(core)) => return Ok(Upstream::Local(core)),
                    Some(Target::Remote { address, term }) => (address, term),
                    None => {
                        let ClusterStatus { address, state, .. } = member.get_status();
                        if Instant::now() < deadline && state != REMOVED_STATE && !router.is_stopped() {
                            continue;
                        }
                        return Err(Error::Io(format_refusal_reason(&address, &state)));
                    }
                };
            match network.open_proxy(&address, request.clone(), timeout) {
                Ok(leader) => {
                    let sockets = [client.unwrap_or(&leader.writer).clone(), leader.writer.clone()];
                    match router.register_proxy(term, sockets) {
                        Some(registration) => return Ok(Upstream::Leader(Box::new(leader), registration)),
                        None => leader.writer.abort(),
                    }
                }
                Err(error) if Instant::now() >= deadline => {
                    return Err(Error::Io(format!(
                        "cannot reach the cluster's leader at {address}: {error}"
                    )));
                }
                Err(Error::Timeout(_)) => timeout *= 2,
                Err(_) => std::thread::sleep(PROXY_RETRY_DELAY),
            }
        }
    }
}
