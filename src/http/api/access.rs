//! What the current user may do: `/api/access`, and the field `access` that `?access=true` adds to an object.

use serde_json::json;

use crate::broker::{Role, Vhost};
use crate::http::context::RequestContext;
use crate::http::list::render_object;
use crate::http::response::HttpResult;
use crate::json::Json;

const ROLES: [Role; 4] = [Role::Management, Role::Policymaker, Role::Monitoring, Role::Administrator];

pub(super) fn get_access(context: &mut RequestContext) -> HttpResult {
    let user = context.admin.get_current_user()?;
    let roles = ROLES.into_iter().filter(|role| role.is_granted_by(&user.tags)).map(|role| role.tags()[0]);
    let mut vhosts = Vec::new();
    for vhost in context.list_vhosts()? {
        // The vhost was deleted, or the permission cleared, after it was listed.
        let Ok(access) = vhost.get_access() else { continue };
        let permission = access.permission.map(|permission| {
            json!({ "configure": permission.configure, "write": permission.write, "read": permission.read })
        });
        vhosts.push(json!({
            "name": vhost.name(),
            "permission": permission,
            "manage_policies": access.manage_policies,
        }));
    }
    render_object(context, &json!({ "name": user.name, "roles": Vec::from_iter(roles), "vhosts": vhosts }))
}

pub(super) fn is_access_requested(context: &RequestContext) -> HttpResult<bool> {
    context.parse_query_bool("access")
}

pub(super) fn describe_queue_access(vhost: &Vhost, name: &str) -> HttpResult<Json> {
    let access = vhost.get_queue_access(name)?;
    Ok(json!({
        "configure": access.configure,
        "read": access.read,
        "publish": access.publish,
        "redrive": access.redrive,
    }))
}

pub(super) fn describe_exchange_access(vhost: &Vhost, name: &str) -> HttpResult<Json> {
    let access = vhost.get_exchange_access(name)?;
    Ok(json!({ "configure": access.configure, "write": access.write, "read": access.read }))
}
