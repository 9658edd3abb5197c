//! The requests with which a cluster is formed and inspected.

use std::time::Duration;

use super::network::{Network, REPLY_TIMEOUT};
use super::protocol::{Request, StatusReport};
use super::settings::ClusterSettings;
use super::sleeper::Sleeper;
use crate::model::{ClusterStatus, Error, NodeResources, Result};

/// The time that `init` may take to recover the data, besides its timeout.
#[cfg(feature = "cli")]
const INIT_MARGIN: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Makes the node at `address` form a cluster. Blocks until all its peers are voters, or `timeout` elapses.
#[cfg(feature = "cli")]
pub(crate) fn request_init(network: &dyn Network, address: &str, timeout: Duration) -> Result<ClusterStatus> {
    let request = Request::Init(timeout.as_millis().try_into().unwrap_or(u64::MAX));
    fetch_report(network, address, request, timeout.saturating_add(INIT_MARGIN)).map(Into::into)
}

/// Returns the status of the node at `address`, which needs no quorum.
pub(crate) fn request_status(network: &dyn Network, address: &str) -> Result<ClusterStatus> {
    fetch_report(network, address, Request::Status(()), REPLY_TIMEOUT).map(Into::into)
}

pub(super) fn request_resources(network: &dyn Network, address: &str) -> Result<NodeResources> {
    let reply = network.connect(address)?.call(Request::Resources(()), REPLY_TIMEOUT)?;
    reply.resources.ok_or_else(|| Error::Protocol(format!("the reply from {address} has no resources")))
}

fn fetch_report(
    network: &dyn Network,
    address: &str,
    request: Request,
    timeout: Duration,
) -> Result<StatusReport> {
    let reply = network.connect(address)?.call(request, timeout)?;
    match reply.refusal {
        Some(refusal) => Err(Error::Invalid(refusal.reason)),
        None => {
            reply.status.ok_or_else(|| Error::Protocol(format!("the reply from {address} has no status")))
        }
    }
}

/// Fails unless every peer answers and none belongs to a cluster. This node, `instance_id`, must already report
/// that it is taken: then two concurrent calls on different nodes cannot both succeed.
pub(super) fn check_peers_are_free(settings: &ClusterSettings, instance_id: u64) -> Result<()> {
    let problems = Vec::from_iter(list_other_peers(settings).filter_map(|address| {
        match fetch_report(&*settings.network, address, Request::Status(()), REPLY_TIMEOUT) {
            Ok(report) if report.is_taken && report.instance_id != instance_id => {
                Some(format!("{address} is already a member of a cluster ({})", report.state))
            }
            Ok(_) => None,
            Err(error) => Some(format!("{address} does not answer ({error})")),
        }
    }));
    if problems.is_empty() {
        return Ok(());
    }
    Err(Error::Invalid(format!("no cluster was formed, because {}", problems.join("; "))))
}

/// Blocks until every peer is a ready voter in the status that `get_status` returns.
pub(super) fn wait_for_voters(
    settings: &ClusterSettings,
    sleeper: &Sleeper,
    timeout: Duration,
    get_status: impl Fn() -> ClusterStatus,
) -> Result<()> {
    let mut problems = Vec::new();
    let result = sleeper.poll_until(timeout, POLL_INTERVAL, || {
        let status = get_status();
        let is_voter =
            |address: &str| status.members.iter().any(|member| member.voter && member.address == address);
        problems = Vec::from_iter(list_other_peers(settings).filter_map(|address| {
            match request_status(&*settings.network, address) {
                Ok(peer) if peer.ready && is_voter(&peer.address) => None,
                Ok(peer) => Some(format!("{address} is not a voter: it is {}", peer.state)),
                Err(error) => Some(format!("{address} is not a voter: {error}")),
            }
        }));
        problems.extend((!status.ready).then(|| format!("{} is {}", status.address, status.state)));
        problems.is_empty().then_some(())
    });
    result.ok_or_else(|| {
        Error::Timeout(format!("after {timeout:?}: the cluster is formed, but {}", problems.join("; ")))
    })
}

pub(super) fn list_other_peers(settings: &ClusterSettings) -> impl Iterator<Item = &str> {
    settings.peers.iter().map(String::as_str).filter(|address| *address != settings.address)
}
