-- One plate in two places that no car could drive between in the time.
CREATE FUNCTION kmh(metres DOUBLE, seconds DOUBLE) RETURNS DOUBLE RETURN 3.6 * metres / GREATEST(seconds, 1);

SELECT a.plate, a.camera AS first_camera, b.camera AS second_camera
FROM plates AS a
JOIN plates AS b ON b.plate = a.plate AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL '30' MINUTE
WHERE kmh(ST_Distance(a.location, b.location), TIMESTAMPDIFF(SECOND, a.ts, b.ts)) > 200;
