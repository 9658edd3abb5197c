//! The broker to migrate from.

use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::management::ManagementClient;
use crate::QueueType;
use crate::amqp::client::{AmqpClient, AmqpUri, Interrupter};
use crate::cli::failure::{Context, Failure, Result};
use crate::client::HostAddress;
use crate::json::Json;

/// A queue as the source's management API lists it.
pub struct SourceQueue {
    pub vhost: String,
    pub name: String,
    pub queue_type: QueueType,
    pub is_exclusive: bool,
    pub is_auto_delete: bool,
    /// The lower of the argument and the policy's key.
    pub max_length: Option<u64>,
    pub has_expiry: bool,
    pub has_deduplication: bool,
    pub has_ordered_groups: bool,
    /// This and the following counts can be several seconds old.
    pub consumer_count: u64,
    /// Whether an exclusive or a single active consumer receives all of its messages.
    pub has_sole_consumer: bool,
    pub ready_bytes: u64,
    /// The delayed messages and pending dead letters of a hutchmq, which no consumer can receive.
    pub undeliverable_count: u64,
}

impl SourceQueue {
    fn from_json(json: &Json) -> Option<Self> {
        let read_count = |name: &str| json[name].as_u64().unwrap_or(0);
        let get_settings =
            |key: &str| [&json["arguments"][format!("x-{key}")], &json["effective_policy_definition"][key]];
        Some(Self {
            max_length: get_settings("max-length").into_iter().filter_map(Json::as_u64).min(),
            has_expiry: get_settings("expires").into_iter().any(Json::is_number),
            has_deduplication: get_settings("message-deduplication").contains(&&Json::Bool(true)),
            has_ordered_groups: get_settings("ordered-groups").contains(&&Json::Bool(true)),
            vhost: json["vhost"].as_str()?.into(),
            name: json["name"].as_str()?.into(),
            queue_type: QueueType::ALL
                .into_iter()
                .find(|kind| json["type"] == kind.name())
                .unwrap_or_default(),
            is_exclusive: json["exclusive"] == true,
            is_auto_delete: json["auto_delete"] == true,
            consumer_count: read_count("consumers"),
            has_sole_consumer: ["exclusive_consumer_tag", "single_active_consumer_tag"]
                .into_iter()
                .any(|name| json[name].as_str().is_some_and(|tag| !tag.is_empty())),
            ready_bytes: read_count("message_bytes_ready"),
            undeliverable_count: read_count("messages_delayed") + read_count("messages_held"),
        })
    }

    pub fn describe(&self) -> String {
        format!("queue {:?} in vhost {:?}", self.name, self.vhost)
    }
}

pub struct Source {
    pub management: ManagementClient,
    pub overview: Json,
    amqp_uri: AmqpUri,
    /// Unique to this run.
    pub connection_name: String,
    pub timeout: Duration,
}

impl Source {
    /// Without `amqp_uri`, AMQP uses the management API's host and login, and the port of the source's listener.
    pub fn open(management: ManagementClient, amqp_uri: Option<&str>, timeout: Duration) -> Result<Self> {
        let mut uri = AmqpUri::parse(amqp_uri.unwrap_or("amqp://")).context(|| "--from-amqp")?;
        let overview = management.fetch_json("/api/overview")?;
        if !uri.has_credentials() {
            uri.url.user.clone_from(&management.url.user);
        }
        if !uri.has_credentials() || uri.url.password.is_empty() {
            uri.url.password.clone_from(&management.url.password);
        }
        if uri.is_local() {
            let (protocol, default_port) =
                if management.url.tls { ("amqp/ssl", 5671) } else { ("amqp", 5672) };
            let port = iter_items(&overview["listeners"])
                .filter(|listener| listener["protocol"] == protocol)
                .min_by_key(|listener| listener["node"] != overview["node"])
                .and_then(|listener| listener["port"].as_u64()?.try_into().ok());
            uri.url.hosts =
                vec![HostAddress { port: port.unwrap_or(default_port), ..management.url.hosts[0].clone() }];
            uri.url.tls = management.url.tls;
            uri.options = management.options.clone();
        }
        // A connection is idle while other vhosts are migrated.
        let amqp_uri = uri.without_heartbeats();
        let connection_name = format!("hutchmq migrate {}", uuid::Uuid::new_v4());
        Ok(Self { management, overview, amqp_uri, connection_name, timeout })
    }

    pub fn cluster_name(&self) -> &str {
        self.overview["cluster_name"].as_str().unwrap_or_default()
    }

    pub fn amqp_user(&self) -> &str {
        &self.amqp_uri.url.user
    }

    pub fn fetch_definitions(&self, vhost: Option<&str>) -> Result<Vec<u8>> {
        self.management.fetch_body(&format_path("/api/definitions", vhost))
    }

    pub fn list_queues(&self, vhost: Option<&str>) -> Result<Vec<SourceQueue>> {
        let listing = self.management.fetch_json(&format_path("/api/queues", vhost))?;
        let queues = listing.as_array().and_then(|items| items.iter().map(SourceQueue::from_json).collect());
        let mut queues: Vec<_> =
            queues.ok_or_else(|| Failure::new("the source's list of queues is malformed"))?;
        queues.sort_by(|left, right| (&left.vhost, &left.name).cmp(&(&right.vhost, &right.name)));
        Ok(queues)
    }

    pub fn connect(&self, vhost: &str) -> Result<AmqpClient> {
        let mut uri = self.amqp_uri.clone();
        uri.url.vhost = vhost.into();
        AmqpClient::connect(&uri, &self.connection_name, self.timeout, &Interrupter::default()).context(
            || format!("cannot open vhost {vhost:?} of the source at {} (see --from-amqp)", self.amqp_uri),
        )
    }

    /// Fails unless `client` is connected to the broker of the management API. Behind a port mapping, the
    /// listener's port can belong to another broker, which must not be drained.
    pub fn verify_identity(&self, client: &AmqpClient) -> Result<()> {
        // RabbitMQ lists a new connection late, and hutchmq's handshake does not name its cluster.
        if client.cluster_name() == Some(self.cluster_name())
            || iter_items(&self.management.fetch_json("/api/connections")?)
                .any(|connection| connection["client_properties"]["connection_name"] == *self.connection_name)
        {
            return Ok(());
        }
        Err(Failure::usage(format!(
            "{} is not the broker of --from: pass its AMQP address as --from-amqp",
            self.amqp_uri
        )))
    }
}

/// Iterates over an array. Any other value has no items.
pub fn iter_items(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

fn format_path(base: &str, vhost: Option<&str>) -> String {
    vhost.map_or_else(
        || base.into(),
        |vhost| format!("{base}/{}", utf8_percent_encode(vhost, NON_ALPHANUMERIC)),
    )
}
