//! The topology as plain data: vhosts with their queues, exchanges, bindings, policies and
//! permissions, and the users. Nothing here locks a queue or does I/O.
//!
//! A change has two steps. [`validate_command`] checks a [`TopologyCommand`] against a
//! [`TopologyView`] and returns [`TopologyEvent`]s. [`VhostState`] and [`UserTable`] apply them, which
//! cannot fail.

mod audit;
mod binding_table;
mod checks;
mod command;
mod compiled_definitions;
mod entity_counts;
mod equivalence;
mod event;
mod exchange;
mod export;
mod index;
mod limit_set;
mod migration;
mod operator_policy;
mod policy;
mod policy_set;
mod queue_definition;
mod queue_type;
mod recurrence;
mod refusals;
mod restrictions;
mod route;
mod schedule;
mod schedule_set;
mod shovel;
mod state;
#[cfg(test)]
mod tests;
mod user_table;
mod validate;
mod vhost_state;

pub(super) use self::audit::{AuditScope, describe_events, describe_new_user};
pub(super) use self::checks::{check_arguments, check_name, check_user};
pub(super) use self::command::TopologyCommand;
pub(super) use self::compiled_definitions::CompiledDefinitions;
pub(super) use self::entity_counts::EntityCounts;
pub(super) use self::event::{TopologyEvent, TtlScope, VhostEvent};
pub(super) use self::exchange::{check_exchange, check_not_default};
pub(super) use self::export::export_vhost;
pub(super) use self::index::{ExchangeIndex, QueueIndex};
pub(super) use self::limit_set::LimitSet;
pub(super) use self::migration::preserve_format_1_settings;
pub(super) use self::operator_policy::compile_operator_policy;
pub(super) use self::policy::{AppliedPolicy, CompiledPolicy, describe_ignored_keys};
pub(super) use self::queue_definition::{QueueDefinition, QueueKind, SessionId};
pub(super) use self::queue_type::resolve_queue_type;
pub(super) use self::restrictions::{RestrictionCommand, RestrictionEvent};
pub(super) use self::route::{RouteScratch, list_extra_keys};
pub(super) use self::schedule::Schedule;
pub(crate) use self::shovel::Shovel;
pub(super) use self::state::Topology;
pub(super) use self::user_table::UserTable;
pub(super) use self::validate::{TopologyView, check_binding, check_stored_event, validate_command};
pub(super) use self::vhost_state::VhostState;
use super::error::TopologyError;

type Result<T, E = TopologyError> = std::result::Result<T, E>;
