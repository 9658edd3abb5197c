//! Logins with a user name and a password.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::password::{Credential, Hasher};
use super::{AuditRecord, PeerInfo, Principal};
use crate::broker::error::{AccessError, Result};
use crate::model::{Error, Password};
use crate::store::GUEST;

/// A failed login returns after this long, which exceeds the duration of a hash, so that the response
/// time does not reveal which users exist. Hashing for unknown users would let anyone saturate the hasher.
const FAILED_LOGIN_DELAY: Duration = Duration::from_millis(250);

/// Where a login comes from. `guest` may log in only if that is local.
#[derive(Clone, Copy)]
pub(crate) enum LoginOrigin {
    Client(PeerInfo),
    /// Its refusals are not audited: it retries, and logs its own failure once.
    Shovel {
        is_local: bool,
    },
}

pub(in crate::broker) struct Authenticator {
    hasher: Hasher,
}

impl Authenticator {
    pub fn new() -> Self {
        Self { hasher: Hasher::new() }
    }

    /// Verifies `password`. `find_credential` returns `Ok(None)` if `user` does not exist. Blocks for
    /// a hash unless `password` has been verified before.
    pub fn authenticate(
        &self,
        user: &str,
        password: &[u8],
        origin: LoginOrigin,
        find_credential: impl FnOnce() -> Result<Option<Arc<Credential>>>,
    ) -> Result<Principal> {
        let (peer, is_local) = match origin {
            LoginOrigin::Client(peer) => (Some(peer), peer.is_local),
            LoginOrigin::Shovel { is_local } => (None, is_local),
        };
        let refuse_login = |error: AccessError| {
            if let Some(peer) = peer {
                AuditRecord::log_refused_login(user, peer, Error::from(error.clone()));
            }
            Err(error.into())
        };
        if user == GUEST && !is_local {
            return refuse_login(AccessError::RemoteGuestLogin);
        }
        let started_at = Instant::now();
        if let Some(credential) = find_credential()?
            && self.hasher.verify(&credential, password)?
        {
            return Ok(Principal::User { name: user.into(), peer });
        }
        thread::sleep(FAILED_LOGIN_DELAY.saturating_sub(started_at.elapsed()));
        refuse_login(AccessError::InvalidCredentials)
    }

    /// Hashes a cleartext `password`, which blocks, or validates the format and cost of a hashed one.
    pub fn hash_for_storage(&self, password: Password) -> Result<Password, AccessError> {
        self.hasher.hash_for_storage(password)
    }
}
