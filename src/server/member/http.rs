//! A member as its HTTP listeners see it. It answers some requests itself, and forwards the others one at a time.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::proxy;
use super::upstream::{Connector, Upstream};
use crate::broker::{Core, PeerInfo, Role, Standby};
use crate::cluster::ProxyRequest;
use crate::http::{self, Node};
use crate::model::{ClusterStatus, Error, Result, Status, UserSpec};
use crate::threads::Health;

/// How long a request waits for an election, or for the store to reopen after a change of role.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(4);
const STORE_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Serves one client's connection.
pub(super) struct HttpMember<'a> {
    pub connector: Connector<'a>,
    pub standby: &'a Standby,
    pub health: &'a Health,
    pub proxy_request: ProxyRequest,
}

impl HttpMember<'_> {
    /// Reads the user `name` from this node's own copy of the catalog.
    fn read_user(&self, name: &str) -> Result<Option<UserSpec>> {
        let member = self.connector.member;
        let deadline = Instant::now() + FAILOVER_TIMEOUT;
        loop {
            let error = match member.get_store().map(|store| store.read_user(name)) {
                Some(Ok(user)) => return Ok(user),
                Some(Err(error)) => Some(error),
                None => None,
            };
            let status = member.get_status();
            if status.members.is_empty() || Instant::now() >= deadline {
                let reason = format!("this node cannot check a login, because it is {}", status.state);
                return Err(error.unwrap_or(Error::Io(reason)));
            }
            thread::sleep(STORE_POLL_INTERVAL);
        }
    }
}

impl Node for HttpMember<'_> {
    fn get_core(&self) -> Option<Arc<Core>> {
        self.connector.router.get_core()
    }

    fn get_cluster_status(&self) -> Option<ClusterStatus> {
        Some(self.connector.member.get_status())
    }

    fn get_resource_status(&self) -> Status {
        self.standby.get_resource_status(self.connector.member.get_store().as_deref())
    }

    fn check_health(&self) -> Result<()> {
        self.health.check()
    }

    fn authorize(&self, user: &str, password: &[u8], peer: PeerInfo, role: Role) -> Result<()> {
        self.standby.authorize(user, password, peer, role, self.read_user(user)?)
    }

    fn find_upstream(&self) -> Result<http::Upstream<'_>> {
        // A change of the leader closes only the leader's socket, so that the client still gets a response.
        Ok(match self.connector.find_upstream(&self.proxy_request, None, FAILOVER_TIMEOUT)? {
            Upstream::Local(core) => http::Upstream::Local(core),
            Upstream::Leader(leader, registration) => {
                http::Upstream::Remote(Box::new(move |head, client| {
                    leader.writer.append(|output| output.extend_from_slice(head));
                    leader.writer.flush();
                    proxy::forward_request(
                        client,
                        *leader,
                        &http::encode_rejection(http::LEADER_CHANGED_REASON),
                    );
                    drop(registration);
                }))
            }
        })
    }
}
