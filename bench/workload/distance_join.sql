SELECT fire.ts, fire.place, police.ts AS police_ts, ROUND(ST_Distance(fire.place, police.place)) AS metres_apart
FROM places AS fire
JOIN places AS police
  ON ST_DWithin(fire.place, police.place, 300)
  AND police.ts BETWEEN fire.ts - INTERVAL '10' MINUTE AND fire.ts + INTERVAL '10' MINUTE
WHERE fire.agency = 'fire' AND police.agency = 'police'
