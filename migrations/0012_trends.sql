-- The report of each edge from which its next is counted.
CREATE TABLE feed_baselines (
    feed        TEXT NOT NULL REFERENCES feeds ON DELETE CASCADE,
    edge        TEXT NOT NULL,
    generation  BIGINT,
    clock       BIGINT,
    tally       TEXT NOT NULL,
    reported_at BIGINT NOT NULL,
    PRIMARY KEY (feed, edge)
);

-- What an edge reported in one minute, or in one hour. Times and their lengths are in microseconds.
CREATE TABLE feed_samples (
    feed          TEXT NOT NULL REFERENCES feeds ON DELETE CASCADE,
    resolution    BIGINT NOT NULL,
    edge          TEXT NOT NULL,
    start         BIGINT NOT NULL,
    received      BIGINT NOT NULL,
    refused       BIGINT NOT NULL,
    late          BIGINT NOT NULL,
    unreported    BIGINT NOT NULL,
    delay         BIGINT,
    watermark_lag BIGINT,
    PRIMARY KEY (feed, resolution, edge, start)
);
