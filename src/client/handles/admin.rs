//! The handle for broker-wide operations.

use std::fmt;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use prost::Message as _;

use super::owner::ConnectionOwner;
use crate::model::*;
use crate::wire::{EMPTY, RequestKind, ResponsePayload, Wire, pb};

/// Manages virtual hosts, users, connections, definitions, backups and the cluster.
///
/// Each call blocks until the broker responds or the timeout elapses, and `Ok` means that the broker
/// has applied it. This handle keeps its connection open: dropping the connection's last handle blocks
/// as [`Connection::close`](crate::Connection::close) does.
///
/// Changes, and calls that return users or permissions, require the user tag `administrator`. With
/// the tag `monitoring` a user sees all connections, and otherwise only their own.
#[derive(Clone)]
pub struct Admin {
    connection: Arc<ConnectionOwner>,
    timeout: Duration,
}

impl Admin {
    pub(super) fn new(connection: Arc<ConnectionOwner>, timeout: Duration) -> Self {
        Self { connection, timeout }
    }

    /// Returns the user that this connection logged in as.
    pub fn whoami(&self) -> Result<UserInfo> {
        self.call(RequestKind::Whoami(EMPTY))
    }

    /// Returns the broker's counts, rates and alarms.
    pub fn status(&self) -> Result<Status> {
        self.call(RequestKind::GetStatus(EMPTY))
    }

    /// Lists the virtual hosts that the user may see.
    pub fn vhosts(&self) -> Result<Vec<String>> {
        self.call(RequestKind::ListVhosts(EMPTY))
    }

    /// Creates a virtual host, unless it exists. Its creator gets every permission in it.
    pub fn create_vhost(&self, name: &str) -> Result<()> {
        self.call(RequestKind::CreateVhost(name.into()))
    }

    /// Creates a virtual host as [`Self::create_vhost`] does, and replaces its metadata.
    pub fn set_vhost(&self, name: &str, metadata: VhostMetadata) -> Result<()> {
        self.call(RequestKind::SetVhost((name.to_owned(), metadata).into_wire()?))
    }

    /// Lists the name and metadata of each virtual host that the user may see.
    pub fn vhost_metadata(&self) -> Result<Vec<(String, VhostMetadata)>> {
        self.call(RequestKind::ListVhostMetadata(EMPTY))
    }

    /// Deletes a virtual host and its contents, and closes its connections.
    pub fn delete_vhost(&self, name: &str) -> Result<()> {
        self.call(RequestKind::DeleteVhost(name.into()))
    }

    /// Lists the queues of every virtual host that the user may see.
    pub fn queues(&self) -> Result<Vec<QueueInfo>> {
        self.call(RequestKind::ListAllQueues(EMPTY))
    }

    /// Lists the users, with their password hashes.
    pub fn users(&self) -> Result<Vec<UserSpec>> {
        self.call(RequestKind::ListUsers(EMPTY))
    }

    /// Adds a user, or updates the one with the same name.
    pub fn set_user(&self, user: UserSpec) -> Result<()> {
        self.call(RequestKind::SetUser(user.into_wire()?))
    }

    /// Deletes a user, and closes their connections.
    pub fn delete_user(&self, name: &str) -> Result<()> {
        self.call(RequestKind::DeleteUser(name.into()))
    }

    /// Lists each user's permissions in each virtual host.
    pub fn permissions(&self) -> Result<Vec<Permission>> {
        self.call(RequestKind::ListPermissions(EMPTY))
    }

    /// Sets one user's permissions in one virtual host.
    pub fn set_permission(&self, permission: Permission) -> Result<()> {
        self.call(RequestKind::SetPermission(permission.into_wire()?))
    }

    /// Revokes a user's access to a virtual host.
    pub fn clear_permission(&self, user: &str, vhost: &str) -> Result<()> {
        self.call(RequestKind::ClearPermission(pb::ClearPermission {
            user: user.into(),
            vhost: vhost.into(),
        }))
    }

    /// Lists the topic permissions of all users.
    pub fn topic_permissions(&self) -> Result<Vec<TopicPermission>> {
        self.call(RequestKind::ListTopicPermissions(EMPTY))
    }

    /// Sets the keys that one user may use on one topic exchange. It applies to open connections too.
    pub fn set_topic_permission(&self, permission: TopicPermission) -> Result<()> {
        self.call(RequestKind::SetTopicPermission(permission.into_wire()?))
    }

    /// Allows a user all keys again on `exchange`, or on every exchange of the virtual host.
    pub fn clear_topic_permissions(&self, user: &str, vhost: &str, exchange: Option<&str>) -> Result<()> {
        self.call(RequestKind::ClearTopicPermissions(pb::ClearTopicPermissions {
            user: user.into(),
            vhost: vhost.into(),
            exchange: exchange.map(Into::into),
        }))
    }

    /// Lists the limits of this user and their virtual hosts, or with the tag `monitoring` all limits.
    pub fn limits(&self) -> Result<Vec<Limit>> {
        self.call(RequestKind::ListLimits(EMPTY))
    }

    /// Sets a limit of a user or a virtual host. What already exceeds it is neither closed nor deleted.
    pub fn set_limit(&self, limit: Limit) -> Result<()> {
        self.call(RequestKind::SetLimit(limit.into_wire()?))
    }

    /// Removes a limit of the user or virtual host `owner`, if it is set.
    pub fn clear_limit(&self, owner: &str, kind: LimitKind) -> Result<()> {
        self.call(RequestKind::ClearLimit(pb::ClearLimit { owner: owner.into(), kind: kind.into_wire()? }))
    }

    /// Lists the operator policies of the virtual hosts that the user may see. Requires the tag `management`.
    pub fn operator_policies(&self) -> Result<Vec<Policy>> {
        self.call(RequestKind::ListOperatorPolicies(EMPTY))
    }

    /// Creates or replaces an operator policy in `policy.vhost`. It caps the queues' arguments and policies.
    pub fn set_operator_policy(&self, policy: Policy) -> Result<()> {
        self.call(RequestKind::SetOperatorPolicy(policy.into_wire()?))
    }

    /// Deletes an operator policy.
    pub fn delete_operator_policy(&self, vhost: &str, name: &str) -> Result<()> {
        self.call(RequestKind::DeleteOperatorPolicy(pb::DeleteOperatorPolicy {
            vhost: vhost.into(),
            name: name.into(),
        }))
    }

    /// Sets whether [`Self::delete_vhost`] refuses to delete `vhost`.
    pub fn set_deletion_protection(&self, vhost: &str, is_protected: bool) -> Result<()> {
        self.call(RequestKind::SetDeletionProtection(pb::SetDeletionProtection {
            vhost: vhost.into(),
            is_protected,
        }))
    }

    /// Lists the open connections of all protocols.
    pub fn connections(&self) -> Result<Vec<ConnectionInfo>> {
        self.call(RequestKind::ListConnections(EMPTY))
    }

    /// Lists the open channels.
    pub fn channels(&self) -> Result<Vec<ChannelInfo>> {
        self.call(RequestKind::ListChannels(EMPTY))
    }

    /// Lists the consumers.
    pub fn consumers(&self) -> Result<Vec<ConsumerInfo>> {
        self.call(RequestKind::ListConsumers(EMPTY))
    }

    /// Closes the connection with this [name](ConnectionInfo::name), and sends `reason` to its client.
    pub fn close_connection(&self, name: &str, reason: &str) -> Result<()> {
        self.call(RequestKind::CloseConnection(pb::CloseConnection {
            name: name.into(),
            reason: reason.into(),
        }))
    }

    /// Exports the broker's definitions. They contain no messages.
    pub fn export_definitions(&self) -> Result<Definitions> {
        self.call(RequestKind::ExportDefinitions(EMPTY))
    }

    /// Imports `definitions` atomically. Returns warnings about settings that have no effect in hutchmq.
    pub fn import_definitions(&self, definitions: Definitions) -> Result<Vec<String>> {
        let definitions: pb::Definitions = definitions.into_wire()?;
        self.call(RequestKind::ImportDefinitions(definitions.encode_to_vec().into()))
    }

    /// Returns what [`Self::import_definitions`] would skip and refuse, and changes nothing.
    pub fn validate_definitions(&self, definitions: Definitions) -> Result<ImportReport> {
        let definitions: pb::Definitions = definitions.into_wire()?;
        self.call(RequestKind::ValidateDefinitions(definitions.encode_to_vec().into()))
    }

    /// Copies the running broker's data to a new or empty directory, at an absolute path on the
    /// broker's machine. The broker handles no other request of this connection until it is done.
    /// A large backup needs a [longer timeout](crate::Connection::with_timeout).
    pub fn backup(&self, to: &Path) -> Result<()> {
        let path = to.to_str().ok_or_else(|| Error::Invalid(format!("the path {to:?} is not UTF-8")))?;
        self.call(RequestKind::Backup(path.into()))
    }

    /// Writes a backup of the running broker to `output`, as an archive for `hutchmq restore`, and flushes it. The
    /// timeout applies to each MiB. It fails if `output` blocks for five minutes, if the connection is lost, or if
    /// another backup starts on the same connection.
    pub fn write_backup(&self, mut output: impl Write) -> Result<()> {
        let convert_error = |error| Error::Storage(format!("cannot write the backup: {error}"));
        let id = fastrand::u64(..);
        let mut offset = 0;
        loop {
            let chunk: bytes::Bytes = self.call(RequestKind::ReadBackup(pb::ReadBackup { id, offset }))?;
            if chunk.is_empty() {
                return output.flush().map_err(convert_error);
            }
            output.write_all(&chunk).map_err(convert_error)?;
            offset += chunk.len() as u64;
        }
    }

    /// Returns the leader's view of its cluster. A standalone broker has no leader and no members. Requires the tag
    /// `monitoring`.
    pub fn cluster_status(&self) -> Result<ClusterStatus> {
        self.call(RequestKind::GetClusterStatus(EMPTY))
    }

    /// Starts a handover to the voter at the cluster address `address`, or to the most up-to-date one. The handover
    /// closes every connection, which may fail this call too. [`Self::cluster_status`] shows the outcome.
    pub fn transfer_leadership(&self, address: Option<&str>) -> Result<()> {
        self.call(RequestKind::TransferLeadership(address.unwrap_or_default().into()))
    }

    /// Removes the member at the cluster address `address`. Fails if it leads, or if the remaining voters would have
    /// no reachable majority.
    pub fn remove_member(&self, address: &str) -> Result<()> {
        self.call(RequestKind::RemoveMember(address.into()))
    }

    fn call<T: ResponsePayload>(&self, kind: RequestKind) -> Result<T> {
        self.connection.inner.call(0, kind, self.timeout)
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("vhost", &self.connection.inner.vhost).finish_non_exhaustive()
    }
}
