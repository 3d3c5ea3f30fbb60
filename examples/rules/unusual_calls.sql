-- More emergency callers than a district has at this hour of the week.
CREATE VIEW counts AS
SELECT district, window_end, COUNT(DISTINCT caller) AS callers
FROM HOP(emergency_calls, called_at, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE)
GROUP BY district, window_start, window_end;

SELECT district, window_end, callers,
       ROUND(EXPECTED(callers, 'Asia/Beirut') OVER area, 1) AS expected,
       ROUND(SURPRISE(callers, 'Asia/Beirut') OVER area, 1) AS surprise
FROM counts
WINDOW area AS (PARTITION BY district ORDER BY window_end)
QUALIFY surprise >= 4;
