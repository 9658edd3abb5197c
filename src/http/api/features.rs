//! Which of RabbitMQ's optional and deprecated features hutchmq has. None can be switched.

use serde_json::json;

use crate::http::context::RequestContext;
use crate::http::list::render_list;
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::Json;

/// The flags whose feature a client can observe here, with their descriptions.
const FEATURE_FLAGS: [(&str, &str); 9] = [
    ("detailed_queues_endpoint", "GET /api/queues/detailed"),
    ("drop_unroutable_metric", "A count of dropped unroutable messages"),
    ("empty_basic_get_metric", "A count of gets that found no message"),
    ("implicit_default_bindings", "Each queue is bound to the default exchange"),
    ("quorum_queue", "The queue type quorum"),
    ("stream_filtering", "Stream consumers with x-stream-filter"),
    ("stream_queue", "The queue type stream"),
    ("user_limits", "Limits on a user's connections and channels"),
    ("virtual_host_metadata", "Descriptions and tags of virtual hosts"),
];

const TRANSIENT_QUEUES: (&str, &str) =
    ("transient_nonexcl_queues", "Queues that are neither durable nor exclusive");

/// What RabbitMQ deprecates and hutchmq permits, with the descriptions.
const DEPRECATED_FEATURES: [(&str, &str); 3] = [
    ("global_qos", "A prefetch that the consumers of a channel share"),
    ("management_metrics_collection", "Statistics in the management API"),
    TRANSIENT_QUEUES,
];

pub(super) fn list_feature_flags(context: &mut RequestContext) -> HttpResult {
    let flag_to_json = |(name, description)| {
        json!({
            "name": name,
            "desc": description,
            "doc_url": "",
            "state": "enabled",
            "stability": "required",
            "provided_by": "hutchmq",
        })
    };
    render_list(context, FEATURE_FLAGS.map(flag_to_json))
}

/// Succeeds for a listed flag, which is always enabled.
pub(super) fn enable_feature_flag(context: &mut RequestContext) -> HttpResult {
    context.admin.check_administrator()?;
    let requested = context.get_path_param("flag");
    if FEATURE_FLAGS.iter().any(|(name, _)| *name == requested) {
        return Ok(Response::no_content());
    }
    Err(HttpError::bad_request(format!("hutchmq does not support the feature flag {requested:?}")))
}

pub(super) fn list_deprecated_features(context: &mut RequestContext) -> HttpResult {
    render_list(context, DEPRECATED_FEATURES.map(deprecated_feature_to_json))
}

/// As in RabbitMQ, the use of the other features is not tracked.
pub(super) fn list_used_deprecated_features(context: &mut RequestContext) -> HttpResult {
    let queues = context.admin.list_queue_handles(None);
    let is_used = queues.iter().any(|queue| !queue.spec().durable && !queue.spec().exclusive);
    render_list(context, is_used.then(|| deprecated_feature_to_json(TRANSIENT_QUEUES)))
}

fn deprecated_feature_to_json((name, description): (&str, &str)) -> Json {
    json!({
        "name": name,
        "desc": description,
        "doc_url": "",
        "state": "permitted",
        "deprecation_phase": "permitted_by_default",
        "provided_by": "hutchmq",
    })
}
