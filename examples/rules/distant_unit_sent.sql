-- A unit that was last seen over three kilometres from the incident that it is sent to.
SELECT u.unit, i.id AS incident, ROUND(ST_Distance(v.location, i.location) / 1000, 1) AS km
FROM incidents AS i
JOIN units AS u ON u.incident = i.id AND u.ts BETWEEN i.ts AND i.ts + INTERVAL '30' MINUTE
ASOF JOIN vehicles AS v MATCH_CONDITION (u.ts >= v.ts) ON v.unit = u.unit
WHERE u.status = 'sent' AND ST_Distance(v.location, i.location) > 3000;
