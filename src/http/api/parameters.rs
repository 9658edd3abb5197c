//! RabbitMQ's runtime parameters: one set of paths for the entities of several components.

use super::{limits, operator_policies, shovels};
use crate::broker::{Admin, Role, Vhost};
use crate::http::context::RequestContext;
use crate::http::list::{render_list, render_object};
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::restrictions::{OPERATOR_POLICY, VHOST_LIMITS};
use crate::json::shovel::SHOVEL_COMPONENT;
use crate::json::{Fields, Json};
use crate::model::{Error, Result};

/// A kind of parameter. Its functions authorize the request, and block until a change is durable.
struct Component {
    name: &'static str,
    /// Returns objects with `vhost`, `component`, `name` and `value`.
    list: fn(&Vhost) -> Result<Vec<Json>>,
    /// Receives the parameter's name and the request's body.
    set: fn(&Admin, &Vhost, &str, Fields<'_>) -> Result<()>,
    delete: fn(&Admin, &Vhost, &str) -> Result<()>,
}

const COMPONENTS: &[Component] = &[
    Component {
        name: SHOVEL_COMPONENT,
        list: shovels::list_parameters,
        set: |_, vhost, name, body| shovels::set_parameter(vhost, name, body),
        delete: |_, vhost, name| shovels::delete_parameter(vhost, name),
    },
    Component {
        name: VHOST_LIMITS,
        list: limits::list_parameters,
        set: limits::set_parameter,
        delete: limits::delete_parameter,
    },
    Component {
        name: OPERATOR_POLICY,
        list: operator_policies::list_parameters,
        set: operator_policies::set_parameter,
        delete: operator_policies::delete_parameter,
    },
];

/// The list of an unknown component is empty, as in RabbitMQ.
pub(super) fn list_parameters(context: &mut RequestContext) -> HttpResult {
    context.admin.check_role(Role::Policymaker)?;
    let mut parameters = Vec::new();
    for vhost in context.list_vhosts()? {
        for component in
            COMPONENTS.iter().filter(|component| context.matches_path_param("component", component.name))
        {
            match (component.list)(&vhost) {
                Err(Error::AccessRefused(_)) if context.find_path_param("vhost").is_none() => {}
                listed => parameters.extend(listed?),
            }
        }
    }
    render_list(context, parameters)
}

pub(super) fn get_parameter(context: &mut RequestContext) -> HttpResult {
    render_object(context, &find_parameter(context)?.ok_or_else(|| build_not_found_error(context))?)
}

pub(super) fn put_parameter(context: &mut RequestContext) -> HttpResult {
    let vhost = context.get_vhost()?;
    let body = context.read_json()?;
    let component = find_component(context).ok_or_else(|| {
        let names = Vec::from_iter(COMPONENTS.iter().map(|component| component.name)).join(", ");
        let requested = context.get_path_param("component");
        HttpError::bad_request(format!("unknown component {requested:?}: expected one of {names}"))
    })?;
    let existed = find_parameter(context)?.is_some();
    (component.set)(&context.admin, &vhost, context.get_path_param("name"), Fields::from_json(&body)?)?;
    Ok(Response::for_put(existed))
}

pub(super) fn delete_parameter(context: &mut RequestContext) -> HttpResult {
    let component = find_parameter(context)?.and(find_component(context));
    let component = component.ok_or_else(|| build_not_found_error(context))?;
    (component.delete)(&context.admin, &context.get_vhost()?, context.get_path_param("name"))?;
    Ok(Response::no_content())
}

fn find_component(context: &RequestContext) -> Option<&'static Component> {
    COMPONENTS.iter().find(|component| context.matches_path_param("component", component.name))
}

fn find_parameter(context: &RequestContext) -> HttpResult<Option<Json>> {
    let Some(component) = find_component(context) else { return Ok(None) };
    let parameters = (component.list)(&context.get_vhost()?)?;
    Ok(parameters.into_iter().find(|parameter| parameter["name"] == context.get_path_param("name")))
}

fn build_not_found_error(context: &RequestContext) -> HttpError {
    let [component, name] = ["component", "name"].map(|param_name| context.get_path_param(param_name));
    HttpError::not_found(format!("no parameter named {name:?} of component {component:?}"))
}
