//! Operator policies: list, show, set and delete.

use crate::broker::{Admin, Vhost};
use crate::http::context::RequestContext;
use crate::http::list::{render_list, render_object};
use crate::http::response::{HttpResult, Response};
use crate::json::{Fields, Json, restrictions, spec};
use crate::model::{Entity, Error, Policy, Result};

pub(super) fn list_policies(context: &mut RequestContext) -> HttpResult {
    render_list(context, select_policies(context)?.iter().map(spec::policy_to_json))
}

pub(super) fn get_policy(context: &mut RequestContext) -> HttpResult {
    context.admin.check_administrator()?;
    let policy = select_policies(context)?.pop();
    let policy = policy.ok_or_else(|| Error::not_found(Entity::Policy, context.get_path_param("policy")))?;
    render_object(context, &spec::policy_to_json(&policy))
}

pub(super) fn put_policy(context: &mut RequestContext) -> HttpResult {
    context.admin.check_administrator()?;
    let existed = !select_policies(context)?.is_empty();
    let body = context.read_json()?;
    let name = context.get_path_param("policy");
    let policy = spec::policy_from_json(context.get_path_param("vhost"), name, Fields::from_json(&body)?)?;
    context.admin.set_operator_policy(policy)?.wait()?;
    Ok(Response::for_put(existed))
}

pub(super) fn delete_policy(context: &mut RequestContext) -> HttpResult {
    let name = context.get_path_param("policy");
    context.admin.delete_operator_policy(context.get_path_param("vhost"), name)?.wait()?;
    Ok(Response::no_content())
}

pub(super) fn list_parameters(vhost: &Vhost) -> Result<Vec<Json>> {
    Ok(restrictions::list_parameters(&[], &vhost.list_operator_policies()?))
}

pub(super) fn set_parameter(admin: &Admin, vhost: &Vhost, name: &str, body: Fields<'_>) -> Result<()> {
    admin.set_operator_policy(spec::policy_from_json(vhost.name(), name, body.get_object("value")?)?)?.wait()
}

pub(super) fn delete_parameter(admin: &Admin, vhost: &Vhost, name: &str) -> Result<()> {
    admin.delete_operator_policy(vhost.name(), name)?.wait()
}

fn select_policies(context: &RequestContext) -> HttpResult<Vec<Policy>> {
    context.check_vhost_param()?;
    let mut policies = context.admin.list_operator_policies()?;
    policies.retain(|policy| {
        context.matches_path_param("vhost", &policy.vhost)
            && context.matches_path_param("policy", &policy.name)
    });
    Ok(policies)
}
