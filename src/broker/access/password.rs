//! Password hashing and verification.

use std::sync::OnceLock;
use std::time::Duration;

use argon2::password_hash::PasswordHasher;
use argon2::password_hash::phc::{Output, PasswordHash};
use argon2::{Argon2, Block, Params, Version};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use crossbeam_channel::{Receiver, Sender};
use sha2::{Digest, Sha256, Sha512};
use uuid::Uuid;

use crate::broker::error::AccessError;
use crate::model::Password;

/// Bounds the memory of logins: one Argon2 hash allocates 19 MiB.
const MAX_CONCURRENT_HASHES: usize = 2;
/// glibc caches a freed allocation of up to 32 MiB in each arena, so a hash reserves more than that.
const UNCACHED_BLOCKS: usize = 33 * 1024;
/// The maximum `m_cost * t_cost` of an imported hash: KiB of memory times passes over it.
const MAX_COST: u64 = 256 * 1024;
/// How long a login waits for one of the `MAX_CONCURRENT_HASHES` permits.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(5);
const SALT_BYTES: usize = 4;
const PBKDF2_SALT_BYTES: usize = 16;
/// RabbitMQ does not store the iteration count in the hash.
const PBKDF2_ITERATIONS: u32 = 600_000;

/// A user's password hash.
pub(in crate::broker) struct Credential {
    pub hash: Password,
    /// The keyed digest of the password once it has been verified, which lets later logins skip the hash.
    verified_digest: OnceLock<[u8; 32]>,
}

impl Credential {
    pub fn new(hash: Password) -> Self {
        Self { hash, verified_digest: OnceLock::new() }
    }
}

pub(super) struct Hasher {
    /// A bounded channel used as a semaphore: sending acquires a permit, and receiving releases it.
    acquire_permit: Sender<()>,
    release_permit: Receiver<()>,
    /// The key of the keyed digests, so that the timing of their comparison reveals nothing to a client.
    secret: Uuid,
}

impl Hasher {
    pub fn new() -> Self {
        let (acquire_permit, release_permit) = crossbeam_channel::bounded(MAX_CONCURRENT_HASHES);
        Self { acquire_permit, release_permit, secret: Uuid::new_v4() }
    }

    /// Hashes a cleartext `password`, which blocks, or validates the format and cost of a hashed one.
    pub fn hash_for_storage(&self, password: Password) -> Result<Password, AccessError> {
        let is_valid = match &password {
            Password::Clear(cleartext) if cleartext.is_empty() => return Ok(Password::Disabled),
            Password::Clear(cleartext) => {
                let hash = self.with_permit(|| Argon2::default().hash_password(cleartext.as_bytes()))?;
                return Ok(Password::Argon2(hash.map_err(AccessError::HashFailed)?.to_string()));
            }
            Password::Disabled => true,
            Password::Argon2(hash) => {
                let params = PasswordHash::new(hash).ok().and_then(|hash| Params::try_from(&hash).ok());
                check_cost(&params.ok_or(AccessError::MalformedHash)?)?;
                true
            }
            Password::Sha256(hash) => decode_salted_hash::<Sha256>(hash, SALT_BYTES).is_some(),
            Password::Sha512(hash) => decode_salted_hash::<Sha512>(hash, SALT_BYTES).is_some(),
            Password::Pbkdf2Sha256(hash) => decode_salted_hash::<Sha256>(hash, PBKDF2_SALT_BYTES).is_some(),
        };
        if is_valid { Ok(password) } else { Err(AccessError::MalformedHash) }
    }

    /// Returns whether `password` matches `credential`. Blocks for a hash unless it has matched before.
    pub fn verify(&self, credential: &Credential, password: &[u8]) -> Result<bool, AccessError> {
        let digest = self.compute_keyed_digest(password);
        let is_verified = || credential.verified_digest.get() == Some(&digest);
        let matches = is_verified()
            || match &credential.hash {
                // Many logins with one password may be waiting for a permit. Only the first hashes it.
                Password::Argon2(hash) => {
                    self.with_permit(|| is_verified() || matches_argon2(hash, password))?
                }
                Password::Pbkdf2Sha256(hash) => {
                    self.with_permit(|| is_verified() || self.matches_pbkdf2(hash, password))?
                }
                Password::Sha256(hash) => self.matches_salted::<Sha256>(hash, password),
                Password::Sha512(hash) => self.matches_salted::<Sha512>(hash, password),
                Password::Disabled | Password::Clear(_) => false,
            };
        if matches {
            credential.verified_digest.get_or_init(|| digest);
        }
        Ok(matches)
    }

    // Not inlined, for the same reason as `matches_argon2`.
    #[inline(never)]
    fn matches_salted<D: Digest>(&self, hash: &str, password: &[u8]) -> bool {
        decode_salted_hash::<D>(hash, SALT_BYTES).is_some_and(|stored| {
            let (salt, expected) = stored.split_at(SALT_BYTES);
            let actual = D::new().chain_update(salt).chain_update(password).finalize();
            self.compute_keyed_digest(expected) == self.compute_keyed_digest(&actual)
        })
    }

    // Not inlined, for the same reason as `matches_argon2`.
    #[inline(never)]
    fn matches_pbkdf2(&self, hash: &str, password: &[u8]) -> bool {
        decode_salted_hash::<Sha256>(hash, PBKDF2_SALT_BYTES).is_some_and(|stored| {
            let (salt, expected) = stored.split_at(PBKDF2_SALT_BYTES);
            let actual = pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password, salt, PBKDF2_ITERATIONS);
            self.compute_keyed_digest(expected) == self.compute_keyed_digest(&actual)
        })
    }

    fn compute_keyed_digest(&self, bytes: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(self.secret).chain_update(bytes).finalize().into()
    }

    fn with_permit<T>(&self, compute_hash: impl FnOnce() -> T) -> Result<T, AccessError> {
        self.acquire_permit.send_timeout((), PERMIT_TIMEOUT).map_err(|_| AccessError::HashPermitTimeout {
            timeout_seconds: PERMIT_TIMEOUT.as_secs(),
            max_concurrent_hashes: MAX_CONCURRENT_HASHES,
        })?;
        let result = compute_hash();
        self.release_permit.try_recv().expect("this call's permit is in the channel");
        Ok(result)
    }
}

/// Hashes `password` with a random salt, in the format of [`Password::Sha256`].
#[cfg(feature = "http")]
pub(crate) fn compute_sha256_hash(password: &str) -> String {
    // The first bytes of a version 4 UUID are random.
    let random_bytes = Uuid::new_v4().into_bytes();
    let salt = &random_bytes[..SALT_BYTES];
    let digest = Sha256::new().chain_update(salt).chain_update(password).finalize();
    BASE64_STANDARD.encode([salt, &digest[..]].concat())
}

/// Decodes RabbitMQ's format: the base64 of a salt followed by a digest.
fn decode_salted_hash<D: Digest>(hash: &str, salt_bytes: usize) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(hash).ok().filter(|bytes| bytes.len() == salt_bytes + <D as Digest>::output_size())
}

fn check_cost(params: &Params) -> Result<(), AccessError> {
    match u64::from(params.m_cost()) * u64::from(params.t_cost()) {
        ..=MAX_COST => Ok(()),
        cost => Err(AccessError::HashTooExpensive { cost, max_cost: MAX_COST }),
    }
}

// Not inlined: its stack frame would stay resident on the reader thread of every login that skips the hash.
#[inline(never)]
fn matches_argon2(hash: &str, password: &[u8]) -> bool {
    let matches = |stored: PasswordHash| {
        let salt = stored.salt?;
        let expected = stored.hash?;
        let params = Params::try_from(&stored).ok()?;
        let version = stored.version.map_or(Ok(Version::default()), Version::try_from).ok()?;
        let mut blocks = Vec::new();
        blocks.try_reserve_exact(params.block_count().max(UNCACHED_BLOCKS)).ok()?;
        blocks.resize(params.block_count(), Block::default());
        let mut actual = vec![0; expected.len()];
        let argon2 = Argon2::new(stored.algorithm.as_str().try_into().ok()?, version, params);
        argon2.hash_password_into_with_memory(password, &salt, &mut actual, blocks).ok()?;
        // `Output` compares in constant time.
        Some(Output::new(&actual).ok()? == expected)
    };
    PasswordHash::new(hash).ok().and_then(matches).unwrap_or(false)
}
