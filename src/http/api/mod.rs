//! The management API: the route table. Paths and JSON formats are RabbitMQ's.

mod access;
mod auth;
mod bindings;
mod certificates;
mod clients;
mod cluster;
mod definitions;
mod exchanges;
mod features;
mod filter;
mod health;
mod history;
mod limits;
pub(super) mod local;
mod messages;
mod node;
mod operator_policies;
mod parameters;
mod policies;
mod queues;
mod replicas;
mod routing;
mod schedules;
mod shovels;
mod topic_permissions;
mod users;
mod vhosts;

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use matchit::Router;
use serde_json::json;

use self::routing::{build_router, create_method_error, decode_path_params};
use super::context::RequestContext;
use super::list::render_list;
use super::response::{HttpError, HttpResult};
use crate::json::Json;
use crate::threads::run_critical_section;

type Handler = fn(&mut RequestContext) -> HttpResult;
type Methods = &'static [(&'static str, Handler)];

const GET: &str = "GET";
const PUT: &str = "PUT";
const POST: &str = "POST";
const PATCH: &str = "PATCH";
const DELETE: &str = "DELETE";

#[rustfmt::skip]
const ROUTES: &[(&str, Methods)] = &[
    ("/api/overview", &[(GET, node::get_overview)]),
    ("/api/cluster-name", &[(GET, node::get_cluster_name)]),
    ("/api/cluster/transfer-leader", &[(POST, cluster::transfer_leadership)]),
    ("/api/cluster/members/{address}", &[(DELETE, cluster::remove_member)]),
    ("/api/nodes", &[(GET, node::list_nodes)]),
    ("/api/nodes/{node}", &[(GET, node::get_node)]),
    ("/api/nodes/{node}/memory", &[(GET, node::get_node_memory)]),
    ("/api/version", &[(GET, node::get_version)]),
    ("/api/auth", &[(GET, auth::get_auth_settings)]),
    ("/api/auth/hash_password/{password}", &[(GET, auth::hash_password)]),
    ("/api/feature-flags", &[(GET, features::list_feature_flags)]),
    ("/api/feature-flags/{flag}/enable", &[(PUT, features::enable_feature_flag)]),
    ("/api/deprecated-features", &[(GET, features::list_deprecated_features)]),
    ("/api/deprecated-features/used", &[(GET, features::list_used_deprecated_features)]),
    ("/api/healthchecks/node/{node}", &[(GET, node::check_node)]),
    ("/api/aliveness-test/{vhost}", &[(GET, health::check_aliveness)]),
    ("/api/health/checks/alarms", &[(GET, health::check_alarms)]),
    ("/api/definitions", &[(GET, definitions::export_definitions), (POST, definitions::import_definitions)]),
    ("/api/all-configuration", &[(GET, definitions::export_definitions), (POST, definitions::import_definitions)]),
    ("/api/definitions/{vhost}", &[(GET, definitions::export_definitions), (POST, definitions::import_definitions)]),

    ("/api/vhosts", &[(GET, vhosts::list_vhosts)]),
    ("/api/vhosts/{vhost}", &[(GET, vhosts::get_vhost), (PUT, vhosts::put_vhost), (DELETE, vhosts::delete_vhost)]),
    ("/api/vhosts/{vhost}/permissions", &[(GET, users::list_permissions)]),
    ("/api/vhosts/{vhost}/connections", &[(GET, clients::list_connections)]),
    ("/api/vhosts/{vhost}/channels", &[(GET, clients::list_channels)]),

    ("/api/whoami", &[(GET, users::get_current_user)]),
    ("/api/access", &[(GET, access::get_access)]),
    ("/api/users", &[(GET, users::list_users)]),
    ("/api/users/without-permissions", &[(GET, users::list_users_without_permissions)]),
    ("/api/users/bulk-delete", &[(POST, users::delete_users)]),
    ("/api/users/{user}", &[(GET, users::get_user), (PUT, users::put_user), (PATCH, users::patch_user), (DELETE, users::delete_user)]),
    ("/api/users/{user}/permissions", &[(GET, users::list_permissions)]),
    ("/api/permissions", &[(GET, users::list_permissions)]),
    ("/api/permissions/{vhost}/{user}", &[(GET, users::get_permission), (PUT, users::put_permission), (DELETE, users::delete_permission)]),

    ("/api/connections", &[(GET, clients::list_connections)]),
    ("/api/connections/username/{user}", &[(GET, clients::list_connections), (DELETE, clients::close_user_connections)]),
    ("/api/connections/{connection}", &[(GET, clients::get_connection), (DELETE, clients::close_connection)]),
    ("/api/connections/{connection}/channels", &[(GET, clients::list_channels)]),
    ("/api/channels", &[(GET, clients::list_channels)]),
    ("/api/channels/{channel}", &[(GET, clients::get_channel)]),
    ("/api/consumers", &[(GET, clients::list_consumers)]),
    ("/api/consumers/{vhost}", &[(GET, clients::list_consumers)]),

    ("/api/exchanges", &[(GET, exchanges::list_exchanges)]),
    ("/api/exchanges/{vhost}", &[(GET, exchanges::list_exchanges)]),
    ("/api/exchanges/{vhost}/{exchange}", &[(GET, exchanges::get_exchange), (PUT, exchanges::put_exchange), (DELETE, exchanges::delete_exchange)]),
    ("/api/exchanges/{vhost}/{exchange}/bindings/source", &[(GET, bindings::list_by_source)]),
    ("/api/exchanges/{vhost}/{exchange}/bindings/destination", &[(GET, bindings::list_by_destination_exchange)]),
    ("/api/exchanges/{vhost}/{exchange}/publish", &[(POST, messages::publish_message)]),
    ("/api/exchanges/{vhost}/{exchange}/trace", &[(POST, messages::trace_route)]),

    ("/api/queues", &[(GET, queues::list_queues)]),
    ("/api/queues/detailed", &[(GET, queues::list_queues)]),
    ("/api/queues/quorum/{vhost}/{queue}/status", &[(GET, replicas::get_quorum_status)]),
    ("/api/queues/{vhost}", &[(GET, queues::list_queues)]),
    ("/api/queues/{vhost}/{queue}", &[(GET, queues::get_queue), (PUT, queues::put_queue), (PATCH, queues::patch_queue), (DELETE, queues::delete_queue)]),
    ("/api/queues/{vhost}/{queue}/contents", &[(DELETE, queues::purge_queue)]),
    ("/api/queues/{vhost}/{queue}/purge", &[(POST, queues::purge_queue_with_count)]),
    ("/api/queues/{vhost}/{queue}/pause", &[(PUT, queues::pause_queue)]),
    ("/api/queues/{vhost}/{queue}/resume", &[(PUT, queues::resume_queue)]),
    ("/api/queues/{vhost}/{queue}/bindings", &[(GET, bindings::list_by_destination_queue)]),
    ("/api/queues/{vhost}/{queue}/get", &[(POST, messages::get_messages)]),
    ("/api/queues/{vhost}/{queue}/peek", &[(POST, messages::peek_messages)]),
    ("/api/queues/{vhost}/{queue}/redrive", &[(POST, messages::redrive_messages)]),
    ("/api/queues/{vhost}/{queue}/delete-messages", &[(POST, messages::delete_messages)]),
    ("/api/queues/{vhost}/{queue}/messages/{id}", &[(DELETE, messages::delete_message)]),

    ("/api/bindings", &[(GET, bindings::list_bindings)]),
    ("/api/bindings/{vhost}", &[(GET, bindings::list_bindings)]),
    ("/api/bindings/{vhost}/e/{source}/{kind}/{destination}", &[(GET, bindings::list_between), (POST, bindings::create_binding)]),
    ("/api/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}", &[(GET, bindings::get_binding), (DELETE, bindings::delete_binding)]),

    ("/api/policies", &[(GET, policies::list_policies)]),
    ("/api/policies/{vhost}", &[(GET, policies::list_policies)]),
    ("/api/policies/{vhost}/{policy}", &[(GET, policies::get_policy), (PUT, policies::put_policy), (DELETE, policies::delete_policy)]),

    ("/api/operator-policies", &[(GET, operator_policies::list_policies)]),
    ("/api/operator-policies/{vhost}", &[(GET, operator_policies::list_policies)]),
    ("/api/operator-policies/{vhost}/{policy}", &[(GET, operator_policies::get_policy), (PUT, operator_policies::put_policy), (DELETE, operator_policies::delete_policy)]),
    ("/api/topic-permissions", &[(GET, topic_permissions::list_permissions)]),
    ("/api/topic-permissions/{vhost}/{user}", &[(GET, topic_permissions::get_permissions), (PUT, topic_permissions::put_permission), (DELETE, topic_permissions::delete_permissions)]),
    ("/api/topic-permissions/{vhost}/{user}/{exchange}", &[(GET, topic_permissions::get_permissions), (PUT, topic_permissions::put_permission), (DELETE, topic_permissions::delete_permissions)]),
    ("/api/users/{user}/topic-permissions", &[(GET, topic_permissions::list_permissions)]),
    ("/api/vhosts/{vhost}/topic-permissions", &[(GET, topic_permissions::list_permissions)]),
    ("/api/user-limits", &[(GET, limits::list_user_limits)]),
    ("/api/user-limits/{user}", &[(GET, limits::list_user_limits)]),
    ("/api/user-limits/{user}/{limit}", &[(PUT, limits::put_limit), (DELETE, limits::delete_limit)]),
    ("/api/vhost-limits", &[(GET, limits::list_vhost_limits)]),
    ("/api/vhost-limits/{vhost}", &[(GET, limits::list_vhost_limits)]),
    ("/api/vhost-limits/{vhost}/{limit}", &[(PUT, limits::put_limit), (DELETE, limits::delete_limit)]),
    ("/api/vhosts/{vhost}/deletion/protection", &[(POST, vhosts::enable_deletion_protection), (DELETE, vhosts::disable_deletion_protection)]),

    ("/api/parameters", &[(GET, parameters::list_parameters)]),
    ("/api/parameters/{component}", &[(GET, parameters::list_parameters)]),
    ("/api/parameters/{component}/{vhost}", &[(GET, parameters::list_parameters)]),
    ("/api/parameters/{component}/{vhost}/{name}", &[(GET, parameters::get_parameter), (PUT, parameters::put_parameter), (DELETE, parameters::delete_parameter)]),

    ("/api/shovels", &[(GET, shovels::list_shovels)]),
    ("/api/shovels/{vhost}", &[(GET, shovels::list_shovels)]),
    ("/api/shovels/vhost/{vhost}/{name}", &[(GET, shovels::get_shovel), (DELETE, shovels::delete_shovel)]),
    ("/api/shovels/vhost/{vhost}/{name}/restart", &[(DELETE, shovels::restart_shovel)]),
    ("/api/shovels/vhost/{vhost}/{name}/pause", &[(PUT, shovels::pause_shovel)]),
    ("/api/shovels/vhost/{vhost}/{name}/resume", &[(PUT, shovels::resume_shovel)]),

    ("/api/schedules", &[(GET, schedules::list_schedules)]),
    ("/api/schedules/{vhost}", &[(GET, schedules::list_schedules)]),
    ("/api/schedules/{vhost}/{schedule}", &[(GET, schedules::get_schedule), (PUT, schedules::put_schedule), (DELETE, schedules::delete_schedule)]),

    // Features that hutchmq does not implement. Tools list them as part of other operations.
    ("/api/global-parameters", &[(GET, list_empty)]),
    ("/api/extensions", &[(GET, list_empty)]),
    ("/api/federation-links", &[(GET, list_empty)]),
    ("/api/federation-links/{vhost}", &[(GET, list_empty)]),
];

static ROUTER: LazyLock<Router<Methods>> = LazyLock::new(|| build_router(ROUTES));

/// Finds the request's handler and runs it.
pub(super) fn dispatch(context: &mut RequestContext) -> HttpResult {
    let mut path = context.request.path().trim_end_matches('/').to_owned();
    if path.starts_with("/api/exchanges/") {
        path = path.replacen("//", "/amq.default/", 1);
    }
    let route = ROUTER.at(&path).map_err(|_| HttpError::not_found("hutchmq has no such endpoint"))?;
    let Some((_, handler)) = route.value.iter().find(|(method, _)| *method == context.request.method())
    else {
        return Ok(create_method_error(route.value.iter().map(|(method, _)| *method)));
    };
    context.path_params = decode_path_params(&route.params)?;
    let is_health_check = path.starts_with("/api/health") || path.starts_with("/api/aliveness-test/");
    if context.request.method() == GET && !is_health_check {
        context.request.reserve_report_memory()?;
    }
    // Other methods modify the broker in several steps, such as a dequeue and its settlement.
    if context.request.method() == GET { handler(context) } else { run_critical_section(|| handler(context)) }
}

fn list_empty(context: &mut RequestContext) -> HttpResult {
    render_list::<Json>(context, [])
}

/// Returns milliseconds since the Unix epoch.
fn to_epoch_millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as u64)
}

/// Returns the `_details` object of a counter.
fn rate_to_json(per_second: f64) -> Json {
    json!({ "rate": (per_second * 10.0).round() / 10.0 })
}
