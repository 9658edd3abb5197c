//! A node's own view of its cluster, and changes to its leader and its members.

use ureq_proto::http::StatusCode;

use crate::http::context::{NodeContext, RequestContext};
use crate::http::response::{HttpResult, Response};
use crate::json::{Fields, cluster_status_to_json};
use crate::model::ClusterStatus;

pub(super) fn get_cluster(context: &mut NodeContext) -> HttpResult {
    let status = context.node.get_cluster_status().unwrap_or_else(ClusterStatus::for_standalone);
    Ok(Response::json(&cluster_status_to_json(&status)))
}

/// Only starts the handover, which the leader abandons after an election timeout.
pub(super) fn transfer_leadership(context: &mut RequestContext) -> HttpResult {
    let body = context.read_json()?;
    let fields = Fields::from_json(&body)?;
    fields.check_names(&["address"])?;
    context.admin.transfer_leadership(fields.get_str("address")?)?;
    Ok(Response::empty(StatusCode::ACCEPTED))
}

pub(super) fn remove_member(context: &mut RequestContext) -> HttpResult {
    context.admin.remove_member(context.get_path_param("address").into())?.wait()?;
    Ok(Response::no_content())
}
