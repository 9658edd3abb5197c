//! Shovels as RabbitMQ's runtime parameters, and their status.

use jiff::Timestamp;
use serde_json::json;

use super::{Fields, Json, table_to_json};
use crate::model::{Result, ShovelConfig, ShovelInfo, ShovelSpec, ShovelState};

pub(crate) const SHOVEL_COMPONENT: &str = "shovel";

/// The keys of a definition that its status repeats, with `_` for `-`.
const STATUS_KEYS: [&str; 10] = [
    "src-uri",
    "src-protocol",
    "src-queue",
    "src-exchange",
    "src-exchange-key",
    "dest-uri",
    "dest-protocol",
    "dest-queue",
    "dest-exchange",
    "dest-exchange-key",
];

/// Parses and validates a parameter's `value`. Its field `paused`, which RabbitMQ does not have, is not read.
pub(crate) fn shovel_from_json(name: &str, parameter: Fields<'_>) -> Result<ShovelSpec> {
    let definition = parameter.get_table("value")?;
    ShovelConfig::parse(&definition)?;
    Ok(ShovelSpec::new(name, definition))
}

/// The URIs have their passwords.
pub(crate) fn shovel_to_json(vhost: &str, spec: &ShovelSpec) -> Json {
    let value = table_to_json(&spec.definition);
    json!({ "value": value, "vhost": vhost, "component": SHOVEL_COMPONENT, "name": spec.name })
}

/// As in RabbitMQ, a blocked shovel's `state` is `running`, and its `blocked_status` is `blocked`.
pub(crate) fn shovel_info_to_json(vhost: &str, info: &ShovelInfo) -> Json {
    let is_connected = matches!(info.state, ShovelState::Running | ShovelState::Blocked);
    let since = Timestamp::try_from(info.since).unwrap_or_default();
    let mut json = json!({
        "name": info.spec.name,
        "vhost": vhost,
        "type": "dynamic",
        "state": if is_connected { ShovelState::Running.name() } else { info.state.name() },
        "timestamp": since.strftime("%Y-%m-%d %H:%M:%S").to_string(),
        "user": info.spec.user,
        "forwarded": info.forwarded,
        "pending": info.pending,
        "src_protocol": "amqp091",
        "dest_protocol": "amqp091",
    });
    if is_connected {
        json["blocked_status"] = info.state.name().into();
        json["remaining"] = info.remaining.map_or("unlimited".into(), Json::from);
    }
    if let Some(reason) = &info.reason {
        json["reason"] = reason.as_str().into();
    }
    let definition = table_to_json(&info.spec.definition);
    for key in STATUS_KEYS {
        match definition.get(key) {
            Some(Json::Array(uris)) => {
                json[key.replace('-', "_")] =
                    Vec::from_iter(uris.iter().filter_map(Json::as_str)).join(" ").into();
            }
            Some(Json::Null) | None => {}
            Some(value) => json[key.replace('-', "_")] = value.clone(),
        }
    }
    json
}
