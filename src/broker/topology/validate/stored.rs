//! Detects corruption in the events that are loaded from the catalog.

use super::declarations::check_binding_endpoints;
use super::staged::{StagedTopology, TopologyView};
use crate::broker::topology::Result;
use crate::broker::topology::event::{TopologyEvent, VhostEvent};
use crate::broker::topology::index::Target;
use crate::routing::Router;

/// Fails if `event` refers to a missing entity or has arguments that cannot be parsed, so that applying
/// it would have no effect. It enforces no limit: what was accepted under other settings must load.
pub(in crate::broker) fn check_stored_event(view: &TopologyView<'_>, event: &TopologyEvent) -> Result<()> {
    let TopologyEvent::InVhost { vhost, event } = event else { return Ok(()) };
    view.topology.get_vhost(vhost)?;
    match event {
        VhostEvent::ExchangeCreated(spec) => {
            Router::<Target>::new(spec)?;
        }
        VhostEvent::BindingCreated(spec) => {
            check_binding_endpoints(&StagedTopology::new(*view), vhost, spec)?
        }
        _ => {}
    }
    Ok(())
}
