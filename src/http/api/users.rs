//! Users and their permissions.

use serde_json::json;

use crate::http::context::RequestContext;
use crate::http::list::{render_list, render_object};
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::restrictions::{self, limits_from_json};
use crate::json::{Fields, Json, spec};
use crate::model::{Definitions, Entity, Error, Password, Permission, Result, UserSpec};

pub(super) fn get_current_user(context: &mut RequestContext) -> HttpResult {
    let user = context.admin.get_current_user()?;
    render_object(context, &json!({ "name": user.name, "tags": user.tags }))
}

pub(super) fn list_users(context: &mut RequestContext) -> HttpResult {
    render_list(context, users_to_json(context, &context.admin.list_users()?))
}

pub(super) fn list_users_without_permissions(context: &mut RequestContext) -> HttpResult {
    let mut users = context.admin.list_users()?;
    let permissions = context.admin.list_permissions()?;
    let permitted: foldhash::HashSet<_> = permissions.iter().map(|permission| &permission.user).collect();
    users.retain(|user| !permitted.contains(&user.name));
    render_list(context, users_to_json(context, &users))
}

pub(super) fn get_user(context: &mut RequestContext) -> HttpResult {
    render_object(context, &users_to_json(context, &[find_user(context)?])[0])
}

fn users_to_json(context: &RequestContext, users: &[UserSpec]) -> Vec<Json> {
    restrictions::users_to_json(users, &context.admin.list_limits())
}

/// Without a password or a hash, the user cannot log in.
pub(super) fn put_user(context: &mut RequestContext) -> HttpResult {
    let body = context.read_json()?;
    let name = context.get_path_param("user");
    let fields = Fields::from_json(&body)?;
    let existing = context.admin.list_users()?.into_iter().find(|user| user.name == name);
    let mut user = read_user(name, fields, existing.as_ref())?;
    user.password.get_or_insert(Password::Disabled);
    let mut permissions = Vec::new();
    if existing.is_none() {
        for (vhost, patterns) in fields.get_object("permissions")?.iter() {
            permissions.push(spec::permission_from_json(name, vhost, Fields::from_json(patterns)?)?);
        }
    }
    store_user(context, user, permissions, fields)?;
    Ok(Response::for_put(existing.is_some()))
}

/// Updates the tags or the password. Fields that the body omits are unchanged.
pub(super) fn patch_user(context: &mut RequestContext) -> HttpResult {
    let body = context.read_json()?;
    let existing = find_user(context)?;
    let fields = Fields::from_json(&body)?;
    store_user(context, read_user(&existing.name, fields, Some(&existing))?, Vec::new(), fields)?;
    Ok(Response::no_content())
}

/// Atomically stores `user`, the `permissions`, and the limits in `fields`.
fn store_user(
    context: &RequestContext,
    user: UserSpec,
    permissions: Vec<Permission>,
    fields: Fields<'_>,
) -> HttpResult<()> {
    let limits = limits_from_json(Entity::User, &user.name, fields.get("limits"))?;
    if permissions.is_empty() && limits.is_empty() {
        context.admin.set_user(user)?.wait()?;
    } else {
        let definitions = Definitions { users: vec![user], permissions, limits, ..Definitions::default() };
        context.admin.import_definitions(definitions)?.wait()?;
    }
    Ok(())
}

/// The tags default to those of `existing`. The password is `None` if `fields` has none.
fn read_user(name: &str, fields: Fields<'_>, existing: Option<&UserSpec>) -> HttpResult<UserSpec> {
    let tags = spec::user_tags_from_json(fields)?.or_else(|| existing.map(|user| user.tags.clone()));
    Ok(UserSpec {
        name: name.into(),
        password: spec::password_from_json(fields)?,
        tags: tags.unwrap_or_default(),
    })
}

pub(super) fn delete_user(context: &mut RequestContext) -> HttpResult {
    context.admin.delete_user(context.get_path_param("user"))?.wait()?;
    Ok(Response::no_content())
}

pub(super) fn delete_users(context: &mut RequestContext) -> HttpResult {
    let names = Fields::from_json(&context.read_json()?)?.get_strings("users")?;
    let mut users = context.admin.list_users()?;
    users.retain(|user| names.contains(&user.name));
    context.admin.delete_users(&users.iter().map(|user| user.name.as_str()).collect::<Vec<_>>())?.wait()?;
    Ok(Response::no_content())
}

pub(super) fn list_permissions(context: &mut RequestContext) -> HttpResult {
    render_list(context, select_permissions(context)?.iter().map(spec::permission_to_json))
}

pub(super) fn get_permission(context: &mut RequestContext) -> HttpResult {
    render_object(context, &spec::permission_to_json(&find_permission(context)?))
}

pub(super) fn put_permission(context: &mut RequestContext) -> HttpResult {
    let existed = !select_permissions(context)?.is_empty();
    let body = context.read_json()?;
    let permission = spec::permission_from_json(
        context.get_path_param("user"),
        context.get_path_param("vhost"),
        Fields::from_json(&body)?,
    )?;
    context.admin.set_permission(permission)?.wait()?;
    Ok(Response::for_put(existed))
}

pub(super) fn delete_permission(context: &mut RequestContext) -> HttpResult {
    let permission = find_permission(context)?;
    context.admin.clear_permission(&permission.user, &permission.vhost)?.wait()?;
    Ok(Response::no_content())
}

pub(super) fn find_user(context: &RequestContext) -> Result<UserSpec> {
    let name = context.get_path_param("user");
    let found = context.admin.list_users()?.into_iter().find(|user| user.name == name);
    found.ok_or_else(|| Error::not_found(Entity::User, name))
}

fn select_permissions(context: &RequestContext) -> HttpResult<Vec<Permission>> {
    let permissions = context.admin.list_permissions()?;
    select_by_path(context, permissions, |permission| (&permission.user, &permission.vhost))
}

/// Returns the `items` of the user and the vhost that the path names, and fails if either does not exist.
pub(super) fn select_by_path<T>(
    context: &RequestContext,
    mut items: Vec<T>,
    get_user_and_vhost: impl Fn(&T) -> (&str, &str),
) -> HttpResult<Vec<T>> {
    context.check_vhost_param()?;
    if context.find_path_param("user").is_some() {
        find_user(context)?;
    }
    items.retain(|item| {
        let (user, vhost) = get_user_and_vhost(item);
        context.matches_path_param("user", user) && context.matches_path_param("vhost", vhost)
    });
    Ok(items)
}

fn find_permission(context: &RequestContext) -> HttpResult<Permission> {
    let user = context.get_path_param("user");
    let vhost = context.get_path_param("vhost");
    let missing = || HttpError::not_found(format!("user {user:?} has no permissions in vhost {vhost:?}"));
    select_permissions(context)?.pop().ok_or_else(missing)
}
