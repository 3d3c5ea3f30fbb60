-- A district that has made no emergency call for half an hour.
SELECT d.district, t.tick AS checked_at
FROM TICKS(emergency_calls, called_at, INTERVAL '15' MINUTE) AS t
CROSS JOIN districts AS d
WHERE NOT EXISTS (
  SELECT 1 FROM emergency_calls AS c
  WHERE c.district = d.district AND c.called_at BETWEEN t.tick - INTERVAL '30' MINUTE AND t.tick
);
