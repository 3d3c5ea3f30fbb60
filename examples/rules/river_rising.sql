-- A gauge that rises three times running.
SELECT *
FROM gauges MATCH_RECOGNIZE (
  PARTITION BY gauge ORDER BY ts
  MEASURES LAST(ts) AS seen_at, LAST(level) - PREV(FIRST(level)) AS rise
  PATTERN (UP{3}) WITHIN INTERVAL '1' HOUR
  DEFINE UP AS level > PREV(level)
);
