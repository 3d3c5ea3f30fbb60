-- An incident of severity 4 or more.
SELECT id, ts, kind, district
FROM incidents
WHERE severity >= 4;
