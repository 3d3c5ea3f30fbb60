-- A severe incident that no unit has reached after eight minutes.
SELECT s.id, s.kind, s.district
FROM severe_incident AS s
WHERE NOT EXISTS (
  SELECT 1 FROM units AS u
  WHERE u.incident = s.id AND u.status = 'arrived' AND u.ts BETWEEN s.ts AND s.ts + INTERVAL '8' MINUTE
);
