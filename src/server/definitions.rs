//! The definitions file that a broker imports before it serves clients.

use std::path::{Path, PathBuf};

use super::text_file;
use crate::broker::{Core, Principal};
use crate::json;
use crate::model::{Definitions, Error, Result};

#[derive(Clone)]
pub(crate) struct DefinitionsFile {
    path: PathBuf,
    definitions: Definitions,
    notes: Vec<String>,
}

impl DefinitionsFile {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = text_file::read_text(path, "the definitions file", bytesize::GIB)?;
        let (definitions, notes) =
            json::read_definitions(text.as_bytes(), None).map_err(|error| add_file_context(path, error))?;
        Ok(Self { path: path.to_owned(), definitions, notes })
    }

    pub(super) fn has_users(&self) -> bool {
        !self.definitions.users.is_empty()
    }

    /// Blocks until the definitions are durable.
    pub(super) fn import(self, core: &Core) -> Result<()> {
        let Self { path, definitions, notes } = self;
        let imported = core.create_admin(&Principal::Embedded).import_definitions(definitions);
        let import_notes = imported
            .map_err(Error::from)
            .and_then(|pending| pending.wait())
            .map_err(|error| add_file_context(&path, error))?;
        for note in notes.iter().chain(&import_notes) {
            log::warn!("{path:?}: {note}");
        }
        Ok(())
    }
}

fn add_file_context(path: &Path, error: Error) -> Error {
    match error {
        Error::Storage(_) => error,
        _ => Error::Config(format!("cannot import {path:?}: {error}")),
    }
}
