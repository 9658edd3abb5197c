//! Exporting and importing all definitions.

use std::mem;

use foldhash::HashSet;

use super::restrictions::sort_topic_permissions;
use super::users::sort_permissions;
use super::{Admin, AdminServices};
use crate::broker::access::AuditRecord;
use crate::broker::error::{BrokerError, Result, TopologyError};
use crate::broker::topology::{CompiledDefinitions, TopologyCommand, describe_ignored_keys, export_vhost};
use crate::model::{Definitions, ImportReport};
use crate::threads::Pending;

impl Admin {
    /// Exports a consistent snapshot of each vhost: one with a binding but not its queue could not be imported.
    pub fn export_definitions(&self) -> Result<Definitions> {
        let definitions = self.preview_export()?;
        AuditRecord::new("export_definitions").log(&self.principal);
        Ok(definitions)
    }

    /// As [`Self::export_definitions`], but logs no audit line, so the result must not be sent to the client.
    pub fn preview_export(&self) -> Result<Definitions> {
        self.check_administrator()?;
        let topology = &self.services.topology;
        let admin_guard = topology.lock_administration();
        let mut definitions = Definitions {
            users: topology.get_users().list_users(),
            limits: topology.get_users().list_limits(),
            ..Definitions::default()
        };
        topology.visit_vhosts(|vhost| export_vhost(&vhost, &mut definitions));
        drop(admin_guard);
        sort_permissions(&mut definitions.permissions);
        sort_topic_permissions(&mut definitions.topic_permissions);
        definitions
            .queues
            .sort_unstable_by(|left, right| (&left.0, &left.1.name).cmp(&(&right.0, &right.1.name)));
        definitions
            .exchanges
            .sort_unstable_by(|left, right| (&left.0, &left.1.name).cmp(&(&right.0, &right.1.name)));
        definitions.bindings.sort_by(|(left_vhost, left), (right_vhost, right)| {
            (left_vhost, &left.source, &left.destination, &left.key).cmp(&(
                right_vhost,
                &right.source,
                &right.destination,
                &right.key,
            ))
        });
        Ok(definitions)
    }

    /// Creates what is missing, and replaces users, permissions, policies and schedules. If any entry is invalid
    /// or conflicts, nothing changes. Returns a warning for each policy key and each schedule that has no effect.
    pub fn import_definitions(&self, definitions: Definitions) -> Result<Pending<Vec<String>>> {
        self.check_administrator()?;
        let admin = self.clone();
        Ok(Pending::blocking(move || Ok(admin.import_blocking(definitions)?)))
    }

    /// Returns what `import_definitions` would refuse, and the policy keys that have no effect. Changes nothing.
    pub fn validate_definitions(&self, definitions: Definitions) -> Result<Pending<ImportReport>> {
        self.check_administrator()?;
        let admin = self.clone();
        Ok(Pending::blocking(move || Ok(admin.validate_blocking(definitions)?)))
    }

    fn validate_blocking(&self, definitions: Definitions) -> Result<ImportReport> {
        let shovel_notes = self.describe_paused_shovels(&definitions);
        let notes = definitions
            .policies
            .iter()
            .chain(&definitions.operator_policies)
            .flat_map(describe_ignored_keys)
            .collect();
        let compiled = CompiledDefinitions { is_dry_run: true, ..self.compile_definitions(definitions) };
        let refusals = match self.execute_command(TopologyCommand::Import(compiled.into())) {
            Ok(_) => Vec::new(),
            Err(BrokerError::Topology(TopologyError::Import { refusals })) => refusals,
            // A count limit of the broker.
            Err(BrokerError::Topology(error)) => vec![error.to_string()],
            Err(error) => return Err(error),
        };
        Ok(ImportReport { notes: [notes, shovel_notes].concat(), refusals })
    }

    /// Returns a note for each shovel that an import of `definitions` would store as paused.
    fn describe_paused_shovels(&self, definitions: &Definitions) -> Vec<String> {
        let mut notes = Vec::new();
        for (vhost, spec) in definitions.shovels.iter().filter(|(_, spec)| spec.paused) {
            let lock = self.services.topology.find_vhost(vhost).ok();
            let existing =
                lock.and_then(|lock| lock.read().get_vhost().ok()?.shovels.get(&spec.name).cloned());
            if !existing.is_some_and(|shovel| shovel.has_definition(&spec.definition)) {
                notes.push(format!(
                    "shovel {:?} in vhost {vhost:?} is paused, because another broker may still run it: \
                     check its URIs, and start it with `hutchmq shovel resume NAME --vhost VHOST`",
                    spec.name
                ));
            }
        }
        notes
    }

    /// Does the slow work that needs no lock: it hashes passwords and compiles patterns.
    fn compile_definitions(&self, mut definitions: Definitions) -> CompiledDefinitions {
        for (_, spec) in &mut definitions.schedules {
            spec.user = spec.user.take().or_else(|| self.principal.user_name().map(Into::into));
        }
        for (_, spec) in &mut definitions.shovels {
            spec.user = self.principal.user_name().map(Into::into);
        }
        let AdminServices { topology, scheduler, .. } = &*self.services;
        let mut compiled =
            CompiledDefinitions::new(definitions, topology.limits(), scheduler.read_wall_time());
        for mut user in mem::take(&mut compiled.remaining.users) {
            let result = self.hash_password(&mut user);
            if compiled.refusals.check_entry("user", &user.name, None, result).is_some() {
                compiled.remaining.users.push(user);
            }
        }
        compiled
    }

    fn import_blocking(&self, definitions: Definitions) -> Result<Vec<String>> {
        let shovel_notes = self.describe_paused_shovels(&definitions);
        let policies = [&definitions.policies[..], &definitions.operator_policies].concat();
        let affected_users: HashSet<_> =
            definitions.permissions.iter().map(|permission| permission.user.clone()).collect();
        let AdminServices { topology, scheduler, .. } = &*self.services;
        let compiled = self.compile_definitions(definitions);
        let schedules = compiled.schedules.clone();
        let imported = self.execute_command(TopologyCommand::Import(compiled.into()))?;
        let mut warnings = Vec::from_iter(policies.iter().flat_map(describe_ignored_keys));
        for (vhost, schedules) in &schedules {
            scheduler.request_pass(vhost);
            let Ok(lock) = topology.find_vhost(vhost) else { continue };
            for schedule in schedules {
                if let Err(error) = scheduler.check_message(&lock, schedule) {
                    let name = &schedule.spec.name;
                    warnings.push(format!("schedule {name:?} in vhost {vhost:?} cannot publish: {error}"));
                }
            }
        }
        self.cancel_unauthorized_consumers(|user| affected_users.contains(user));
        imported.wait()?;
        Ok([warnings, shovel_notes].concat())
    }
}
