-- Each district's hourly response times.
CREATE VIEW responses AS
SELECT i.district, i.ts, TIMESTAMPDIFF(SECOND, i.ts, u.ts) AS seconds
FROM incidents AS i
JOIN units AS u ON u.incident = i.id AND u.ts BETWEEN i.ts AND i.ts + INTERVAL '30' MINUTE
WHERE u.status = 'arrived';

SELECT district, window_start, MEDIAN(seconds) AS median_s, COUNT(*) FILTER (WHERE seconds > 480) AS over_target
FROM TUMBLE(responses, ts, INTERVAL '1' HOUR)
GROUP BY district, window_start, window_end;
