//! Resetting a password in a stopped broker's catalog.

use std::path::Path;
use std::sync::Arc;

use super::check_result::open_catalog;
use crate::model::{Entity, Error, Password, Permission, Result, UserSpec};
use crate::store::catalog::{ADMINISTRATOR, DEFAULT_VHOST};
use crate::store::dir::DataDir;
use crate::store::recovery::Recovery;
use crate::store::{Edit, OsDisk, Row};

/// What [`reset_password`] does besides replacing the password.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RoleChange {
    None,
    /// Creates the user if necessary and adds the `administrator` tag. A user without any permission
    /// also gets all in the vhost `/`, since a client connects to a vhost.
    MakeAdministrator,
}

/// Stores `password_hash` for the user `name`, and returns the user. `Ok` means that the change is fsynced.
pub(crate) fn reset_password(
    data_dir: &Path,
    name: &str,
    password_hash: Password,
    role_change: RoleChange,
) -> Result<UserSpec> {
    let dir = DataDir::new(Arc::new(OsDisk), data_dir);
    let _lock = super::lock_directory(&dir)?;
    dir.check_standalone()?;
    let mut database = open_catalog(&dir)?;
    // Without tails, because only the journal's catalog edits are needed.
    let recovery = Recovery::read(&dir, &database, 0, None)?;
    let mut tags = None;
    let mut has_permission = false;
    let mut has_default_vhost = false;
    for row in recovery.catalog.rows {
        match row {
            Row::User(user) if user.name == name => tags = Some(user.tags),
            Row::Permission(permission) => has_permission |= permission.user == name,
            Row::Vhost(vhost, _) => has_default_vhost |= vhost == DEFAULT_VHOST,
            _ => {}
        }
    }
    let mut edits = Vec::new();
    if role_change == RoleChange::MakeAdministrator {
        let tags = tags.get_or_insert_default();
        if !tags.iter().any(|tag| tag == ADMINISTRATOR) {
            tags.push(ADMINISTRATOR.into());
        }
        if has_default_vhost && !has_permission {
            edits.push(Edit::Put(Row::Permission(Permission::all(name, DEFAULT_VHOST))));
        }
    }
    let tags = tags.ok_or_else(|| Error::not_found(Entity::User, name))?;
    let user = UserSpec { name: name.into(), password: Some(password_hash), tags };
    edits.push(Edit::Put(Row::User(user.clone())));
    database.prepare_to_write()?;
    recovery.journal_end.sync_last_frame(&dir, database.format)?;
    database.apply_journalled(&recovery.logs.unapplied_edits)?;
    database.apply_offline(&edits)?;
    Ok(user)
}
