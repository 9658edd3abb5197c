-- The tables of restrictions, which complete `schema.sql`. A migration from format 1 creates them too.

CREATE TABLE topic_permissions (
    user TEXT, vhost TEXT, exchange TEXT, write TEXT NOT NULL, read TEXT NOT NULL,
    PRIMARY KEY (user, vhost, exchange)
) STRICT;

-- `owner` is a user if `is_of_user` is set, and otherwise a vhost. A negative `value` means unlimited.
CREATE TABLE limits (
    is_of_user INTEGER, owner TEXT, name TEXT, value INTEGER NOT NULL,
    PRIMARY KEY (is_of_user, owner, name)
) STRICT;

CREATE TABLE operator_policies (
    vhost TEXT, name TEXT, pattern TEXT NOT NULL, apply_to TEXT NOT NULL, priority INTEGER NOT NULL,
    definition BLOB NOT NULL,
    PRIMARY KEY (vhost, name)
) STRICT;
