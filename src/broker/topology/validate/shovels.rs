//! Validates changes to shovels.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::staged::StagedTopology;
use crate::broker::settings::check_count_limit;
use crate::broker::topology::Result;
use crate::broker::topology::checks::{check_arguments, check_name};
use crate::broker::topology::event::VhostEvent;
use crate::broker::topology::shovel::Shovel;
use crate::model::{Entity, Error, ShovelSpec};

/// The limit on the shovels of one vhost. Each has a thread.
const MAX_SHOVEL_COUNT: usize = 1000;

/// Adds or replaces `specs`, and restarts them. Of those with the same name, the last one applies.
pub(super) fn set_shovels(
    staged: &mut StagedTopology<'_>,
    vhost: &str,
    specs: impl IntoIterator<Item = ShovelSpec>,
) -> Result<()> {
    staged.get_metadata(vhost)?;
    let topology = staged.view.topology;
    let existing = topology.vhosts.get(vhost).map(|vhost| &vhost.shovels);
    let mut shovel_count = existing.map_or(0, BTreeMap::len);
    for (name, spec) in BTreeMap::from_iter(specs.into_iter().map(|spec| (spec.name.clone(), spec))) {
        check_name(Entity::Shovel, &name)?;
        check_arguments(&spec.definition, staged.view.limits)?;
        shovel_count += usize::from(!existing.is_some_and(|existing| existing.contains_key(&name)));
        check_count_limit("shovels in a vhost", shovel_count, MAX_SHOVEL_COUNT).map_err(Error::from)?;
        let shovel =
            Shovel::new(spec).map_err(|error| Error::Invalid(format!("shovel {name:?}: {error}")))?;
        staged.push_event(VhostEvent::ShovelSet(Arc::new(shovel)).in_vhost(vhost));
    }
    Ok(())
}

/// A shovel that already has the imported definition keeps its state and its user, so that repeating an import
/// pauses nothing.
pub(super) fn import_shovels(
    staged: &mut StagedTopology<'_>,
    vhost: &str,
    mut specs: Vec<ShovelSpec>,
) -> Result<()> {
    if let Some(existing) = staged.view.topology.vhosts.get(vhost) {
        specs.retain(|spec| {
            !existing.shovels.get(&spec.name).is_some_and(|shovel| shovel.has_definition(&spec.definition))
        });
    }
    set_shovels(staged, vhost, specs)
}

pub(super) fn delete_shovel(staged: &mut StagedTopology<'_>, vhost: &str, name: &str) -> Result<()> {
    let shovels = &staged.view.topology.get_vhost(vhost)?.shovels;
    let shovel = shovels.get(name).ok_or_else(|| Error::not_found(Entity::Shovel, name))?;
    staged.push_event(VhostEvent::ShovelDeleted(Arc::clone(shovel)).in_vhost(vhost));
    Ok(())
}
