//! Definitions to import, with their patterns compiled before the topology is locked.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use super::policy::CompiledPolicy;
use super::refusals::Refusals;
use super::restrictions::CompiledRestrictions;
use super::schedule::Schedule;
use crate::broker::access::Grant;
use crate::broker::error::TopologyError;
use crate::broker::settings::Limits;
use crate::model::Definitions;

pub(in crate::broker) struct CompiledDefinitions {
    pub grants: Vec<Grant>,
    pub policies: Vec<CompiledPolicy>,
    pub restrictions: CompiledRestrictions,
    /// By vhost.
    pub schedules: BTreeMap<String, Vec<Arc<Schedule>>>,
    /// The entries that were found invalid before the topology was locked.
    pub refusals: Refusals,
    /// Whether to stop after validation.
    pub is_dry_run: bool,
    /// It lacks what the other fields have.
    pub remaining: Definitions,
}

impl CompiledDefinitions {
    /// New schedules start at `now`, in wall-clock seconds since the Unix epoch.
    pub fn new(mut definitions: Definitions, limits: &Limits, now: i64) -> Self {
        let mut refusals = Refusals::default();
        let mut grants = Vec::new();
        for permission in mem::take(&mut definitions.permissions) {
            let grant = Grant::new(permission.clone()).map_err(TopologyError::from);
            grants.extend(refusals.check_entry(
                "the permission of",
                &permission.user,
                Some(&permission.vhost),
                grant,
            ));
        }
        let mut policies = Vec::new();
        for policy in mem::take(&mut definitions.policies) {
            let compiled = CompiledPolicy::new(policy.clone(), limits);
            policies.extend(refusals.check_entry("policy", &policy.name, Some(&policy.vhost), compiled));
        }
        let mut schedules: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for (vhost, spec) in mem::take(&mut definitions.schedules) {
            let name = spec.name.clone();
            if let Some(schedule) =
                refusals.check_entry("schedule", &name, Some(&vhost), Schedule::new(spec, now))
            {
                schedules.entry(vhost).or_default().push(Arc::new(schedule));
            }
        }
        let restrictions = CompiledRestrictions::extract(&mut definitions, limits, &mut refusals);
        Self {
            grants,
            policies,
            restrictions,
            schedules,
            refusals,
            is_dry_run: false,
            remaining: definitions,
        }
    }

    /// The vhosts that any entry refers to.
    pub(super) fn list_vhost_names(&self) -> BTreeSet<&str> {
        let Definitions { vhosts, vhost_metadata, exchanges, queues, bindings, .. } = &self.remaining;
        vhosts
            .iter()
            .chain(vhost_metadata.iter().map(|(vhost, _)| vhost))
            .chain(self.grants.iter().map(|grant| &grant.permission.vhost))
            .chain(self.policies.iter().map(|compiled| &compiled.policy.vhost))
            .chain(self.schedules.keys())
            .chain(self.remaining.shovels.iter().map(|(vhost, _)| vhost))
            .chain(exchanges.iter().map(|(vhost, _)| vhost))
            .chain(queues.iter().map(|(vhost, _)| vhost))
            .chain(bindings.iter().map(|(vhost, _)| vhost))
            .map(String::as_str)
            .chain(self.restrictions.iter_vhost_names())
            .collect()
    }
}
