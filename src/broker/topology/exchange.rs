//! An exchange, the built-in exchanges, and the checks of an exchange's spec.

use super::Result;
use super::checks::{check_arguments, check_name};
use super::equivalence::Redeclaration;
use super::index::Target;
use super::policy_set::PolicySet;
use crate::broker::error::TopologyError;
use crate::broker::settings::Limits;
use crate::model::{Entity, ExchangeKind, ExchangeSpec, Table, argument};
use crate::queue::ArgumentReader;
use crate::routing::Router;

/// The exchanges that every vhost has.
pub(super) const BUILT_IN_EXCHANGES: [(&str, ExchangeKind); 7] = [
    ("", ExchangeKind::Direct),
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    ("amq.topic", ExchangeKind::Topic),
    (TRACE_EXCHANGE, ExchangeKind::Topic),
];

/// Nothing is published to it, but RabbitMQ's exports and tools expect it to exist.
const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";

pub(in crate::broker) struct Exchange {
    pub spec: ExchangeSpec,
    /// The alternate exchange, from the arguments or else from the policy.
    pub alternate: Option<String>,
    /// The number of bindings whose source is this exchange.
    pub(super) binding_count: usize,
    pub(super) router: Router<Target>,
}

impl Exchange {
    pub(super) fn new(spec: ExchangeSpec, policies: &PolicySet) -> Result<Self> {
        let router = Router::new(&spec)?;
        let mut exchange = Self { spec, alternate: None, binding_count: 0, router };
        exchange.apply_policies(policies);
        Ok(exchange)
    }

    /// Recomputes `alternate`. No policy applies to the default exchange.
    pub(super) fn apply_policies(&mut self, policies: &PolicySet) {
        let read_alternate =
            |table: &Table| Some(table.get(argument::ALTERNATE_EXCHANGE)?.as_str()?.to_owned());
        let policy = policies.find_exchange_policy(&self.spec.name).filter(|_| !self.spec.name.is_empty());
        self.alternate =
            read_alternate(&self.spec.arguments).or_else(|| read_alternate(&policy?.policy.definition));
    }
}

pub(super) fn find_built_in_exchange(name: &str) -> Option<ExchangeSpec> {
    let (_, kind) = BUILT_IN_EXCHANGES.into_iter().find(|(built_in_name, _)| *built_in_name == name)?;
    Some(ExchangeSpec { internal: name == TRACE_EXCHANGE, ..ExchangeSpec::new(name, kind) })
}

pub(in crate::broker) fn check_not_default(exchange: &str) -> Result<()> {
    if exchange.is_empty() { Err(TopologyError::DefaultExchange) } else { Ok(()) }
}

/// Checks the name and the arguments of `spec`, and returns its `alternate-exchange` argument.
pub(in crate::broker) fn check_exchange(spec: &ExchangeSpec, limits: &Limits) -> Result<Option<String>> {
    check_name(Entity::Exchange, &spec.name)?;
    check_arguments(&spec.arguments, limits)?;
    Router::<Target>::new(spec)?;
    Ok(ArgumentReader(&spec.arguments).read_name(argument::ALTERNATE_EXCHANGE)?)
}

/// As in RabbitMQ, a redeclaration may differ in any argument but `alternate-exchange`.
pub(super) fn check_same_exchange(existing: &ExchangeSpec, requested: &ExchangeSpec) -> Result<()> {
    let exchange = Redeclaration { entity: Entity::Exchange, name: &existing.name };
    exchange.check_setting("type", existing.kind, requested.kind)?;
    exchange.check_setting("durable", existing.durable, requested.durable)?;
    exchange.check_setting("auto_delete", existing.auto_delete, requested.auto_delete)?;
    exchange.check_setting("internal", existing.internal, requested.internal)?;
    Ok(exchange.check_argument(argument::ALTERNATE_EXCHANGE, &existing.arguments, &requested.arguments)?)
}
