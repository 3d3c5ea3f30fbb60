SELECT cell, district, window_start, window_end, COUNT(DISTINCT caller) AS callers,
       ST_Point(AVG(ST_X(location)), AVG(ST_Y(location))) AS location
FROM TABLE(HOP(TABLE emergency_calls, DESCRIPTOR(called_at), INTERVAL '30' SECOND, INTERVAL '2' MINUTE))
GROUP BY cell, district, window_start, window_end
HAVING COUNT(DISTINCT caller) >= 6;
