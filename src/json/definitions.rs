//! RabbitMQ's definitions format, as exported by versions 3 and 4, for an entire broker or one vhost.

use foldhash::{HashMap, HashSet};
use serde_json::json;

use super::Notes;
use super::definitions_file::DefinitionsFile;
use super::shovel::{SHOVEL_COMPONENT, shovel_from_json, shovel_to_json};
use super::{
    Fields, Json, restrictions, schedule, spec, unsupported, vhost_metadata_from_json, vhost_to_json,
};
use crate::model::{
    BindingSpec, Definitions, Destination, Entity, Error, ExchangeSpec, ImportReport, QueueSpec, Result,
};

const SECTIONS: [&str; 7] = ["users", "vhosts", "permissions", "policies", "queues", "exchanges", "bindings"];

/// Returns the name and the entry count of each section.
#[cfg(feature = "http")]
pub(crate) fn count_definitions(definitions: &Definitions) -> [(&'static str, usize); 12] {
    [
        ("vhosts", definitions.vhosts.len()),
        ("users", definitions.users.len()),
        ("permissions", definitions.permissions.len()),
        ("policies", definitions.policies.len()),
        ("exchanges", definitions.exchanges.len()),
        ("queues", definitions.queues.len()),
        ("bindings", definitions.bindings.len()),
        ("schedules", definitions.schedules.len()),
        ("shovels", definitions.shovels.len()),
        ("topic_permissions", definitions.topic_permissions.len()),
        ("limits", definitions.limits.len()),
        ("operator_policies", definitions.operator_policies.len()),
    ]
}

/// As [`parse_definitions`], but fails if any entry cannot be parsed. Returns the notes.
pub(crate) fn read_definitions(
    text: &[u8],
    target_vhost: Option<&str>,
) -> Result<(Definitions, Vec<String>)> {
    let (definitions, report) = parse_definitions(text, target_vhost)?;
    Ok((definitions, report.into_result()?))
}

/// Parses a definitions file. The report has a note for each skipped entry, and a refusal for each one that
/// cannot be parsed. Fails if `text` is no definitions file.
///
/// A single-vhost export is imported into `target_vhost`, or else into the vhost that it names.
pub(crate) fn parse_definitions(
    text: &[u8],
    target_vhost: Option<&str>,
) -> Result<(Definitions, ImportReport)> {
    let mut notes = Notes::default();
    let file = &DefinitionsFile::parse(text, &mut notes)?;
    let fields = file.get_fields()?;
    if !notes.is_empty()
        && SECTIONS
            .iter()
            .chain(&["parameters", "schedules", "topic_permissions"])
            .all(|name| fields.get(name).is_none())
    {
        return Err(Error::Invalid(format!(
            "not a definitions file: it has none of {}",
            SECTIONS.join(", ")
        )));
    }
    if target_vhost.is_some()
        && file.read_entries("vhosts")?.chain(file.read_entries("users")?).next().is_some()
    {
        return Err(Error::Invalid(
            "these are a whole broker's definitions: import them without a target vhost".into(),
        ));
    }
    let only_vhost = target_vhost.or(fields.get_str("original_vhost_name")?);
    let definitions =
        Definitions { vhosts: only_vhost.into_iter().map(Into::into).collect(), ..Definitions::default() };
    let mut reader = DefinitionsReader {
        only_vhost,
        definitions,
        notes,
        refusals: Notes::default(),
        declared: HashSet::default(),
    };
    if let Some(name) = only_vhost {
        reader.read_vhost_metadata(name, fields)?;
    }
    reader.read_section(file, "vhosts", DefinitionsReader::read_vhost)?;
    reader.read_section(file, "users", DefinitionsReader::read_user)?;
    reader.read_section(file, "permissions", DefinitionsReader::read_permission)?;
    reader.read_section(file, "policies", DefinitionsReader::read_policy)?;
    reader.read_section(file, "topic_permissions", DefinitionsReader::read_topic_permission)?;
    reader.read_section(file, "parameters", DefinitionsReader::read_parameter)?;
    reader.read_section(file, "global_parameters", DefinitionsReader::read_global_parameter)?;
    reader.read_section(file, "exchanges", DefinitionsReader::read_exchange)?;
    reader.read_section(file, "queues", DefinitionsReader::read_queue)?;
    reader.read_section(file, "bindings", DefinitionsReader::read_binding)?;
    reader.read_section(file, "schedules", DefinitionsReader::read_schedule)?;
    let report = ImportReport { notes: reader.notes.into_vec(), refusals: reader.refusals.into_vec() };
    Ok((reader.definitions, report))
}

/// Writes the definitions of the entire broker, or those of `only_vhost`.
pub(crate) fn write_definitions(definitions: &Definitions, only_vhost: Option<&str>) -> Json {
    let Definitions {
        vhosts, vhost_metadata, users, permissions, policies, exchanges, queues, bindings, ..
    } = definitions;
    let mut file = json!({ "product_name": "hutchmq", "product_version": env!("CARGO_PKG_VERSION") });
    if let Some(vhost) = only_vhost {
        file["original_vhost_name"] = vhost.into();
        if let Some((name, metadata)) = vhost_metadata.iter().find(|(name, _)| name == vhost) {
            file["metadata"] = vhost_to_json(name, metadata)["metadata"].take();
        }
    } else {
        file["users"] = restrictions::users_to_json(users, &definitions.limits).into();
        let metadata: HashMap<_, _> =
            vhost_metadata.iter().map(|(name, metadata)| (name, metadata)).collect();
        file["vhosts"] = vhosts
            .iter()
            .map(|name| match metadata.get(name) {
                Some(metadata) => vhost_to_json(name, metadata),
                None => json!({ "name": name }),
            })
            .collect();
        file["permissions"] = permissions.iter().map(spec::permission_to_json).collect();
        file["topic_permissions"] =
            definitions.topic_permissions.iter().map(restrictions::topic_permission_to_json).collect();
    }
    let filter_by_vhost = |mut entry: Json| match only_vhost {
        Some(vhost) => (entry.as_object_mut()?.shift_remove("vhost")? == vhost).then_some(entry),
        None => Some(entry),
    };
    let mut parameters = restrictions::list_parameters(&definitions.limits, &definitions.operator_policies);
    parameters.extend(definitions.shovels.iter().map(|(vhost, spec)| shovel_to_json(vhost, spec)));
    file["parameters"] = parameters.into_iter().filter_map(filter_by_vhost).collect();
    file["policies"] = policies.iter().map(spec::policy_to_json).filter_map(filter_by_vhost).collect();
    file["queues"] = queues
        .iter()
        .filter_map(|(vhost, queue)| filter_by_vhost(spec::queue_to_json(vhost, queue)))
        .collect();
    file["exchanges"] = exchanges
        .iter()
        .filter_map(|(vhost, exchange)| filter_by_vhost(spec::exchange_to_json(vhost, exchange)))
        .collect();
    file["bindings"] = bindings
        .iter()
        .filter_map(|(vhost, binding)| filter_by_vhost(spec::binding_to_json(vhost, binding)))
        .collect();
    let schedules = definitions.schedules.iter().map(|(vhost, spec)| schedule::schedule_to_json(vhost, spec));
    let schedules = Vec::from_iter(schedules.filter_map(filter_by_vhost));
    // RabbitMQ has no such section.
    if !schedules.is_empty() {
        file["schedules"] = schedules.into();
    }
    file
}

/// Accumulates a file's definitions. Each `read_*` method parses one entry of its section.
struct DefinitionsReader<'a> {
    only_vhost: Option<&'a str>,
    definitions: Definitions,
    notes: Notes,
    refusals: Notes,
    /// The kind, vhost and name of each queue and exchange so far.
    declared: HashSet<(&'static str, String, String)>,
}

impl<'a> DefinitionsReader<'a> {
    fn read_section(
        &mut self,
        file: &DefinitionsFile<'_>,
        section: &str,
        read_entry: fn(&mut Self, Fields<'_>) -> Result<()>,
    ) -> Result<()> {
        for (entry, entry_number) in file.read_entries(section)?.zip(1..) {
            let name = entry.as_ref().ok().and_then(|entry| entry["name"].as_str());
            let name = name.map(|name| format!(" ({name:?})")).unwrap_or_default();
            if let Err(error) = entry.and_then(|entry| read_entry(self, Fields::from_json(&entry)?)) {
                self.refusals.push(format!("entry {entry_number}{name} of {section:?}: {error}"));
            }
        }
        Ok(())
    }

    fn resolve_vhost<'e>(&self, entry: Fields<'e>) -> Result<&'e str>
    where
        'a: 'e,
    {
        self.only_vhost.or(entry.get_str("vhost")?).ok_or_else(|| {
            Error::Invalid(
                "\"vhost\" is missing: for an export of one vhost, name the vhost to import into".into(),
            )
        })
    }

    fn record_skipped(&mut self, entity: &str, name: &str, vhost: &str, reason: &str) -> Result<()> {
        self.notes.push(format!("{entity} {name:?} in vhost {vhost:?} is left out: {reason}"));
        Ok(())
    }

    /// As in RabbitMQ, the first of several entries with one name applies. Adds a note for each later one.
    fn skip_duplicate(&mut self, entity: &'static str, name: &str, vhost: &str) -> Result<bool> {
        let is_duplicate = !self.declared.insert((entity, vhost.into(), name.into()));
        if is_duplicate {
            self.record_skipped(
                &format!("a repeated entry for {entity}"),
                name,
                vhost,
                "the first one applies",
            )?;
        }
        Ok(is_duplicate)
    }

    fn read_vhost(&mut self, entry: Fields<'_>) -> Result<()> {
        let name = entry.require_str("name")?;
        self.definitions.vhosts.push(name.into());
        self.read_vhost_metadata(name, entry)
    }

    fn read_vhost_metadata(&mut self, name: &str, vhost: Fields<'_>) -> Result<()> {
        if let Some(metadata) = vhost_metadata_from_json(vhost)? {
            self.definitions.vhost_metadata.push((name.into(), metadata));
        }
        self.definitions.limits.extend(restrictions::limits_from_json(
            Entity::Vhost,
            name,
            vhost.get("limits"),
        )?);
        Ok(())
    }

    fn read_user(&mut self, entry: Fields<'_>) -> Result<()> {
        let name = entry.require_str("name")?;
        if let Some(note) = unsupported::describe_user(entry) {
            self.notes.push(note);
        }
        self.definitions.users.push(spec::user_from_json(name, entry)?);
        self.definitions.limits.extend(restrictions::limits_from_json(
            Entity::User,
            name,
            entry.get("limits"),
        )?);
        Ok(())
    }

    fn read_permission(&mut self, entry: Fields<'_>) -> Result<()> {
        let user = entry.require_str("user")?;
        let vhost = self.resolve_vhost(entry)?;
        self.definitions.permissions.push(spec::permission_from_json(user, vhost, entry)?);
        Ok(())
    }

    fn read_topic_permission(&mut self, entry: Fields<'_>) -> Result<()> {
        let user = entry.require_str("user")?;
        let vhost = self.resolve_vhost(entry)?;
        self.definitions
            .topic_permissions
            .push(restrictions::topic_permission_from_json(user, vhost, entry)?);
        Ok(())
    }

    fn read_parameter(&mut self, entry: Fields<'_>) -> Result<()> {
        match entry.get_str("component")? {
            Some(SHOVEL_COMPONENT) => self.read_shovel(entry),
            Some(component) if restrictions::COMPONENTS.contains(&component) => {
                restrictions::read_parameter(self.resolve_vhost(entry)?, entry, &mut self.definitions)
            }
            _ => {
                self.notes.push(unsupported::describe_parameter(entry)?);
                Ok(())
            }
        }
    }

    fn read_global_parameter(&mut self, entry: Fields<'_>) -> Result<()> {
        if let Some(note) = unsupported::describe_global_parameter(entry)? {
            self.notes.push(note);
        }
        Ok(())
    }

    fn read_policy(&mut self, entry: Fields<'_>) -> Result<()> {
        let name = entry.require_str("name")?;
        let vhost = self.resolve_vhost(entry)?;
        self.definitions.policies.push(spec::policy_from_json(vhost, name, entry)?);
        Ok(())
    }

    fn read_schedule(&mut self, entry: Fields<'_>) -> Result<()> {
        let spec = schedule::schedule_from_json(entry.require_str("name")?, entry)?;
        self.definitions.schedules.push((self.resolve_vhost(entry)?.into(), spec));
        Ok(())
    }

    /// A shovel is paused unless its entry says otherwise, which no export does: the exporting broker may still run it.
    fn read_shovel(&mut self, entry: Fields<'_>) -> Result<()> {
        let name = entry.require_str("name")?;
        let vhost = self.resolve_vhost(entry)?;
        match shovel_from_json(name, entry) {
            Ok(mut spec) => {
                spec.paused = entry.get_bool("paused")?.unwrap_or(true);
                self.definitions.shovels.push((vhost.into(), spec));
                Ok(())
            }
            Err(error) => self.record_skipped(SHOVEL_COMPONENT, name, vhost, &error.to_string()),
        }
    }

    fn read_exchange(&mut self, entry: Fields<'_>) -> Result<()> {
        let name = entry.require_str("name")?;
        let vhost = self.resolve_vhost(entry)?;
        // Some exports list the exchanges that are predeclared in every vhost.
        if !name.is_empty() && !is_reserved(name) && !self.skip_duplicate("exchange", name, vhost)? {
            let exchange =
                ExchangeSpec { durable: read_durable(entry)?, ..spec::exchange_from_json(name, entry)? };
            self.definitions.exchanges.push((vhost.into(), exchange));
        }
        Ok(())
    }

    fn read_queue(&mut self, entry: Fields<'_>) -> Result<()> {
        let name = entry.require_str("name")?;
        let vhost = self.resolve_vhost(entry)?;
        if is_reserved(name) {
            return self.record_skipped(
                "queue",
                name,
                vhost,
                "it is a server-named queue of the exporting broker",
            );
        }
        if self.skip_duplicate("queue", name, vhost)? {
            return Ok(());
        }
        let queue = QueueSpec { durable: read_durable(entry)?, ..spec::queue_from_json(name, entry)? };
        self.definitions.queues.push((vhost.into(), queue));
        Ok(())
    }

    fn read_binding(&mut self, entry: Fields<'_>) -> Result<()> {
        let vhost = self.resolve_vhost(entry)?;
        let source = entry.require_str("source")?;
        let name = entry.require_str("destination")?;
        let destination = match entry.require_str("destination_type")? {
            "queue" => Destination::Queue(name.into()),
            "exchange" => Destination::Exchange(name.into()),
            _ => return Err(Error::Invalid("\"destination_type\" must be queue or exchange".into())),
        };
        let binding = spec::binding_from_json(source, destination, entry)?;
        if source.starts_with("amq.rabbitmq.") {
            let reason = format!("hutchmq publishes nothing to {source:?}");
            return self.record_skipped("a binding to", name, vhost, &reason);
        }
        if matches!(&binding.destination, Destination::Queue(name) if is_reserved(name)) {
            return self.record_skipped(
                "a binding to",
                name,
                vhost,
                "its destination is a server-named queue",
            );
        }
        // The default exchange's bindings are implicit.
        if binding != BindingSpec::queue(name, "") {
            self.definitions.bindings.push((vhost.into(), binding));
        }
        Ok(())
    }
}

/// As in RabbitMQ, the default is true in a definitions file, unlike in a `PUT`.
fn read_durable(entry: Fields<'_>) -> Result<bool> {
    Ok(entry.get_bool("durable")?.unwrap_or(true))
}

fn is_reserved(name: &str) -> bool {
    name.starts_with("amq.")
}
