//! Queues, exchanges, bindings, users, permissions and policies, to and from JSON.
//!
//! An entry of a definitions file and the body of a `PUT` have the same fields, except that a
//! request has the names in its path. The parsers therefore take the names as parameters.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Fields, Json, table_to_json};
use crate::model::{
    BindingSpec, Destination, Error, ExchangeSpec, Password, Permission, Policy, QueueSpec, QueueType,
    Result, Table, UserSpec, Value, argument,
};

pub(super) const SHA256: &str = "rabbit_password_hashing_sha256";
const SHA512: &str = "rabbit_password_hashing_sha512";
pub(super) const PBKDF2: &str = "rabbit_password_hashing_pbkdf2_sha256";
pub(super) const ARGON2: &str = "argon2";

const INTEGER_SETTINGS: [&str; 10] = [
    argument::MESSAGE_TTL,
    argument::EXPIRES,
    argument::MAX_LENGTH,
    argument::MAX_LENGTH_BYTES,
    argument::MAX_PRIORITY,
    argument::RETRY_MIN,
    argument::RETRY_MAX,
    argument::DELIVERY_LIMIT,
    argument::DEDUPLICATION_TTL,
    argument::CONSUMER_TIMEOUT,
];
const FLOAT_SETTINGS: [&str; 3] = [argument::RETRY_MULTIPLIER, argument::RETRY_JITTER, argument::RATE_LIMIT];
const BOOLEAN_SETTINGS: [&str; 3] =
    [argument::SINGLE_ACTIVE_CONSUMER, argument::DEDUPLICATION, argument::ORDERED_GROUPS];

/// Parses a queue's arguments or a policy's definition, and unquotes known numeric and boolean settings.
pub(crate) fn settings_from_json(settings: Fields<'_>) -> Result<Table> {
    let table = super::table::table_from_json(settings.iter())?;
    let typed = settings.iter().zip(table.iter()).map(|((name, _), (_, value))| {
        let matches_name = |setting: &&str| *setting == name || setting.strip_prefix("x-") == Some(name);
        let value = if INTEGER_SETTINGS.iter().any(matches_name) {
            settings.get_integer(name)?.map_or(Value::Void, Value::I64)
        } else if BOOLEAN_SETTINGS.iter().any(matches_name) {
            settings.get_bool(name)?.map_or(Value::Void, Value::Bool)
        } else if FLOAT_SETTINGS.iter().any(matches_name) {
            value.as_str().and_then(|text| text.parse().ok()).map_or_else(|| value.clone(), Value::F64)
        } else {
            value.clone()
        };
        Ok((name, value))
    });
    typed.collect()
}

/// As in RabbitMQ's `PUT`, a queue is durable only if `durable` is true or it is a quorum queue.
pub(crate) fn queue_from_json(name: &str, fields: Fields<'_>) -> Result<QueueSpec> {
    if name.is_empty() {
        return Err(Error::Invalid("the queue name must not be empty".into()));
    }
    let mut arguments = settings_from_json(fields.get_object("arguments")?)?;
    if let Some(kind @ ("quorum" | "stream")) = fields.get_str("type")?
        && arguments.get(argument::QUEUE_TYPE).is_none()
    {
        arguments.insert(argument::QUEUE_TYPE, kind);
    }
    Ok(QueueSpec {
        name: name.into(),
        durable: fields
            .get_bool("durable")?
            .unwrap_or(QueueType::from_arguments(&arguments) != QueueType::Classic),
        exclusive: false,
        auto_delete: fields.get_bool("auto_delete")?.unwrap_or(false),
        arguments,
    })
}

pub(super) fn queue_to_json(vhost: &str, queue: &QueueSpec) -> Json {
    json!({
        "name": queue.name,
        "vhost": vhost,
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "arguments": table_to_json(&queue.arguments),
    })
}

pub(crate) fn exchange_from_json(name: &str, fields: Fields<'_>) -> Result<ExchangeSpec> {
    Ok(ExchangeSpec {
        name: name.into(),
        kind: fields.get_str("type")?.unwrap_or("direct").parse()?,
        durable: fields.get_bool("durable")?.unwrap_or(false),
        auto_delete: fields.get_bool("auto_delete")?.unwrap_or(false),
        internal: fields.get_bool("internal")?.unwrap_or(false),
        arguments: fields.get_table("arguments")?,
    })
}

pub(crate) fn exchange_to_json(vhost: &str, exchange: &ExchangeSpec) -> Json {
    json!({
        "name": exchange.name,
        "vhost": vhost,
        "type": exchange.kind.name(),
        "durable": exchange.durable,
        "auto_delete": exchange.auto_delete,
        "internal": exchange.internal,
        "arguments": table_to_json(&exchange.arguments),
    })
}

pub(crate) fn binding_from_json(
    source: &str,
    destination: Destination,
    fields: Fields<'_>,
) -> Result<BindingSpec> {
    // The key of a consistent-hash binding is a weight, which is often written as a number.
    let key = match fields.get("routing_key") {
        Some(Json::Number(weight)) => weight.to_string(),
        _ => fields.get_str("routing_key")?.unwrap_or_default().into(),
    };
    Ok(BindingSpec { source: source.into(), destination, key, arguments: fields.get_table("arguments")? })
}

pub(crate) fn binding_to_json(vhost: &str, binding: &BindingSpec) -> Json {
    json!({
        "source": binding.source,
        "vhost": vhost,
        "destination": binding.destination.name(),
        "destination_type": match binding.destination {
            Destination::Queue(_) => "queue",
            Destination::Exchange(_) => "exchange",
        },
        "routing_key": binding.key,
        "arguments": table_to_json(&binding.arguments),
    })
}

/// As in RabbitMQ, a user with neither a password nor a hash cannot log in.
pub(super) fn user_from_json(name: &str, fields: Fields<'_>) -> Result<UserSpec> {
    let password = password_from_json(fields)?.unwrap_or(Password::Disabled);
    Ok(UserSpec {
        name: name.into(),
        password: Some(password),
        tags: user_tags_from_json(fields)?.unwrap_or_default(),
    })
}

/// Returns the user's `tags`, or else the equivalent of RabbitMQ's legacy `administrator` flag.
pub(crate) fn user_tags_from_json(user: Fields<'_>) -> Result<Option<Vec<String>>> {
    if user.get("tags").is_some() {
        return super::vhost::tags_from_json(user).map(Some);
    }
    Ok(user.get_bool("administrator")?.map(|is_set| Vec::from_iter(is_set.then(|| "administrator".into()))))
}

pub(crate) fn password_from_json(user: Fields<'_>) -> Result<Option<Password>> {
    let hash = match (user.get_str("password")?, user.get_str("password_hash")?) {
        (None, None) => return Ok(None),
        (None | Some(""), None | Some("")) => return Ok(Some(Password::Disabled)),
        (Some(clear), None | Some("")) => return Ok(Some(Password::Clear(clear.into()))),
        (None | Some(""), Some(hash)) => hash,
        _ => return Err(Error::Invalid("set \"password\" or \"password_hash\", not both".into())),
    };
    // The decoded length identifies RabbitMQ's algorithms; old exports omit `hashing_algorithm`.
    let salted_bytes = BASE64_STANDARD.decode(hash).map_or(0, |bytes| bytes.len());
    match (user.get_str("hashing_algorithm")?, salted_bytes) {
        (Some(ARGON2), _) => Ok(Some(Password::Argon2(hash.into()))),
        (None | Some(SHA256 | "SHA256"), 36) => Ok(Some(Password::Sha256(hash.into()))),
        (None | Some(SHA512 | "SHA512"), 68) => Ok(Some(Password::Sha512(hash.into()))),
        (None | Some(PBKDF2), 48) => Ok(Some(Password::Pbkdf2Sha256(hash.into()))),
        (_, 20) => {
            Err(Error::Invalid("an MD5 password hash is not accepted: set \"password\" instead".into()))
        }
        _ => Err(Error::Invalid(format!(
            "\"password_hash\" is not valid for its \"hashing_algorithm\" ({SHA256}, {SHA512}, {PBKDF2} or {ARGON2})"
        ))),
    }
}

pub(crate) fn user_to_json(user: &UserSpec) -> Json {
    let (hash, algorithm) = match &user.password {
        Some(Password::Argon2(hash)) => (hash.as_str(), ARGON2),
        Some(Password::Sha256(hash)) => (hash.as_str(), SHA256),
        Some(Password::Sha512(hash)) => (hash.as_str(), SHA512),
        Some(Password::Pbkdf2Sha256(hash)) => (hash.as_str(), PBKDF2),
        Some(Password::Clear(_) | Password::Disabled) | None => ("", SHA256),
    };
    json!({ "name": user.name, "password_hash": hash, "hashing_algorithm": algorithm, "tags": user.tags })
}

pub(crate) fn permission_from_json(user: &str, vhost: &str, fields: Fields<'_>) -> Result<Permission> {
    Ok(Permission {
        user: user.into(),
        vhost: vhost.into(),
        configure: fields.require_str("configure")?.into(),
        write: fields.require_str("write")?.into(),
        read: fields.require_str("read")?.into(),
    })
}

pub(crate) fn permission_to_json(permission: &Permission) -> Json {
    let Permission { user, vhost, configure, write, read } = permission;
    json!({ "user": user, "vhost": vhost, "configure": configure, "write": write, "read": read })
}

pub(crate) fn policy_from_json(vhost: &str, name: &str, fields: Fields<'_>) -> Result<Policy> {
    if fields.get("definition").is_none() {
        return Err(Error::Invalid("\"definition\" is missing".into()));
    }
    Ok(Policy {
        vhost: vhost.into(),
        name: name.into(),
        pattern: fields.require_str("pattern")?.into(),
        apply_to: fields.get_str("apply-to")?.unwrap_or("all").parse()?,
        priority: fields.get_integer("priority")?.unwrap_or(0),
        definition: settings_from_json(fields.get_object("definition")?)?,
    })
}

pub(crate) fn policy_to_json(policy: &Policy) -> Json {
    json!({
        "vhost": policy.vhost,
        "name": policy.name,
        "pattern": policy.pattern,
        "apply-to": policy.apply_to.name(),
        "definition": table_to_json(&policy.definition),
        "priority": policy.priority,
    })
}
