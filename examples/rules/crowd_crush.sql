-- Over 150 people through one gate in a minute.
SELECT gate, ts, SUM(people) OVER last_minute AS in_a_minute
FROM gates
WINDOW last_minute AS (PARTITION BY gate ORDER BY ts RANGE BETWEEN INTERVAL '1' MINUTE PRECEDING AND CURRENT ROW)
QUALIFY in_a_minute > 150;
