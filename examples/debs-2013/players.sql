-- Where each player is: midway between the sensors on their legs.
SELECT l.player, p.ts, AVG(p.x) AS x, AVG(p.y) AS y, AVG(p.speed) AS speed
FROM positions AS p
JOIN legs AS l USING (sensor)
GROUP BY l.player, p.ts;
