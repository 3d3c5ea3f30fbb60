-- Three or more reports in a row above 90 km/h, given once when the run ends.
SELECT *
FROM vehicles MATCH_RECOGNIZE (
  PARTITION BY unit ORDER BY ts
  MEASURES FIRST(ts) AS began, COUNT(*) AS reports, MAX(speed) AS top_speed
  PATTERN (FAST{3,}) WITHIN INTERVAL '15' MINUTE
  DEFINE FAST AS speed > 90
);
