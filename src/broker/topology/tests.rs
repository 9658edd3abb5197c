//! Tests of validation and event application, without a store or a live queue.

use super::{
    CompiledDefinitions, CompiledPolicy, EntityCounts, Topology, TopologyCommand, TopologyError,
    TopologyEvent, TopologyView, UserTable, VhostState, export_vhost, validate_command,
};
use crate::broker::settings::Limits;
use crate::model::{
    BindingSpec, Definitions, Destination, Error, ExchangeKind, ExchangeSpec, Policy, QueueSpec, Table,
};

const VHOST: &str = "shop";

#[derive(Default)]
struct Fixture {
    vhost: Option<VhostState>,
    limits: Limits,
}

impl Fixture {
    /// Returns the number of events.
    fn execute_command(&mut self, command: TopologyCommand<'_>) -> Result<usize, TopologyError> {
        let users = UserTable::default();
        let topology = Topology::new(&users, &self.vhost);
        let events = validate_command(&TopologyView { topology: &topology, limits: &self.limits }, command)?;
        let mut counts: EntityCounts = self.vhost.iter().map(EntityCounts::count_existing).sum();
        counts.reserve(EntityCounts::count_created(&events), &self.limits)?;
        for event in &events {
            if let TopologyEvent::InVhost { event, .. } = event {
                self.vhost.get_or_insert_with(|| VhostState::new(VHOST)).apply_event(event);
            }
        }
        Ok(events.len())
    }

    fn import_definitions(&mut self, definitions: Definitions) -> Result<usize, TopologyError> {
        self.execute_command(TopologyCommand::Import(
            CompiledDefinitions::new(definitions, &self.limits, 0).into(),
        ))
    }
}

fn create_binding(source: &str, destination: Destination) -> (String, BindingSpec) {
    (
        VHOST.into(),
        BindingSpec { source: source.into(), destination, key: String::new(), arguments: Table::new() },
    )
}

/// The auto-delete exchanges `outer` and `inner`, and the queue `jobs`, bound in that order.
fn create_definitions() -> Definitions {
    let create_exchange = |name| {
        (VHOST.into(), ExchangeSpec { auto_delete: true, ..ExchangeSpec::new(name, ExchangeKind::Fanout) })
    };
    Definitions {
        vhosts: vec![VHOST.into()],
        exchanges: vec![create_exchange("outer"), create_exchange("inner")],
        queues: vec![(VHOST.into(), QueueSpec::new("jobs"))],
        bindings: vec![
            create_binding("outer", Destination::Exchange("inner".into())),
            create_binding("inner", Destination::Queue("jobs".into())),
        ],
        ..Definitions::default()
    }
}

#[test]
fn repeated_import_has_no_events() -> Result<(), TopologyError> {
    let mut fixture = Fixture::default();
    assert_eq!(fixture.import_definitions(create_definitions())?, 6);
    assert_eq!(fixture.import_definitions(create_definitions())?, 0);
    Ok(())
}

#[test]
fn import_detects_a_conflict_between_its_own_entries() {
    let mut definitions = create_definitions();
    definitions.queues.push((VHOST.into(), QueueSpec::new("jobs").auto_delete()));
    let Err(TopologyError::Import { refusals }) = Fixture::default().import_definitions(definitions) else {
        panic!("expected an import error");
    };
    assert!(matches!(&refusals[..], [refusal] if refusal.contains("auto_delete")), "{refusals:?}");
}

#[test]
fn count_limit_rejects_only_commands_that_create() -> Result<(), TopologyError> {
    let mut fixture = Fixture { limits: Limits { queues: 1, ..Limits::default() }, ..Fixture::default() };
    fixture.import_definitions(create_definitions())?;
    let declare =
        |name| TopologyCommand::DeclareQueue { vhost: VHOST, spec: QueueSpec::new(name), owner: None };
    assert_eq!(fixture.execute_command(declare("jobs"))?, 0);
    assert!(matches!(
        fixture.execute_command(declare("mail")),
        Err(TopologyError::Model(Error::OverLimit(_)))
    ));
    Ok(())
}

#[test]
fn queue_deletion_cascades_to_auto_delete_exchanges() -> Result<(), TopologyError> {
    let mut fixture = Fixture::default();
    fixture.import_definitions(create_definitions())?;
    assert_eq!(fixture.execute_command(TopologyCommand::DeleteQueues { vhost: VHOST, names: &["jobs"] })?, 5);
    let mut exported = Definitions::default();
    export_vhost(&fixture.vhost.unwrap(), &mut exported);
    assert!(exported.queues.is_empty() && exported.exchanges.is_empty() && exported.bindings.is_empty());
    Ok(())
}

#[test]
fn policy_change_has_events_only_for_matching_queues() -> Result<(), TopologyError> {
    let mut fixture = Fixture::default();
    let queues = (0..100).map(|index| (VHOST.into(), QueueSpec::new(format!("jobs.{index}")))).collect();
    fixture.import_definitions(Definitions {
        vhosts: vec![VHOST.into()],
        queues,
        ..Definitions::default()
    })?;
    // One event stores the policy. The others are for the queues that its previous or new pattern matches.
    for (pattern, queue_count) in [("^mail", 0), ("^jobs.1.$", 10), ("^jobs.1.$", 0), ("^jobs.7$", 11)] {
        let policy = Policy {
            vhost: VHOST.into(),
            ..Policy::new("limit", pattern, Table::new().with("max-length", 1))
        };
        let command = TopologyCommand::SetPolicy(CompiledPolicy::new(policy, &fixture.limits)?);
        assert_eq!(fixture.execute_command(command)?, 1 + queue_count, "{pattern}");
    }
    assert_eq!(fixture.execute_command(TopologyCommand::DeletePolicy { vhost: VHOST, name: "limit" })?, 2);
    Ok(())
}
