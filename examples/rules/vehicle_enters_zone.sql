-- A vehicle crosses into a sensitive zone.
CREATE VIEW moves AS
SELECT unit, ts, location, LAG(location) OVER (PARTITION BY unit ORDER BY ts) AS came_from
FROM vehicles;

SELECT m.unit, z.name AS zone, m.ts
FROM moves AS m
JOIN zones AS z ON ST_Contains(z.geometry, m.location) AND NOT ST_Contains(z.geometry, m.came_from);
