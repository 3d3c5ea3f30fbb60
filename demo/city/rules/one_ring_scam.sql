SELECT calling_num AS caller, window_start, window_end, COUNT(DISTINCT called_num) AS numbers_rung
FROM TABLE(TUMBLE(TABLE call_records, DESCRIPTOR(end_time), INTERVAL '1' MINUTE))
WHERE call_result = 'NO_ANSWER'
GROUP BY calling_num, window_start, window_end
HAVING COUNT(DISTINCT called_num) >= 12;
