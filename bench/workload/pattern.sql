SELECT account, began, ended, paid
FROM trades MATCH_RECOGNIZE (
  PARTITION BY account ORDER BY ts
  MEASURES F.ts AS began, P.ts AS ended, P.price AS paid
  AFTER MATCH SKIP TO NEXT ROW
  PATTERN (F MORE_F* P) WITHIN INTERVAL '60' SECOND
  DEFINE F AS kind = 'F', MORE_F AS kind = 'F', P AS kind = 'P'
)
