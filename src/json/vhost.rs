//! A virtual host's metadata, to and from JSON.

use serde_json::json;

use super::{Fields, Json};
use crate::model::{Result, VhostMetadata};

/// Reads each field from `vhost` or from its `metadata`. Returns `None` if all are missing.
pub(crate) fn vhost_metadata_from_json(vhost: Fields<'_>) -> Result<Option<VhostMetadata>> {
    let nested = vhost.get_object("metadata")?;
    let find_owner = |field| [vhost, nested].into_iter().find(|owner| owner.get(field).is_some());
    let [description, tags] = ["description", "tags"].map(find_owner);
    let queue_type = read_default_queue_type(vhost)?;
    let protected_from_deletion =
        nested.get_bool("protected_from_deletion")?.or(vhost.get_bool("protected_from_deletion")?);
    if protected_from_deletion.is_none() && description.is_none() && tags.is_none() && queue_type.is_none() {
        return Ok(None);
    }
    Ok(Some(VhostMetadata {
        description: description.unwrap_or_default().get_str("description")?.unwrap_or_default().into(),
        tags: tags_from_json(tags.unwrap_or_default())?,
        default_queue_type: queue_type.map(str::parse).transpose()?,
        protected_from_deletion,
    }))
}

/// RabbitMQ writes `undefined` for no default, and version 3.11 named the field `defaultqueuetype`.
fn read_default_queue_type(vhost: Fields<'_>) -> Result<Option<&str>> {
    let names = [
        vhost.get_object("metadata")?.get_str("default_queue_type")?,
        vhost.get_str("default_queue_type")?,
        vhost.get_str("defaultqueuetype")?,
    ];
    Ok(names.into_iter().flatten().find(|name| !matches!(*name, "" | "undefined")))
}

pub(crate) fn vhost_to_json(name: &str, metadata: &VhostMetadata) -> Json {
    let mut fields = json!({
        "description": metadata.description,
        "tags": metadata.tags,
        "default_queue_type": metadata.default_queue_type.unwrap_or_default().name(),
    });
    if let Some(is_protected) = metadata.protected_from_deletion {
        fields["protected_from_deletion"] = is_protected.into();
    }
    json!({
        "name": name,
        "description": fields["description"],
        "tags": fields["tags"],
        "default_queue_type": fields["default_queue_type"],
        "metadata": fields,
    })
}

/// Tags are an array, or a comma-separated string as in RabbitMQ before 3.9.
pub(super) fn tags_from_json(owner: Fields<'_>) -> Result<Vec<String>> {
    let tags = match owner.get("tags") {
        Some(Json::String(tags)) => tags.split(',').map(Into::into).collect(),
        _ => owner.get_strings("tags")?,
    };
    Ok(tags.iter().map(|tag| tag.trim()).filter(|tag| !tag.is_empty()).map(Into::into).collect())
}
