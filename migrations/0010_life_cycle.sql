-- The names that an agency, an edge, a feed or a table has been given since its first, which stays its id.
CREATE TABLE aliases (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    id TEXT NOT NULL,
    is_present BIGINT NOT NULL,
    PRIMARY KEY (kind, name)
);

-- A grace period is counted down while a core runs, so that a wrong clock deletes nothing.
CREATE TABLE removals (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    agency TEXT NOT NULL,
    removed_by TEXT NOT NULL,
    removed_at BIGINT NOT NULL,
    seconds_left BIGINT NOT NULL,
    -- The rights that restoring it gives back, as JSON.
    rights TEXT NOT NULL,
    is_deleted BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (kind, id)
);

-- Fields that a contract no longer has, and that its feed's files still hold.
CREATE TABLE dropped_fields (
    feed TEXT NOT NULL REFERENCES feeds,
    name TEXT NOT NULL,
    field TEXT NOT NULL,
    seconds_left BIGINT NOT NULL,
    PRIMARY KEY (feed, name)
);

INSERT INTO counters (name, value) VALUES ('city', 0);

-- The city's settings, its map's layers and its reports, each as JSON. Layers are drawn by position.
CREATE TABLE city_parts (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    position BIGINT NOT NULL,
    content TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);

-- False while only the city file says that the edge has this contract.
ALTER TABLE feed_edges ADD COLUMN is_confirmed BIGINT NOT NULL DEFAULT 1;
