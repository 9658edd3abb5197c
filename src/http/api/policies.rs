//! Policies: list, show, set and delete.

use crate::broker::Vhost;
use crate::http::context::RequestContext;
use crate::http::list::{render_list, render_object};
use crate::http::response::{HttpResult, Response};
use crate::json::{Fields, spec};
use crate::model::{Entity, Error, Policy, Result};

pub(super) fn list_policies(context: &mut RequestContext) -> HttpResult {
    let mut policies = Vec::new();
    for vhost in context.list_vhosts()? {
        match vhost.list_policies().map_err(Error::from) {
            Err(Error::AccessRefused(_)) if context.find_path_param("vhost").is_none() => {}
            found => policies.extend(found?.iter().map(spec::policy_to_json)),
        }
    }
    render_list(context, policies)
}

pub(super) fn get_policy(context: &mut RequestContext) -> HttpResult {
    render_object(
        context,
        &spec::policy_to_json(&find_policy(&context.get_vhost()?, context.get_path_param("policy"))?),
    )
}

pub(super) fn put_policy(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let policy =
        spec::policy_from_json(vhost.name(), context.get_path_param("policy"), Fields::from_json(&body)?)?;
    let existed = find_policy(&vhost, &policy.name).is_ok();
    vhost.set_policy(policy)?.wait()?;
    Ok(Response::for_put(existed))
}

pub(super) fn delete_policy(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    vhost.delete_policy(&find_policy(&vhost, context.get_path_param("policy"))?.name)?.wait()?;
    Ok(Response::no_content())
}

fn find_policy(vhost: &Vhost, name: &str) -> Result<Policy> {
    let found = vhost.list_policies()?.into_iter().find(|policy| policy.name == name);
    found.ok_or_else(|| Error::not_found(Entity::Policy, name))
}
