-- A fire inside a sensitive zone.
SELECT i.id, z.name AS zone, i.location
FROM incidents AS i
JOIN zones AS z ON ST_Contains(z.geometry, i.location)
WHERE i.kind = 'fire';
