//! Declaring, listing, binding and deleting exchanges.

use super::{Vhost, check_not_reserved};
use crate::broker::access::{AccessKind, TopicAccess};
use crate::broker::error::{BrokerError, Result};
use crate::broker::topology::{TopologyCommand, check_binding, check_exchange, check_not_default};
use crate::broker::topology_manager::LiveVhost;
use crate::model::{BindingSpec, DeleteIf, Destination, Entity, Error, ExchangeSpec};
use crate::threads::Pending;

impl Vhost {
    /// Creates an exchange, or checks that the existing one is equivalent to `spec`.
    pub fn declare_exchange(&self, spec: ExchangeSpec) -> Result<Pending<()>> {
        check_not_default(&spec.name)?;
        let alternate = check_exchange(&spec, self.limits())?;
        self.execute_command(|vhost| {
            self.check_access(vhost, AccessKind::Configure, Entity::Exchange, &spec.name)?;
            if vhost.get_exchange_index(&spec.name).is_none() {
                check_not_reserved(Entity::Exchange, &spec.name)?;
                if let Some(alternate) = alternate {
                    self.check_access(vhost, AccessKind::Read, Entity::Exchange, &spec.name)?;
                    self.check_access(vhost, AccessKind::Write, Entity::Exchange, &alternate)?;
                }
            }
            Ok(TopologyCommand::DeclareExchange { vhost: self.name(), spec })
        })
    }

    pub fn get_exchange(&self, name: &str) -> Result<ExchangeSpec> {
        self.read_state(|vhost| Ok(vhost.exchanges[vhost.find_exchange(name)?].spec.clone()))
    }

    /// The effective alternate exchange of the exchange `name`, from its arguments or its policy.
    pub fn get_alternate_exchange(&self, name: &str) -> Result<Option<String>> {
        self.read_state(|vhost| Ok(vhost.exchanges[vhost.find_exchange(name)?].alternate.clone()))
    }

    /// Sorted by name.
    pub fn list_exchanges(&self) -> Result<Vec<ExchangeSpec>> {
        let mut specs: Vec<_> = self.scan_state(|vhost| {
            Ok(vhost.exchanges.iter().map(|(_, exchange)| exchange.spec.clone()).collect())
        })?;
        specs.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        Ok(specs)
    }

    pub fn delete_exchange(&self, name: &str, only_if: DeleteIf) -> Result<Pending<()>> {
        check_not_default(name)?;
        check_not_reserved(Entity::Exchange, name)?;
        self.execute_command(|vhost| {
            self.check_access(vhost, AccessKind::Configure, Entity::Exchange, name)?;
            Ok(TopologyCommand::DeleteExchange { vhost: self.name(), name, only_if })
        })
    }

    pub fn bind(&self, spec: BindingSpec) -> Result<Pending<()>> {
        self.execute_command(|vhost| {
            self.authorize_binding(vhost, &spec)?;
            Ok(TopologyCommand::Bind { vhost: self.name(), spec: &spec })
        })
    }

    pub fn unbind(&self, spec: BindingSpec) -> Result<Pending<()>> {
        self.execute_command(|vhost| {
            self.authorize_binding(vhost, &spec)?;
            Ok(TopologyCommand::Unbind { vhost: self.name(), spec: &spec })
        })
    }

    /// Sorted by source, destination and key. Omits the implicit bindings of the default exchange.
    pub fn list_bindings(&self) -> Result<Vec<BindingSpec>> {
        self.scan_state(|vhost| Ok(vhost.list_bindings())).map(sort_bindings)
    }

    /// Those of [`Self::list_bindings`] whose source is `exchange`, which must exist.
    pub fn list_bindings_from(&self, exchange: &str) -> Result<Vec<BindingSpec>> {
        self.scan_state(|vhost| Ok(vhost.list_bindings_from(vhost.find_exchange(exchange)?)))
            .map(sort_bindings)
    }

    /// Those of [`Self::list_bindings`] whose destination is `destination`, which must exist.
    pub fn list_bindings_to(&self, destination: &Destination) -> Result<Vec<BindingSpec>> {
        self.scan_state(|vhost| Ok(vhost.list_bindings_to(vhost.find_target(destination)?)))
            .map(sort_bindings)
    }

    /// Checks the permissions on the source and the destination, whether or not they exist. A malformed
    /// binding is reported as such, regardless of permissions.
    pub(super) fn authorize_binding(&self, vhost: LiveVhost<'_>, spec: &BindingSpec) -> Result<()> {
        check_binding(spec, self.limits())?;
        self.check_access(vhost, AccessKind::Read, Entity::Exchange, &spec.source)?;
        if let Some(index) = vhost.get_exchange_index(&spec.source) {
            let authorizer = vhost.create_authorizer(&self.principal);
            authorizer.check_topic_access(
                TopicAccess::Read,
                &vhost.exchanges[index].spec,
                spec.key.as_bytes(),
            )?;
        }
        match &spec.destination {
            Destination::Exchange(name) => {
                self.check_access(vhost, AccessKind::Write, Entity::Exchange, name)
            }
            Destination::Queue(name) => match self.find_authorized_queue(vhost, AccessKind::Write, name) {
                Ok(_) | Err(BrokerError::Other(Error::NotFound { .. })) => Ok(()),
                Err(error) => Err(error),
            },
        }
    }
}

fn sort_bindings(mut specs: Vec<BindingSpec>) -> Vec<BindingSpec> {
    specs.sort_by(|left, right| {
        (&left.source, &left.destination, &left.key).cmp(&(&right.source, &right.destination, &right.key))
    });
    specs
}
