SELECT ts, symbol, account, kind, price FROM trades WHERE price > 6
