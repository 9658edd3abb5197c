-- The tables of schedules, which complete `schema.sql`. A migration from format 1 creates them too.

-- `user` is NULL for the embedding program. `message` is an envelope.
CREATE TABLE schedules (
    vhost TEXT, name TEXT, cron TEXT NOT NULL, timezone TEXT NOT NULL, user TEXT, message BLOB NOT NULL,
    PRIMARY KEY (vhost, name)
) STRICT;

-- A separate table, so that a tick does not journal the schedule's message a second time.
-- The times are wall-clock seconds since the Unix epoch.
CREATE TABLE schedule_progress (
    vhost TEXT, name TEXT, watermark INTEGER NOT NULL, last_tick INTEGER, last_error TEXT,
    PRIMARY KEY (vhost, name)
) STRICT;
