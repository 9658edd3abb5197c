//! Virtual hosts: list, show, create and delete.

use std::collections::BTreeMap;

use ureq_proto::http::StatusCode;

use super::history::{HistoryOwner, HistoryQuery};
use crate::broker::Admin;
use crate::http::context::RequestContext;
use crate::http::list::{Row, render_list, render_object};
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::{Fields, Json, vhost_metadata_from_json, vhost_to_json};
use crate::model::{Entity, Error};

pub(super) fn list_vhosts(context: &mut RequestContext) -> HttpResult {
    render_list(context, select_vhosts(context)?)
}

pub(super) fn get_vhost(context: &mut RequestContext) -> HttpResult {
    context.check_vhost_param()?;
    render_object(
        context,
        &select_vhosts(context)?
            .pop()
            .ok_or_else(|| Error::not_found(Entity::Vhost, context.get_path_param("vhost")))?,
    )
}

pub(super) fn put_vhost(context: &mut RequestContext) -> HttpResult {
    let body = context.read_json()?;
    let body = Fields::from_json(&body)?;
    if body.get_bool("tracing")? == Some(true) {
        return Err(HttpError::bad_request("\"tracing\" must be false: hutchmq has no firehose tracer"));
    }
    let metadata = vhost_metadata_from_json(body)?.unwrap_or_default();
    let existed = context.check_vhost_param().is_ok();
    context.admin.set_vhost(context.get_path_param("vhost"), Some(metadata))?.wait()?;
    Ok(Response::for_put(existed))
}

pub(super) fn delete_vhost(context: &mut RequestContext) -> HttpResult {
    match context.admin.delete_vhost(context.get_path_param("vhost")) {
        Err(error) if error.is_deletion_protection() => {
            return Err(HttpError::new(StatusCode::PRECONDITION_FAILED, error.to_string()));
        }
        deleted => deleted?.wait()?,
    }
    Ok(Response::no_content())
}

pub(super) fn enable_deletion_protection(context: &mut RequestContext) -> HttpResult {
    context.admin.set_deletion_protection(context.get_path_param("vhost"), true)?.wait()?;
    Ok(Response::no_content())
}

pub(super) fn disable_deletion_protection(context: &mut RequestContext) -> HttpResult {
    context.admin.set_deletion_protection(context.get_path_param("vhost"), false)?.wait()?;
    Ok(Response::no_content())
}

/// Its samples are added only when it is sent.
struct VhostRow {
    fields: Json,
    admin: Admin,
    history_query: HistoryQuery,
}

impl Row for VhostRow {
    fn name(&self) -> &str {
        self.fields.name()
    }

    fn to_json(&self, _: &str, is_requested: &dyn Fn(&str) -> bool) -> Json {
        let mut json = self.fields.clone();
        let read_history = || self.admin.read_history(Some(self.name()));
        self.history_query.add_samples(&mut json, HistoryOwner::Vhost, is_requested, read_history);
        json
    }
}

fn select_vhosts(context: &RequestContext) -> HttpResult<Vec<VhostRow>> {
    let history_query = HistoryQuery::parse(context)?;
    let mut vhosts = context.admin.list_vhost_metadata();
    vhosts.retain(|(name, _)| context.matches_path_param("vhost", name));
    let mut totals: BTreeMap<_, _> = vhosts.iter().map(|(name, _)| (name, (0, 0))).collect();
    // Counting visits every queue, so skip it unless the query can use the counts.
    if context.request.get_query_param("columns").is_none_or(|columns| columns.contains("messages"))
        || context.request.get_query_param("sort").is_some()
    {
        for queue in context.admin.list_queues() {
            if let Some((ready, unacked)) = totals.get_mut(&queue.vhost) {
                *ready += if queue.stream.is_some() { 0 } else { queue.ready };
                *unacked += queue.unacked;
            }
        }
    }
    let rows = vhosts.iter().map(|(name, metadata)| {
        let (ready, unacked) = totals[name];
        let mut row = vhost_to_json(name, metadata);
        row["protected_from_deletion"] = metadata.is_protected().into();
        row["tracing"] = false.into();
        row["messages"] = (ready + unacked).into();
        row["messages_ready"] = ready.into();
        row["messages_unacknowledged"] = unacked.into();
        VhostRow { fields: row, admin: context.admin.clone(), history_query }
    });
    Ok(rows.collect())
}
