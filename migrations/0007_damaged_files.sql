-- A CRC-32 for each 64 KiB of the file, little-endian. Null until a file from before this has been checked.
ALTER TABLE event_files ADD COLUMN checksums BYTEA;
ALTER TABLE event_files ADD COLUMN checked_at BIGINT NOT NULL DEFAULT 0;
-- What is wrong with it, while it is set aside, and since when.
ALTER TABLE event_files ADD COLUMN damage TEXT;
ALTER TABLE event_files ADD COLUMN damaged_at BIGINT;
-- The loads that were taken back while it was set aside, each as its edge and its number.
ALTER TABLE event_files ADD COLUMN retractions TEXT NOT NULL DEFAULT '[]';
CREATE INDEX event_files_by_check ON event_files (checked_at) WHERE retired_at IS NULL;
CREATE INDEX event_files_damaged ON event_files (path) WHERE damage IS NOT NULL;

-- Damaged files whose rows have been given up.
CREATE TABLE discarded_files (
    path           TEXT PRIMARY KEY,
    feed           TEXT NOT NULL REFERENCES feeds,
    row_count      BIGINT NOT NULL,
    earliest       BIGINT NOT NULL,
    latest         BIGINT NOT NULL,
    first_received BIGINT NOT NULL,
    last_received  BIGINT NOT NULL
);

-- Of an erasure that is not done: the damaged files that it could not look into, and the rows that it found in the others.
ALTER TABLE erasures ADD COLUMN skipped_files TEXT;
ALTER TABLE erasures ADD COLUMN erased_rows BIGINT;
