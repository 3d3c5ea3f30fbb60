SELECT id, LAG(id) OVER (PARTITION BY district ORDER BY ts) AS previous
FROM incidents
QUALIFY previous IS NOT NULL AND severity >= 4
