-- The audit log

-- These four are in an entry's hash if it has any of them. The salt keeps erased text from being guessed from that hash.
ALTER TABLE audit ADD COLUMN salt TEXT;
ALTER TABLE audit ADD COLUMN feeds TEXT;
ALTER TABLE audit ADD COLUMN outcome TEXT;
ALTER TABLE audit ADD COLUMN row_count BIGINT;
-- The core's signature that what an erasure has left of the entry stands for the entry with that hash.
ALTER TABLE audit ADD COLUMN redaction TEXT;
CREATE INDEX audit_by_time ON audit (at);
CREATE INDEX audit_feeds_by_entry ON audit_feeds (sequence);

-- Approvals

ALTER TABLE feeds ADD COLUMN rules_need_approval BIGINT NOT NULL DEFAULT 1;
-- NULL until a core has looked whether a request from before this still fits what it would change.
ALTER TABLE approvals ADD COLUMN status TEXT;
-- Of the plans that it would start.
ALTER TABLE approvals ADD COLUMN fingerprints TEXT NOT NULL DEFAULT '[]';
ALTER TABLE rule_revisions ADD COLUMN approved_by TEXT NOT NULL DEFAULT '[]';
-- The contract that the edge runs, if an approved change has narrowed the one in its file.
ALTER TABLE feed_edges ADD COLUMN adopted TEXT;
-- A contract that was set through the API, until the edge runs it.
ALTER TABLE feed_edges ADD COLUMN approved TEXT;
-- 0 if the edge had a contract of its own then, so that more would change there than the approver was shown.
ALTER TABLE feed_edges ADD COLUMN may_adopt BIGINT NOT NULL DEFAULT 0;

-- Rights

-- A table is granted under the name `public.NAME`. Its owner needs no grant.
CREATE TABLE table_owners (
    name  TEXT PRIMARY KEY,
    owner TEXT NOT NULL REFERENCES users
);

ALTER TABLE grants ADD COLUMN ends_at BIGINT;

CREATE TABLE user_groups (
    name         TEXT PRIMARY KEY,
    -- Whoever the OpenID provider says is in this group of its own is a member too.
    openid_group TEXT
);

CREATE TABLE group_members (
    group_name TEXT NOT NULL REFERENCES user_groups,
    username   TEXT NOT NULL REFERENCES users,
    -- 1 if the OpenID provider said so. Only such a membership ends by itself.
    is_claimed BIGINT NOT NULL,
    ends_at    BIGINT,
    PRIMARY KEY (group_name, username, is_claimed)
);
CREATE INDEX group_members_by_user ON group_members (username);

CREATE TABLE group_grants (
    group_name TEXT NOT NULL REFERENCES user_groups,
    feed       TEXT NOT NULL,
    granted_by TEXT NOT NULL,
    granted_at BIGINT NOT NULL,
    ends_at    BIGINT,
    PRIMARY KEY (group_name, feed)
);

-- With the core's identity, which is not in the database, it gives the secret of the user's authenticator.
ALTER TABLE users ADD COLUMN second_factor_salt TEXT;
-- The time step of the last code that was taken. NULL until a first one has shown that the authenticator works.
ALTER TABLE users ADD COLUMN second_factor_step BIGINT;
ALTER TABLE users ADD COLUMN needs_second_factor BIGINT NOT NULL DEFAULT 0;
-- Its user signed in without a second factor that is required, and can do nothing but set one up.
ALTER TABLE sessions ADD COLUMN lacks_second_factor BIGINT NOT NULL DEFAULT 0;

DROP TABLE password_guesses;
CREATE TABLE password_guesses (
    name_hash TEXT NOT NULL,
    -- A browser in which that name has signed in before, or else a network address.
    origin    TEXT NOT NULL,
    guesses   BIGINT NOT NULL,
    since     BIGINT NOT NULL,
    PRIMARY KEY (name_hash, origin)
);

-- Erasure

-- Which rows and results it covers, and hashes of its value's spellings. NULL for one that goes by `erased_at` alone.
ALTER TABLE erasures ADD COLUMN scope TEXT;
-- Rises whenever more of its rows have come, so that the work is not taken for done meanwhile.
ALTER TABLE erasures ADD COLUMN round BIGINT NOT NULL DEFAULT 0;

-- A result that cites one of these is emptied, whenever it comes.
CREATE TABLE erased_rows (
    feed     TEXT NOT NULL REFERENCES feeds,
    origin   TEXT NOT NULL,
    sequence BIGINT NOT NULL,
    PRIMARY KEY (feed, origin, sequence)
);

-- Fields that have been made private since rows were stored.
CREATE TABLE concealments (
    feed         TEXT NOT NULL REFERENCES feeds,
    field        TEXT NOT NULL,
    concealed_at BIGINT NOT NULL,
    -- How often what is stored has been gone through since. It is done after the second time.
    passes       BIGINT NOT NULL,
    PRIMARY KEY (feed, field)
);

INSERT INTO counters (name, value) VALUES ('restrictions', 0);

-- Where backups were made. Each that is still there is told of later erasures and revocations.
CREATE TABLE backup_folders (
    path TEXT PRIMARY KEY
);
