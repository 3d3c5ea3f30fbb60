-- The result whose values an alert shows. It is the first, until a worse one joins.
ALTER TABLE alerts ADD COLUMN result TEXT NOT NULL DEFAULT '';
UPDATE alerts SET result = id;

ALTER TABLE alerts ADD COLUMN awaits_acceptance BIGINT NOT NULL DEFAULT 0;
CREATE INDEX alerts_by_silence ON alerts (silence) WHERE silence IS NOT NULL;
DROP INDEX alerts_to_escalate;
CREATE INDEX alerts_to_escalate ON alerts (rule_name, escalates_at) WHERE escalates_at IS NOT NULL;

-- A route serves its rules in turn, so that one rule's backlog holds up no other's message.
ALTER TABLE outbox ADD COLUMN rule_name TEXT NOT NULL DEFAULT '';
CREATE INDEX outbox_by_rule ON outbox (route, rule_name, due_at) WHERE state = 'waiting';
