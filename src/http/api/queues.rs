//! Queues: list, show, declare, update, pause, resume, purge and delete.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde_json::json;

use super::access::{describe_queue_access, is_access_requested};
use super::history::{HistoryOwner, HistoryQuery};
use super::rate_to_json;
use super::replicas::Replicas;
use crate::broker::QueueHandle;
use crate::http::context::RequestContext;
use crate::http::list::{Row, render_list, render_object, render_object_with_array};
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::{Fields, Json, findings_to_json, spec, stream_to_json, table_to_json};
use crate::model::{DeleteIf, QueueInfo, QueueType, QueueUpdate};

/// A queue is idle after this long without message activity.
const IDLE_THRESHOLD: Duration = Duration::from_secs(5);

pub(super) fn list_queues(context: &mut RequestContext) -> HttpResult {
    let attention_only = context.parse_query_bool("attention")?;
    let handles = context.admin.list_queue_handles(context.check_vhost_param()?);
    let history_query = HistoryQuery::parse(context)?;
    let replicas = Arc::new(Replicas::new(context));
    let queues = handles.into_iter().map(|handle| QueueRow {
        handle,
        info: OnceCell::new(),
        replicas: Arc::clone(&replicas),
        history_query,
    });
    render_list(context, queues.filter(|queue| !attention_only || queue.info().needs_attention()))
}

pub(super) fn get_queue(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let history_query = HistoryQuery::parse(context)?;
    let handle = vhost.get_queue_handle(context.get_path_param("queue"))?;
    let queue = handle.get_info();
    let consumers = match queue.consumers {
        0 => Vec::new(),
        _ => context.admin.list_consumers_where(|vhost, name| vhost == queue.vhost && name == queue.name),
    };
    let mut json = describe_queue(context, &queue);
    history_query
        .add_samples(&mut json, HistoryOwner::from_queue(&queue.spec), &|_| true, || handle.read_history());
    if is_access_requested(context)? {
        json["access"] = describe_queue_access(&vhost, &queue.name)?;
    }
    render_object_with_array(context, &json, "consumer_details", consumers)
}

pub(super) fn put_queue(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let queue = spec::queue_from_json(context.get_path_param("queue"), Fields::from_json(&body)?)?;
    let existed = vhost.get_queue(&queue.name).is_ok();
    vhost.declare_queue(queue)?.wait()?;
    Ok(Response::for_put(existed))
}

pub(super) fn patch_queue(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let body = Fields::from_json(&body)?;
    if let Some((field, _)) = body.iter().find(|(name, _)| *name != "arguments") {
        return Err(HttpError::bad_request(format!("only \"arguments\" can be changed, not {field:?}")));
    }
    let update = QueueUpdate { arguments: spec::settings_from_json(body.get_object("arguments")?)? };
    let queue = vhost.update_queue(context.get_path_param("queue"), update)?.wait()?;
    render_object(context, &describe_queue(context, &queue))
}

pub(super) fn pause_queue(context: &mut RequestContext) -> HttpResult {
    context.get_vhost()?.pause_queue(context.get_path_param("queue"))?.wait()?;
    Ok(Response::no_content())
}

pub(super) fn resume_queue(context: &mut RequestContext) -> HttpResult {
    context.get_vhost()?.resume_queue(context.get_path_param("queue"))?.wait()?;
    Ok(Response::no_content())
}

pub(super) fn purge_queue(context: &mut RequestContext) -> HttpResult {
    purge_queue_with_count(context).map(|_| Response::no_content())
}

/// Returns the count, which RabbitMQ's `DELETE` of the contents does not.
pub(super) fn purge_queue_with_count(context: &mut RequestContext) -> HttpResult {
    let count = context.get_vhost()?.purge_queue(context.get_path_param("queue"))?.wait()?;
    Ok(Response::json(&json!({ "purged": count })))
}

pub(super) fn delete_queue(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let only_if = DeleteIf {
        unused: context.parse_query_bool("if-unused")?,
        empty: context.parse_query_bool("if-empty")?,
    };
    let queue = vhost.get_queue(context.get_path_param("queue"))?;
    vhost.delete_queue(&queue.name, only_if)?.wait()?;
    Ok(Response::no_content())
}

/// A queue in a list. Its statistics are read at most once, so the sent values match the sort keys.
struct QueueRow {
    handle: QueueHandle,
    info: OnceCell<Box<QueueInfo>>,
    replicas: Arc<Replicas>,
    history_query: HistoryQuery,
}

impl QueueRow {
    fn info(&self) -> &QueueInfo {
        self.info.get_or_init(|| self.handle.get_info().into())
    }
}

impl Row for QueueRow {
    fn name(&self) -> &str {
        self.handle.full_name().1
    }

    fn to_json(&self, node_name: &str, is_requested: &dyn Fn(&str) -> bool) -> Json {
        let mut json = if FIELDS.iter().any(|(field, _)| *field != "name" && is_requested(field))
            || OPTIONAL_FIELDS.iter().any(|(field, _)| is_requested(field))
            || ["node", "leader", "members", "online"].into_iter().any(is_requested)
        {
            queue_to_json(self.info(), node_name, &self.replicas, is_requested)
        } else {
            json!({ "name": self.name() })
        };
        let owner = HistoryOwner::from_queue(self.handle.spec());
        self.history_query.add_samples(&mut json, owner, is_requested, || self.handle.read_history());
        json
    }

    fn break_tie(&self, other: &Self) -> Ordering {
        self.handle.full_name().cmp(&other.handle.full_name())
    }
}

type Field<T = Json> = (&'static str, fn(&QueueInfo) -> T);

/// Each field has its own serializer, so that sorting 100,000 queues computes only the sort field.
const FIELDS: &[Field] = &[
    ("name", |queue| queue.name.as_str().into()),
    ("vhost", |queue| queue.vhost.as_str().into()),
    ("type", |queue| QueueType::from_arguments(&queue.spec.arguments).name().into()),
    ("durable", |queue| queue.spec.durable.into()),
    ("auto_delete", |queue| queue.spec.auto_delete.into()),
    ("exclusive", |queue| queue.spec.exclusive.into()),
    ("arguments", |queue| table_to_json(&queue.spec.arguments)),
    ("policy", |queue| queue.policy.as_deref().into()),
    ("operator_policy", |queue| queue.operator_policy.as_deref().into()),
    ("policy_conflicts", |queue| queue.policy_conflicts.as_slice().into()),
    ("policy_retained", |queue| queue.policy_retained.into()),
    ("effective_policy_definition", |queue| table_to_json(&queue.policy_definition)),
    ("effective_arguments", |queue| table_to_json(&queue.settings)),
    ("state", |queue| get_state_name(queue).into()),
    ("paused", |queue| queue.paused.into()),
    ("damage", |queue| queue.damage.as_deref().into()),
    ("findings", |queue| findings_to_json(&queue.findings)),
    ("consumers", |queue| queue.consumers.into()),
    ("single_active_consumer_tag", |queue| queue.single_active_consumer.as_deref().into()),
    ("exclusive_consumer_tag", |queue| queue.exclusive_consumer.as_deref().into()),
    ("messages", |queue| queue.count_messages().into()),
    ("messages_details", |queue| {
        rate_to_json(queue.ready_rate + if queue.stream.is_some() { 0.0 } else { queue.unacked_rate })
    }),
    ("messages_ready_details", |queue| rate_to_json(queue.ready_rate)),
    ("messages_unacknowledged_details", |queue| rate_to_json(queue.unacked_rate)),
    ("messages_ready", |queue| queue.ready.into()),
    ("messages_unacknowledged", |queue| queue.unacked.into()),
    ("messages_delayed", |queue| queue.delayed.into()),
    ("messages_held", |queue| queue.held.into()),
    ("message_bytes", |queue| (queue.ready_bytes + queue.unacked_bytes).into()),
    ("message_bytes_ready", |queue| queue.ready_bytes.into()),
    ("oldest_message_age", |queue| {
        queue.oldest_ready.map(|since| elapsed_since(since).as_millis() as u64).into()
    }),
    ("stream", |queue| queue.stream.as_ref().map(stream_to_json).into()),
    ("message_stats", message_stats_to_json),
];

/// The fields that are absent where they do not apply.
const OPTIONAL_FIELDS: &[Field<Option<Json>>] = &[
    ("delivery_limit", delivery_limit_to_json),
    ("consumer_capacity", |queue| queue.consumer_capacity.map(Json::from)),
    ("consumer_utilisation", |queue| queue.consumer_capacity.map(Json::from)),
    ("message_bytes_unacknowledged", |queue| queue.stream.is_none().then(|| queue.unacked_bytes.into())),
    ("head_message_timestamp", |queue| queue.stream.is_none().then(|| queue.head_timestamp.into())),
    ("idle_since", idle_since_to_json),
];

fn describe_queue(context: &RequestContext, queue: &QueueInfo) -> Json {
    queue_to_json(queue, &context.node_name, &Replicas::new(context), &|_| true)
}

fn queue_to_json(
    queue: &QueueInfo,
    node_name: &str,
    replicas: &Replicas,
    is_requested: &dyn Fn(&str) -> bool,
) -> Json {
    let fields = FIELDS.iter().filter(|(name, _)| is_requested(name));
    let mut json: Json = fields.map(|(name, serialize)| (*name, serialize(queue))).collect();
    for (name, serialize) in OPTIONAL_FIELDS.iter().filter(|(name, _)| is_requested(name)) {
        if let Some(value) = serialize(queue) {
            json[*name] = value;
        }
    }
    if is_requested("node") {
        json["node"] = node_name.into();
    }
    if ["leader", "members", "online"].into_iter().any(is_requested)
        && QueueType::from_arguments(&queue.spec.arguments) != QueueType::Classic
    {
        json["leader"] = node_name.into();
        json["members"] = replicas.members.as_slice().into();
        json["online"] = replicas.online.as_slice().into();
    }
    json
}

fn get_state_name(queue: &QueueInfo) -> &'static str {
    match queue.damage {
        Some(_) => "damaged",
        None if queue.paused => "paused",
        None => "running",
    }
}

fn elapsed_since(since: SystemTime) -> Duration {
    since.elapsed().unwrap_or_default()
}

/// As in RabbitMQ, a quorum queue always has this field. A classic queue has it only with a limit.
fn delivery_limit_to_json(queue: &QueueInfo) -> Option<Json> {
    let is_quorum = QueueType::from_arguments(&queue.spec.arguments) == QueueType::Quorum;
    queue.delivery_limit.map(Json::from).or_else(|| is_quorum.then(|| "unlimited".into()))
}

fn idle_since_to_json(queue: &QueueInfo) -> Option<Json> {
    let is_idle = elapsed_since(queue.last_active) >= IDLE_THRESHOLD;
    let timestamp = Timestamp::try_from(queue.last_active).ok().filter(|_| is_idle)?;
    Some(format!("{timestamp:.3}").into())
}

fn message_stats_to_json(queue: &QueueInfo) -> Json {
    json!({
        "publish": queue.published.total,
        "publish_details": rate_to_json(queue.published.per_second),
        "deliver": queue.delivered_for_ack.total,
        "deliver_details": rate_to_json(queue.delivered_for_ack.per_second),
        "deliver_get": queue.delivered.total,
        "deliver_get_details": rate_to_json(queue.delivered.per_second),
        "redeliver": queue.redelivered.total,
        "redeliver_details": rate_to_json(queue.redelivered.per_second),
        "ack": queue.acked.total,
        "ack_details": rate_to_json(queue.acked.per_second),
    })
}
