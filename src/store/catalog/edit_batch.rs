//! Catalog edits in the form that the journal stores: a table, and the values of a row's columns.

use prost::{Enumeration, Message, Oneof};
use rusqlite::types::Value;
use rusqlite::{Connection, Result, params_from_iter};

use crate::store::entry::QueueId;

/// The edits of one topology command.
#[derive(Clone, Message)]
pub(in crate::store) struct EditBatch {
    #[prost(message, repeated, tag = 1)]
    pub(super) edits: Vec<RowEdit>,
}

#[derive(Clone, Message)]
pub(super) struct RowEdit {
    #[prost(enumeration = "TableId", tag = 1)]
    table: i32,
    #[prost(bool, tag = 2)]
    is_deletion: bool,
    /// In the order of `schema.sql`. A deletion has only the primary key.
    #[prost(message, repeated, tag = 3)]
    columns: Vec<Column>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub(super) enum TableId {
    Vhosts = 1,
    Users = 2,
    Permissions = 3,
    Policies = 4,
    Exchanges = 5,
    Queues = 6,
    Bindings = 7,
    Schedules = 8,
    ScheduleProgress = 9,
    TopicPermissions = 10,
    Limits = 11,
    OperatorPolicies = 12,
    Shovels = 20,
}

#[derive(Clone, Message)]
struct Column {
    /// `None` is SQL's `NULL`.
    #[prost(oneof = "ColumnValue", tags = "1, 2, 3")]
    value: Option<ColumnValue>,
}

#[derive(Clone, Oneof)]
enum ColumnValue {
    #[prost(sint64, tag = 1)]
    Integer(i64),
    #[prost(string, tag = 2)]
    Text(String),
    #[prost(bytes = "vec", tag = 3)]
    Blob(Vec<u8>),
}

impl TableId {
    /// Returns its name, and the leading columns that are its primary key.
    fn describe(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Vhosts => ("vhosts", &["name"]),
            Self::Users => ("users", &["name"]),
            Self::Permissions => ("permissions", &["user", "vhost"]),
            Self::TopicPermissions => ("topic_permissions", &["user", "vhost", "exchange"]),
            Self::Limits => ("limits", &["is_of_user", "owner", "name"]),
            Self::OperatorPolicies => ("operator_policies", &["vhost", "name"]),
            Self::Policies => ("policies", &["vhost", "name"]),
            Self::Exchanges => ("exchanges", &["vhost", "name"]),
            Self::Queues => ("queues", &["id"]),
            Self::Schedules => ("schedules", &["vhost", "name"]),
            Self::ScheduleProgress => ("schedule_progress", &["vhost", "name"]),
            Self::Shovels => ("shovels", &["vhost", "name"]),
            Self::Bindings => {
                ("bindings", &["vhost", "source", "to_queue", "destination", "key", "arguments"])
            }
        }
    }
}

impl EditBatch {
    pub fn list_deleted_queues(&self) -> impl Iterator<Item = QueueId> {
        self.edits.iter().filter(|edit| edit.is_deletion).filter_map(RowEdit::get_queue_id)
    }

    /// The queues that it creates or updates.
    #[cfg(feature = "cluster")]
    pub fn list_stored_queues(&self) -> impl Iterator<Item = QueueId> {
        self.edits.iter().filter(|edit| !edit.is_deletion).filter_map(RowEdit::get_queue_id)
    }

    #[cfg(feature = "cluster")]
    pub(super) fn find_last_user_edit(&self, name: &str) -> Option<&RowEdit> {
        let has_name =
            |edit: &RowEdit| matches!(edit.list_values().next(), Some(Value::Text(key)) if key == name);
        self.edits.iter().rfind(|edit| edit.table == TableId::Users as i32 && has_name(edit))
    }

    pub(super) fn apply(&self, db: &Connection) -> Result<()> {
        self.edits.iter().try_for_each(|edit| edit.apply(db))
    }
}

impl RowEdit {
    pub fn put(table: TableId, values: Vec<Value>) -> Self {
        let to_column = |value| Column {
            value: match value {
                Value::Integer(number) => Some(ColumnValue::Integer(number)),
                Value::Text(text) => Some(ColumnValue::Text(text)),
                Value::Blob(bytes) => Some(ColumnValue::Blob(bytes)),
                // No table has a `REAL` column.
                Value::Null | Value::Real(_) => None,
            },
        };
        Self { table: table.into(), is_deletion: false, columns: values.into_iter().map(to_column).collect() }
    }

    pub fn delete(table: TableId, mut values: Vec<Value>) -> Self {
        values.truncate(table.describe().1.len());
        Self { is_deletion: true, ..Self::put(table, values) }
    }

    /// Passes the row that it stores to `decode`. Returns `None` for a deletion.
    #[cfg(feature = "cluster")]
    pub fn read_row<T>(
        &self,
        db: &Connection,
        decode: fn(&rusqlite::Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let sql = format!("SELECT {}", self.format_placeholders());
        (!self.is_deletion)
            .then(|| db.query_one(&sql, params_from_iter(self.list_values()), decode))
            .transpose()
    }

    fn format_placeholders(&self) -> String {
        vec!["?"; self.columns.len()].join(", ")
    }

    fn list_values(&self) -> impl Iterator<Item = Value> {
        self.columns.iter().map(|column| match column.value.clone() {
            Some(ColumnValue::Integer(number)) => Value::Integer(number),
            Some(ColumnValue::Text(text)) => Value::Text(text),
            Some(ColumnValue::Blob(bytes)) => Value::Blob(bytes),
            None => Value::Null,
        })
    }

    fn get_queue_id(&self) -> Option<QueueId> {
        match self.columns.first()?.value {
            Some(ColumnValue::Integer(id)) if self.table == TableId::Queues as i32 => {
                Some(QueueId(id.cast_unsigned()))
            }
            _ => None,
        }
    }

    fn apply(&self, db: &Connection) -> Result<()> {
        let table = TableId::try_from(self.table)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        let (table_name, key_columns) = table.describe();
        let placeholders = self.format_placeholders();
        let sql = if self.is_deletion {
            format!("DELETE FROM {table_name} WHERE ({}) = ({placeholders})", key_columns.join(", "))
        } else {
            format!("REPLACE INTO {table_name} VALUES ({placeholders})")
        };
        db.prepare_cached(&sql)?.execute(params_from_iter(self.list_values()))?;
        if let Some(id) = self.get_queue_id() {
            db.prepare_cached("UPDATE store SET last_queue_id = max(last_queue_id, ?)")?.execute([id.0])?;
        }
        Ok(())
    }
}
