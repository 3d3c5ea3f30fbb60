-- Four different callers from one district within two minutes.
SELECT district, window_end, COUNT(DISTINCT caller) AS callers
FROM HOP(emergency_calls, called_at, INTERVAL '30' SECOND, INTERVAL '2' MINUTE)
GROUP BY district, window_start, window_end
HAVING COUNT(DISTINCT caller) >= 4;
