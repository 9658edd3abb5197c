-- The table of shovels, which completes `schema.sql`. A migration from format 1 creates it too.

-- `definition` is a field table, whose URIs can contain passwords. `user` is NULL for the embedding program.
CREATE TABLE shovels (
    vhost TEXT, name TEXT, definition BLOB NOT NULL, paused INTEGER NOT NULL, user TEXT,
    PRIMARY KEY (vhost, name)
) STRICT;
