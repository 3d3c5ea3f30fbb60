SELECT id AS police_incident, reported_at, address, district, location
FROM police_incidents
WHERE category = 'Shots fired';
