-- Only its lock is used.
INSERT INTO counters (name, value) VALUES ('edits', 0);

-- Rows that a table held before they were replaced, or it was deleted. A deleted table keeps its owner, so that a
-- restore never gives its rows to whoever next took the name.
CREATE TABLE table_history (
    name        TEXT NOT NULL,
    number      BIGINT NOT NULL,
    replaced_by TEXT NOT NULL,
    replaced_at BIGINT NOT NULL,
    row_count   BIGINT NOT NULL,
    content     TEXT NOT NULL,
    PRIMARY KEY (name, number)
);

CREATE TABLE query_history (
    owner       TEXT NOT NULL REFERENCES users,
    name        TEXT NOT NULL,
    number      BIGINT NOT NULL,
    replaced_at BIGINT NOT NULL,
    query       TEXT NOT NULL,
    PRIMARY KEY (owner, name, number)
);

-- Why its latest try failed.
ALTER TABLE outbox ADD COLUMN problem TEXT;
