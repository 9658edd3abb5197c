//! The login methods, and password hashes for definitions files.

use serde_json::json;

use crate::broker::compute_sha256_hash;
use crate::http::context::RequestContext;
use crate::http::response::{HttpResult, Response};

pub(super) fn get_auth_settings(_: &mut RequestContext) -> HttpResult {
    Ok(Response::json(&json!({ "oauth_enabled": false })))
}

/// Uses RabbitMQ's default algorithm, which a `password_hash` without `hashing_algorithm` is read as.
pub(super) fn hash_password(context: &mut RequestContext) -> HttpResult {
    context.admin.check_administrator()?;
    Ok(Response::json(&json!({ "ok": compute_sha256_hash(context.get_path_param("password")) })))
}
