SELECT c.id AS emergency_call, c.called_at, c.caller, c.district, c.location
FROM emergency_calls AS c
WHERE c.dialled = '140'
  AND NOT EXISTS (
    SELECT 1
    FROM fire_dispatches AS f
    WHERE f.unit_type = 'Ambulance'
      AND f.dispatched_at BETWEEN c.called_at - INTERVAL '3' MINUTE AND c.called_at + INTERVAL '3' MINUTE
      AND ST_DWithin(f.location, c.location, 300)
  );
