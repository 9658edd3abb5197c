//! Topic permissions: list, set and clear.

use super::users::select_by_path;
use crate::http::context::RequestContext;
use crate::http::list::render_list;
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::Fields;
use crate::json::restrictions::{topic_permission_from_json, topic_permission_to_json};
use crate::model::TopicPermission;

pub(super) fn list_permissions(context: &mut RequestContext) -> HttpResult {
    render_list(context, select_permissions(context)?.iter().map(topic_permission_to_json))
}

/// Returns a list, which has an entry for each exchange.
pub(super) fn get_permissions(context: &mut RequestContext) -> HttpResult {
    render_list(context, find_permissions(context)?.iter().map(topic_permission_to_json))
}

/// As in RabbitMQ, the exchange is that of the body, and the status is 201 only for the user's first one in the vhost.
pub(super) fn put_permission(context: &mut RequestContext) -> HttpResult {
    let existed = !select_permissions(context)?.is_empty();
    let body = context.read_json()?;
    let user = context.get_path_param("user");
    let permission =
        topic_permission_from_json(user, context.get_path_param("vhost"), Fields::from_json(&body)?)?;
    context.admin.set_topic_permission(permission)?.wait()?;
    Ok(Response::for_put(existed))
}

pub(super) fn delete_permissions(context: &mut RequestContext) -> HttpResult {
    find_permissions(context)?;
    let user = context.get_path_param("user");
    let exchange = context.find_path_param("exchange");
    context.admin.clear_topic_permissions(user, context.get_path_param("vhost"), exchange)?.wait()?;
    Ok(Response::no_content())
}

fn select_permissions(context: &RequestContext) -> HttpResult<Vec<TopicPermission>> {
    let permissions = context.admin.list_topic_permissions()?;
    select_by_path(context, permissions, |permission| (&permission.user, &permission.vhost))
}

/// Fails if the user has none in the vhost.
fn find_permissions(context: &RequestContext) -> HttpResult<Vec<TopicPermission>> {
    let permissions = select_permissions(context)?;
    if permissions.is_empty() {
        let user = context.get_path_param("user");
        let vhost = context.get_path_param("vhost");
        return Err(HttpError::not_found(format!(
            "user {user:?} has no topic permissions in vhost {vhost:?}"
        )));
    }
    Ok(permissions)
}
