-- Query 4: a hit that would carry the ball between the other team's posts, under the bar, within 1.5 seconds.
CREATE VIEW flights AS
SELECT *, (attacks_y - y) / NULLIF(vy, 0) AS flight_s FROM hits;

SELECT player, ts, ROUND(flight_s, 2) AS seconds_to_goal, ROUND(x + vx * flight_s, 1) AS crosses_at_x
FROM flights
WHERE flight_s BETWEEN 0 AND 1.5
  AND x + vx * flight_s BETWEEN 22.6 AND 29.9
  AND z + vz * flight_s - 4.9 * flight_s * flight_s < 2.44;
