//! `hutchmq connections` and `hutchmq consumers`.

use serde_json::json;

use super::failure::Result;
use super::options::Options;
use super::output::{Column, format_timestamp};
use crate::json::{Json, table_to_json};
use crate::{ConnectionInfo, ConsumerInfo, Value};

#[derive(clap::Args)]
pub struct Connections {
    /// Close the connection with this name
    #[arg(long, value_name = "NAME")]
    close: Option<String>,
    /// The close reason that the client receives
    #[arg(long, value_name = "TEXT", requires = "close", default_value = "closed by an operator")]
    reason: String,
}

impl Connections {
    const COLUMNS: &[Column] = &[
        ("NAME", "name"),
        ("CLIENT", "client"),
        ("PROTOCOL", "protocol"),
        ("TLS", "tls"),
        ("USER", "user"),
        ("VHOST", "vhost"),
        ("CHANNELS", "channels"),
        ("BLOCKED", "blocked"),
        ("SINCE", "connected_at"),
    ];

    pub fn run(self, options: &Options) -> Result<()> {
        let admin = options.open_admin()?;
        if let Some(name) = self.close {
            admin.close_connection(&name, &self.reason)?;
            return options.print_result(format!("closed connection {name:?}"), json!({ "closed": true }));
        }
        let connections = admin.connections()?;
        options.print_list(
            Self::COLUMNS,
            connections
                .iter()
                .filter(|connection| options.includes_vhost(&connection.vhost))
                .map(describe_connection),
        )
    }
}

fn describe_connection(connection: &ConnectionInfo) -> Json {
    let property = |name| connection.client_properties.get(name).and_then(Value::as_str);
    json!({
        "name": connection.name,
        "client": property("connection_name").or(property("product")),
        "protocol": connection.protocol,
        "tls": connection.tls,
        "peer": connection.peer,
        "user": connection.user,
        "vhost": connection.vhost,
        "channels": connection.channels,
        "blocked": connection.blocked,
        "connected_at": format_timestamp(connection.connected_at),
        "client_properties": table_to_json(&connection.client_properties),
    })
}

#[derive(clap::Args)]
pub struct Consumers {
    /// List only the consumers of this queue
    queue: Option<String>,
}

impl Consumers {
    const COLUMNS: &[Column] = &[
        ("VHOST", "vhost"),
        ("QUEUE", "queue"),
        ("TAG", "tag"),
        ("UNACKED", "unacked"),
        ("LAG", "lag"),
        ("PREFETCH", "prefetch"),
        ("AUTO-ACK", "auto_ack"),
        ("ACTIVE", "active"),
        ("HUNG", "hung"),
        ("USER", "user"),
        ("CONNECTION", "connection"),
    ];

    pub fn run(self, options: &Options) -> Result<()> {
        let mut consumers = options.open_admin()?.consumers()?;
        consumers.retain(|consumer| options.includes_vhost(&consumer.connection.vhost));
        consumers.retain(|consumer| self.queue.as_ref().is_none_or(|queue| *queue == consumer.spec.queue));
        let has_lag = consumers.iter().any(|consumer| consumer.lag.is_some());
        let columns: Vec<_> =
            Self::COLUMNS.iter().copied().filter(|(_, key)| has_lag || *key != "lag").collect();
        options.print_list(&columns, consumers.iter().map(describe_consumer))
    }
}

fn describe_consumer(consumer: &ConsumerInfo) -> Json {
    json!({
        "vhost": consumer.connection.vhost,
        "queue": consumer.spec.queue,
        "tag": consumer.spec.tag,
        "unacked": consumer.unacked,
        "lag": consumer.lag,
        "prefetch": consumer.spec.prefetch,
        "auto_ack": consumer.spec.auto_ack,
        "exclusive": consumer.spec.exclusive,
        "active": consumer.active,
        "hung": consumer.hung,
        "timeout_seconds": consumer.timeout.map(|timeout| timeout.as_secs_f64()),
        "arguments": table_to_json(&consumer.spec.arguments),
        "user": consumer.connection.user,
        "connection": consumer.connection.name,
        "channel": consumer.channel,
    })
}
