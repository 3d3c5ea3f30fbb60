SELECT
    fire.incident_number,
    fire.call_type,
    fire.address,
    fire.location,
    fire.received_at,
    police.category,
    police.occurred_at,
    ROUND(ST_Distance(fire.location, police.location)) AS metres_apart,
    fire.row_id AS fire_row,
    police.row_id AS police_row
FROM fire_calls AS fire
JOIN police_incidents AS police
    ON ST_DWithin(fire.location, police.location, 300)
    AND police.occurred_at >= fire.received_at - INTERVAL '10' MINUTE
    AND police.occurred_at <= fire.received_at + INTERVAL '10' MINUTE
