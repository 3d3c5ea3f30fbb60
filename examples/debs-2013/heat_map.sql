-- Query 3: every second, the time that each player spent in each cell of an 8 by 13 grid in the last minute.
CREATE VIEW steps AS
SELECT player, ts,
       LAG(CAST(FLOOR(x / 52.5 * 8) AS INT)) OVER w AS cell_x,
       LAG(CAST(FLOOR((y + 34) / 68 * 13) AS INT)) OVER w AS cell_y,
       TIMESTAMPDIFF(MILLISECOND, LAG(ts) OVER w, ts) AS ms
FROM players
WINDOW w AS (PARTITION BY player ORDER BY ts);

-- Summing each second first means that the hopping windows copy one row a second, and not every reading.
CREATE VIEW seconds AS
SELECT player, cell_x, cell_y, window_start AS began, SUM(ms) AS ms
FROM TUMBLE(steps, ts, INTERVAL '1' SECOND)
WHERE ms IS NOT NULL
GROUP BY player, cell_x, cell_y, window_start;

SELECT window_end, player, cell_x, cell_y, SUM(ms) AS ms
FROM HOP(seconds, began, INTERVAL '1' SECOND, INTERVAL '1' MINUTE)
GROUP BY player, cell_x, cell_y, window_end;
