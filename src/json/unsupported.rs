//! Describes the features of a definitions file that this broker does not implement.

use super::{Fields, Json};
use crate::model::Result;

/// Global parameters that RabbitMQ uses internally.
const INTERNAL_PARAMETERS: [&str; 4] =
    ["internal_cluster_id", "cluster_name", "cluster_tags", "imported_definition_hash"];

/// Returns a note if `user` has a field that is skipped.
pub(super) fn describe_user(user: Fields<'_>) -> Option<String> {
    user.get("permissions")?;
    let name = quote_field(user, "name");
    Some(format!("the field \"permissions\" of user {name} is left out: use the section of that name"))
}

/// Returns the note for a `parameter` whose component is not implemented.
pub(super) fn describe_parameter(parameter: Fields<'_>) -> Result<String> {
    let name = quote_field(parameter, "name");
    let vhost_suffix = format_vhost_suffix(parameter);
    let component = parameter.get_str("component")?.unwrap_or("parameter").escape_debug();
    Ok(format!("{component} {name}{vhost_suffix} is left out: hutchmq has no {component}"))
}

/// Returns a note unless `parameter` is internal to RabbitMQ.
pub(super) fn describe_global_parameter(parameter: Fields<'_>) -> Result<Option<String>> {
    let is_internal = parameter.get_str("name")?.is_some_and(|name| INTERNAL_PARAMETERS.contains(&name));
    Ok((!is_internal).then(|| format!("global parameter {} is left out", quote_field(parameter, "name"))))
}

fn quote_field(entry: Fields<'_>, field: &str) -> String {
    format!("{:?}", entry.get(field).and_then(Json::as_str).unwrap_or_default())
}

fn format_vhost_suffix(entry: Fields<'_>) -> String {
    entry.get("vhost").map(|_| format!(" in vhost {}", quote_field(entry, "vhost"))).unwrap_or_default()
}
