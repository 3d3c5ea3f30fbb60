-- The ball accelerates by over 55 m/s² within a metre of a leg, on the pitch and in play. The nearest leg hit it.
SELECT l.player, l.attacks_y, ball.ts, ball.x, ball.y, ball.z, ball.vx, ball.vy, ball.vz
FROM positions AS ball
JOIN positions AS leg ON leg.ts BETWEEN ball.ts - INTERVAL '0.1' SECOND AND ball.ts
JOIN legs AS l ON l.sensor = leg.sensor
ASOF JOIN referee AS r MATCH_CONDITION (ball.ts >= r.ts)
WHERE ball.sensor = 4 AND ball.acceleration > 55 AND r.call = 'play'
  AND ball.x BETWEEN 0 AND 52.5 AND ball.y BETWEEN -34 AND 34
  AND POWER(ball.x - leg.x, 2) + POWER(ball.y - leg.y, 2) + POWER(ball.z - leg.z, 2) <= 1
QUALIFY ROW_NUMBER() OVER (PARTITION BY ball.ts ORDER BY POWER(ball.x - leg.x, 2) + POWER(ball.y - leg.y, 2)) = 1;
