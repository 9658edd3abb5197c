//! Maps each request that needs no channel to one call on a virtual host or on the admin handle.

use crate::broker::{Admin, BrokerError, Vhost};
use crate::model::{Error, QueueUpdate, Result};
use crate::threads::Pending;
use crate::wire::{RequestKind, ResponseKind, ResponsePayload, Wire, frame, pb};

type PendingReply = Pending<ResponseKind>;

fn reply_ready(result: impl ResponsePayload) -> Result<PendingReply> {
    Ok(Pending::Ready(result.into_response()?))
}

pub(super) fn reply_pending(result: Pending<impl ResponsePayload + Send + 'static>) -> Result<PendingReply> {
    Ok(result.map(|result| result.into_response().unwrap_or_else(|error| ResponseKind::Error(error.into()))))
}

pub(super) fn execute_vhost_request(
    vhost: &Vhost,
    admin: &Admin,
    request: RequestKind,
) -> Result<PendingReply> {
    match request {
        RequestKind::Ping(_) => reply_ready(()),
        RequestKind::DeclareQueue(spec) => reply_pending(vhost.declare_queue(from_wire(spec)?)?),
        RequestKind::GetQueue(name) => reply_ready(vhost.get_queue(&name)?),
        RequestKind::ListQueues(_) => reply_ready(vhost.list_queues()?),
        RequestKind::UpdateQueue(fields) => reply_pending(
            vhost.update_queue(&fields.name, QueueUpdate { arguments: from_wire(fields.arguments)? })?,
        ),
        RequestKind::PauseQueue(name) => reply_pending(vhost.pause_queue(&name)?),
        RequestKind::ResumeQueue(name) => reply_pending(vhost.resume_queue(&name)?),
        RequestKind::PurgeQueue(name) => reply_pending(vhost.purge_queue(&name)?),
        RequestKind::DeleteQueue(fields) => {
            reply_pending(call_with_name(fields, |name, condition| vhost.delete_queue(name, condition))?)
        }
        RequestKind::Peek(fields) | RequestKind::Search(fields) => {
            reply_pending(vhost.peek_messages(&fields.queue, from_wire(fields.spec)?)?)
        }
        RequestKind::DeleteMessages(fields) => {
            reply_pending(call_with_name(fields, |queue, selector| vhost.delete_messages(queue, selector))?)
        }
        RequestKind::Redrive(fields) => {
            reply_pending(call_with_name(fields, |queue, selector| vhost.redrive_messages(queue, selector))?)
        }
        RequestKind::DeleteMatching(fields) => {
            reply_pending(vhost.delete_matching(&fields.queue, from_wire(fields.filter)?)?)
        }
        RequestKind::RedriveMatching(fields) => {
            reply_pending(vhost.redrive_matching(&fields.queue, from_wire(fields.filter)?)?)
        }
        RequestKind::DeclareExchange(spec) => reply_pending(vhost.declare_exchange(from_wire(spec)?)?),
        RequestKind::GetExchange(name) => reply_ready(vhost.get_exchange(&name)?),
        RequestKind::ListExchanges(_) => reply_ready(vhost.list_exchanges()?),
        RequestKind::DeleteExchange(fields) => {
            reply_pending(call_with_name(fields, |name, condition| vhost.delete_exchange(name, condition))?)
        }
        RequestKind::Bind(binding) => reply_pending(vhost.bind(from_wire(binding)?)?),
        RequestKind::Unbind(binding) => reply_pending(vhost.unbind(from_wire(binding)?)?),
        RequestKind::ListBindings(_) => reply_ready(vhost.list_bindings()?),
        RequestKind::Trace(envelope) => reply_ready(vhost.trace_route(&from_wire(envelope)?)?),
        RequestKind::ListPolicies(_) => reply_ready(vhost.list_policies()?),
        RequestKind::SetPolicy(policy) => reply_pending(vhost.set_policy(from_wire(policy)?)?),
        RequestKind::DeletePolicy(name) => reply_pending(vhost.delete_policy(&name)?),
        RequestKind::ListSchedules(_) => reply_ready(vhost.list_schedules()?),
        RequestKind::SetSchedule(spec) => reply_pending(vhost.set_schedule(from_wire(spec)?)?),
        RequestKind::DeleteSchedule(name) => reply_pending(vhost.delete_schedule(&name)?),
        RequestKind::ListShovels(_) => reply_ready(vhost.list_shovels()?),
        RequestKind::SetShovel(spec) => reply_pending(vhost.set_shovel(from_wire(spec)?)?),
        RequestKind::PauseShovel(name) => reply_pending(vhost.pause_shovel(&name)?),
        RequestKind::ResumeShovel(name) => reply_pending(vhost.resume_shovel(&name)?),
        RequestKind::RestartShovel(name) => reply_pending(vhost.restart_shovel(&name)?),
        RequestKind::DeleteShovel(name) => reply_pending(vhost.delete_shovel(&name)?),
        request => execute_admin_request(admin, request),
    }
}

fn execute_admin_request(admin: &Admin, request: RequestKind) -> Result<PendingReply> {
    match request {
        RequestKind::Whoami(_) => reply_ready(admin.get_current_user()?),
        RequestKind::GetStatus(_) => reply_ready(admin.get_status()),
        RequestKind::ListVhosts(_) => reply_ready(admin.list_vhosts()),
        RequestKind::CreateVhost(name) => reply_pending(admin.set_vhost(&name, None)?),
        RequestKind::SetVhost(vhost) => {
            reply_pending(call_with_name(vhost, |name, metadata| admin.set_vhost(name, Some(metadata)))?)
        }
        RequestKind::ListVhostMetadata(_) => reply_ready(admin.list_vhost_metadata()),
        RequestKind::DeleteVhost(name) => reply_pending(admin.delete_vhost(&name)?),
        RequestKind::ListAllQueues(_) => reply_ready(admin.list_queues()),
        RequestKind::ListUsers(_) => reply_ready(admin.list_users()?),
        RequestKind::SetUser(user) => reply_pending(admin.set_user(from_wire(user)?)?),
        RequestKind::DeleteUser(name) => reply_pending(admin.delete_user(&name)?),
        RequestKind::ListPermissions(_) => reply_ready(admin.list_permissions()?),
        RequestKind::SetPermission(permission) => {
            reply_pending(admin.set_permission(from_wire(permission)?)?)
        }
        RequestKind::ClearPermission(fields) => {
            reply_pending(admin.clear_permission(&fields.user, &fields.vhost)?)
        }
        RequestKind::ListTopicPermissions(_) => reply_ready(admin.list_topic_permissions()?),
        RequestKind::SetTopicPermission(permission) => {
            reply_pending(admin.set_topic_permission(from_wire(permission)?)?)
        }
        RequestKind::ClearTopicPermissions(fields) => reply_pending(admin.clear_topic_permissions(
            &fields.user,
            &fields.vhost,
            fields.exchange.as_deref(),
        )?),
        RequestKind::ListLimits(_) => reply_ready(admin.list_limits()),
        RequestKind::SetLimit(limit) => reply_pending(admin.set_limit(from_wire(limit)?)?),
        RequestKind::ClearLimit(fields) => {
            reply_pending(admin.clear_limit(&fields.owner, from_wire(fields.kind)?)?)
        }
        RequestKind::ListOperatorPolicies(_) => reply_ready(admin.list_operator_policies()?),
        RequestKind::SetOperatorPolicy(policy) => {
            reply_pending(admin.set_operator_policy(from_wire(policy)?)?)
        }
        RequestKind::DeleteOperatorPolicy(fields) => {
            reply_pending(admin.delete_operator_policy(&fields.vhost, &fields.name)?)
        }
        RequestKind::SetDeletionProtection(fields) => {
            reply_pending(admin.set_deletion_protection(&fields.vhost, fields.is_protected)?)
        }
        RequestKind::ListConnections(_) => reply_ready(admin.list_connections()),
        RequestKind::ListChannels(_) => reply_ready(admin.list_channels()),
        RequestKind::ListConsumers(_) => reply_ready(admin.list_consumers()),
        RequestKind::CloseConnection(fields) => {
            reply_ready(admin.close_connection(&fields.name, &fields.reason)?)
        }
        RequestKind::ExportDefinitions(_) => reply_ready(admin.export_definitions()?),
        RequestKind::ImportDefinitions(encoded) => {
            // Authorize first: decoding the definitions can allocate many times their encoded size.
            admin.check_administrator()?;
            reply_pending(admin.import_definitions(from_wire(frame::decode::<pb::Definitions>(&encoded)?)?)?)
        }
        RequestKind::ValidateDefinitions(encoded) => {
            admin.check_administrator()?;
            reply_pending(
                admin.validate_definitions(from_wire(frame::decode::<pb::Definitions>(&encoded)?)?)?,
            )
        }
        RequestKind::Backup(path) => reply_pending(admin.create_backup(path.into())?),
        RequestKind::GetClusterStatus(_) => reply_ready(admin.get_cluster_status()?),
        RequestKind::TransferLeadership(address) => reply_ready(
            admin.transfer_leadership(Some(address.as_str()).filter(|address| !address.is_empty()))?,
        ),
        RequestKind::RemoveMember(address) => reply_pending(admin.remove_member(address)?),
        _ => Err(Error::Invalid("hello is valid only as the first request".into())),
    }
}

fn from_wire<P, T: Wire<P>>(wire: P) -> Result<T> {
    T::from_wire(wire)
}

/// Decodes a request that has a name and one more value, and passes both to `call`.
fn call_with_name<P, A, T>(wire: P, call: impl FnOnce(&str, A) -> Result<T, BrokerError>) -> Result<T>
where
    (String, A): Wire<P>,
{
    let (name, argument) = from_wire(wire)?;
    Ok(call(&name, argument)?)
}
