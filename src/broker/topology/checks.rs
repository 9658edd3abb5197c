//! Checks of names, arguments and tags that do not depend on the topology's state.

use super::Result;
use crate::broker::error::TopologyError;
use crate::broker::settings::{Limits, check_size_limit};
use crate::model::{Entity, Error, MAX_NAME_BYTES, Table, UserSpec, VhostMetadata, check_name_length};

const MAX_TAGS: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 4096;

pub(in crate::broker) fn check_name(entity: Entity, name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(TopologyError::EmptyName { entity });
    }
    check_name_length(&format!("the {entity}'s name"), name.as_bytes())?;
    Ok(())
}

/// Rejects arguments that cannot be encoded, or whose encoding exceeds `limits.header_bytes`.
pub(in crate::broker) fn check_arguments(arguments: &Table, limits: &Limits) -> Result<(), Error> {
    Ok(check_size_limit("the arguments' size", arguments.to_bytes()?.len(), limits.header_bytes)?)
}

pub(in crate::broker) fn check_user(user: &UserSpec) -> Result<()> {
    check_name(Entity::User, &user.name)?;
    check_tags(Entity::User, &user.tags)
}

pub(super) fn check_vhost_metadata(metadata: &VhostMetadata) -> Result<()> {
    let length = metadata.description.len();
    if length > MAX_DESCRIPTION_BYTES {
        return Err(TopologyError::DescriptionTooLong { length, limit: MAX_DESCRIPTION_BYTES });
    }
    check_tags(Entity::Vhost, &metadata.tags)
}

fn check_tags(entity: Entity, tags: &[String]) -> Result<()> {
    let is_invalid = |tag: &String| tag.is_empty() || tag.len() > MAX_NAME_BYTES || tag.contains(',');
    if tags.len() > MAX_TAGS || tags.iter().any(is_invalid) {
        return Err(TopologyError::InvalidTags { entity, limit: MAX_TAGS });
    }
    Ok(())
}
