//! What each leader found in its queues and then guaranteed to its client, and the check of that.
//!
//! The crash tests' model needs no clock here: a request has either completed, or has an unknown outcome. What a
//! leader completed must hold on its successor, even if that was elected before the reply.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::network::NodeIndex;
use crate::broker::{Core, Principal};
use crate::model::{BindingSpec, Envelope, Error, Message, QueueSpec, Result};
use crate::simulation::client::{TestClient, create_envelope, read_queue_contents};
use crate::simulation::disk::SimulatedDisk;
use crate::simulation::model::{MessageHistory, MessageKey, Model, QueueContents, create_key};
use crate::simulation::span::{NEVER, Span};
use crate::simulation::stream_model::StreamModel;
use crate::simulation::workload::Workload;

/// A term's message numbers start at a multiple of this, so they are unique and ascend.
const NUMBERS_PER_TERM: u64 = 1_000_000;
/// A durable queue outside the model.
const PROBE_QUEUE: &str = "probe";
/// Each leader with a workload binds the probe queue to it, with its term as the key.
const MARKER_EXCHANGE: &str = "amq.direct";

#[derive(Default)]
pub struct History {
    terms: Mutex<BTreeMap<u64, TermRecord>>,
}

struct TermRecord {
    node: NodeIndex,
    /// The queues before the first request.
    contents: QueueContents,
    /// The keys of the marker bindings before the first request, and the leader's own once that is confirmed.
    initial_markers: BTreeSet<String>,
    confirmed_marker: Option<String>,
    model: Model,
    failed_publishes: Vec<Vec<MessageKey>>,
    /// The topology, if the leader served no workload.
    definitions: Option<String>,
}

/// A broker that leads in `term`.
pub struct Leader {
    pub node: NodeIndex,
    pub term: u64,
    pub core: Arc<Core>,
    pub disk: SimulatedDisk,
}

impl History {
    /// Runs a step of the workload whenever `wait_for_step` returns `true`, until the session is closed.
    pub fn run_workload(
        &self,
        leader: &Leader,
        rng: Rng,
        mut wait_for_step: impl FnMut() -> bool,
    ) -> Result<()> {
        let mut record = self.read_initial_state(leader)?;
        let mut failed_publishes = Vec::new();
        let result =
            Workload::new(&leader.core, &leader.disk, &mut record.model, rng).and_then(|mut workload| {
                let mut result = bind_marker(&workload.client, leader.term).and_then(|key| {
                    record.confirmed_marker = Some(key);
                    workload.declare_all()
                });
                while result.is_ok() && wait_for_step() && !workload.client.is_closed() {
                    result = workload.run(1);
                }
                workload.record_confirms();
                failed_publishes = workload.list_failed_publishes();
                result
            });
        self.insert_record(leader.term, TermRecord { failed_publishes, ..record });
        result
    }

    /// Records the queues and the topology of `leader`, and then waits until it has confirmed a message.
    pub fn inspect_replica(&self, leader: &Leader) -> Result<()> {
        let mut client = TestClient::connect(&leader.core, &leader.disk)?;
        declare_probe_queue(&client)?;
        let record = self.read_initial_state(leader)?;
        let definitions = leader.core.create_admin(&Principal::Embedded).export_definitions()?;
        client.publish(&[create_probe(PROBE_QUEUE)]);
        client.wait_for_confirms();
        check_open(&client)?;
        let is_confirmed = client.sink.events.lock().confirms.values().all(Option::is_some);
        if !is_confirmed {
            return Err(Error::Storage(format!("a publish to {PROBE_QUEUE} has failed")));
        }
        self.insert_record(
            leader.term,
            TermRecord { definitions: Some(format!("{definitions:?}")), ..record },
        );
        Ok(())
    }

    pub fn list_inspected_nodes(&self) -> BTreeSet<NodeIndex> {
        let terms = self.terms.lock();
        terms.values().filter(|record| record.definitions.is_some()).map(|record| record.node).collect()
    }

    /// Returns the number of leaders, and of the message copies that they confirmed.
    pub fn count_leaders_and_messages(&self) -> (usize, usize) {
        let terms = self.terms.lock();
        let count_confirmed = |(term, record): (&u64, &TermRecord)| {
            let histories = record.model.histories.iter();
            histories
                .filter(|((_, number), history)| {
                    number / NUMBERS_PER_TERM == *term && history.added.end != NEVER
                })
                .count()
        };
        (terms.len(), terms.iter().map(count_confirmed).sum())
    }

    /// Whether any leader has started with a stream from which retention had removed messages.
    pub fn has_retention(&self) -> bool {
        self.terms.lock().values().any(|record| record.contents.stream.info.first_offset > 0)
    }

    /// Checks each leader against the previous one. Every client must have finished.
    pub fn check(&self) -> Result<(), String> {
        let terms = self.terms.lock();
        let mut priorities = BTreeMap::new();
        for ((term, record), (next_term, next)) in terms.iter().zip(terms.iter().skip(1)) {
            let mut model = record.model.clone();
            for (key, history) in &mut model.histories {
                history.priority = *priorities.entry(*key).or_insert(history.priority);
            }
            model.check(&next.contents, Span::ALWAYS).and_then(|()| record.check_successor(next)).map_err(
                |violation| {
                    format!(
                        "from node {} in term {term} to node {} in term {next_term}: {violation}",
                        record.node, next.node
                    )
                },
            )?;
        }
        Ok(())
    }

    /// Returns a record whose model requires exactly the messages that `leader` has now.
    fn read_initial_state(&self, leader: &Leader) -> Result<TermRecord> {
        let client = TestClient::connect(&leader.core, &leader.disk)?;
        let contents = read_queue_contents(&leader.core)?;
        if let Some(damage) = client.session.vhost().list_queues()?.into_iter().find_map(|queue| queue.damage)
        {
            return Err(Error::Damaged(damage));
        }
        let markers = client.session.vhost().list_bindings_from(MARKER_EXCHANGE)?;
        let initial_markers = markers.iter().map(|binding| binding.key.clone()).collect();
        // A broker that is shutting down may have unloaded its queues.
        check_open(&client)?;

        // An earlier leader may still be running, so only `check` knows the priorities.
        let history =
            MessageHistory { added: Span::ALWAYS, removed: Span::NEVER, requeued_at: NEVER, priority: None };
        let keys = list_keys(&contents);
        let mut deduplicated =
            BTreeMap::from_iter(keys.iter().filter(|key| key.0 == "unique").map(|key| (key.1, 0)));
        for (_, earlier) in self.terms.lock().range(..leader.term) {
            deduplicated.extend(&earlier.model.deduplicated);
        }
        let model = Model {
            histories: keys.into_iter().map(|key| (key, history)).collect(),
            groups: Vec::new(),
            queues: contents.queues.keys().map(|name| (*name, Span::ALWAYS, Span::NEVER)).collect(),
            deduplicated,
            stream: StreamModel::after_recovery(&contents.stream, 0),
            last_number: leader.term * NUMBERS_PER_TERM,
        };
        Ok(TermRecord {
            node: leader.node,
            contents,
            initial_markers,
            confirmed_marker: None,
            model,
            failed_publishes: Vec::new(),
            definitions: None,
        })
    }

    fn insert_record(&self, term: u64, record: TermRecord) {
        assert!(self.terms.lock().insert(term, record).is_none(), "term {term} has two leaders");
    }
}

impl TermRecord {
    fn check_successor(&self, next: &Self) -> Result<(), String> {
        let mut markers = self.initial_markers.iter().chain(&self.confirmed_marker);
        if let Some(key) = markers.find(|key| !next.initial_markers.contains(*key)) {
            return Err(format!("the binding with key {key} is lost"));
        }
        let stored = list_keys(&next.contents);
        let is_stored = |keys: &&Vec<_>| !keys.is_empty() && keys.iter().all(|key| stored.contains(key));
        if let Some(keys) = self.failed_publishes.iter().find(is_stored) {
            return Err(format!("{keys:?} is stored, but was reported as failed"));
        }
        match (&self.definitions, &next.definitions) {
            (Some(expected), Some(actual)) if actual != expected => {
                Err(format!("the topology has changed from {expected} to {actual}"))
            }
            _ => Ok(()),
        }
    }
}

/// Publishes to a leader that is cut off from the majority, and so must not answer.
pub struct MinorityProbe {
    /// One for a message that is journalled, and one for an unroutable message, which is not.
    clients: Vec<TestClient>,
}

impl MinorityProbe {
    pub fn start(leader: &Leader) -> Self {
        let publish = |routing_key| {
            let mut client = TestClient::connect(&leader.core, &leader.disk).ok()?;
            client.publish_unchecked(&[create_probe(routing_key)]);
            Some(client)
        };
        Self { clients: [PROBE_QUEUE, "unroutable"].into_iter().filter_map(publish).collect() }
    }

    /// Fails if a message was confirmed or returned. Drops the sessions that the broker has closed.
    pub fn poll(&mut self) -> Result<(), String> {
        let is_answered = self.clients.iter().any(|client| !client.sink.events.lock().confirms.is_empty());
        self.clients.retain(|client| !client.is_closed());
        if is_answered { Err("a minority has answered a publish".into()) } else { Ok(()) }
    }
}

fn list_keys(contents: &QueueContents) -> BTreeSet<MessageKey> {
    let queues = contents.queues.iter();
    queues
        .flat_map(|(queue, messages)| messages.iter().map(|message| create_key(queue, message.number)))
        .collect()
}

fn create_probe(routing_key: &str) -> Envelope {
    create_envelope("", routing_key, &Message::new("probe"))
}

fn declare_probe_queue(client: &TestClient) -> Result<()> {
    client.session.vhost().declare_queue(QueueSpec::new(PROBE_QUEUE))?.wait().map(drop)
}

/// Returns the binding's key.
fn bind_marker(client: &TestClient, term: u64) -> Result<String> {
    declare_probe_queue(client)?;
    let key = term.to_string();
    client
        .session
        .vhost()
        .bind(BindingSpec::queue(PROBE_QUEUE, MARKER_EXCHANGE).key(key.as_str()))?
        .wait()?;
    Ok(key)
}

fn check_open(client: &TestClient) -> Result<()> {
    if client.is_closed() { Err(Error::Closed("the session is closed".into())) } else { Ok(()) }
}
