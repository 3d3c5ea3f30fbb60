-- What the city file said of each rule and table when it was last applied.
CREATE TABLE city_file_entries (
    kind    TEXT NOT NULL,
    name    TEXT NOT NULL,
    applied TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);

-- Something that was changed both in the city file and through the API. Its alert has its id.
CREATE TABLE city_file_conflicts (
    id         TEXT PRIMARY KEY,
    kind       TEXT NOT NULL,
    name       TEXT NOT NULL,
    title      TEXT NOT NULL,
    feeds      TEXT NOT NULL,
    -- What the file took the place of. NULL if that was nothing.
    overridden TEXT
);
