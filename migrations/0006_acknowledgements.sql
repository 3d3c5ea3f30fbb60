-- Of the missing rows, those that their edge has since sent again.
ALTER TABLE positions ADD COLUMN recovered_rows BIGINT NOT NULL DEFAULT 0;

-- How far the core has read each generation that a later one has replaced. A copy of an edge may go on in it.
CREATE TABLE superseded_generations (
    feed          TEXT NOT NULL,
    edge          TEXT NOT NULL,
    generation    BIGINT NOT NULL,
    next_sequence BIGINT NOT NULL,
    -- By the edge's clock.
    superseded_at BIGINT NOT NULL,
    PRIMARY KEY (feed, edge, generation)
);

CREATE TABLE missing_rows (
    feed           TEXT NOT NULL,
    edge           TEXT NOT NULL,
    generation     BIGINT NOT NULL,
    first_sequence BIGINT NOT NULL,
    end_sequence   BIGINT NOT NULL,
    found_at       BIGINT NOT NULL
);

-- The number of the next result that is due from its host.
ALTER TABLE rule_versions ADD COLUMN results_given BIGINT NOT NULL DEFAULT 0;

CREATE TABLE lost_results (
    rule         TEXT NOT NULL,
    version      BIGINT NOT NULL,
    first_number BIGINT NOT NULL,
    end_number   BIGINT NOT NULL,
    found_at     BIGINT NOT NULL,
    -- The rule has been asked to run again over their rows.
    is_asked_for BIGINT NOT NULL
);

ALTER TABLE feeds ADD COLUMN storage_failing_since BIGINT;

-- Rows that were received from the first of these times on have come after an edge's clock had reached the second.
ALTER TABLE feeds ADD COLUMN backdated_to BIGINT NOT NULL DEFAULT 0;
ALTER TABLE feeds ADD COLUMN backdated_from BIGINT NOT NULL DEFAULT 0;

-- The topics whose messages the core keeps failing to read or to store.
CREATE TABLE topic_outages (
    topic TEXT PRIMARY KEY,
    since BIGINT NOT NULL
);

-- The process that last claimed the edge's name, and when.
ALTER TABLE edges ADD COLUMN process TEXT;
ALTER TABLE edges ADD COLUMN claimed_at BIGINT NOT NULL DEFAULT 0;
-- When two processes were last seen to be alive under it.
ALTER TABLE edges ADD COLUMN duplicated_at BIGINT;

INSERT INTO counters (name, value) VALUES ('takeovers', 0);
