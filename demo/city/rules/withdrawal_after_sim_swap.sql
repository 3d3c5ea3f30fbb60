SELECT t.card, t.phone, t.amount_usd, s.swapped_at, s.channel AS swapped_by, t.paid_at AS withdrawn_at,
       t.district, t.location
FROM sim_swaps AS s
JOIN card_transactions AS t
  ON t.phone = s.phone AND t.paid_at BETWEEN s.swapped_at AND s.swapped_at + INTERVAL '10' MINUTE
WHERE t.kind = 'withdrawal' AND t.amount_usd >= 500;
