-- A number that calls three times with no pause over five minutes.
SELECT caller, window_start AS first_call, COUNT(*) AS calls
FROM SESSION(emergency_calls PARTITION BY caller, called_at, INTERVAL '5' MINUTE)
GROUP BY caller, window_start, window_end
HAVING COUNT(*) >= 3;
