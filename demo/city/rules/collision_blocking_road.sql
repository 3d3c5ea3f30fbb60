SELECT p.id AS police_incident, t.road, t.sensor, t.speed_kmh, p.reported_at, t.measured_at,
       p.plate, p.district, p.location
FROM police_incidents AS p
JOIN traffic_readings AS t
  ON t.measured_at BETWEEN p.reported_at AND p.reported_at + INTERVAL '5' MINUTE
 AND ST_DWithin(p.location, t.location, 250)
WHERE p.category = 'Collision' AND t.speed_kmh < 12;
