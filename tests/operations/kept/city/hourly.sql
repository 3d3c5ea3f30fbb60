-- The long values make its state so large that its checkpoint is a file.
CREATE VIEW everything AS SELECT id, ts FROM incidents UNION ALL SELECT id, ts FROM dispatches;

SELECT COUNT(DISTINCT REPEAT(RPAD(id, 100, '.'), 1000)) AS events
FROM TUMBLE(everything, ts, INTERVAL '1' HOUR)
GROUP BY window_start
