//! The limits of users and virtual hosts: list, set and clear.

use serde_json::json;

use super::users::find_user;
use crate::broker::{Admin, Vhost};
use crate::http::context::RequestContext;
use crate::http::list::render_list;
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::restrictions::{self, group_limits, limits_from_json};
use crate::json::{Fields, Json};
use crate::model::{Entity, Error, Limit, LimitKind, Result};

pub(super) fn list_user_limits(context: &mut RequestContext) -> HttpResult {
    // Only an administrator may learn whether a user exists.
    if context.find_path_param("user").is_some() && context.admin.check_administrator().is_ok() {
        find_user(context)?;
    }
    render_limits(context, Entity::User)
}

pub(super) fn list_vhost_limits(context: &mut RequestContext) -> HttpResult {
    context.check_vhost_param()?;
    render_limits(context, Entity::Vhost)
}

pub(super) fn put_limit(context: &mut RequestContext) -> HttpResult {
    let body = context.read_json()?;
    let (owner, kind) = parse_limit_path(context)?;
    let value = Fields::from_json(&body)?.get_integer("value")?;
    let value = value.ok_or_else(|| HttpError::bad_request("\"value\" is missing"))?;
    context.admin.set_limit(Limit::new(owner, kind, value))?.wait()?;
    Ok(Response::no_content())
}

/// As in RabbitMQ, the name `all` clears every limit of a user.
pub(super) fn delete_limit(context: &mut RequestContext) -> HttpResult {
    if let Some(user) = context.find_path_param("user")
        && context.get_path_param("limit") == "all"
    {
        for kind in LimitKind::iter_for(Entity::User) {
            context.admin.clear_limit(user, kind)?.wait()?;
        }
        return Ok(Response::no_content());
    }
    let (owner, kind) = parse_limit_path(context)?;
    context.admin.clear_limit(&owner, kind)?.wait()?;
    Ok(Response::no_content())
}

pub(super) fn list_parameters(vhost: &Vhost) -> Result<Vec<Json>> {
    Ok(restrictions::list_parameters(&vhost.list_limits()?, &[]))
}

/// Replaces all limits of `vhost`, which are one parameter.
pub(super) fn set_parameter(admin: &Admin, vhost: &Vhost, name: &str, body: Fields<'_>) -> Result<()> {
    if name != "limits" {
        return Err(Error::Invalid(format!("a vhost's limits are the parameter \"limits\", not {name:?}")));
    }
    let value = body.get("value").ok_or_else(|| Error::Invalid("\"value\" is missing".into()))?;
    replace_vhost_limits(admin, vhost, &limits_from_json(Entity::Vhost, vhost.name(), Some(value))?)
}

pub(super) fn delete_parameter(admin: &Admin, vhost: &Vhost, _name: &str) -> Result<()> {
    replace_vhost_limits(admin, vhost, &[])
}

fn replace_vhost_limits(admin: &Admin, vhost: &Vhost, limits: &[Limit]) -> Result<()> {
    for kind in LimitKind::iter_for(Entity::Vhost) {
        match limits.iter().rfind(|limit| limit.kind == kind) {
            Some(limit) => admin.set_limit(limit.clone())?.wait()?,
            None => admin.clear_limit(vhost.name(), kind)?.wait()?,
        }
    }
    Ok(())
}

/// The name of `entity` is also that of the path parameter, and of the owner's field in the response.
fn render_limits(context: &mut RequestContext, entity: Entity) -> HttpResult {
    let field = entity.to_string();
    let mut limits = context.admin.list_limits();
    limits.retain(|limit| context.matches_path_param(&field, &limit.owner));
    let groups = group_limits(&limits, entity).into_iter();
    render_list(context, groups.map(|(owner, value)| json!({ &field: owner, "value": value })))
}

/// Returns the owner and the kind of the limit in the path.
fn parse_limit_path(context: &RequestContext) -> HttpResult<(String, LimitKind)> {
    context.admin.check_administrator()?;
    let (entity, owner) = match context.find_path_param("user") {
        Some(user) => (Entity::User, user),
        None => (Entity::Vhost, context.get_path_param("vhost")),
    };
    Ok((owner.into(), LimitKind::parse(entity, context.get_path_param("limit"))?))
}
