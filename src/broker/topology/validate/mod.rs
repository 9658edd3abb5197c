//! Validates a command and computes its events, without changing the topology.

mod declarations;
mod deletion;
mod import;
mod policies;
mod restrictions;
mod schedules;
mod shovels;
mod staged;
mod stored;
mod users;

pub(in crate::broker) use self::declarations::check_binding;
use self::staged::StagedTopology;
pub(in crate::broker) use self::staged::TopologyView;
pub(in crate::broker) use self::stored::check_stored_event;
use super::Result;
use super::command::TopologyCommand;
use super::event::TopologyEvent;
use crate::broker::access::Grant;
use crate::model::Permission;

/// Returns the events that carry out `command`, in the order in which they must be applied. There are
/// none if the topology is already in the requested state.
pub(in crate::broker) fn validate_command(
    view: &TopologyView<'_>,
    command: TopologyCommand<'_>,
) -> Result<Vec<TopologyEvent>> {
    let mut staged = StagedTopology::new(*view);
    stage_command(&mut staged, command)?;
    Ok(staged.into_events())
}

fn stage_command(staged: &mut StagedTopology<'_>, command: TopologyCommand<'_>) -> Result<()> {
    match command {
        TopologyCommand::SetVhost { name, metadata, creator } => {
            let is_new = staged.get_metadata(name).is_err();
            declarations::declare_vhost(staged, name)?;
            if is_new && let Some(user) = creator {
                users::set_permission(staged, Grant::new(Permission::all(user, name))?)?;
            }
            metadata.map_or(Ok(()), |metadata| declarations::set_vhost_metadata(staged, name, metadata))
        }
        TopologyCommand::DeleteVhost { name } => deletion::delete_vhost(staged, name),
        TopologyCommand::SetUser(user) => {
            users::set_user(staged, user)?;
            users::check_administrator_remains(staged)
        }
        TopologyCommand::DeleteUsers { names } => {
            users::delete_users(staged, names)?;
            users::check_administrator_remains(staged)
        }
        TopologyCommand::SetPermission(grant) => users::set_permission(staged, grant),
        TopologyCommand::ClearPermission { vhost, user } => users::clear_permission(staged, vhost, user),
        TopologyCommand::ChangeRestriction(command) => restrictions::change_restriction(staged, command),
        TopologyCommand::SetPolicy(policy) => policies::set_policy(staged, policy),
        TopologyCommand::DeletePolicy { vhost, name } => policies::delete_policy(staged, vhost, name),
        TopologyCommand::SetSchedule { vhost, schedule } => {
            schedules::set_schedules(staged, vhost, [schedule])
        }
        TopologyCommand::DeleteSchedule { vhost, name } => schedules::delete_schedule(staged, vhost, name),
        TopologyCommand::SetShovel { vhost, spec } => shovels::set_shovels(staged, vhost, [spec]),
        TopologyCommand::DeleteShovel { vhost, name } => shovels::delete_shovel(staged, vhost, name),
        TopologyCommand::DeclareExchange { vhost, spec } => {
            declarations::declare_exchange(staged, vhost, &spec)
        }
        TopologyCommand::DeleteExchange { vhost, name, only_if } => {
            deletion::delete_exchange(staged, vhost, name, only_if)
        }
        TopologyCommand::DeclareQueue { vhost, spec, owner } => {
            declarations::declare_queue(staged, vhost, &spec, owner)
        }
        TopologyCommand::UpdateQueue { vhost, name, arguments } => {
            declarations::update_queue(staged, vhost, name, arguments)
        }
        TopologyCommand::SetQueuePaused { vhost, name, is_paused } => {
            declarations::set_queue_paused(staged, vhost, name, is_paused)
        }
        TopologyCommand::DeleteQueues { vhost, names } => deletion::delete_queues(staged, vhost, names),
        TopologyCommand::Bind { vhost, spec } => declarations::declare_binding(staged, vhost, spec),
        TopologyCommand::Unbind { vhost, spec } => {
            declarations::check_binding(spec, staged.view.limits)?;
            deletion::delete_binding(staged, vhost, spec)
        }
        TopologyCommand::Import(definitions) => import::import_definitions(staged, *definitions),
    }
}
