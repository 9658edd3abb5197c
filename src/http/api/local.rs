//! The endpoints that each node answers itself, also without a leader: the route table.

use std::sync::LazyLock;

use matchit::Router;

use super::routing::{build_router, create_method_error, decode_path_params};
use super::{certificates, cluster, health};
use crate::broker::Role;
use crate::http::context::NodeContext;
use crate::http::metrics;
use crate::http::response::HttpResult;

/// A `GET` endpoint: the role that it requires, and its handler.
type Endpoint = (Role, fn(&mut NodeContext) -> HttpResult);

#[rustfmt::skip]
const ROUTES: &[(&str, Endpoint)] = &[
    ("/metrics", (Role::Monitoring, metrics::render_metrics)),
    ("/metrics/per-object", (Role::Monitoring, metrics::render_per_object_metrics)),
    ("/metrics/detailed", (Role::Monitoring, metrics::render_detailed_metrics)),
    ("/api/cluster", (Role::Monitoring, cluster::get_cluster)),
    ("/api/health/checks/is-in-service", (Role::Management, health::check_in_service)),
    ("/api/health/checks/ready-to-serve-clients", (Role::Management, health::check_in_service)),
    ("/api/health/checks/virtual-hosts", (Role::Management, health::check_in_service)),
    ("/api/health/checks/metadata-store/initialized", (Role::Management, health::check_in_service)),
    ("/api/health/checks/metadata-store/initialized/with-data", (Role::Management, health::check_in_service)),
    ("/api/healthchecks/node", (Role::Management, health::check_in_service)),
    ("/api/health/checks/below-node-connection-limit", (Role::Management, health::check_connection_limit)),
    ("/api/health/checks/certificate-expiration/{within}/{unit}", (Role::Management, certificates::check_expiration)),
    ("/api/health/checks/reached-target-cluster-size", (Role::Management, health::check_cluster_size)),
    ("/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", (Role::Management, health::check_elected_leaders)),
    ("/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}", (Role::Management, health::check_elected_leaders)),
    ("/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}", (Role::Management, health::check_elected_leaders)),
    ("/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}", (Role::Management, health::check_elected_leaders)),
    ("/api/health/checks/local-alarms", (Role::Management, health::check_local_alarms)),
    ("/api/health/checks/node-is-quorum-critical", (Role::Management, health::check_quorum_critical)),
    ("/api/health/checks/port-listener/{port}", (Role::Management, health::check_port_listener)),
    ("/api/health/checks/protocol-listener/{protocols}", (Role::Management, health::check_protocol_listener)),
];

static ROUTER: LazyLock<Router<Endpoint>> = LazyLock::new(|| build_router(ROUTES));

/// Runs the request's handler after `authorize` has accepted its role. Returns `None` if the path is not local.
pub(in crate::http) fn dispatch(
    context: &mut NodeContext,
    authorize: impl FnOnce(&NodeContext, Role) -> HttpResult<()>,
) -> Option<HttpResult> {
    let path = context.request.path().trim_end_matches('/').to_owned();
    let route = ROUTER.at(&path).ok()?;
    let (role, handler) = *route.value;
    Some(authorize(context, role).and_then(|()| {
        if context.request.method() != "GET" {
            return Ok(create_method_error(["GET"]));
        }
        context.path_params = decode_path_params(&route.params)?;
        handler(context)
    }))
}
