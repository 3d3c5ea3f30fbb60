-- A camera reads a plate on the stolen list.
SELECT plate, p.camera, p.ts, s.case_number
FROM plates AS p
JOIN stolen AS s USING (plate);
