//! Schedules: list, show, set and delete.

use serde_json::json;

use super::access::is_access_requested;
use crate::broker::Vhost;
use crate::http::context::RequestContext;
use crate::http::list::{render_list, render_object};
use crate::http::response::{HttpResult, Response};
use crate::json::schedule::{schedule_from_json, schedule_info_to_json};
use crate::json::{Fields, Json};
use crate::model::{Error, ScheduleInfo};

pub(super) fn list_schedules(context: &mut RequestContext) -> HttpResult {
    let mut schedules = Vec::new();
    for vhost in context.list_vhosts()? {
        for info in vhost.list_schedules()? {
            schedules.push(describe_schedule(context, &vhost, &info)?);
        }
    }
    render_list(context, schedules)
}

pub(super) fn get_schedule(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let info = vhost.get_schedule(context.get_path_param("schedule"))?;
    render_object(context, &describe_schedule(context, &vhost, &info)?)
}

pub(super) fn put_schedule(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let spec = schedule_from_json(context.get_path_param("schedule"), Fields::from_json(&body)?)?;
    let is_new = matches!(vhost.get_schedule(&spec.name).map_err(Error::from), Err(Error::NotFound { .. }));
    vhost.set_schedule(spec)?.wait()?;
    Ok(Response::for_put(!is_new))
}

pub(super) fn delete_schedule(context: &mut RequestContext) -> HttpResult {
    context.get_vhost()?.delete_schedule(context.get_path_param("schedule"))?.wait()?;
    Ok(Response::no_content())
}

fn describe_schedule(context: &RequestContext, vhost: &Vhost, info: &ScheduleInfo) -> HttpResult<Json> {
    let mut json = schedule_info_to_json(vhost.name(), info);
    if is_access_requested(context)? {
        json["access"] = json!({ "configure": vhost.can_change_schedule(&info.spec.name) });
    }
    Ok(json)
}
