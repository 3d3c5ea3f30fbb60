-- A gauge that says nothing for 15 minutes.
SELECT a.gauge, a.ts AS last_heard
FROM gauges AS a
WHERE NOT EXISTS (
  SELECT 1 FROM gauges AS b
  WHERE b.gauge = a.gauge AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL '15' MINUTE
);
