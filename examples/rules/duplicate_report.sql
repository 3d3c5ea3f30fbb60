-- Two reports of one kind within 200 metres and ten minutes.
SELECT a.id AS first_id, b.id AS second_id, ROUND(ST_Distance(a.location, b.location)) AS metres
FROM incidents AS a
JOIN incidents AS b
  ON b.kind = a.kind AND b.id > a.id
 AND b.ts BETWEEN a.ts - INTERVAL '10' MINUTE AND a.ts + INTERVAL '10' MINUTE
 AND ST_DWithin(a.location, b.location, 200);
