//! Health checks. Each responds with 200 and `ok`, or with 503 and the reason.

use serde_json::json;
use ureq_proto::http::StatusCode;

use crate::broker::{Admin, Principal, StallCause};
use crate::http::context::{NodeContext, RequestContext};
use crate::http::host;
use crate::http::node::{Node, get_unready_reason};
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::Json;
use crate::model::{ClusterMember, ClusterStatus, Status};

pub(super) fn check_aliveness(context: &mut RequestContext) -> HttpResult {
    context.check_vhost_param()?;
    render_check_result(get_unready_reason(context.core), json!({}))
}

pub(super) fn check_in_service(context: &mut NodeContext) -> HttpResult {
    render_check_result(get_unready_reason(context.node), json!({}))
}

/// Fails if this node is a voter without which no majority would be reachable.
pub(super) fn check_quorum_critical(context: &mut NodeContext) -> HttpResult {
    let Some(status) = context.node.get_cluster_status().filter(|status| status.members.len() > 1) else {
        return render_check_result(None, json!({ "reason": "single node cluster" }));
    };
    let voters = Vec::from_iter(status.members.iter().filter(|member| member.voter));
    let is_voter = voters.iter().any(|voter| voter.address == status.address);
    let remaining_count =
        voters.iter().filter(|voter| voter.reachable && voter.address != status.address).count();
    if !is_voter || remaining_count > voters.len() / 2 {
        return render_check_result(None, json!({}));
    }
    let reason =
        format!("without this node, only {remaining_count} of {} voters would be reachable", voters.len());
    render_check_result(Some(reason), json!({ "queues": [journal_to_json()] }))
}

/// All queues share the cluster's leader, so the result is the same for any vhost and pattern.
pub(super) fn check_elected_leaders(context: &mut NodeContext) -> HttpResult {
    if context.node.get_cluster_status().is_none_or(|status| status.leader.is_some()) {
        return render_check_result(None, json!({}));
    }
    render_check_result(Some("this node knows no leader".into()), json!({ "queues": [journal_to_json()] }))
}

/// The target is a majority of the voters.
pub(super) fn check_cluster_size(context: &mut NodeContext) -> HttpResult {
    let Some(status) = context.node.get_cluster_status() else {
        return render_check_result(None, json!({}));
    };
    let voters = status.members.iter().filter(|member| member.voter);
    let target_count = voters.clone().count() / 2 + 1;
    let online_count = voters.filter(|voter| voter.reachable).count();
    if online_count >= target_count {
        return render_check_result(None, json!({}));
    }
    let reason = format!("{online_count} voters are reachable, and a majority is {target_count}");
    render_check_result(Some(reason), json!({ "online": online_count, "target": target_count }))
}

pub(super) fn check_connection_limit(context: &mut NodeContext) -> HttpResult {
    let mut limiters = context.listeners.iter().filter_map(|listener| listener.client_limiter.as_ref());
    let is_full = limiters.any(|limiter| limiter.is_full());
    render_check_result(is_full.then(|| "node connection limit is reached".into()), json!({}))
}

/// RabbitMQ lists a component that is not a queue in this form.
fn journal_to_json() -> Json {
    json!({ "name": "journal", "readable_name": "journal", "virtual_host": "(not applicable)", "type": "process" })
}

/// Covers every member of the cluster.
pub(super) fn check_alarms(context: &mut RequestContext) -> HttpResult {
    check_node_alarms(context.core, context.cluster_status.as_ref().map_or(&[], |status| &status.members))
}

pub(super) fn check_local_alarms(context: &mut NodeContext) -> HttpResult {
    let ClusterStatus { address, mut members, .. } = context.node.get_cluster_status().unwrap_or_default();
    members.retain(|member| member.address == address);
    check_node_alarms(context.node, &members)
}

/// Checks the resources and the publishers of `node`, and the alarms of `members`.
fn check_node_alarms(node: &dyn Node, members: &[ClusterMember]) -> HttpResult {
    let core = node.get_core();
    let node_name = host::format_own_name(node.get_cluster_status().as_ref());
    let resources = list_active_alarms(&node.get_resource_status());
    let mut reasons = Vec::from_iter((!resources.is_empty()).then(|| match core {
        Some(_) => format!("publishers are blocked for lack of {}", resources.join(" and ")),
        None => format!("this node is low on {}", resources.join(" and ")),
    }));
    let mut alarms =
        Vec::from_iter(resources.iter().map(|resource| json!({ "node": node_name, "resource": resource })));
    for member in members {
        let Some(reason) = &member.alarm else { continue };
        let member_name = host::format_node_name(Some(&member.address));
        // Each alarm of a member concerns its disk.
        let alarm = json!({ "node": member_name, "resource": "disk" });
        if !alarms.contains(&alarm) {
            alarms.push(alarm);
            reasons.push(format!("{member_name}: {reason}"));
        }
    }
    match core {
        _ if !alarms.is_empty() => render_check_result(Some(reasons.join("; ")), json!({ "alarms": alarms })),
        Some(core) => check_stalls(&core.create_admin(&Principal::Embedded)),
        None => render_check_result(None, json!({})),
    }
}

fn check_stalls(admin: &Admin) -> HttpResult {
    let counts = StallCause::ALL.map(|cause| (cause, admin.count_stalled_publishers(cause)));
    let stalls: Vec<_> = counts.into_iter().filter(|(_, count)| *count > 0).collect();
    let mut details = json!({});
    if !stalls.is_empty() {
        let to_json = |(cause, count): &(StallCause, u64)| json!({ "cause": cause.name(), "reason": cause.reason(), "publishers": count });
        details["stalls"] = stalls.iter().map(to_json).collect();
    }
    // A full index is a limit of one queue, like `x-max-length`, and not a fault of the broker.
    let failure = stalls.iter().find(|(cause, _)| *cause != StallCause::Index);
    render_check_result(
        failure.map(|(cause, _)| format!("publishers are blocked: {}", cause.reason())),
        details,
    )
}

pub(super) fn check_port_listener(context: &mut NodeContext) -> HttpResult {
    let port: u16 = context
        .path_params
        .get_param("port")
        .parse()
        .map_err(|_| HttpError::bad_request("port must be an integer from 0 to 65535"))?;
    let ports: Vec<_> = context.listeners.iter().map(|listener| listener.address.port()).collect();
    if ports.contains(&port) {
        return render_check_result(None, json!({ "port": port }));
    }
    render_check_result(Some("No active listener".into()), json!({ "missing": port, "ports": ports }))
}

pub(super) fn check_protocol_listener(context: &mut NodeContext) -> HttpResult {
    let active: Vec<_> = context.listeners.iter().map(|listener| normalize_protocol(listener.name)).collect();
    let requested = context.path_params.get_param("protocols").split(',');
    let missing: Vec<_> = requested.filter(|name| !active.contains(&normalize_protocol(name))).collect();
    if missing.is_empty() {
        return render_check_result(None, json!({ "protocols": active }));
    }
    render_check_result(Some("No active listener".into()), json!({ "missing": missing, "protocols": active }))
}

pub(super) fn list_active_alarms(status: &Status) -> Vec<&'static str> {
    let alarms = [("memory", status.memory_alarm), ("disk", status.disk_alarm)];
    alarms.into_iter().filter_map(|(name, active)| active.then_some(name)).collect()
}

/// Maps a listener name or a protocol alias to RabbitMQ's protocol name.
pub(super) fn normalize_protocol(name: &str) -> &str {
    match name {
        "amqp091" => "amqp",
        "amqp-tls" | "amqps" => "amqp/ssl",
        "http-tls" => "https",
        "metrics" | "prometheus" => "http/prometheus",
        "cluster" => "clustering",
        other => other,
    }
}

pub(super) fn render_check_result(failure_reason: Option<String>, mut details: Json) -> HttpResult {
    let Some(reason) = failure_reason else {
        details["status"] = "ok".into();
        return Ok(Response::json(&details));
    };
    details["status"] = "failed".into();
    details["reason"] = reason.into();
    Ok(Response::json(&details).with_status(StatusCode::SERVICE_UNAVAILABLE))
}
