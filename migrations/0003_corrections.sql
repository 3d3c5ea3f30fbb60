-- Late rows correct alerts, and a new version of a rule takes over from the one before.

-- The SQL of the rule and of those that it reads, by name. With `outline`, it is NULL until a core has planned it.
ALTER TABLE rule_versions ADD COLUMN definition TEXT;
ALTER TABLE rule_versions ADD COLUMN outline TEXT;
-- The earliest version whose open alerts this one's results join.
ALTER TABLE rule_versions ADD COLUMN gathers_as BIGINT NOT NULL DEFAULT 1;
UPDATE rule_versions SET gathers_as = version;
-- It gives the results from this event time on, and its state is filled from the rows before `start`. NULL if it starts
-- with no state.
ALTER TABLE rule_versions ADD COLUMN takes_over_at BIGINT;
ALTER TABLE rule_versions ADD COLUMN fill TEXT;
-- Where the next version took over. From then on, what is left of this one's work is the core's.
ALTER TABLE rule_versions ADD COLUMN ending TEXT;
-- As its host last told it on the alerts topic. Every result that it had given by then is stored.
ALTER TABLE rule_versions ADD COLUMN watermark BIGINT;
ALTER TABLE rule_versions ADD COLUMN newest BIGINT;
ALTER TABLE rule_versions ADD COLUMN positions TEXT;
ALTER TABLE rule_versions ADD COLUMN incomplete TEXT;

ALTER TABLE reference_tables ADD COLUMN clock_offsets TEXT NOT NULL DEFAULT '{}';

-- NULL where it is not known.
ALTER TABLE event_files ADD COLUMN last_received BIGINT;
-- The latest event time of the rows that retention has removed.
ALTER TABLE feeds ADD COLUMN expired_until BIGINT;

-- Rows that a rule has missed, until the repository has reached `positions` and so holds them.
CREATE TABLE gaps (
    id        TEXT PRIMARY KEY,
    rule      TEXT NOT NULL REFERENCES rules,
    version   BIGINT NOT NULL,
    gaps      TEXT NOT NULL,
    positions TEXT NOT NULL
);

-- Spans of stored rows, until every result that they bear on has been corrected.
CREATE TABLE corrections (
    id       TEXT PRIMARY KEY,
    rule     TEXT NOT NULL REFERENCES rules,
    version  BIGINT NOT NULL,
    span     TEXT NOT NULL,
    -- NULL once it has been taken up.
    asked_at BIGINT
);
CREATE INDEX corrections_by_version ON corrections (rule, version);

-- A hash of what stays of a result when its values change. NULL once it is emptied.
ALTER TABLE results ADD COLUMN subject TEXT;
CREATE INDEX results_by_subject ON results (subject) WHERE subject IS NOT NULL;
-- A correction has had the last word on it, which its rule's host cannot take back.
ALTER TABLE results ADD COLUMN is_corrected BIGINT NOT NULL DEFAULT 0;
-- `rule_version` is now that of every result.
UPDATE results SET rule_version = (
    SELECT r.id || '-' || CAST(r.version AS TEXT) FROM rules r
    JOIN rule_versions v ON v.rule = r.id AND v.version = r.version
    WHERE r.live_name = results.rule_name AND v.created_at <= results.filled_at
) WHERE rule_version IS NULL;

-- The ids that a result has had since its values changed.
CREATE TABLE result_aliases (
    id     TEXT PRIMARY KEY,
    result TEXT NOT NULL REFERENCES results
);

ALTER TABLE alerts ADD COLUMN late BIGINT NOT NULL DEFAULT 0;

-- Counts that should stay as they are, such as a rule's faults, and when each last rose.
CREATE TABLE watched_counts (
    name    TEXT PRIMARY KEY,
    count   BIGINT NOT NULL,
    rose_at BIGINT NOT NULL
);
