-- The addresses that have a message already, and are not sent it again when it is retried for the others.
ALTER TABLE outbox ADD COLUMN delivered_to TEXT NOT NULL DEFAULT '[]';
