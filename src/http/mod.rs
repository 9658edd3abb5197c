//! The HTTP front end: the management API, the web console and the Prometheus page.
//!
//! A request runs on its connection's thread, so a handler may block on disk I/O.
//!
//! In a cluster, each node answers the routes of `api::local` itself and forwards the others to the leader.
//!
//! ```text
//! connection ──▶ guard ──▶ api ──▶ broker
//!  (framing)    (auth)   (routes, handlers)
//! ```

mod api;
mod body;
mod connection;
mod console;
mod context;
mod guard;
mod host;
mod list;
mod metrics;
mod multipart;
mod node;
mod resources;
mod response;

use std::sync::Arc;

use ureq_proto::http::{StatusCode, header};

use self::connection::{Action, Persistence, Request};
use self::context::{NodeContext, PathParams, RequestContext};
pub(crate) use self::node::{Node, Upstream};
#[cfg(feature = "cluster")]
pub(crate) use self::resources::measure_resources;
use self::response::{Body, HttpError, HttpResult, Response};
use crate::broker::{Core, LoginOrigin, Role};
use crate::net::{ListenerInfo, SocketConnection};

/// The reason of the 503 for a request that a failover has interrupted.
pub(crate) const LEADER_CHANGED_REASON: &str =
    "the cluster's leader changed during the request, which may or may not have taken effect";

type Listeners = [ListenerInfo];

/// Serves a connection to the management port.
pub(crate) fn serve(node: &dyn Node, listeners: &Listeners, connection: SocketConnection) {
    connection::serve_requests(connection, Persistence::KeepAlive, |request| {
        handle_request(node, listeners, request)
    });
}

/// Serves the one request that a follower has forwarded. The client's next request may be for the follower itself.
#[cfg(feature = "cluster")]
pub(crate) fn serve_forwarded(core: &Arc<Core>, listeners: &Listeners, connection: SocketConnection) {
    connection::serve_requests(connection, Persistence::Close, |request| {
        handle_request(core, listeners, request)
    });
}

/// Serves a connection to the metrics port, which has no authentication.
pub(crate) fn serve_metrics(node: &dyn Node, connection: SocketConnection) {
    connection::serve_requests(connection, Persistence::KeepAlive, |request| {
        Action::Respond(handle_metrics_request(node, request).unwrap_or_else(Response::from))
    });
}

/// Encodes the response for a connection that the listener rejects.
pub(crate) fn encode_rejection(reason: &str) -> Vec<u8> {
    connection::encode_error_response(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, reason))
}

/// The broker is looked up for each request, because a connection outlives a leadership.
fn handle_request<'a>(node: &'a dyn Node, listeners: &Listeners, request: &mut Request) -> Action<'a> {
    if !is_metrics_path(request.path()) && !request.path().starts_with("/api/") {
        return Action::Respond(handle_anonymous(node, request).unwrap_or_else(Response::from));
    }
    if let Err(error) = guard::check_same_origin(request) {
        return Action::Respond(error.into());
    }
    let mut context = NodeContext { node, listeners, request, path_params: PathParams::default() };
    let local_result = api::local::dispatch(&mut context, |context, role| {
        guard::authenticate(context.request, |user, password, peer| {
            node.authorize(user, password, peer, role).map_err(|error| match role {
                Role::Management => guard::to_management_error(error),
                _ => error,
            })
        })
    });
    let result = match local_result {
        Some(result) => result,
        None => match node.find_upstream() {
            Ok(Upstream::Local(core)) => handle_broker_request(&core, listeners, request),
            Ok(Upstream::Remote(forwarder)) => return Action::Forward(forwarder),
            Err(error) => Err(error.into()),
        },
    };
    Action::Respond(result.unwrap_or_else(|error| guard::create_error_response(request, error)))
}

fn handle_broker_request(core: &Arc<Core>, listeners: &Listeners, request: &mut Request) -> HttpResult {
    let login = guard::authenticate(request, |user, password, peer| {
        Ok(core.log_in(user, password, LoginOrigin::Client(peer))?)
    });
    let result = login.and_then(|principal| {
        let mut context = RequestContext::new(core, listeners, principal, request);
        context.admin.check_management().map_err(|error| guard::to_management_error(error.into()))?;
        api::dispatch(&mut context)
    });
    // A former leader unloads its topology, so its reports and its errors would claim that objects are missing.
    let is_committed = result.is_ok() && request.method() != "GET";
    if core.is_stopping() && core.cluster().upgrade().is_some() && !is_committed {
        return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, LEADER_CHANGED_REASON));
    }
    result
}

fn handle_metrics_request(node: &dyn Node, request: &mut Request) -> HttpResult {
    guard::check_same_origin(request)?;
    guard::check_dns_rebinding(request)?;
    let result = match (request.method(), request.path()) {
        ("GET", "/healthz") => Some(Ok(render_liveness(node))),
        ("GET", "/readyz") => Some(Ok(render_readiness(node))),
        ("GET", path) if is_metrics_path(path) => {
            let mut context =
                NodeContext { node, listeners: &[], request, path_params: PathParams::default() };
            api::local::dispatch(&mut context, |_, _| Ok(()))
        }
        _ => None,
    };
    result.unwrap_or_else(|| {
        Err(HttpError::not_found(
            "this port serves only GET /metrics, /metrics/per-object, /metrics/detailed, /healthz and /readyz",
        ))
    })
}

fn is_metrics_path(path: &str) -> bool {
    path == "/metrics" || path.starts_with("/metrics/")
}

/// Serves the console's static files, and the liveness and readiness checks.
fn handle_anonymous(node: &dyn Node, request: &Request) -> HttpResult {
    let file = console::FILES.iter().find(|file| file.path == request.path());
    match (request.method(), request.path(), file) {
        ("GET", "/healthz", _) => Ok(render_liveness(node)),
        ("GET", "/readyz", _) => Ok(render_readiness(node)),
        ("GET", _, Some(file)) => Ok(serve_static_file(request, file)),
        _ => Err(HttpError::not_found("hutchmq has no such page")),
    }
}

/// Does not disclose the fatal error.
fn render_liveness(node: &dyn Node) -> Response {
    match node.check_health() {
        Ok(()) => create_text_response("ok\n"),
        Err(_) => create_text_response("failed\n").with_status(StatusCode::SERVICE_UNAVAILABLE),
    }
}

fn render_readiness(node: &dyn Node) -> Response {
    match node.get_cluster_status().filter(|status| !status.ready) {
        Some(status) => {
            create_text_response(&format!("{}\n", status.state)).with_status(StatusCode::SERVICE_UNAVAILABLE)
        }
        None => render_liveness(node),
    }
}

fn create_text_response(text: &str) -> Response {
    Response::new("text/plain", Body::Buffered(text.into()))
}

fn serve_static_file(request: &Request, file: &console::StaticFile) -> Response {
    let etag = format!("\"{:08x}\"", crc32fast::hash(file.text.as_bytes()));
    let response = if request.get_header("if-none-match") == Some(&etag) {
        Response::empty(StatusCode::NOT_MODIFIED)
    } else {
        Response::new(file.content_type, Body::Buffered(file.text.into()))
    };
    response.with_header(header::ETAG, etag)
}
