//! Broker-wide endpoints. The API presents a standalone broker as a single-node cluster.

use std::num::NonZero;

use serde_json::json;

use super::history::{HistoryOwner, HistoryQuery};
use super::{health, rate_to_json};
use crate::http::context::RequestContext;
use crate::http::host::{self, API_VERSION};
use crate::http::list::{render_list, render_object};
use crate::http::node::get_unready_reason;
use crate::http::resources::measure_resources;
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::{Json, findings_to_json};
use crate::model::{ClusterMember, NodeResources, Status, argument};

pub(super) fn get_overview(context: &mut RequestContext) -> HttpResult {
    let history_query = HistoryQuery::parse(context)?;
    let status = context.admin.get_status();
    let mut overview = json!({
        "product_name": "hutchmq",
        "product_version": status.version,
        "rabbitmq_version": API_VERSION,
        "management_version": API_VERSION,
        "cluster_name": host::format_cluster_name(context.cluster_status.as_ref()),
        "node": context.node_name,
        "rates_mode": "basic",
        "disable_stats": false,
        "uptime": argument::to_millis(status.uptime),
        "alarms": health::list_active_alarms(&status),
        "failure": context.core.check_health().err().map(|error| error.to_string()),
        "findings": findings_to_json(&status.findings),
        "object_totals": {
            "connections": status.connections,
            "channels": status.channels,
            "consumers": status.consumers,
            "queues": status.queues,
            "attention_queues": status.attention_queues,
            "exchanges": status.exchanges,
        },
        "queue_totals": {
            "messages": status.ready + status.unacked,
            "messages_ready": status.ready,
            "messages_unacknowledged": status.unacked,
            "messages_delayed": status.delayed,
            "messages_held": status.held,
            "messages_retained": status.retained,
            "messages_details": rate_to_json(status.ready_rate + status.unacked_rate),
            "messages_ready_details": rate_to_json(status.ready_rate),
            "messages_unacknowledged_details": rate_to_json(status.unacked_rate),
        },
        "message_stats": message_stats_to_json(&status),
    });
    if context.admin.check_monitoring().is_ok() {
        overview["listeners"] = listeners_to_json(context);
        // These are not counted per vhost.
        let totals = &status.totals;
        let stats = &mut overview["message_stats"];
        stats["confirm"] = totals.confirmed.into();
        stats["get_empty"] = totals.get_empty.into();
        stats["drop_unroutable"] = totals.unroutable_dropped.into();
        stats["return_unroutable"] = totals.unroutable_returned.into();
        // Closed counts are derived from open counts, of which other users see only their own.
        overview["churn_rates"] = churn_to_json(&status);
    }
    history_query
        .add_samples(&mut overview, HistoryOwner::Overview, &|_| true, || context.admin.read_history(None));
    render_object(context, &overview)
}

pub(super) fn get_cluster_name(context: &mut RequestContext) -> HttpResult {
    render_object(context, &json!({ "name": host::format_cluster_name(context.cluster_status.as_ref()) }))
}

pub(super) fn list_nodes(context: &mut RequestContext) -> HttpResult {
    render_list(context, describe_nodes(context)?)
}

pub(super) fn get_node(context: &mut RequestContext) -> HttpResult {
    render_object(context, &find_node(context)?)
}

/// Has only the total. RabbitMQ's categories are those of the Erlang runtime.
pub(super) fn get_node_memory(context: &mut RequestContext) -> HttpResult {
    let memory = match find_node(context)?["mem_used"].as_u64() {
        Some(resident_bytes) => json!({ "strategy": "rss", "total": { "rss": resident_bytes } }),
        None => "not_available".into(),
    };
    render_object(context, &json!({ "memory": memory }))
}

/// Checks this node as `is-in-service` does, and another member by whether it answers the leader.
pub(super) fn check_node(context: &mut RequestContext) -> HttpResult {
    let name = context.get_path_param("node");
    if name == context.node_name {
        return health::render_check_result(get_unready_reason(context.core), json!({}));
    }
    let mut members = context.cluster_status.iter().flat_map(|status| &status.members);
    let member = members
        .find(|member| host::format_node_name(Some(&member.address)) == name)
        .ok_or_else(|| HttpError::not_found(format!("no node named {name:?}")))?;
    health::render_check_result((!member.reachable).then(|| format!("{name} is not reachable")), json!({}))
}

pub(super) fn get_version(_: &mut RequestContext) -> HttpResult {
    Ok(Response::json(&API_VERSION.into()))
}

fn find_node(context: &RequestContext) -> HttpResult<Json> {
    let name = context.get_path_param("node");
    let nodes = describe_nodes(context)?;
    nodes.iter().find(|node| node["name"] == name).cloned().ok_or_else(|| {
        let names = Json::from_iter(nodes.iter().map(|node| node["name"].clone()));
        HttpError::not_found(format!("no node named {name:?}; the nodes are {names}"))
    })
}

fn message_stats_to_json(status: &Status) -> Json {
    let totals = &status.totals;
    json!({
        "publish": totals.received,
        "publish_details": rate_to_json(status.publish_rate),
        "deliver": totals.delivered_for_ack,
        "deliver_details": rate_to_json(status.deliver_for_ack_rate),
        "deliver_get": totals.delivered,
        "deliver_get_details": rate_to_json(status.deliver_rate),
        "ack": totals.acked,
        "ack_details": rate_to_json(status.ack_rate),
        "redeliver": totals.redelivered,
        "redeliver_details": rate_to_json(status.redeliver_rate),
        "dead_lettered": totals.dead_lettered,
        "consumer_timeouts": totals.consumer_timeouts,
    })
}

fn churn_to_json(status: &Status) -> Json {
    let totals = &status.totals;
    json!({
        "connection_created": totals.connections_opened,
        "connection_closed": totals.connections_opened.saturating_sub(status.connections),
        "channel_created": totals.channels_opened,
        "channel_closed": totals.channels_opened.saturating_sub(status.channels),
        "queue_declared": totals.queues_declared,
        "queue_created": totals.queues_created,
        "queue_deleted": totals.queues_deleted,
    })
}

fn listeners_to_json(context: &RequestContext) -> Json {
    let listeners = context.listeners.iter().map(|listener| {
        json!({
            "node": context.node_name,
            "protocol": health::normalize_protocol(listener.name),
            "ip_address": listener.address.ip(),
            "port": listener.address.port(),
        })
    });
    listeners.collect()
}

fn describe_nodes(context: &RequestContext) -> HttpResult<Vec<Json>> {
    context.admin.check_monitoring()?;
    let Some(cluster) = &context.cluster_status else {
        let is_running = context.core.check_health().is_ok();
        return Ok(vec![node_to_json(&context.node_name, is_running, Some(measure_resources(context.core)))]);
    };
    let core = context.core;
    let describe_member = |member: &ClusterMember| {
        let is_leader = member.address == cluster.address;
        let resources = if is_leader {
            Some(measure_resources(core))
        } else {
            let control = core.cluster().upgrade().filter(|_| member.reachable);
            control.and_then(|control| control.fetch_resources(&member.address).ok())
        };
        let mut node =
            node_to_json(&host::format_node_name(Some(&member.address)), member.reachable, resources);
        node["address"] = member.address.as_str().into();
        node["leader"] = is_leader.into();
        node["voter"] = member.voter.into();
        node["lag"] = member.lag.into();
        node["alarm"] = member.alarm.as_deref().into();
        node
    };
    Ok(cluster.members.iter().map(describe_member).collect())
}

/// As in RabbitMQ, a node that does not answer has no figures.
fn node_to_json(name: &str, is_running: bool, resources: Option<NodeResources>) -> Json {
    let mut node = resources.map_or(json!({}), |resources| {
        json!({
            "partitions": [],
            "enabled_plugins": [],
            "rates_mode": "basic",
            "uptime": resources.uptime_millis,
            "os_pid": resources.process_id.to_string(),
            "processors": resources.processor_count,
            "run_queue": resources.queued_job_count,
            "proc_total": resources.thread_limit,
            "fd_used": resources.descriptor_count,
            "fd_total": resources.descriptor_limit,
            "mem_used": NonZero::new(resources.memory_bytes),
            "mem_limit": resources.memory_limit_bytes,
            "mem_alarm": resources.memory_alarm,
            "disk_free": resources.disk_free_bytes,
            "disk_free_limit": resources.disk_free_limit_bytes,
            "disk_free_alarm": resources.disk_alarm,
        })
    });
    node["name"] = name.into();
    node["type"] = "disc".into();
    node["running"] = is_running.into();
    node["being_drained"] = false.into();
    node
}
