//! Logins and reports on a cluster member that does not lead. They use its own copy of the data, and need no quorum.

use std::sync::Arc;

use parking_lot::Mutex;

use super::access::{Authenticator, LoginOrigin, PeerInfo, Role};
use super::admin::get_resource_status;
use super::settings::Settings;
use super::topology::UserTable;
use crate::model::{Result, Status, UserSpec};
use crate::store::{Store, StoreOptions};
use crate::threads::Clock;

pub(crate) struct Standby {
    authenticator: Authenticator,
    /// The users that have been looked up, whose credentials cache a verified password.
    users: Mutex<UserTable>,
    store_options: StoreOptions,
    clock: Clock,
}

impl Standby {
    pub fn new(settings: &Settings, clock: &Clock) -> Self {
        Self {
            authenticator: Authenticator::new(),
            users: Mutex::default(),
            store_options: settings.store.clone(),
            clock: clock.clone(),
        }
    }

    /// Verifies that the user `name` has `password` and `role`. `stored_user` is its current row in the catalog.
    pub fn authorize(
        &self,
        name: &str,
        password: &[u8],
        peer: PeerInfo,
        role: Role,
        stored_user: Option<UserSpec>,
    ) -> Result<()> {
        let mut users = self.users.lock();
        match &stored_user {
            Some(user) => users.set_user(user),
            None => users.remove_user(name),
        }
        let credential = users.get_user(name).ok().map(|user| Arc::clone(&user.credential));
        drop(users);
        let principal =
            self.authenticator.authenticate(name, password, LoginOrigin::Client(peer), || Ok(credential))?;
        Ok(self.users.lock().check_role(&principal, role)?)
    }

    /// Returns a status with only this node's version, uptime, memory, disk space and alarms.
    pub fn get_resource_status(&self, store: Option<&Store>) -> Status {
        get_resource_status(store, &self.store_options, &self.clock)
    }
}
