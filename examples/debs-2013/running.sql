-- Query 1: each span that a player spends at one intensity, given when it ends.
CREATE FUNCTION intensity(kmh DOUBLE) RETURNS VARCHAR RETURN
  CASE WHEN kmh <= 1 THEN 'standing' WHEN kmh <= 11 THEN 'trot' WHEN kmh <= 14 THEN 'low'
       WHEN kmh <= 17 THEN 'medium' WHEN kmh <= 24 THEN 'high' ELSE 'sprint' END;

SELECT *
FROM (SELECT *, intensity(3.6 * speed) AS pace FROM players) MATCH_RECOGNIZE (
  PARTITION BY player ORDER BY ts
  MEASURES ONSET.pace AS intensity, ONSET.ts AS began,
           TIMESTAMPDIFF(MILLISECOND, ONSET.ts, CHANGED.ts) / 1000.0 AS seconds,
           ROUND(AVG(SPAN.speed) * TIMESTAMPDIFF(MILLISECOND, ONSET.ts, CHANGED.ts) / 1000, 1) AS metres
  AFTER MATCH SKIP TO LAST CHANGED
  PATTERN (ONSET SAME* CHANGED)
  SUBSET SPAN = (ONSET, SAME)
  DEFINE SAME AS pace = ONSET.pace, CHANGED AS pace <> ONSET.pace
);
