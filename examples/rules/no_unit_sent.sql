-- An incident that has no unit sent within five minutes.
SELECT i.id, i.kind, i.ts + INTERVAL '5' MINUTE AS due_at
FROM incidents AS i
WHERE NOT EXISTS (
  SELECT 1 FROM units AS u
  WHERE u.incident = i.id AND u.status = 'sent' AND u.ts BETWEEN i.ts AND i.ts + INTERVAL '5' MINUTE
);
