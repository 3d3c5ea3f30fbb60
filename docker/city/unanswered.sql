SELECT call_id FROM emergency_calls AS calls
WHERE NOT EXISTS (
    SELECT 1 FROM unit_dispatches AS sent
    WHERE sent.call_id = calls.call_id AND sent.at BETWEEN calls.at AND calls.at + INTERVAL '5' MINUTE)
