//! The top level of a definitions file. Its lists are parsed one entry at a time, and unknown sections never.

use std::collections::BTreeMap;

use serde_json::Map;

use super::Notes;
use super::raw::{MAX_JSON_VALUES, RawJson};
use super::{Fields, Json};
use crate::model::{Error, Result};

/// The sections that are lists of entries.
const LIST_SECTIONS: &str = "users vhosts permissions policies queues exchanges bindings schedules \
    topic_permissions parameters global_parameters";

/// The other top-level fields that are imported, checked, or only describe the export.
const KNOWN_FIELDS: &str = "limits metadata default_queue_type defaultqueuetype description tags protected_from_deletion \
    rabbit_version rabbitmq_version product_name product_version rabbitmq_definition_format \
    original_cluster_name original_vhost_name explanation";

pub(super) struct DefinitionsFile<'a> {
    /// An object with the known fields, in which each of `lists` is an empty array.
    fields: Json,
    lists: BTreeMap<String, RawJson<'a>>,
}

impl<'a> DefinitionsFile<'a> {
    /// Adds a note to `notes` for each unknown section.
    pub fn parse(text: &'a [u8], notes: &mut Notes) -> Result<Self> {
        let file = RawJson::validate(text)?;
        let mut remaining_values = MAX_JSON_VALUES;
        let mut lists = BTreeMap::new();
        if !file.is_object() {
            return Ok(Self { fields: file.parse_within(&mut remaining_values)?, lists });
        }
        let mut fields = Map::new();
        let mut children = file.iter_children();
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let key = key.parse_within(&mut remaining_values)?;
            let name = key.as_str().unwrap_or_default();
            let is_among = |names: &str| names.split(' ').any(|known| known == name);
            if is_among(LIST_SECTIONS) && value.is_array() {
                lists.insert(name.into(), value);
                fields.insert(name.into(), Json::Array(Vec::new()));
            } else if is_among(LIST_SECTIONS) || is_among(KNOWN_FIELDS) {
                lists.remove(name);
                let value =
                    value.parse_within(&mut remaining_values).map_err(|error| add_section(name, &error))?;
                fields.insert(name.into(), value);
            } else {
                notes.push(format!("the unknown section {name:?} is left out"));
            }
        }
        Ok(Self { fields: fields.into(), lists })
    }

    /// Returns the known fields. The lists among them are empty: use [`Self::read_entries`].
    pub fn get_fields(&self) -> Result<Fields<'_>> {
        Fields::from_json(&self.fields)
    }

    /// Returns the entries of `section`. Fails if the section is not a list.
    pub fn read_entries(&self, section: &str) -> Result<impl Iterator<Item = Result<Json>>> {
        self.get_fields()?.get_array(section)?;
        let entries = self.lists.get(section).into_iter().flat_map(|list| list.iter_children());
        Ok(entries.map(|entry| entry.parse_within(&mut { MAX_JSON_VALUES })))
    }
}

fn add_section(section: &str, error: &Error) -> Error {
    Error::Invalid(format!("in {section:?}: {error}"))
}
