SELECT p.id AS police_incident, f.incident AS ambulance_incident, p.reported_at, f.dispatched_at, f.unit,
       p.address, p.district, p.location
FROM police_incidents AS p
JOIN fire_dispatches AS f
  ON f.dispatched_at BETWEEN p.reported_at - INTERVAL '5' MINUTE AND p.reported_at + INTERVAL '5' MINUTE
 AND ST_DWithin(p.location, f.location, 150)
WHERE p.category = 'Assault' AND f.call_type = 'Trauma';
