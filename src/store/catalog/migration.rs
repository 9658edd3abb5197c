//! Migrates a catalog of format 1 to format 2.

use rusqlite::{Connection, Result};

use super::pattern_migration::translate_pattern;
use super::rows::{self, Edit, Row};
use crate::store::entry::QueueId;

const SCHEMA_CHANGES: &str = "
    ALTER TABLE store ADD COLUMN applied_commit INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE vhosts ADD COLUMN description TEXT NOT NULL DEFAULT '';
    ALTER TABLE vhosts ADD COLUMN tags TEXT NOT NULL DEFAULT '';
    ALTER TABLE vhosts ADD COLUMN default_queue_type TEXT;
    ALTER TABLE vhosts ADD COLUMN is_protected INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE exchanges ADD COLUMN durable INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE queues ADD COLUMN is_format_1 INTEGER NOT NULL DEFAULT 1;
    ALTER TABLE queues ADD COLUMN retained_policy_name TEXT;
    ALTER TABLE queues ADD COLUMN retained_policy_arguments BLOB;
    ALTER TABLE queues ADD COLUMN earlier_ttls BLOB NOT NULL DEFAULT x'';
    ALTER TABLE queues ADD COLUMN is_paused INTEGER NOT NULL DEFAULT 0;
    DROP TABLE tombstones;";

/// Returns the deleted queues that the journal or the manifest of format 1 may still refer to.
pub(super) fn read_tombstones(db: &Connection) -> Result<Vec<QueueId>> {
    db.prepare("SELECT id FROM tombstones")?.query_map([], |row| row.get(0).map(QueueId))?.collect()
}

/// Must run in the transaction that sets the new format.
pub(super) fn migrate_catalog(db: &Connection) -> Result<()> {
    db.execute_batch(SCHEMA_CHANGES)?;
    db.execute_batch(include_str!("schedules.sql"))?;
    db.execute_batch(include_str!("restrictions.sql"))?;
    db.execute_batch(include_str!("shovels.sql"))?;
    let edits = Vec::from_iter(rows::load_rows(db)?.into_iter().filter_map(convert_row).map(Edit::Put));
    rows::encode_edits(&edits)?.apply(db)
}

/// Converts a permission or a policy to the one that has the same meaning in format 2. Other rows need no
/// change.
fn convert_row(mut row: Row) -> Option<Row> {
    let patterns = match &mut row {
        Row::Permission(permission) => {
            vec![&mut permission.configure, &mut permission.write, &mut permission.read]
        }
        Row::Policy(policy) => vec![&mut policy.pattern],
        _ => return None,
    };
    for pattern in patterns {
        *pattern = translate_pattern(pattern);
    }
    Some(row)
}
