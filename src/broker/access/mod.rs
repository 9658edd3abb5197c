//! Authentication and authorization: logins, roles, permissions and the audit log.
//!
//! Permissions are looked up for each request, so a change applies to open connections immediately.

mod audit_record;
mod authenticator;
mod authorizer;
mod grant;
mod password;
mod pattern;
mod peer;
mod principal;
mod topic_grant;
mod user;

pub(super) use self::audit_record::AuditRecord;
pub(super) use self::authenticator::Authenticator;
pub(crate) use self::authenticator::LoginOrigin;
pub(super) use self::authorizer::Authorizer;
pub(super) use self::grant::{AccessKind, Grant};
pub(super) use self::password::Credential;
#[cfg(feature = "http")]
pub(crate) use self::password::compute_sha256_hash;
pub(crate) use self::pattern::Pattern;
pub(crate) use self::peer::PeerInfo;
pub(crate) use self::principal::Principal;
pub(super) use self::topic_grant::{TopicAccess, TopicGrant, TopicGrants};
pub(crate) use self::user::Role;
pub(super) use self::user::User;
