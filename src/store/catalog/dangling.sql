-- Makes the catalog consistent after the journal has lost some edits and kept later ones.
INSERT OR IGNORE INTO vhosts (name, description, tags)
    SELECT vhost, '', '' FROM (
        SELECT vhost FROM queues UNION SELECT vhost FROM exchanges UNION SELECT vhost FROM policies
        UNION SELECT vhost FROM bindings UNION SELECT vhost FROM schedules UNION SELECT vhost FROM shovels
        UNION SELECT vhost FROM operator_policies
    );

DELETE FROM permissions
    WHERE user NOT IN (SELECT name FROM users) OR vhost NOT IN (SELECT name FROM vhosts);

DELETE FROM topic_permissions
    WHERE user NOT IN (SELECT name FROM users) OR vhost NOT IN (SELECT name FROM vhosts);

DELETE FROM limits
    WHERE is_of_user AND owner NOT IN (SELECT name FROM users)
    OR NOT is_of_user AND owner NOT IN (SELECT name FROM vhosts);

DELETE FROM schedule_progress WHERE (vhost, name) NOT IN (SELECT vhost, name FROM schedules);

-- The predeclared exchanges have no rows.
DELETE FROM bindings
    WHERE source NOT GLOB 'amq.*' AND (vhost, source) NOT IN (SELECT vhost, name FROM exchanges)
    OR to_queue AND (vhost, destination) NOT IN (SELECT vhost, name FROM queues)
    OR NOT to_queue AND destination NOT GLOB 'amq.*'
        AND (vhost, destination) NOT IN (SELECT vhost, name FROM exchanges);
