-- A door forced within two minutes of refused badges.
SELECT *
FROM doors MATCH_RECOGNIZE (
  PARTITION BY door ORDER BY ts
  MEASURES COUNT(DENIED.*) AS refusals, FORCED.ts AS forced_at
  PATTERN (DENIED+ FORCED) WITHIN INTERVAL '2' MINUTE
  DEFINE DENIED AS event = 'denied', FORCED AS event = 'forced'
);
