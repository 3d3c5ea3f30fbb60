-- Query 2: a player has the ball from their hit until another's, the ball leaving the pitch, or a stoppage.
CREATE VIEW play AS
SELECT ts, 'hit' AS event, player FROM hits
UNION ALL
SELECT ts, 'out', NULL FROM positions WHERE sensor = 4 AND NOT (x BETWEEN 0 AND 52.5 AND y BETWEEN -34 AND 34)
UNION ALL
SELECT ts, 'stop', NULL FROM referee WHERE call = 'stop';

SELECT *
FROM play MATCH_RECOGNIZE (
  ORDER BY ts
  MEASURES WON.player AS player, WON.ts AS began, TIMESTAMPDIFF(MILLISECOND, WON.ts, LOST.ts) / 1000.0 AS seconds,
           1 + COUNT(KEPT.*) AS hits, LOST.event AS ended_by
  AFTER MATCH SKIP TO LAST LOST
  PATTERN (WON KEPT* LOST)
  DEFINE WON AS event = 'hit', KEPT AS player = WON.player, LOST AS player IS DISTINCT FROM WON.player
);
