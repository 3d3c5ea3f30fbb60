SELECT id, i.district, station, caller, location
FROM incidents AS i JOIN stations AS s ON s.district = i.district
WHERE severity >= 4
