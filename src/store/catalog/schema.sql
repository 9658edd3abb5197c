-- Format 2. Tables of arguments are stored as AMQP field tables.
-- `applied_commit` is the last journal commit whose edits the tables include.
CREATE TABLE store (
    salt INTEGER NOT NULL, last_queue_id INTEGER NOT NULL, applied_commit INTEGER NOT NULL
) STRICT;

CREATE TABLE vhosts (
    name TEXT PRIMARY KEY, description TEXT NOT NULL, tags TEXT NOT NULL, default_queue_type TEXT,
    is_protected INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE users (
    name TEXT PRIMARY KEY, hash_kind TEXT NOT NULL, hash TEXT NOT NULL, tags TEXT NOT NULL
) STRICT;

CREATE TABLE permissions (
    user TEXT, vhost TEXT, configure TEXT NOT NULL, write TEXT NOT NULL, read TEXT NOT NULL,
    PRIMARY KEY (user, vhost)
) STRICT;

CREATE TABLE policies (
    vhost TEXT, name TEXT, pattern TEXT NOT NULL, apply_to TEXT NOT NULL, priority INTEGER NOT NULL,
    definition BLOB NOT NULL,
    PRIMARY KEY (vhost, name)
) STRICT;

CREATE TABLE exchanges (
    vhost TEXT, name TEXT, kind TEXT NOT NULL, auto_delete INTEGER NOT NULL, internal INTEGER NOT NULL,
    arguments BLOB NOT NULL, durable INTEGER NOT NULL,
    PRIMARY KEY (vhost, name)
) STRICT;

-- `arguments` are as first declared, and `updates` are the changes made to them since.
-- `is_format_1` is set until the broker has preserved the settings that the queue had in that format.
-- `earlier_ttls` maps a timestamp to the message TTL that was in force until then, void for none.
CREATE TABLE queues (
    id INTEGER PRIMARY KEY, vhost TEXT NOT NULL, name TEXT NOT NULL, auto_delete INTEGER NOT NULL,
    arguments BLOB NOT NULL, updates BLOB NOT NULL,
    is_format_1 INTEGER NOT NULL, retained_policy_name TEXT, retained_policy_arguments BLOB,
    earlier_ttls BLOB NOT NULL, is_paused INTEGER NOT NULL,
    UNIQUE (vhost, name)
) STRICT;

CREATE TABLE bindings (
    vhost TEXT, source TEXT, to_queue INTEGER, destination TEXT, key TEXT, arguments BLOB,
    PRIMARY KEY (vhost, source, to_queue, destination, key, arguments)
) STRICT;
