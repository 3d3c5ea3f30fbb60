SELECT a.card, a.district AS first_district, a.paid_at AS first_paid_at,
       b.district AS second_district, b.paid_at AS second_paid_at, b.amount_usd,
       ROUND(ST_Distance(a.location, b.location)) AS metres_apart, b.location
FROM card_transactions AS a
JOIN card_transactions AS b
  ON b.card = a.card AND b.paid_at > a.paid_at AND b.paid_at <= a.paid_at + INTERVAL '2' MINUTE
WHERE ST_Distance(a.location, b.location) > 3000;
