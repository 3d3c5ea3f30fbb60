SELECT f.incident, s.name AS site, f.dispatched_at, f.unit, f.address, f.district, f.location
FROM fire_dispatches AS f
JOIN sensitive_sites AS s ON ST_Contains(s.geometry, f.location)
WHERE f.call_type = 'Building fire';
