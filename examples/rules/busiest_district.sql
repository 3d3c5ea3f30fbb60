-- The district with the most emergency calls in each hour.
SELECT window_start, district, COUNT(*) AS calls
FROM TUMBLE(emergency_calls, called_at, INTERVAL '1' HOUR)
GROUP BY district, window_start, window_end
QUALIFY ROW_NUMBER() OVER (PARTITION BY window_end ORDER BY calls DESC, district) = 1;
