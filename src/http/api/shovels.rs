//! Shovels: their parameters, their status, and pausing, resuming and restarting them.

use crate::broker::Vhost;
use crate::http::context::RequestContext;
use crate::http::list::{render_list, render_object};
use crate::http::response::{HttpResult, Response};
use crate::json::shovel::{shovel_from_json, shovel_info_to_json, shovel_to_json};
use crate::json::{Fields, Json};
use crate::model::{Entity, Error, Result, ShovelInfo};

pub(super) fn list_shovels(context: &mut RequestContext) -> HttpResult {
    let mut shovels = Vec::new();
    for vhost in context.list_vhosts()? {
        shovels.extend(vhost.list_shovels()?.iter().map(|info| render_status(context, &vhost, info)));
    }
    render_list(context, shovels)
}

/// Responds with the parameter, as RabbitMQ does, but without credentials and with the fields of the status.
pub(super) fn get_shovel(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let name = context.get_path_param("name");
    let info = vhost.list_shovels()?.into_iter().find(|info| info.spec.name == name);
    let info = info.ok_or_else(|| Error::not_found(Entity::Shovel, name))?;
    let mut json = render_status(context, &vhost, &info);
    let mut parameter = shovel_to_json(vhost.name(), &info.spec);
    for field in ["component", "value"] {
        json[field] = parameter[field].take();
    }
    render_object(context, &json)
}

pub(super) fn list_parameters(vhost: &Vhost) -> Result<Vec<Json>> {
    Ok(vhost.list_shovel_specs()?.iter().map(|spec| shovel_to_json(vhost.name(), spec)).collect())
}

pub(super) fn set_parameter(vhost: &Vhost, name: &str, body: Fields<'_>) -> Result<()> {
    let mut spec = shovel_from_json(name, body)?;
    spec.paused = body.get_bool("paused")?.unwrap_or(false);
    vhost.set_shovel(spec)?.wait()
}

pub(super) fn delete_parameter(vhost: &Vhost, name: &str) -> Result<()> {
    vhost.delete_shovel(name)?.wait()
}

pub(super) fn delete_shovel(context: &mut RequestContext) -> HttpResult {
    delete_parameter(&context.get_vhost()?, context.get_path_param("name"))?;
    Ok(Response::no_content())
}

pub(super) fn pause_shovel(context: &mut RequestContext) -> HttpResult {
    context.get_vhost()?.pause_shovel(context.get_path_param("name"))?.wait()?;
    Ok(Response::no_content())
}

pub(super) fn resume_shovel(context: &mut RequestContext) -> HttpResult {
    context.get_vhost()?.resume_shovel(context.get_path_param("name"))?.wait()?;
    Ok(Response::no_content())
}

pub(super) fn restart_shovel(context: &mut RequestContext) -> HttpResult {
    context.get_vhost()?.restart_shovel(context.get_path_param("name"))?.wait()?;
    Ok(Response::no_content())
}

fn render_status(context: &RequestContext, vhost: &Vhost, info: &ShovelInfo) -> Json {
    let mut json = shovel_info_to_json(vhost.name(), info);
    json["node"] = context.node_name.as_str().into();
    json
}
