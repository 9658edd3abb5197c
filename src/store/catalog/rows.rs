//! The catalog's rows, and their conversion to and from columns.

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, Value as SqlValue, ValueRef};
use rusqlite::{Connection, Result};

use super::edit_batch::{EditBatch, RowEdit, TableId};
use super::schedule_rows::{ScheduleProgressRow, decode_schedule, encode_schedule};
use crate::model::{
    BindingSpec, Destination, Entity, ExchangeKind, ExchangeSpec, Limit, LimitKind, Password, Permission,
    Policy, PolicyTarget, QueueSpec, QueueType, ScheduleSpec, ShovelSpec, Table, TopicPermission, UserSpec,
    Value, VhostMetadata,
};
use crate::store::entry::QueueId;
use crate::threads::Timestamp;

/// A durable entity. A `String` beside a spec is its virtual host.
#[derive(Clone, Debug)]
pub(crate) enum Row {
    Vhost(String, VhostMetadata),
    User(UserSpec),
    Permission(Permission),
    Policy(Policy),
    OperatorPolicy(Policy),
    TopicPermission(TopicPermission),
    Limit(Limit),
    Exchange(String, ExchangeSpec),
    Queue(QueueRow),
    Binding(String, BindingSpec),
    Schedule(String, Box<ScheduleSpec>),
    ScheduleProgress(ScheduleProgressRow),
    Shovel(String, ShovelSpec),
}

#[derive(Clone, Debug)]
pub(crate) struct QueueRow {
    pub id: QueueId,
    pub vhost: String,
    /// The original declaration.
    pub spec: QueueSpec,
    /// The arguments that were updated since the declaration. `Value::Void` marks a removed one.
    pub updates: Table,
    /// Whether the broker has yet to preserve the settings that the queue had in format 1.
    pub is_format_1: bool,
    pub retained_policy: Option<RetainedPolicy>,
    /// The message TTLs that a policy has since shortened, each with the time until which it applied.
    pub earlier_ttls: Vec<(Timestamp, Option<u64>)>,
    pub is_paused: bool,
}

#[cfg(any(test, feature = "cli"))]
impl QueueRow {
    pub fn new(id: QueueId, vhost: &str, spec: QueueSpec) -> Self {
        Self {
            id,
            vhost: vhost.into(),
            spec,
            updates: Table::new(),
            is_format_1: false,
            retained_policy: None,
            earlier_ttls: Vec::new(),
            is_paused: false,
        }
    }
}

/// What a policy contributed to a queue in format 1, where the current rules yield other settings.
#[derive(Clone, Debug)]
pub(crate) struct RetainedPolicy {
    pub name: String,
    pub arguments: Table,
}

pub(crate) enum Edit {
    Put(Row),
    Delete(Row),
}

pub(in crate::store) fn encode_edits(edits: &[Edit]) -> Result<EditBatch> {
    let encode_edit = |edit: &Edit| match edit {
        Edit::Put(row) => list_columns(row).map(|(table, values)| RowEdit::put(table, values)),
        Edit::Delete(row) => list_columns(row).map(|(table, values)| RowEdit::delete(table, values)),
    };
    Ok(EditBatch { edits: edits.iter().map(encode_edit).collect::<Result<_>>()? })
}

/// Returns the row's table, and its values in the order of `schema.sql`.
fn list_columns(row: &Row) -> Result<(TableId, Vec<SqlValue>)> {
    macro_rules! values {
        ($($value:expr),+ $(,)?) => { vec![$(SqlValue::from($value)),+] };
    }
    Ok(match row.clone() {
        Row::Vhost(
            name,
            VhostMetadata { description, tags, default_queue_type, protected_from_deletion },
        ) => {
            let queue_type = default_queue_type.map(|queue_type| queue_type.name().to_owned());
            (
                TableId::Vhosts,
                values![name, description, tags.join(","), queue_type, protected_from_deletion == Some(true)],
            )
        }
        Row::User(UserSpec { name, password, tags }) => {
            let (kind, hash) = match password {
                Some(Password::Argon2(hash)) => ("argon2", hash),
                Some(Password::Sha256(hash)) => ("sha256", hash),
                Some(Password::Sha512(hash)) => ("sha512", hash),
                Some(Password::Pbkdf2Sha256(hash)) => ("pbkdf2_sha256", hash),
                Some(Password::Disabled | Password::Clear(_)) | None => ("none", String::new()),
            };
            (TableId::Users, values![name, kind.to_owned(), hash, tags.join(",")])
        }
        Row::Permission(Permission { user, vhost, configure, write, read }) => {
            (TableId::Permissions, values![user, vhost, configure, write, read])
        }
        Row::TopicPermission(TopicPermission { user, vhost, exchange, write, read }) => {
            (TableId::TopicPermissions, values![user, vhost, exchange, write, read])
        }
        Row::Limit(Limit { owner, kind, value }) => (
            TableId::Limits,
            values![kind.owner_entity() == Entity::User, owner, kind.name().to_owned(), value],
        ),
        Row::Policy(policy) => (TableId::Policies, encode_policy(policy)?),
        Row::OperatorPolicy(policy) => (TableId::OperatorPolicies, encode_policy(policy)?),
        Row::Exchange(vhost, ExchangeSpec { name, kind, durable, auto_delete, internal, arguments }) => {
            let kind = kind.name().to_owned();
            let arguments = encode_table(&arguments)?;
            (TableId::Exchanges, values![vhost, name, kind, auto_delete, internal, arguments, durable])
        }
        Row::Queue(QueueRow {
            id,
            vhost,
            spec,
            updates,
            is_format_1,
            retained_policy,
            earlier_ttls,
            is_paused,
        }) => {
            let values = values![
                id.0.cast_signed(),
                vhost,
                spec.name,
                spec.auto_delete,
                encode_table(&spec.arguments)?,
                encode_table(&updates)?,
                is_format_1,
                retained_policy.as_ref().map(|policy| policy.name.clone()),
                retained_policy.map(|policy| encode_table(&policy.arguments)).transpose()?,
                encode_table(&encode_ttls(&earlier_ttls))?,
                is_paused,
            ];
            (TableId::Queues, values)
        }
        Row::Schedule(vhost, spec) => (TableId::Schedules, encode_schedule(vhost, *spec)?),
        Row::ScheduleProgress(row) => (TableId::ScheduleProgress, row.into_columns()),
        Row::Shovel(vhost, ShovelSpec { name, definition, paused, user }) => {
            (TableId::Shovels, values![vhost, name, encode_table(&definition)?, paused, user])
        }
        Row::Binding(vhost, BindingSpec { source, destination, key, arguments }) => {
            let to_queue = matches!(destination, Destination::Queue(_));
            let destination = destination.name().to_owned();
            (TableId::Bindings, values![vhost, source, to_queue, destination, key, encode_table(&arguments)?])
        }
    })
}

/// Returns every row, each after those that it references.
pub(super) fn load_rows(db: &Connection) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut read = |table: &str, decode: fn(&rusqlite::Row<'_>) -> Result<Row>| {
        let mut statement = db.prepare(&format!("SELECT * FROM {table} ORDER BY rowid"))?;
        statement.query_map([], decode)?.try_for_each(|row| row.map(|row| rows.push(row)))
    };
    read("vhosts", |row| {
        let (name, description, tags, default_queue_type, is_protected): (_, _, String, _, bool) =
            row.try_into()?;
        let protected_from_deletion = is_protected.then_some(true);
        Ok(Row::Vhost(
            name,
            VhostMetadata {
                description,
                tags: split_tags(&tags),
                default_queue_type,
                protected_from_deletion,
            },
        ))
    })?;
    read("users", |row| decode_user(row).map(Row::User))?;
    read("permissions", |row| {
        let (user, vhost, configure, write, read) = row.try_into()?;
        Ok(Row::Permission(Permission { user, vhost, configure, write, read }))
    })?;
    read("topic_permissions", |row| {
        let (user, vhost, exchange, write, read) = row.try_into()?;
        Ok(Row::TopicPermission(TopicPermission { user, vhost, exchange, write, read }))
    })?;
    read("limits", |row| {
        let (is_of_user, owner, name, value): (bool, _, String, _) = row.try_into()?;
        let entity = if is_of_user { Entity::User } else { Entity::Vhost };
        Ok(Row::Limit(Limit {
            owner,
            kind: LimitKind::parse(entity, &name).map_err(FromSqlError::other)?,
            value,
        }))
    })?;
    read("operator_policies", |row| decode_policy(row).map(Row::OperatorPolicy))?;
    read("policies", |row| decode_policy(row).map(Row::Policy))?;
    read("exchanges", |row| {
        let (vhost, name, kind, auto_delete, internal, arguments, durable) = row.try_into()?;
        Ok(Row::Exchange(vhost, ExchangeSpec { name, kind, durable, auto_delete, internal, arguments }))
    })?;
    read("queues", |row| {
        let (
            id,
            vhost,
            name,
            auto_delete,
            arguments,
            updates,
            is_format_1,
            policy_name,
            policy_arguments,
            ttls,
            is_paused,
        ) = row.try_into()?;
        let earlier_ttls = decode_ttls(&ttls)?;
        let retained_policy = Option::zip(policy_name, policy_arguments)
            .map(|(name, arguments)| RetainedPolicy { name, arguments });
        let spec = QueueSpec { name, durable: true, exclusive: false, auto_delete, arguments };
        Ok(Row::Queue(QueueRow {
            id: QueueId(id),
            vhost,
            spec,
            updates,
            is_format_1,
            retained_policy,
            earlier_ttls,
            is_paused,
        }))
    })?;
    read("bindings", |row| {
        let (vhost, source, to_queue, name, key, arguments) = row.try_into()?;
        let destination = if to_queue { Destination::Queue(name) } else { Destination::Exchange(name) };
        Ok(Row::Binding(vhost, BindingSpec { source, destination, key, arguments }))
    })?;
    read("schedules", |row| decode_schedule(row).map(|(vhost, spec)| Row::Schedule(vhost, Box::new(spec))))?;
    read("schedule_progress", |row| ScheduleProgressRow::decode(row).map(Row::ScheduleProgress))?;
    read("shovels", |row| {
        let (vhost, name, definition, paused, user) = row.try_into()?;
        Ok(Row::Shovel(vhost, ShovelSpec { name, definition, paused, user }))
    })?;
    Ok(rows)
}

pub(super) fn decode_user(row: &rusqlite::Row<'_>) -> Result<UserSpec> {
    let (name, kind, hash, tags): (_, String, _, String) = row.try_into()?;
    let password = match kind.as_str() {
        "argon2" => Password::Argon2(hash),
        "sha256" => Password::Sha256(hash),
        "sha512" => Password::Sha512(hash),
        "pbkdf2_sha256" => Password::Pbkdf2Sha256(hash),
        _ => Password::Disabled,
    };
    Ok(UserSpec { name, password: Some(password), tags: split_tags(&tags) })
}

fn encode_policy(policy: Policy) -> Result<Vec<SqlValue>> {
    let Policy { vhost, name, pattern, apply_to, priority, definition } = policy;
    let apply_to = apply_to.name().to_owned();
    let definition = encode_table(&definition)?;
    Ok(vec![vhost.into(), name.into(), pattern.into(), apply_to.into(), priority.into(), definition.into()])
}

fn decode_policy(row: &rusqlite::Row<'_>) -> Result<Policy> {
    let (vhost, name, pattern, apply_to, priority, definition) = row.try_into()?;
    Ok(Policy { vhost, name, pattern, apply_to, priority, definition })
}

fn encode_ttls(ttls: &[(Timestamp, Option<u64>)]) -> Table {
    let encode = |ttl: Option<u64>| ttl.map_or(Value::Void, |millis| Value::I64(millis.cast_signed()));
    ttls.iter().map(|(until, ttl)| (until.0.to_string(), encode(*ttl))).collect()
}

fn decode_ttls(table: &Table) -> FromSqlResult<Vec<(Timestamp, Option<u64>)>> {
    let ttls = table.iter().map(|(until, ttl)| {
        let until = String::from_utf8_lossy(until.as_bytes()).parse().map_err(FromSqlError::other)?;
        Ok((Timestamp(until), ttl.as_i64().map(i64::cast_unsigned)))
    });
    ttls.collect()
}

fn split_tags(tags: &str) -> Vec<String> {
    tags.split_terminator(',').map(str::to_owned).collect()
}

fn encode_table(table: &Table) -> Result<Vec<u8>> {
    table.to_bytes().map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

impl FromSql for Table {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Self::decode(value.as_blob()?).map_err(FromSqlError::other)
    }
}

impl FromSql for ExchangeKind {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(FromSqlError::other)
    }
}

impl FromSql for PolicyTarget {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(FromSqlError::other)
    }
}

impl FromSql for QueueType {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(FromSqlError::other)
    }
}
