-- Runs unchanged on SQLite and PostgreSQL, so it keeps to TEXT, BIGINT and BYTEA.
-- Times are microseconds since the Unix epoch. Structured values are JSON.

-- A transaction that raises a counter holds its row until it commits, so values commit in order.
CREATE TABLE counters (
    name  TEXT PRIMARY KEY,
    value BIGINT NOT NULL
);
INSERT INTO counters (name, value) VALUES ('registry', 0), ('alerts', 0), ('audit', 0), ('incidents', 0), ('placement', 0);

-- What is settled once, such as the kind of broker.
CREATE TABLE installation (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- Registry

CREATE TABLE agencies (
    name TEXT PRIMARY KEY
);

CREATE TABLE edges (
    name        TEXT PRIMARY KEY,
    agency      TEXT NOT NULL REFERENCES agencies,
    -- Of the enrolment token, until it is used.
    token_hash  TEXT UNIQUE,
    token_until BIGINT,
    -- A key that is older than this is to be replaced.
    rotate_at   BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE signing_keys (
    public_key TEXT PRIMARY KEY,
    -- NULL for a CEP worker's.
    edge       TEXT REFERENCES edges,
    created_at BIGINT NOT NULL,
    -- Set when it is revoked or replaced: by topic, the offset from which it signs nothing.
    cut_offs   TEXT
);

CREATE TABLE feeds (
    name             TEXT PRIMARY KEY,
    agency           TEXT NOT NULL REFERENCES agencies,
    contract         TEXT NOT NULL,
    contract_version BIGINT NOT NULL
);

CREATE TABLE feed_edges (
    feed        TEXT NOT NULL REFERENCES feeds,
    edge        TEXT NOT NULL REFERENCES edges,
    -- The contract that this edge last offered, which may be older than the feed's.
    contract    TEXT NOT NULL,
    is_withheld BIGINT NOT NULL,
    progress    TEXT,
    reported_at BIGINT,
    PRIMARY KEY (feed, edge)
);

-- The datasets and reports that an edge last offered.
CREATE TABLE edge_offers (
    edge   TEXT PRIMARY KEY REFERENCES edges,
    offers TEXT NOT NULL
);

-- Questions that wait for an agency's approval, or that it has just decided.
CREATE TABLE data_requests (
    agency  TEXT NOT NULL REFERENCES agencies,
    id      TEXT NOT NULL,
    request TEXT NOT NULL,
    PRIMARY KEY (agency, id)
);

CREATE TABLE reference_tables (
    name         TEXT NOT NULL,
    applies_from BIGINT NOT NULL,
    content      TEXT NOT NULL,
    PRIMARY KEY (name, applies_from)
);

-- A deleted rule keeps its row, for the sake of its alerts, and gives up `live_name`.
CREATE TABLE rules (
    id        TEXT PRIMARY KEY,
    name      TEXT NOT NULL,
    live_name TEXT UNIQUE,
    version   BIGINT NOT NULL,
    settings  TEXT NOT NULL,
    -- Such a rule is deleted when the city file no longer names it.
    is_from_file BIGINT NOT NULL,
    -- The pin in its settings, apart so that placing rules need not read their text.
    engine    TEXT
);
CREATE INDEX rules_by_lower_name ON rules (LOWER(live_name));

-- The names in each live rule's text, so that a change finds the rules that it reaches without reading them all.
CREATE TABLE rule_mentions (
    rule_name TEXT NOT NULL,
    word      TEXT NOT NULL,
    PRIMARY KEY (rule_name, word)
);
CREATE INDEX rule_mentions_by_word ON rule_mentions (word);

-- Every edit, whether or not it changed the plan.
CREATE TABLE rule_revisions (
    rule     TEXT NOT NULL REFERENCES rules,
    number   BIGINT NOT NULL,
    actor    TEXT NOT NULL,
    at       BIGINT NOT NULL,
    settings TEXT NOT NULL,
    PRIMARY KEY (rule, number)
);

CREATE TABLE rule_versions (
    rule        TEXT NOT NULL REFERENCES rules,
    version     BIGINT NOT NULL,
    fingerprint TEXT NOT NULL,
    feeds       TEXT NOT NULL,
    -- NULL when it runs in the cluster.
    edge        TEXT REFERENCES edges,
    start       TEXT NOT NULL,
    created_at  BIGINT NOT NULL,
    health      TEXT,
    -- What it remembers, in words. NULL if nothing.
    keeps       TEXT,
    -- Its cost for each row as estimated from its plan, where a bare scan is 1.
    weight      BIGINT NOT NULL DEFAULT 1,
    -- The microseconds of its feeds that a move to another engine reads again. NULL if it cannot move so.
    replay_span BIGINT,
    PRIMARY KEY (rule, version)
);

CREATE TABLE approvals (
    id       TEXT PRIMARY KEY,
    approval TEXT NOT NULL
);

-- Cluster

CREATE TABLE leases (
    name       TEXT PRIMARY KEY,
    holder     TEXT NOT NULL,
    epoch      BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);

CREATE TABLE workers (
    name        TEXT PRIMARY KEY,
    -- Tells this process from an earlier one of the same name.
    incarnation TEXT NOT NULL,
    engine      TEXT NOT NULL,
    -- Why its engine is down, if it is.
    outage      TEXT,
    capacity    TEXT NOT NULL,
    expires_at  BIGINT NOT NULL,
    is_draining BIGINT NOT NULL,
    measured    TEXT NOT NULL
);

-- A checkpoint shares its placement's row, so that one statement both checks the epoch and writes.
CREATE TABLE placements (
    rule       TEXT NOT NULL REFERENCES rules,
    version    BIGINT NOT NULL,
    worker     TEXT NOT NULL,
    -- That worker's when it was given the rule. It may since have joined again with another.
    engine     TEXT NOT NULL,
    -- Rises whenever the rule changes hands.
    epoch      BIGINT NOT NULL,
    -- Balancing leaves it where it is until then.
    stays_until BIGINT NOT NULL,
    -- The checkpoint itself, or else the file that holds it. The other is empty.
    state      BYTEA,
    path       TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (rule, version)
);
CREATE INDEX placements_by_worker ON placements (worker);

CREATE TABLE moves (
    sequence    BIGINT PRIMARY KEY,
    at          BIGINT NOT NULL,
    rule        TEXT NOT NULL REFERENCES rules,
    version     BIGINT NOT NULL,
    from_worker TEXT NOT NULL,
    to_worker   TEXT NOT NULL,
    reason      TEXT NOT NULL
);

-- Repository

-- How far the core has read each topic. It commits with what was made from the messages.
CREATE TABLE positions (
    topic        TEXT PRIMARY KEY,
    position     TEXT NOT NULL,
    missing_rows BIGINT NOT NULL
);

CREATE TABLE event_files (
    path       TEXT PRIMARY KEY,
    feed       TEXT NOT NULL REFERENCES feeds,
    day        BIGINT NOT NULL,
    level      BIGINT NOT NULL,
    row_count  BIGINT NOT NULL,
    byte_count BIGINT NOT NULL,
    earliest   BIGINT NOT NULL,
    latest     BIGINT NOT NULL,
    first_received BIGINT NOT NULL,
    -- Revisions that changed their row's event time, and so bear on spans that this file is not in.
    moved_rows BIGINT NOT NULL,
    -- Set when it is merged into another. It stays a while for queries that are running.
    retired_at BIGINT
);
CREATE INDEX event_files_by_time ON event_files (feed, retired_at, latest);

-- Rows of the feed that were received by `erased_at`, and whose field has the value, are never stored.
CREATE TABLE erasures (
    id         TEXT PRIMARY KEY,
    feed       TEXT NOT NULL REFERENCES feeds,
    field      TEXT NOT NULL,
    -- Keyed by the core's identity, which is not in the database.
    value_hash TEXT NOT NULL,
    erased_at  BIGINT NOT NULL,
    actor      TEXT NOT NULL,
    purpose    TEXT NOT NULL,
    is_done    BIGINT NOT NULL
);

-- Alerts

CREATE TABLE alerts (
    id           TEXT PRIMARY KEY,
    rule_name    TEXT NOT NULL,
    -- As in `rule_versions`. Only someone who is granted them all sees the alert or its results.
    feeds        TEXT NOT NULL,
    -- Names the rule's version and the key's values while the alert can still gather results.
    gathering    TEXT UNIQUE,
    key_values   TEXT,
    title        TEXT NOT NULL,
    -- 0 is info, 1 warning and 2 critical.
    severity     BIGINT NOT NULL,
    status       TEXT NOT NULL,
    data         TEXT NOT NULL,
    place        TEXT,
    -- The place again, in ten-millionths of a degree from 180 west and 90 south, for SQL to count by.
    x            BIGINT,
    y            BIGINT,
    zones        TEXT NOT NULL,
    time         BIGINT NOT NULL,
    last_time    BIGINT NOT NULL,
    result_count BIGINT NOT NULL,
    historic     BIGINT NOT NULL,
    raised_at    BIGINT NOT NULL,
    called_at    BIGINT NOT NULL,
    escalates_at BIGINT,
    escalated    BIGINT NOT NULL,
    silence      TEXT,
    owner        TEXT,
    outcome      TEXT,
    confirmation TEXT,
    resolved_at  BIGINT,
    incident     BIGINT,
    version      BIGINT NOT NULL,
    revision     BIGINT NOT NULL UNIQUE
);
CREATE INDEX alerts_by_time ON alerts (time, id);
CREATE INDEX alerts_by_rule ON alerts (rule_name, time, id);
CREATE INDEX alerts_by_queue ON alerts (status, called_at, id);
CREATE INDEX alerts_to_escalate ON alerts (escalates_at) WHERE escalates_at IS NOT NULL;
CREATE INDEX alerts_by_incident ON alerts (incident) WHERE incident IS NOT NULL;

-- All that has happened to an alert since it was raised.
CREATE TABLE alert_history (
    alert    TEXT NOT NULL REFERENCES alerts,
    position BIGINT NOT NULL,
    at       BIGINT NOT NULL,
    actor    TEXT,
    step     TEXT NOT NULL,
    comment  TEXT,
    PRIMARY KEY (alert, position)
);

CREATE TABLE silences (
    id      TEXT PRIMARY KEY,
    silence TEXT NOT NULL,
    -- It holds only alerts whose feeds are all among these, which its author could see.
    feeds   TEXT NOT NULL,
    ends_at BIGINT NOT NULL
);

-- What is wrong with the platform now. Each raises one alert, however long it lasts.
CREATE TABLE troubles (
    rule_name TEXT NOT NULL,
    subject   TEXT NOT NULL,
    alert     TEXT NOT NULL REFERENCES alerts,
    PRIMARY KEY (rule_name, subject)
);

CREATE TABLE notification_routes (
    name     TEXT PRIMARY KEY,
    settings TEXT NOT NULL,
    -- With the core's identity, which is not in the database, it gives the webhook's secret.
    salt     TEXT NOT NULL,
    problem  TEXT
);

-- It holds no copy of an alert's values, so retention and erasure need not look here.
CREATE TABLE outbox (
    id         TEXT PRIMARY KEY,
    route      TEXT NOT NULL REFERENCES notification_routes ON DELETE CASCADE,
    alert      TEXT NOT NULL REFERENCES alerts,
    reason     TEXT NOT NULL,
    state      TEXT NOT NULL,
    attempts   BIGINT NOT NULL,
    is_audited BIGINT NOT NULL DEFAULT 0,
    created_at BIGINT NOT NULL,
    -- A core claims a message by moving this past the time that a try can take.
    due_at     BIGINT NOT NULL
);
CREATE INDEX outbox_by_state ON outbox (state, route, due_at);

CREATE TABLE results (
    id        TEXT PRIMARY KEY,
    rule_name TEXT NOT NULL,
    feeds     TEXT NOT NULL,
    alert     TEXT NOT NULL REFERENCES alerts,
    time      BIGINT NOT NULL,
    place     TEXT,
    data      TEXT NOT NULL,
    evidence  TEXT NOT NULL,
    -- When it was stored. NULL once retention or an erasure has emptied it.
    filled_at BIGINT,
    -- NULL if it was never in doubt.
    confirmation      TEXT,
    -- While it is unconfirmed: its rule's version, and the event time by which that must have confirmed it.
    rule_version      TEXT,
    unconfirmed_until BIGINT
);
CREATE INDEX results_unconfirmed ON results (rule_version, unconfirmed_until) WHERE unconfirmed_until IS NOT NULL;
CREATE INDEX results_by_age ON results (rule_name, filled_at);
CREATE INDEX results_by_alert ON results (alert, time, id);
CREATE INDEX results_by_rule ON results (rule_name, time, id);

-- People

CREATE TABLE users (
    username      TEXT PRIMARY KEY,
    roles         TEXT NOT NULL,
    password_hash TEXT,
    -- ISSUER#SUBJECT
    openid        TEXT UNIQUE,
    is_disabled   BIGINT NOT NULL
);

CREATE TABLE agency_administrators (
    username TEXT NOT NULL REFERENCES users,
    agency   TEXT NOT NULL REFERENCES agencies,
    PRIMARY KEY (username, agency)
);

CREATE TABLE grants (
    username   TEXT NOT NULL REFERENCES users,
    -- Or a dataset, as AGENCY.NAME.
    feed       TEXT NOT NULL,
    granted_by TEXT NOT NULL,
    granted_at BIGINT NOT NULL,
    PRIMARY KEY (username, feed)
);

-- A token holds only while its session does, so signing out takes effect at once.
CREATE TABLE sessions (
    id         TEXT PRIMARY KEY,
    username   TEXT NOT NULL REFERENCES users,
    -- How often it has been refreshed, which tells the latest refresh token from a spent one.
    refreshes  BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    used_at    BIGINT NOT NULL
);

CREATE TABLE api_tokens (
    hash       TEXT PRIMARY KEY,
    username   TEXT NOT NULL REFERENCES users,
    name       TEXT NOT NULL,
    roles      TEXT NOT NULL,
    feeds      TEXT NOT NULL,
    expires_at BIGINT NOT NULL,
    UNIQUE (username, name)
);

CREATE TABLE saved_queries (
    owner       TEXT NOT NULL REFERENCES users,
    name        TEXT NOT NULL,
    -- NULL unless it is shared.
    shared_name TEXT UNIQUE,
    saved       TEXT NOT NULL,
    PRIMARY KEY (owner, name)
);

CREATE TABLE password_guesses (
    name_hash TEXT PRIMARY KEY,
    guesses   BIGINT NOT NULL,
    since     BIGINT NOT NULL
);

CREATE TABLE audit (
    sequence  BIGINT PRIMARY KEY,
    at        BIGINT NOT NULL,
    actor     TEXT NOT NULL,
    action    TEXT NOT NULL,
    subject   TEXT NOT NULL,
    purpose   TEXT,
    -- Of the columns above and the hash of the entry before.
    hash      TEXT NOT NULL,
    -- The core's, of the hash. An entry that has one is a checkpoint.
    signature TEXT
);
CREATE INDEX audit_by_action ON audit (action, at);

-- The feeds and datasets that an entry gave sight of, for their agencies. It is an index, and outside the chain.
CREATE TABLE audit_feeds (
    feed     TEXT NOT NULL,
    sequence BIGINT NOT NULL,
    PRIMARY KEY (feed, sequence)
);
