//! Compares a redeclaration with the existing queue or exchange.

use std::fmt::Display;

use crate::model::{Entity, Error, Result, Table, Value};

/// The queue or exchange that is redeclared. Each check fails with [`Error::Conflict`].
pub(super) struct Redeclaration<'a> {
    pub entity: Entity,
    pub name: &'a str,
}

impl Redeclaration<'_> {
    pub fn check_setting<T: PartialEq + Display>(
        &self,
        setting: &str,
        existing: T,
        requested: T,
    ) -> Result<()> {
        if existing == requested { Ok(()) } else { Err(self.conflict_error(setting, existing, requested)) }
    }

    /// Ignores the width of integers.
    pub fn check_argument(&self, argument: &str, existing: &Table, requested: &Table) -> Result<()> {
        let format_value = |value: Option<&Value>| value.map_or("none".into(), Value::to_string);
        match (existing.get(argument), requested.get(argument)) {
            (None, None) => Ok(()),
            (Some(existing), Some(requested)) if existing.is_equivalent(requested) => Ok(()),
            (existing, requested) => {
                Err(self.conflict_error(argument, format_value(existing), format_value(requested)))
            }
        }
    }

    fn conflict_error(&self, setting: &str, existing: impl Display, requested: impl Display) -> Error {
        Error::Conflict {
            entity: self.entity,
            name: self.name.into(),
            setting: setting.into(),
            existing: existing.to_string(),
            requested: requested.to_string(),
        }
    }
}
