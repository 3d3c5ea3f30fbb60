SELECT id FROM incidents AS i
WHERE NOT EXISTS (
  SELECT 1 FROM dispatches AS d WHERE d.incident = i.id AND d.ts BETWEEN i.ts AND i.ts + INTERVAL '10' MINUTE
)
