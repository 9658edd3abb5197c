//! Connections, their channels and their consumers.

use std::cmp::Reverse;

use serde_json::json;

use super::to_epoch_millis;
use crate::http::context::RequestContext;
use crate::http::list::{Row, render_list, render_object, render_object_with_array};
use crate::http::response::{HttpError, HttpResult, Response};
use crate::json::{Json, table_to_json};
use crate::model::{ChannelInfo, ConnectionInfo, ConsumerInfo, Entity, Error, argument};

/// The maximum length of a connection's `unacked_by_queue`.
const MAX_UNACKED_QUEUES: usize = 100;

pub(super) fn list_connections(context: &mut RequestContext) -> HttpResult {
    context.check_vhost_param()?;
    let mut connections = select_connections(context);
    if let Some(text) = context.request.get_query_param("search") {
        let lowercase_text = text.to_lowercase();
        connections.retain(|row| matches_search(&row.info, &lowercase_text));
    }
    render_list(context, connections)
}

pub(super) fn get_connection(context: &mut RequestContext) -> HttpResult {
    render_object(context, &find_connection(context)?)
}

pub(super) fn close_connection(context: &mut RequestContext) -> HttpResult {
    context.admin.close_connection(context.get_path_param("connection"), get_close_reason(context))?;
    Ok(Response::no_content())
}

pub(super) fn close_user_connections(context: &mut RequestContext) -> HttpResult {
    context.admin.close_user_connections(context.get_path_param("user"), get_close_reason(context))?;
    Ok(Response::no_content())
}

pub(super) fn list_channels(context: &mut RequestContext) -> HttpResult {
    context.check_vhost_param()?;
    if context.find_path_param("connection").is_some() {
        find_connection(context)?;
    }
    render_list(
        context,
        context
            .admin
            .list_channels()
            .into_iter()
            .filter(|channel| matches_path(context, &channel.connection)),
    )
}

pub(super) fn get_channel(context: &mut RequestContext) -> HttpResult {
    let name = context.get_path_param("channel");
    let found = context
        .admin
        .list_channels()
        .into_iter()
        .find(|channel| format_channel_name(&channel.connection, channel.number) == name);
    let channel = found.ok_or_else(|| HttpError::not_found(format!("no channel named {name:?}")))?;
    let mut consumers = context.admin.list_consumers();
    consumers.retain(|consumer| {
        consumer.connection.name == channel.connection.name && consumer.channel == channel.number
    });
    render_object_with_array(context, &channel, "consumer_details", consumers)
}

pub(super) fn list_consumers(context: &mut RequestContext) -> HttpResult {
    context.check_vhost_param()?;
    render_list(
        context,
        context
            .admin
            .list_consumers()
            .into_iter()
            .filter(|consumer| matches_path(context, &consumer.connection)),
    )
}

fn matches_path(context: &RequestContext, connection: &ConnectionInfo) -> bool {
    context.matches_path_param("vhost", &connection.vhost)
        && context.matches_path_param("user", &connection.user)
        && context.matches_path_param("connection", &connection.name)
}

/// Whether the name, the user or the client of `connection` contains `lowercase_text`, ignoring case.
fn matches_search(connection: &ConnectionInfo, lowercase_text: &str) -> bool {
    let client_names = ["connection_name", "product"]
        .into_iter()
        .filter_map(|property| connection.client_properties.get(property)?.as_str());
    [connection.name.as_str(), connection.user.as_str()]
        .into_iter()
        .chain(client_names)
        .any(|text| text.to_lowercase().contains(lowercase_text))
}

fn select_connections(context: &RequestContext) -> Vec<ConnectionRow> {
    let connections = context.admin.list_connections_with_unacked(|info| matches_path(context, info));
    connections.into_iter().map(|(info, unacked_counts)| ConnectionRow::new(info, unacked_counts)).collect()
}

fn find_connection(context: &RequestContext) -> HttpResult<ConnectionRow> {
    let missing = || Error::not_found(Entity::Connection, context.get_path_param("connection")).into();
    select_connections(context).pop().ok_or_else(missing)
}

fn get_close_reason<'a>(context: &'a RequestContext) -> &'a str {
    context.request.get_header("x-reason").unwrap_or("closed through the management API")
}

fn format_channel_name(connection: &ConnectionInfo, number: u32) -> String {
    format!("{} ({number})", connection.name)
}

/// Strict clients need a host and a port even for an embedded connection.
fn get_peer_address(connection: &ConnectionInfo) -> (String, u16) {
    connection.peer.map_or_else(|| ("embedded".into(), 0), |peer| (peer.ip().to_string(), peer.port()))
}

fn get_state_name(connection: &ConnectionInfo) -> &'static str {
    if connection.blocked { "blocked" } else { "running" }
}

fn get_activity_status(consumer: &ConsumerInfo) -> &'static str {
    match (consumer.single_active, consumer.active) {
        (false, _) => "up",
        (true, true) => "single_active",
        (true, false) => "waiting",
    }
}

struct ConnectionRow {
    info: ConnectionInfo,
    /// Queue names with their counts, largest first.
    unacked_counts: Vec<(String, u64)>,
}

impl ConnectionRow {
    fn new(info: ConnectionInfo, mut unacked_counts: Vec<(String, u64)>) -> Self {
        unacked_counts.sort_by_key(|(_, count)| Reverse(*count));
        Self { info, unacked_counts }
    }
}

impl Row for ConnectionRow {
    fn name(&self) -> &str {
        &self.info.name
    }

    fn to_json(&self, node_name: &str, _: &dyn Fn(&str) -> bool) -> Json {
        let info = &self.info;
        let unacked_by_queue = self
            .unacked_counts
            .iter()
            .take(MAX_UNACKED_QUEUES)
            .map(|(queue, count)| json!({ "queue": queue, "messages": count }));
        let (peer_host, peer_port) = get_peer_address(info);
        json!({
            "name": info.name,
            "node": node_name,
            "vhost": info.vhost,
            "user": info.user,
            "protocol": info.protocol,
            "state": get_state_name(info),
            "ssl": info.tls,
            "host": info.local.map(|local| local.ip()),
            "port": info.local.map(|local| local.port()),
            "peer_host": peer_host,
            "peer_port": peer_port,
            "channels": info.channels,
            "connected_at": to_epoch_millis(info.connected_at),
            "client_properties": table_to_json(&info.client_properties),
            "messages_unacknowledged": self.unacked_counts.iter().map(|(_, count)| count).sum::<u64>(),
            "unacked_by_queue": unacked_by_queue.collect::<Json>(),
        })
    }
}

impl Row for ChannelInfo {
    fn name(&self) -> &str {
        &self.connection.name
    }

    fn to_json(&self, node_name: &str, _: &dyn Fn(&str) -> bool) -> Json {
        let connection = &self.connection;
        let (peer_host, peer_port) = get_peer_address(connection);
        json!({
            "name": format_channel_name(connection, self.number),
            "number": self.number,
            "node": node_name,
            "vhost": connection.vhost,
            "user": connection.user,
            "state": get_state_name(connection),
            "connection_details": { "name": connection.name, "peer_host": peer_host, "peer_port": peer_port },
            "consumer_count": self.consumers,
            "confirm": self.confirms,
            "transactional": self.transactional,
            "prefetch_count": self.prefetch,
            "messages_unacknowledged": self.unacked,
            "messages_unconfirmed": self.unconfirmed,
            "message_stats": { "publish": self.published },
        })
    }
}

impl Row for ConsumerInfo {
    fn name(&self) -> &str {
        &self.spec.tag
    }

    fn to_json(&self, node_name: &str, _: &dyn Fn(&str) -> bool) -> Json {
        let connection = &self.connection;
        let (peer_host, peer_port) = get_peer_address(connection);
        json!({
            "consumer_tag": self.spec.tag,
            "queue": { "name": self.spec.queue, "vhost": connection.vhost },
            "channel_details": {
                "name": format_channel_name(connection, self.channel),
                "number": self.channel,
                "node": node_name,
                "connection_name": connection.name,
                "user": connection.user,
                "peer_host": peer_host,
                "peer_port": peer_port,
            },
            "active": self.active,
            "activity_status": get_activity_status(self),
            "ack_required": !self.spec.auto_ack,
            "exclusive": self.spec.exclusive,
            "prefetch_count": self.spec.prefetch,
            "arguments": table_to_json(&self.spec.arguments),
            "consumer_timeout": self.timeout.map_or(0, argument::to_millis),
            "messages_unacknowledged": self.unacked,
            "lag": self.lag,
            "hung": self.hung,
        })
    }
}
