//! The initial rows of a new catalog.

use super::Row;
use crate::model::{Password, Permission, UserSpec, VhostMetadata};

/// The default user of a new data directory. It may log in from loopback only.
pub(crate) const GUEST: &str = "guest";
pub(in crate::store) const DEFAULT_VHOST: &str = "/";
pub(in crate::store) const ADMINISTRATOR: &str = "administrator";
/// The hash of the password `guest`, which is public and so needs neither Argon2 nor a random salt.
const GUEST_HASH: &str = "AAAAAPEoQ8a3jY6DABRiJzkoKooQbXiBp2iGLke7d+FVKzJx";

/// Returns the vhost `/` and its administrator. `administrator` is a name and a password hash, and
/// defaults to `guest`.
pub(crate) fn seed_rows(administrator: Option<(&str, Password)>) -> Vec<Row> {
    let (name, password) = administrator.unwrap_or_else(|| (GUEST, Password::Sha256(GUEST_HASH.into())));
    let user = UserSpec { name: name.into(), password: Some(password), tags: vec![ADMINISTRATOR.into()] };
    vec![
        Row::Vhost(DEFAULT_VHOST.into(), VhostMetadata::new()),
        Row::User(user),
        Row::Permission(Permission::all(name, DEFAULT_VHOST)),
    ]
}
