//! Topic permissions, limits and operator policies, to and from JSON.

use std::collections::BTreeMap;
use std::slice;

use serde_json::json;

use super::{Fields, Json, spec};
use crate::model::{Definitions, Entity, Error, Limit, LimitKind, Policy, Result, TopicPermission, UserSpec};

pub(crate) const VHOST_LIMITS: &str = "vhost-limits";
pub(crate) const OPERATOR_POLICY: &str = "operator_policy";

/// The components of the runtime parameters that are restrictions.
pub(super) const COMPONENTS: [&str; 2] = [VHOST_LIMITS, OPERATOR_POLICY];

pub(crate) fn topic_permission_from_json(
    user: &str,
    vhost: &str,
    fields: Fields<'_>,
) -> Result<TopicPermission> {
    Ok(TopicPermission {
        user: user.into(),
        vhost: vhost.into(),
        exchange: fields.require_str("exchange")?.into(),
        write: fields.require_str("write")?.into(),
        read: fields.require_str("read")?.into(),
    })
}

pub(crate) fn topic_permission_to_json(permission: &TopicPermission) -> Json {
    let TopicPermission { user, vhost, exchange, write, read } = permission;
    json!({ "user": user, "vhost": vhost, "exchange": exchange, "write": write, "read": read })
}

/// Parses the limits of the user or vhost `owner`: an object of names and values, or a list of such objects.
pub(crate) fn limits_from_json(entity: Entity, owner: &str, json: Option<&Json>) -> Result<Vec<Limit>> {
    let mut limits = Vec::new();
    let Some(json) = json else { return Ok(limits) };
    for object in json.as_array().map_or(slice::from_ref(json), Vec::as_slice) {
        let fields = Fields::from_json(object)
            .map_err(|error| Error::Invalid(format!("the limits of {entity} {owner:?}: {error}")))?;
        for (name, _) in fields.iter() {
            let kind = LimitKind::parse(entity, name)?;
            limits.extend(fields.get_integer(name)?.map(|value| Limit::new(owner, kind, value)));
        }
    }
    Ok(limits)
}

/// Returns an object of names and values for each user, or for each vhost, that has one of `limits`.
pub(crate) fn group_limits(limits: &[Limit], entity: Entity) -> BTreeMap<&str, Json> {
    let mut by_owner = BTreeMap::<&str, Json>::new();
    for limit in limits.iter().filter(|limit| limit.kind.owner_entity() == entity) {
        by_owner.entry(&limit.owner).or_default()[limit.kind.name()] = limit.value.into();
    }
    by_owner
}

/// Returns `users`, each with its entries of `limits`.
pub(crate) fn users_to_json(users: &[UserSpec], limits: &[Limit]) -> Vec<Json> {
    let mut limits_by_user = group_limits(limits, Entity::User);
    let to_json = |user: &UserSpec| {
        let mut json = spec::user_to_json(user);
        json["limits"] = limits_by_user.remove(user.name.as_str()).unwrap_or_else(|| json!({}));
        json
    };
    users.iter().map(to_json).collect()
}

/// Adds a runtime parameter, whose component is one of [`COMPONENTS`], to `definitions`.
pub(super) fn read_parameter(
    vhost: &str,
    parameter: Fields<'_>,
    definitions: &mut Definitions,
) -> Result<()> {
    if parameter.require_str("component")? == VHOST_LIMITS {
        definitions.limits.extend(limits_from_json(Entity::Vhost, vhost, parameter.get("value"))?);
    } else {
        let policy =
            spec::policy_from_json(vhost, parameter.require_str("name")?, parameter.get_object("value")?)?;
        definitions.operator_policies.push(policy);
    }
    Ok(())
}

/// Returns the vhosts' `limits` and the `operator_policies` as runtime parameters.
pub(crate) fn list_parameters(limits: &[Limit], operator_policies: &[Policy]) -> Vec<Json> {
    let to_parameter = |vhost: &str, component: &str, name: &str, value: Json| json!({ "vhost": vhost, "component": component, "name": name, "value": value });
    let mut parameters = Vec::new();
    for (vhost, value) in group_limits(limits, Entity::Vhost) {
        parameters.push(to_parameter(vhost, VHOST_LIMITS, "limits", value));
    }
    for policy in operator_policies {
        let mut value = spec::policy_to_json(policy);
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|name, _| name != "vhost" && name != "name");
        }
        parameters.push(to_parameter(&policy.vhost, OPERATOR_POLICY, &policy.name, value));
    }
    parameters
}
