//! The rows of schedules, and their conversion to and from columns.

use rusqlite::Result;
use rusqlite::types::{FromSqlError, Value as SqlValue};

use super::edit_batch::{EditBatch, RowEdit, TableId};
use crate::model::{Envelope, ScheduleSpec};

/// How far a schedule has published. The times are wall-clock seconds since the Unix epoch.
#[derive(Clone, Debug, Default)]
pub(crate) struct ScheduleProgress {
    /// No tick at or before this time is published again. It never decreases.
    pub watermark: i64,
    pub last_tick: Option<i64>,
    /// Why `last_tick` did not reach every queue.
    pub last_error: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct ScheduleProgressRow {
    pub vhost: String,
    pub name: String,
    pub progress: ScheduleProgress,
}

impl ScheduleProgressRow {
    pub(in crate::store) fn into_edit_batch(self) -> EditBatch {
        EditBatch { edits: vec![RowEdit::put(TableId::ScheduleProgress, self.into_columns())] }
    }

    pub(super) fn into_columns(self) -> Vec<SqlValue> {
        let ScheduleProgress { watermark, last_tick, last_error } = self.progress;
        vec![self.vhost.into(), self.name.into(), watermark.into(), last_tick.into(), last_error.into()]
    }

    pub(super) fn decode(row: &rusqlite::Row<'_>) -> Result<Self> {
        let (vhost, name, watermark, last_tick, last_error) = row.try_into()?;
        Ok(Self { vhost, name, progress: ScheduleProgress { watermark, last_tick, last_error } })
    }
}

pub(super) fn encode_schedule(vhost: String, spec: ScheduleSpec) -> Result<Vec<SqlValue>> {
    let envelope =
        spec.encode_envelope().map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
    let ScheduleSpec { name, cron, timezone, user, .. } = spec;
    let message = envelope.as_bytes().to_vec();
    Ok(vec![vhost.into(), name.into(), cron.into(), timezone.into(), user.into(), message.into()])
}

/// Returns the schedule with its virtual host.
pub(super) fn decode_schedule(row: &rusqlite::Row<'_>) -> Result<(String, ScheduleSpec)> {
    let (vhost, name, cron, timezone, user, message): (_, _, _, _, _, Vec<u8>) = row.try_into()?;
    let envelope = Envelope::parse(message.into()).map_err(FromSqlError::other)?;
    Ok((vhost, ScheduleSpec { timezone, user, ..ScheduleSpec::from_envelope(name, cron, &envelope) }))
}
